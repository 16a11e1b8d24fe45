"""List the number formats that --weights and --compute take, with those of installed plug-ins.

example:
  graven datatypes --json
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from graven.cli.display import Outcome, table
from graven_datatype import Format, format_type, list_formats, type_code
from graven_graph.passes import INTEGER_WEIGHT_TYPES
from graven_ir import type_limits
from graven_runtime import DataType


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace) -> Outcome:
    datatypes = [*map(_describe_format, list_formats()), *map(_describe_integer, INTEGER_WEIGHT_TYPES)]
    rows = [
        (
            each["name"],
            each["bits"],
            each["code"],
            f"{each['largest']:.5g}",
            ", ".join(each["uses"]),
            each["summary"],
        )
        for each in datatypes
    ]
    return Outcome({"datatypes": datatypes}, [table(["name", ">bits", ">code", ">largest", "for", ""], rows)])


def _describe_format(format: Format) -> dict[str, Any]:
    return {
        "name": format.name,
        "dtype": str(format_type(format)),
        "bits": format.bits,
        "code": type_code(format.name),
        "largest": format.finite_range[1],
        "uses": ["weights", "compute"] if format.is_signed else [],
        "summary": format.summary,
    }


def _describe_integer(of: DataType) -> dict[str, Any]:
    return {
        "name": str(of),
        "dtype": str(of),
        "bits": of.bits,
        "code": None,
        "largest": type_limits(of)[1],
        "uses": ["weights"],
        "summary": f"times a scale for each {'group of weights' if of.bits < 8 else 'channel'}",
    }
