"""The table of operators, which Graven fills in the same way as its users."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from graven_graph import Value
from graven_graph.bounded import Bounded, follows_counts
from graven_graph.frontend import Definition, NotKnownError, Registry
from graven_onnx.items import Item, plain
from graven_onnx.signatures import Attributes, converted_inputs, has_quantized_inputs

F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@dataclass(kw_only=True)
class Operator(Definition):
    standard_name: str = ""
    integer_rule: Operator | None = None

    @cached_property
    def attributes(self) -> Attributes:
        return Attributes(self.parameters)

    def __call__(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Any:
        """Its bounded rule takes over where a length, or a size that it needs, depends on the data."""
        rule = _BOUNDED_RULES.get(self.standard_name) if self.is_built_in else None
        if rule is None or not any(isinstance(item, Bounded) for item in inputs):
            try:
                return self.on_fixed_shapes(inputs, attributes)
            except NotKnownError as error:
                if rule is None or not follows_counts(error.value):
                    raise
        if "on_padded" in rule.parameters.named:
            return rule(inputs, {**attributes, "on_padded": OnPadded(self, inputs, attributes)})
        return rule(inputs, attributes)

    def on_fixed_shapes(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Any:
        rule = self.integer_rule
        if rule and has_quantized_inputs(inputs, rule.parameters):
            result = rule(inputs, attributes)
            if result is not None:
                return result
        args, keywords = self.parameters.bind(converted_inputs(inputs, self.parameters), attributes)
        return self.function(*args, **keywords)

    def outputs(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Sequence[Item]:
        result = self(inputs, attributes)
        # A list is one sequence to Graven's own operators; `ops.external` gives users a list of results.
        several = isinstance(result, tuple) or (isinstance(result, list) and not self.is_built_in)
        return result if several else (result,)


@dataclass(frozen=True)
class OnPadded:
    """Lets a bounded rule run the operator itself, with padded tensors in place of its first inputs."""

    operator: Operator
    inputs: Sequence[Item]
    attributes: Mapping[str, Any]

    def __call__(self, *padded: Value) -> list[Value]:
        result = self.operator.on_fixed_shapes([*padded, *self.inputs[len(padded) :]], self.attributes)
        results = map(plain, result if isinstance(result, tuple) else [result])
        return [each for each in results if isinstance(each, Value)]

    def attribute(self, name: str) -> Any:
        """As the node gives it, or its default in the node's opset."""
        return self.attributes.get(name, self.operator.parameters.named[name].default)


_BOUNDED_RULES: dict[str, Operator] = {}
OPERATORS = Registry[tuple[str, str], Operator]()
"""By domain and name."""


def operator(name: str, *, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Registers a function as the meaning of an operator, from opset `since` until a later `since`.

    It takes the inputs by position and the attributes by name, and returns a value or a tuple of them.
    An input annotated as `int`, `float`, `Ints`, `Floats` or `Array` must be known at compile time.
    A user's function takes the place of Graven's own, and of an earlier one for the same opset.
    """

    def register(function: F) -> F:
        key = "" if domain == "ai.onnx" else domain, name
        OPERATORS.add(key, Operator(function=function, since=since, standard_name="" if key[0] else name))
        return function

    return register


def integer_rule(name: str) -> Callable[[F], F]:
    """Registers how a standard operator works on `Quantized` inputs. The rule returns None to decline."""

    def register(function: F) -> F:
        built_in(name).integer_rule = Operator(function=function)
        return function

    return register


def bounded_rule(*names: str) -> Callable[[F], F]:
    """Registers how standard operators work where a length depends on the data. It may take `on_padded`."""

    def register(function: F) -> F:
        _BOUNDED_RULES.update(dict.fromkeys(names, Operator(function=function)))
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    return OPERATORS.find((domain, name), opset)


def built_in(name: str) -> Operator:
    """Graven's own form of a standard operator, at the newest opset."""
    return OPERATORS.built_in(("", name))
