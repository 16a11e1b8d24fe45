"""What a library records of where it came from. None of it enters a blob's layout hash."""

from __future__ import annotations

from importlib.metadata import version

from graven_codegen import c_string, define
from graven_linker.layout import Linked

GENERATOR = "graven"
VERSION = version("graven-linker")


def origin_macros(linked: Linked) -> str:
    prefix, digest = linked.name.upper(), linked.options.model_sha256
    lines = [define(f"{prefix}_GRAVEN_VERSION", c_string(VERSION))]
    if digest is not None:
        lines.append(define(f"{prefix}_MODEL_SHA256", c_string(digest)))
    return "\n".join(lines)
