"""NumPy evaluation of sums and comparisons in the types that NumPy lacks, whose arrays hold words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import graven_ir as ir
from graven_datatype import decode, encode, is_emulated
from graven_graph.primitives import Input
from graven_graph.value import Array, TensorType, Value
from graven_node import map_children, replace
from graven_runtime import DataType


def evaluate_value(value: Value, operands: Sequence[Any]) -> Any:
    """`value.evaluate`, in any types. A sum in an emulated type is rounded once, at its end."""
    if value.evaluates_words or not any(is_emulated(each.dtype) for each in (value, *value.operands)):
        return value.evaluate(*operands)
    twin = map_children(value, _in_double)
    if twin.declares_result:
        twin = replace(twin, result=ir.FLOAT64)
    types = [operand.dtype for operand in value.operands]
    result = twin.evaluate(*map(numbers_of, operands, types))
    return stored_as(result, value.dtype)


def numbers_of(array: Array, of: DataType) -> Array:
    """The elements of a tensor as numbers that NumPy can compute with."""
    return decode(of, array) if is_emulated(of) else array


def stored_as(numbers: Array, of: DataType) -> Array:
    """The array that holds a tensor of these numbers, rounded to its type."""
    return encode(of, numbers).view(of.numpy) if is_emulated(of) else np.asarray(numbers, of.numpy)


def _in_double(child: Any) -> Any:
    return Input(TensorType(child.shape, ir.FLOAT64)) if isinstance(child, Value) else child
