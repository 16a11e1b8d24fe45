"""The operators that the importer knows, its own and those that users add."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from graven_graph import Value, require
from graven_graph.bounded import PADDING_MATTERS, Bounded, follows_counts, padded_of, with_lengths_of
from graven_graph.frontend import Definition, NotKnownError, Registry, UnsupportedError, require_supported
from graven_tflite.requantization import on_scale_of
from graven_tflite.tensors import Tensor

if TYPE_CHECKING:
    from graven_tflite.translation import Call

Results: TypeAlias = Value | Bounded | Sequence[Value | Bounded]
Function = TypeVar("Function", bound=Callable[..., Results])

FLOAT = ("float32",)
QUANTIZED = ("int8", "uint8", "int16")
REAL = FLOAT + QUANTIZED
NUMBERS = (*REAL, "int32", "int64")


@dataclass(kw_only=True)
class Operator(Definition):
    """A function `(call, *inputs, **options)`, and the types that its data may have (None: any)."""

    name: str
    types: tuple[str, ...] | None
    keeps_scale: bool

    def apply(self, call: Call, inputs: Sequence[Tensor | None]) -> list[Value | Bounded]:
        """Its bounded rule takes over where a length, or a size that it needs, depends on the data."""
        rule = _BOUNDED_RULES.get(self.name) if self.is_built_in else None
        if not any(each and each.extents for each in inputs):
            try:
                return self.on_fixed_shapes(call, inputs)
            except NotKnownError as error:
                if rule is None or not follows_counts(error.value):
                    raise
        if rule is None:
            raise UnsupportedError(PADDING_MATTERS)
        return rule.on_fixed_shapes(call, inputs)

    def on_fixed_shapes(self, call: Call, inputs: Sequence[Tensor | None]) -> list[Value | Bounded]:
        options = {name: value for name, value in call.options.items() if name in self.parameters.named}
        for name, value in options.items():
            is_fraction = isinstance(value, float) and self.parameters.named[name].types == (int,)
            require(not is_fraction, f"its option {name!r} must be a whole number, not {value}")
        args, keywords = self.parameters.bind([call, *inputs], options)
        by_name = dict(zip((each.name for each in self.parameters.positional), args, strict=False))
        data = by_name.get("x", next(iter(inputs), None))
        if self.types is not None and data:
            found = data.declaration.type_name
            require_supported(found in self.types, f"it takes {', '.join(self.types)}, not {found}")
        returned = self.function(*args, **keywords)
        results = [returned] if isinstance(returned, Value | Bounded) else list(returned)
        if self.keeps_scale and data and len(results) == len(call.outputs):
            pairs = zip(call.outputs, results, strict=True)
            return [
                with_lengths_of(x, on_scale_of(out, replace(data, value=padded_of(x)))) for out, x in pairs
            ]
        return results


OPERATORS = Registry[str, Operator]()
_BOUNDED_RULES: dict[str, Operator] = {}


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
        listed = None if types is None else tuple(types)
        for name in names:
            OPERATORS.add(name, Operator(function=function, name=name, types=listed, keeps_scale=keeps_scale))
        return function

    return register


def bounded_rule(
    *names: str, types: Sequence[str] | None = None, keeps_scale: bool = False
) -> Callable[[Function], Function]:
    """As `operator`, for where a length depends on the data. Operators without such a rule refuse that."""

    def register(function: Function) -> Function:
        listed = None if types is None else tuple(types)
        for name in names:
            _BOUNDED_RULES[name] = Operator(
                function=function, name=name, types=listed, keeps_scale=keeps_scale
            )
        return function

    return register


def supported_operators() -> dict[str, Operator]:
    """Every operator by name, in alphabetical order, with those of installed plug-ins."""
    return {name: ranked[0] for name, ranked in sorted(OPERATORS.all().items())}
