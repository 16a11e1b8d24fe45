"""The options of a compilation in words, which a firmware keeps so that a refusal can name them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from graven_compiler import Optimize
from graven_linker import Interface, Pin, Storage
from graven_runtime import DataTypeLike
from graven_target import MemoryScope

if TYPE_CHECKING:
    from graven.compilation import Request


def settings_of(request: Request) -> dict[str, str]:
    """Those that are not at their default, each spelled one way however it was typed. None holds a path."""
    importing, compiling, quantizing = request.importing, request.compiling, request.quantizing
    link, datatypes = compiling.link, quantizing.weights or compiling.datatypes
    listed = {name: [size[name] for size in request.sizes] for first in request.sizes[:1] for name in first}
    values = {
        "--shape": _assignments({name: list(shape) for name, shape in importing.shapes.items()}),
        "--dim": _assignments({**importing.dims, **listed}),
        "--bind": _words(sorted(importing.bindings)),
        "--rounding": _unless(importing.rounding, "tflm"),
        "--signature": importing.signature,
        "--inputs": _words(importing.inputs or ()),
        "--outputs": _words(importing.outputs or ()),
        "--max-rows": importing.max_rows,
        "--stream": _words(sorted(f"{each.input}:{each.axis}={each.hop}" for each in request.streams)),
        "--state": _assignments(request.states),
        "--optimize": _unless(compiling.optimize, Optimize.SPEED),
        "--ram-budget": compiling.ram_budget,
        "--flash-budget": compiling.flash_budget,
        "--threads": compiling.threads,
        "--quantize": quantizing.scheme,
        "--calibrate": None if quantizing.samples is None else "given",
        "--reset-every": quantizing.reset_every,
        "--io": "integer" if quantizing.integer_ends else None,
        "--feed": _words(sorted(quantizing.feeds)),
        "--weights": _type_name(datatypes.weights),
        "--compute": _type_name(datatypes.compute),
        "--accumulate": _type_name(datatypes.accumulate),
        "--keep-float": _words(quantizing.keep_float),
        "--interface": _unless(link.interface, Interface.PLAIN),
        "--storage": _unless(link.storage, Storage.AUTO),
        "--updatable": "given" if link.updatable else None,
        "--scope": _words(map(_scope, link.scopes)),
        "--pin": _words(f"{pin.pattern}={pin.scope}" for pin in map(Pin.parse, link.pins)),
    }
    return {option: str(value) for option, value in values.items() if value}


def _scope(scope: MemoryScope) -> str:
    values = {"size": scope.size, "align": scope.alignment, "section": scope.section}
    settings = [f"{name}={value}" for name, value in values.items() if value is not None]
    if not scope.writable:
        settings.append("ro")
    return f"{scope.name}:{','.join(settings)}".removesuffix(":")


def _unless(value: str, default: str) -> str | None:
    return None if value == default else value


def _type_name(given: DataTypeLike | None) -> str | None:
    return None if given is None else str(given).strip().lower()


def _words(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def _assignments(values: Mapping[str, object]) -> str:
    return _words(f"{name}={values[name]}" for name in sorted(values))
