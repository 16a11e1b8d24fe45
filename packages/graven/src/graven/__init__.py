"""Compile TFLite and ONNX models to self-contained C."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graven.analysis.comparison import FormatResult, compare_formats
    from graven.analysis.inspection import Inspection, inspect
    from graven.artifact import Artifact
    from graven.compilation import compile
    from graven.costs.benchmark import Costs, bench
    from graven.files.dumps import read_ir
    from graven.link.serial_port import SerialPort
    from graven.options import Options
    from graven.running.loaded import LoadedModel
    from graven.verification import Verification, verify
    from graven_runtime import GravenError
    from graven_toolchain import BuildOptions

__all__ = [
    "Artifact",
    "BuildOptions",
    "Costs",
    "FormatResult",
    "GravenError",
    "Inspection",
    "LoadedModel",
    "Options",
    "SerialPort",
    "Verification",
    "bench",
    "compare_formats",
    "compile",
    "inspect",
    "read_ir",
    "verify",
]

# Imported at first use, so that a command loads only the layers that it needs.
_HOMES = {
    "Artifact": "graven.artifact",
    "BuildOptions": "graven_toolchain",
    "Costs": "graven.costs.benchmark",
    "FormatResult": "graven.analysis.comparison",
    "GravenError": "graven_runtime",
    "Inspection": "graven.analysis.inspection",
    "LoadedModel": "graven.running.loaded",
    "Options": "graven.options",
    "SerialPort": "graven.link.serial_port",
    "Verification": "graven.verification",
    "bench": "graven.costs.benchmark",
    "compare_formats": "graven.analysis.comparison",
    "compile": "graven.compilation",
    "inspect": "graven.analysis.inspection",
    "read_ir": "graven.files.dumps",
    "verify": "graven.verification",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'graven' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
