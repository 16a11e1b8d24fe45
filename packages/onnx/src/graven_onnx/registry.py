"""The table of operators, which Graven fills in the same way as its users."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from graven_graph.quantized import Quantized
from graven_onnx.items import Item
from graven_onnx.signatures import Signature

F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"


@dataclass
class Operator:
    function: Callable[..., Any]
    since: int = 1
    integer_rule: Operator | None = None

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith(f"{__package__}.")

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function)

    def __call__(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Any:
        rule = self.integer_rule
        applies = rule and any(isinstance(item, Quantized) for item in inputs)
        if rule and applies and rule.signature.takes_quantized(inputs):
            result = rule(inputs, attributes)
            if result is not None:
                return result
        args, keywords = self.signature.bind(inputs, attributes)
        return self.function(*args, **keywords)

    def outputs(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Sequence[Item]:
        result = self(inputs, attributes)
        # A list is one sequence to Graven's own operators; `ops.external` gives users a list of results.
        several = isinstance(result, tuple) or (isinstance(result, list) and not self.is_built_in)
        return result if several else (result,)


_OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def operator(name: str, *, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Registers a function as the meaning of an operator, from opset `since` until a later `since`.

    It takes the inputs by position and the attributes by name, and returns a value or a tuple of them.
    An input annotated as `int`, `float`, `Ints`, `Floats` or `Array` must be known at compile time.
    A user's function takes the place of Graven's own, and of an earlier one for the same opset.
    """

    def register(function: F) -> F:
        versions = _OPERATORS.setdefault(("" if domain == "ai.onnx" else domain, name), [])
        versions.insert(0, Operator(function, since))
        versions.sort(key=lambda each: (each.is_built_in, -each.since))
        return function

    return register


def integer_rule(name: str) -> Callable[[F], F]:
    """Registers how a standard operator works on `Quantized` inputs. The rule returns None to decline."""

    def register(function: F) -> F:
        built_in(name).integer_rule = Operator(function)
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    return next((each for each in _OPERATORS.get((domain, name), ()) if each.since <= opset), None)


def built_in(name: str) -> Operator:
    """Graven's own form of a standard operator, at the newest opset."""
    return next(each for each in _OPERATORS["", name] if each.is_built_in)


def registered_operators() -> Mapping[tuple[str, str], Sequence[Operator]]:
    """The forms of each operator, by domain and name."""
    return _OPERATORS
