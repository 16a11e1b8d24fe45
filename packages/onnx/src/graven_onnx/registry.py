"""The table of operators, which Graven fills in the same way as its users."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from graven_graph.frontend import Definition, Registry
from graven_onnx.items import Item
from graven_onnx.signatures import Attributes, converted_inputs, has_quantized_inputs

F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@dataclass(kw_only=True)
class Operator(Definition):
    integer_rule: Operator | None = None

    @cached_property
    def attributes(self) -> Attributes:
        return Attributes(self.parameters)

    def __call__(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Any:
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


OPERATORS = Registry[tuple[str, str], Operator]()
"""By domain and name."""


def operator(name: str, *, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Registers a function as the meaning of an operator, from opset `since` until a later `since`.

    It takes the inputs by position and the attributes by name, and returns a value or a tuple of them.
    An input annotated as `int`, `float`, `Ints`, `Floats` or `Array` must be known at compile time.
    A user's function takes the place of Graven's own, and of an earlier one for the same opset.
    """

    def register(function: F) -> F:
        OPERATORS.add(("" if domain == "ai.onnx" else domain, name), Operator(function=function, since=since))
        return function

    return register


def integer_rule(name: str) -> Callable[[F], F]:
    """Registers how a standard operator works on `Quantized` inputs. The rule returns None to decline."""

    def register(function: F) -> F:
        built_in(name).integer_rule = Operator(function=function)
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    return OPERATORS.find((domain, name), opset)


def built_in(name: str) -> Operator:
    """Graven's own form of a standard operator, at the newest opset."""
    return OPERATORS.built_in(("", name))
