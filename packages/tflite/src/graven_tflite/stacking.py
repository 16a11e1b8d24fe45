"""Stacks the weights of several gates along their first axis, so that one product serves them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_graph import Map, Quantization, Value, ops, require
from graven_tflite.tensors import Tensor


def stacked_reals(weights: Sequence[Tensor]) -> Tensor:
    """For a float layer. Narrow weights stay narrow."""
    return _like(weights[0], _stacked([each.real_weights for each in weights]), None)


def stacked_integers(weights: Sequence[Tensor]) -> Tensor:
    """Each has one scale and zero point, which become those of its rows."""
    rows = [each.shape[0] for each in weights]
    scales = np.repeat([each.scale for each in weights], rows)
    zero_points = np.repeat([each.zero_point for each in weights], rows)
    value = ops.concat([each.value for each in weights], 0)
    return _like(weights[0], value, Quantization(scales, zero_points))


def stacked_biases(biases: Sequence[Tensor | None], weights: Sequence[Tensor]) -> Tensor | None:
    """For an integer layer. A bias that is left out is zero."""
    given = [bias for bias in biases if bias and bias.value.size]
    if not given:
        return None
    of = max((bias.dtype for bias in given), key=lambda each: each.bits)
    parts = []
    for bias, matrix in zip(biases, weights, strict=True):
        rows = matrix.shape[0]
        if bias is None or not bias.value.size:
            parts.append(ops.full((rows,), 0, of))
            continue
        fits = bias.value.size == rows and ir.is_integral(bias.dtype)
        require(fits, f"the bias {bias.value.type} does not fit {rows} channels of integers")
        parts.append(ops.reshape(ops.cast(bias.value, of), (rows,)))
    return _like(given[0], ops.concat(parts, 0), None)


def _like(model: Tensor, value: Value, quantization: Quantization | None) -> Tensor:
    declaration = replace(model.declaration, shape=value.shape, dtype=value.dtype, quantization=quantization)
    return Tensor(declaration, value)


def _stacked(parts: Sequence[Value]) -> Value:
    """Where all are decoded alike, the stored words and their scales are stacked, and decoded as one."""
    first = parts[0]
    if not (isinstance(first, Map) and all(_is_decoded_like(part, first) for part in parts)):
        return ops.concat(parts, 0)
    args = [
        _stacked([_with_rows(part.operands[position], part.shape[0]) for part in parts])
        for position in range(len(first.args))
    ]
    return ops.apply(first.op, *args, result=first.dtype)


def _is_decoded_like(part: Value, model: Map) -> bool:
    if not (isinstance(part, Map) and part.is_constant and (part.op, part.dtype) == (model.op, model.dtype)):
        return False
    pairs = zip(part.args, model.args, strict=True)
    return all((own.dtype, own.shape[1:]) == (other.dtype, other.shape[1:]) for own, other in pairs)


def _with_rows(operand: Value, rows: int) -> Value:
    if operand.shape[0] == rows:
        return operand
    return ops.constant(np.repeat(ops.constant_value(operand), rows, 0), operand.dtype, name=operand.name)
