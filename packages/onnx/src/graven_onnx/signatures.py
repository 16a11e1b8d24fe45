"""Hands a node's inputs and attributes to an operator, in the form that its annotations ask for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from graven_graph import Array, GraphError, Value, require
from graven_graph.quantized import Quantized
from graven_onnx.element_types import element_type
from graven_onnx.errors import UnsupportedError, require_supported
from graven_onnx.items import Item, Subgraph, known, plain
from graven_runtime import DataType

OUTPUT_COUNT = "output_count"
"""The keyword through which a function learns how many outputs the node has."""


class Signature:
    """Positional parameters take inputs, and named ones attributes (`transA` as `trans_a`).

    A parameter that is both serves the opsets before and after an attribute became an input.
    A named parameter whose type is a dataclass takes the attributes that its fields name.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        hints = get_type_hints(function)
        self._forms = {each.name: _alternatives(hints.get(each.name, Any)) for each in parameters}
        self._positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._variadic = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), None)
        self._takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
        self._groups = {name: hints[name] for name in self._keywords if _is_group(hints.get(name))}
        for name, group in self._groups.items():
            del self._forms[name]
            self._forms |= {key: _alternatives(hint) for key, hint in get_type_hints(group).items()}
        self._names = set(self._forms) - {self._variadic, OUTPUT_COUNT}

    def attributes(self, given: Mapping[str, object], output_count: int) -> dict[str, Any]:
        """Needs no input, so that it also finds what blocks a node behind another blocked one."""
        converted: dict[str, Any] = {OUTPUT_COUNT: output_count} if OUTPUT_COUNT in self._keywords else {}
        unknown = [name for name in given if _snake_case(name) not in self._names and not self._takes_any]
        require_supported(not unknown, f"its attribute {', '.join(map(repr, unknown))} is not supported")
        for name, value in given.items():
            key = _snake_case(name)
            converted[key] = _converted(value, self._forms.get(key, (Any,)), f"attribute {name!r}")
        for name, group in self._groups.items():
            converted[name] = group(
                **{f.name: converted.pop(f.name) for f in fields(group) if f.name in converted}
            )
        return converted

    def bind(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        count, keywords, args = len(self._positional), dict(attributes), []
        surplus = [item for item in inputs[count:] if item is not None]
        require_supported(self._variadic or not surplus, f"it has {len(inputs)} inputs, and takes {count}")
        for position, name in enumerate(self._positional):
            item = inputs[position] if position < len(inputs) else None
            if item is not None:
                require(name not in keywords, f"{name!r} is both an input and an attribute")
                args.append(_converted(item, self._forms[name], f"input {name!r}"))
            elif name in keywords or name in self._defaults:
                args.append(keywords.pop(name, self._defaults.get(name)))
            else:
                require(NoneType in self._forms[name], f"its input {name!r} is missing")
                args.append(None)
        for item in inputs[count:] if self._variadic else ():
            args.append(_converted(item, self._forms[self._variadic or ""], f"input {self._variadic!r}"))
        for name in self._keywords:
            require(name in keywords or name in self._defaults, f"its attribute {name!r} is missing")
        return args, keywords

    def takes_quantized(self, inputs: Sequence[Item]) -> bool:
        """Whether each input that the function wants in integer form has one."""
        names = [*self._positional, *[self._variadic or ""] * len(inputs)]
        pairs = zip(inputs, names, strict=False)
        return all(
            isinstance(item, Quantized) or self._forms.get(name) != (Quantized,) for item, name in pairs
        )


def _is_group(hint: Any) -> bool:
    return is_dataclass(hint) and hint is not Value


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _converted(given: Any, forms: tuple[Any, ...], what: str) -> Any:
    if isinstance(given, Quantized) and Quantized in forms:
        return given
    given = plain(given)
    if Any in forms or (isinstance(given, Value) and Value in forms) or (given is None and NoneType in forms):
        return given
    if list[Value] in forms and isinstance(given, list):
        return given
    form = next((each for each in forms if each not in (Value, Quantized, NoneType)), Value)
    if isinstance(given, Value) and form not in (list[Value], Subgraph):
        array = known(given, what)
        if form == Array:
            return array
        given = array.item() if array.size == 1 and form in (int, float, bool) else np.ravel(array).tolist()
    if get_origin(form) is Literal:
        if given not in get_args(form):
            raise UnsupportedError(f"its {what} is {given!r}, not one of {list(get_args(form))}")
        return given
    if get_origin(form) is Sequence and isinstance(given, list):
        return [_converted(each, get_args(form), what) for each in given]
    if form is DataType and isinstance(given, int):
        return element_type(given) if given or NoneType not in forms else None
    if form in (float, bool) and isinstance(given, int):
        return form(given)
    if form in (int, float, str, Subgraph) and isinstance(given, form):
        return given
    raise GraphError(f"its {what} has the wrong type or size")
