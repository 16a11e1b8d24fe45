"""List the targets, with the flags that a C compiler needs for each.

example:
  graven targets --json
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from graven.cli.display import Outcome, table
from graven_target import Target, list_kinds, list_tags
from graven_toolchain import only_generates_code


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace) -> Outcome:
    targets = list(map(_describe, list_tags()))
    rows = [
        (
            each["name"],
            each["pointer_bits"] or "any",
            each["byte_order"] or "any",
            "(only generates code)" if each["only_generates_code"] else " ".join(each["cflags"]),
        )
        for each in targets
    ]
    view = table(["target", ">bits", "byte order", "cflags"], rows)
    note = (
        "\nrun, verify and bench cannot build a target that only generates code: give them portable instead."
        '\nA target string or JSON names any other, such as --target "c -mcpu=cortex-m4+nofp".'
    )
    return Outcome({"targets": targets, "kinds": list_kinds()}, [view, note])


def _describe(tag: str) -> dict[str, Any]:
    target = Target.parse(tag)
    features = target.features
    return {
        "name": tag,
        "string": str(target),
        "architecture": str(features.architecture),
        "pointer_bits": features.pointer_bits,
        "byte_order": features.byte_order,
        "bare_metal": features.bare_metal,
        "cflags": list(features.cflags),
        "only_generates_code": only_generates_code(target),
    }
