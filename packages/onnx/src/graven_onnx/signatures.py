"""Hands a node's inputs and attributes to an operator, in the types that its annotations ask for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from graven_graph import Array, GraphError, Value
from graven_graph.bounded import PADDING_MATTERS, Bounded
from graven_graph.frontend import Parameter, Parameters, require_supported
from graven_graph.quantized import Quantized
from graven_onnx.element_types import element_type
from graven_onnx.items import Item, Labels, Subgraph, known, plain
from graven_runtime import DataType

OUTPUT_COUNT = "output_count"
"""The keyword through which a function learns how many outputs the node has."""


def converted_inputs(inputs: Sequence[Item], parameters: Parameters) -> list[Any]:
    """Each input in the type of its parameter. One that is left out, or has no parameter, stays as it is."""
    converted: list[Any] = []
    for position, item in enumerate(inputs):
        parameter = parameters.at(position)
        if parameter is None or item is None:
            converted.append(item)
        else:
            converted.append(_converted(item, parameter.types, f"input {parameter.name!r}"))
    return converted


def has_quantized_inputs(inputs: Sequence[Item], parameters: Parameters) -> bool:
    """Whether some input is quantised, and so is each one whose parameter takes nothing else."""
    for position, item in enumerate(inputs):
        parameter = parameters.at(position)
        if parameter and parameter.annotation is Quantized and not isinstance(item, Quantized):
            return False
    return any(isinstance(item, Quantized) for item in inputs)


class Attributes:
    """The attributes that a function takes, by the names of its parameters: `transA` as `trans_a`.

    Positional parameters count too, for the opsets before an attribute became an input. A named parameter
    whose type is a dataclass is a group: it takes the attributes that its fields name.
    """

    def __init__(self, parameters: Parameters) -> None:
        self._takes_others = parameters.takes_other_attributes
        self._takes_output_count = OUTPUT_COUNT in parameters.named
        self._taken = {each.name: each for each in parameters.positional}
        self._groups: list[tuple[Parameter, dict[str, Parameter]]] = []
        for name, parameter in parameters.named.items():
            if is_dataclass(parameter.annotation) and parameter.annotation is not Value:
                hints = get_type_hints(parameter.annotation)
                fields = {field: Parameter(field, hint) for field, hint in hints.items()}
                self._groups.append((parameter, fields))
                self._taken |= fields
            elif name != OUTPUT_COUNT:
                self._taken[name] = parameter

    def converted(self, given: Mapping[str, object], output_count: int) -> dict[str, Any]:
        """The keywords of a call. It needs no input, so it also checks a node behind a blocked one."""
        unknown = [name for name in given if _snake_case(name) not in self._taken and not self._takes_others]
        require_supported(not unknown, f"its attribute {', '.join(map(repr, unknown))} is not supported")
        keywords: dict[str, Any] = {OUTPUT_COUNT: output_count} if self._takes_output_count else {}
        for name, value in given.items():
            key = _snake_case(name)
            types = self._taken[key].types if key in self._taken else (Any,)
            keywords[key] = _converted(value, types, f"attribute {name!r}")
        for group, fields in self._groups:
            members = {field: keywords.pop(field) for field in fields if field in keywords}
            keywords[group.name] = group.annotation(**members)
        return keywords


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _converted(given: Any, types: tuple[Any, ...], what: str) -> Any:
    """`given` as one of `types`: unchanged if it is one, and otherwise as the first that is no tensor."""
    if isinstance(given, Quantized | Labels) and type(given) in types:
        return given
    if isinstance(given, Bounded):
        require_supported(Bounded in types, PADDING_MATTERS)
        return given
    given = plain(given)
    if _is_one_of(given, types):
        return given
    wanted = next(
        (each for each in types if each not in (Value, Quantized, Labels, Bounded, NoneType)), Value
    )
    if isinstance(given, Value) and wanted not in (list[Value], Subgraph):
        elements = known(given, what)
        if wanted == Array:
            return elements
        is_number = elements.size == 1 and wanted in (int, float, bool)
        given = elements.item() if is_number else np.ravel(elements).tolist()
    if wanted is DataType and given == 0 and NoneType in types:
        return None  # ONNX's number for no type.
    return _as_python_type(given, wanted, what)


def _is_one_of(given: Any, types: tuple[Any, ...]) -> bool:
    if isinstance(given, Value) and Value in types:
        return True
    return Any in types or (isinstance(given, list) and list[Value] in types)


def _as_python_type(given: Any, wanted: Any, what: str) -> Any:
    if get_origin(wanted) is Literal:
        choices = list(get_args(wanted))
        require_supported(given in choices, f"its {what} is {given!r}, not one of {choices}")
        return given
    if get_origin(wanted) is Sequence and isinstance(given, list):
        if set(map(type, given)) == set(get_args(wanted)):
            return given  # A forest's lists have millions of numbers.
        return [_converted(each, get_args(wanted), what) for each in given]
    if wanted is DataType and isinstance(given, int):
        return element_type(given)
    if wanted in (float, bool) and isinstance(given, int):
        return wanted(given)
    if wanted in (int, float, str, Subgraph) and isinstance(given, wanted):
        return given
    raise GraphError(f"its {what} has the wrong type or size")
