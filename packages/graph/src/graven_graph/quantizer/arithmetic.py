"""The integer forms of the steps that have no weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

import graven_ir as ir
import graven_node
from graven_graph import ops, quantized
from graven_graph.canonical import canonical, number_of
from graven_graph.primitives import Map, Reduce, Window
from graven_graph.quantization import Rounding, centered, rescale, saturate
from graven_graph.quantized import Quantized, collapsed
from graven_graph.quantizer.steps import Step
from graven_graph.value import Array, Value

_LARGEST_OFFSET = 2**29
"""In steps. Beside a sum of up to 2**30, it fits int32."""


def rebuilt(step: Step, operands: Mapping[Value, Value], last: int = -1) -> Value:
    """One of the step's parts, computed from other operands. Floats take the type of the new ones."""
    done = dict(operands)
    for part in step.parts[: len(step.parts) + last + 1]:
        new = graven_node.map_children(part, lambda child: done.get(child, child))
        types = [done[each].dtype for each in part.operands if each.dtype == part.dtype and each in done]
        if part.declares_result and types and part.dtype == ir.FLOAT32:
            new = graven_node.replace(new, result=types[0])
        done[part] = canonical(new)
    return done[step.parts[last]]


def affine(x: Quantized, step: Step) -> Quantized | None:
    """It costs nothing until the result is requantised. None if `x` must be requantised first."""
    root = step.root
    assert isinstance(root, Map)
    if root.op == "neg":
        return _times(x, np.array(-1.0))
    constant = next(arg for arg in root.args if arg.is_constant)
    numbers = collapsed(ops.constant_value(constant).astype(np.float64))
    match root.op:
        case "max":
            return quantized.clip(x, low=float(numbers))
        case "min":
            return quantized.clip(x, high=float(numbers))
        case "mul" | "div":
            return _times(x, numbers if root.op == "mul" else 1 / numbers)
        case "sub" if constant is root.args[0]:
            negated = _times(x, np.array(-1.0))
            return negated and _plus(negated, numbers)
    return _plus(x, numbers if root.op == "add" else -numbers)


def _times(x: Quantized, factors: Array) -> Quantized | None:
    if x.is_clipped:
        return None
    if (factors < 0).any():
        # The complement is -1 - x, which unlike -x cannot overflow.
        flipped = x.stored ^ ops.constant(collapsed(np.where(factors < 0, -1, 0)), x.stored.dtype)
        x = replace(
            x, stored=flipped, zero_point=collapsed(np.where(factors < 0, -1 - x.zero_point, x.zero_point))
        )
    return replace(x, scale=collapsed(np.asarray(x.scale * np.abs(factors), np.float32))).if_in_range()


def _plus(x: Quantized, amounts: Array) -> Quantized | None:
    zero_point = np.asarray(x.zero_point - amounts / x.scale)
    if x.is_clipped or np.abs(zero_point).max() > _LARGEST_OFFSET:
        return None
    # Half a step matters only among bytes.
    return replace(x, zero_point=collapsed(zero_point if x.stored.dtype.bits <= 8 else np.rint(zero_point)))


def sum_of_products(a: Quantized, b: Quantized) -> Quantized | None:
    """As a recurrent cell is updated. Neither product is rounded first, since those errors would pile up."""
    if not all(
        x.stored.dtype == ir.INT32 and x.is_uniform and not x.zero_point and not x.is_clipped for x in (a, b)
    ):
        return None
    unit = 2 * max(a.scale, b.scale, key=float)

    def term(x: Quantized) -> Value:
        fraction, exponent = math.frexp(x.scale / unit)
        return (
            x.stored >> min(1 - exponent, 31)
            if fraction == 0.5
            else rescale(x.stored, x.scale / unit, Rounding.ONCE)
        )

    return Quantized(term(a) + term(b), np.asarray(unit), np.zeros(()), a.dtype).if_in_range()


def total(x: Quantized, sum: Value) -> Quantized | None:
    if isinstance(sum, Window):
        return quantized.average_pool(x, (sum.rows, sum.columns), np.ones((1,) * sum.rank))
    assert isinstance(sum, Reduce)
    mean = quantized.mean(x, sum.axes)
    return mean and quantized.scaled(mean, x.stored.size // sum.size)


def matmul(a: Quantized, b: Quantized) -> Quantized | None:
    if a.is_narrow and b.is_narrow:
        return quantized.matmul(a, b)
    left, right = (ops.cast(each.stored, ir.INT16) - int(each.zero_point) for each in (a, b))
    product = ops.matmul(left, right, result=ir.INT64)
    return Quantized(product, np.asarray(a.scale * b.scale), np.zeros(()), a.dtype).if_in_range()


def below_largest(x: Quantized, step: Step) -> Quantized:
    """It keeps the scale, so nothing is rounded. Bytes hold every difference if the largest is 127."""
    own, largest = (
        rebuilt(step, {step.operands[0]: x.stored}, step.parts.index(arg) - len(step.parts))
        if arg in step.parts
        else x.stored
        for arg in step.root.operands
    )
    zero_point = 127 if x.is_narrow else 0
    difference = saturate(centered(own, largest) + zero_point, x.stored.dtype)
    return replace(x, stored=difference, zero_point=np.asarray(float(zero_point)))


def compared(x: Quantized, comparison: Map) -> Value:
    if comparison.op == "isnan":
        return ops.broadcast_to(ops.constant(np.zeros((1,) * comparison.rank, bool)), comparison.shape)
    number = number_of(comparison.args[1])
    assert number is not None
    threshold = np.clip(number / float(x.scale) + float(x.zero_point), -(2**20), 2**20)
    whole = math.floor(threshold) if comparison.op in ("gt", "le") else math.ceil(threshold)
    return ops.apply(comparison.op, ops.cast(x.stored, ir.INT32), whole)


def widened(integers: Value) -> Quantized:
    return quantized.dequantize(ops.cast(integers, ir.INT8) if integers.dtype == ir.BOOL else integers, 1, 0)
