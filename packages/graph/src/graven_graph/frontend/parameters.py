"""Matches a node's inputs and attributes to the parameters of the Python function that defines it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from graven_graph.errors import require
from graven_graph.frontend.blockers import require_supported

_NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any = Any
    default: Any = _NO_DEFAULT

    @property
    def types(self) -> tuple[Any, ...]:
        """The members of its annotation, if that is a union, or else the annotation alone."""
        is_union = get_origin(self.annotation) in (Union, UnionType)
        return get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def has_default(self) -> bool:
        return self.default is not _NO_DEFAULT


class Parameters:
    """Those of `def operator(positional, ..., *variadic, named, ..., **other_attributes)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.positional: list[Parameter] = []
        self.variadic: Parameter | None = None
        self.named: dict[str, Parameter] = {}
        self.takes_other_attributes = False
        annotations = _annotations(function)
        for name, declared in inspect.signature(function).parameters.items():
            parameter = Parameter(name, annotations.get(name, Any), declared.default)
            match declared.kind:
                case declared.VAR_POSITIONAL:
                    self.variadic = parameter
                case declared.KEYWORD_ONLY:
                    self.named[name] = parameter
                case declared.VAR_KEYWORD:
                    self.takes_other_attributes = True
                case _:
                    self.positional.append(parameter)

    def at(self, position: int) -> Parameter | None:
        """The parameter that takes the input at this position."""
        return self.positional[position] if position < len(self.positional) else self.variadic

    def bind(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a call, from inputs that are None where the node leaves them out.

        In place of such an input, a parameter takes the attribute of its name, or else its default.
        """
        count, keywords = len(self.positional), dict(attributes)
        padded, surplus = [*inputs, *[None] * count][:count], inputs[count:]
        args = [_argument(*pair, keywords) for pair in zip(self.positional, padded, strict=True)]
        if self.variadic:
            may_lack = NoneType in self.variadic.types or Any in self.variadic.types
            is_whole = may_lack or all(each is not None for each in surplus)
            require(is_whole, f"one of its inputs {self.variadic.name!r} is missing")
            args += surplus
        else:
            require_supported(all(each is None for each in surplus), "it has more inputs than it can take")
        for name, parameter in self.named.items():
            require(name in keywords or parameter.has_default, f"its attribute {name!r} is missing")
        return args, keywords


def _argument(parameter: Parameter, given: Any, attributes: dict[str, Any]) -> Any:
    """Removes from `attributes` the one that it uses."""
    name = parameter.name
    if given is not None:
        require(name not in attributes, f"{name!r} is both an input and an attribute")
        return given
    if name in attributes:
        return attributes.pop(name)
    if parameter.has_default:
        return parameter.default
    require(NoneType in parameter.types, f"its input {name!r} is missing")
    return None


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function)
    except (NameError, TypeError):
        # Names imported only for a type checker cannot be resolved. Their text still says what is optional.
        declared = inspect.signature(function).parameters
        return {name: Any | None for name, each in declared.items() if "None" in str(each.annotation)}
