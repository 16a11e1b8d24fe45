"""The operators that the importer knows, its own and those that users add."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from graven_graph import GraphError, Value, require
from graven_runtime import load_plugins
from graven_target import PLUGIN_GROUP
from graven_tflite.requantization import on_scale_of
from graven_tflite.tensors import Tensor

if TYPE_CHECKING:
    from graven_tflite.translation import Call

Results: TypeAlias = Value | Sequence[Value]
Function = TypeVar("Function", bound=Callable[..., Results])

FLOAT = ("float32",)
QUANTIZED = ("int8", "uint8", "int16")
REAL = FLOAT + QUANTIZED
NUMBERS = (*REAL, "int32", "int64")


@dataclass(frozen=True)
class Operator:
    """A function `(call, *inputs, **options)`, and the types that its data may have (None: any)."""

    name: str
    function: Callable[..., Results]
    types: tuple[str, ...] | None
    keeps_scale: bool = False

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def apply(self, call: Call, inputs: Sequence[Tensor | None]) -> list[Value]:
        parameters = self._signature.parameters
        options = {
            name: value
            for name, value in call.options.items()
            if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        }
        try:
            bound = self._signature.bind(call, *inputs, **options)
        except TypeError as error:
            raise GraphError(f"its inputs or options are incomplete or too many: {error}") from None
        for name, given in bound.arguments.items():
            self._require_present(parameters[name], given)
        data = bound.arguments.get("x", next(iter(inputs), None))
        if self.types is not None and data:
            found = data.declaration.type_name
            require(found in self.types, f"it takes {', '.join(self.types)}, not {found}")
        returned = self.function(*bound.args, **bound.kwargs)
        results = [returned] if isinstance(returned, Value) else list(returned)
        if self.keeps_scale and data and len(results) == len(call.outputs):
            pairs = zip(call.outputs, results, strict=True)
            return [on_scale_of(output, replace(data, value=result)) for output, result in pairs]
        return results

    @staticmethod
    def _require_present(parameter: inspect.Parameter, given: Any) -> None:
        is_optional = parameter.default is None or "None" in str(parameter.annotation)
        listed = given if parameter.kind is inspect.Parameter.VAR_POSITIONAL else [given]
        require(
            is_optional or all(each is not None for each in listed),
            f"its input {parameter.name!r} is left out",
        )


_OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, types: Sequence[str] | None = None, keeps_scale: bool = False
) -> Callable[[Function], Function]:
    """Defines operators by their builtin names or custom codes, replacing any earlier definition.

    The function takes the `Call`, then a `Tensor` for each input, then any of the builtin options as
    keyword-only parameters with the schema's names. It returns a `Value` for each output.
    `types` restricts the input called `x`, or else the first. With `keeps_scale` the results have the
    quantisation of that input, and are rescaled where an output declares another.
    """

    def register(function: Function) -> Function:
        for name in names:
            _OPERATORS[name] = Operator(name, function, None if types is None else tuple(types), keeps_scale)
        return function

    return register


def supported_operators() -> dict[str, Operator]:
    """Every operator by name, in alphabetical order, with those of installed plug-ins."""
    load_plugins(PLUGIN_GROUP)
    return dict(sorted(_OPERATORS.items()))
