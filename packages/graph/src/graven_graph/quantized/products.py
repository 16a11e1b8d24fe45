"""Convolutions and matrix products of integers, summed in int32 or, where 16 bits need it, in int64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import present_number_of
from graven_graph.errors import require
from graven_graph.quantization import as_signed, as_unsigned, integer_conv
from graven_graph.quantized.arithmetic import add_constant
from graven_graph.quantized.tensor import Quantized
from graven_graph.sweep import Sweep
from graven_graph.updatability import is_updatable
from graven_graph.value import Value
from graven_runtime import DataType

_LARGEST_SUM = 2**30
"""It leaves half of int32 to the bias."""
_LARGEST_BIAS, _LEAST_SCALE = 2**29, 2.0**-100
"""In steps of a sum, and the least size of such a step."""


def conv(x: Quantized, weights: Quantized, sweeps: Sequence[Sweep], *, groups: int = 1) -> Quantized | None:
    """As `ops.conv`. The weights may have a scale for each output."""
    if (of := _sum_type(x, weights, 0, math.prod(weights.stored.shape[1:]))) is None:
        return None
    total = centered_conv(x.stored, _zero_points(x), *_as_weights(weights), sweeps, groups, of)
    return _product(total, x, weights)


def conv_transpose(
    x: Quantized, weights: Quantized, sweeps: Sequence[Sweep], extents: Sequence[int], *, groups: int = 1
) -> Quantized | None:
    """As `ops.conv_transpose`. The weights may have a scale for each output."""
    if (of := _sum_type(x, weights, 0, math.prod(weights.stored.shape[1:]))) is None:
        return None
    centered = weights.stored
    if centered.dtype != ir.INT8 or weights.zero_point.any() or (is_updatable() and weights.was_unsigned):
        centered = ops.cast(centered, ir.INT16) - weights.zero_point
    zero_point = int(x.zero_point)
    total = ops.conv_transpose(
        x.stored, centered, sweeps, extents, groups=groups, zero_point=zero_point, result=of
    )
    return _product(total, x, weights)


def matmul(a: Quantized, b: Quantized) -> Quantized | None:
    """As `ops.matmul`. `b` may have a scale for each column."""
    if min(a.stored.rank, b.stored.rank) < 2 or (b.stored.rank > 2 and not a.is_narrow):
        return None
    if (of := _sum_type(a, b, b.stored.rank - 1, a.stored.shape[-1])) is None:
        return None
    return _product(centered_matmul(a.stored, _zero_points(a), *_as_weights(b), of), a, b)


@np.errstate(all="ignore")
def with_room_for(bias: Quantized | Value | None, x: Quantized, weights: Quantized, axis: int) -> Quantized:
    """The weights, whose outputs lie along `axis`, with those of dead channels on a coarser scale.

    Such a channel's scale is so fine that its bias all but fills int32, or that its product with the input's
    is no float32. The layer would then take floats, but updatable code must have one form for all weights.
    Rounding moves a result by at most 2**-29 of its bias for each step of each input.
    """
    real = bias.real if isinstance(bias, Quantized) else bias
    channels, has_channel_scales = weights.stored.shape[axis], weights.scale.ndim > 0
    if not (is_updatable() and x.is_uniform and has_channel_scales and weights.varies_only_along(axis)):
        return weights
    if not (weights.stored.is_constant and weights.is_narrow):
        return weights
    is_known = real is not None and real.is_constant and real.size == channels
    sizes = np.abs(ops.constant_value(real), dtype=np.float64) if real is not None and is_known else 0
    least = np.maximum(np.resize(sizes, weights.scale.shape) / _LARGEST_BIAS, _LEAST_SCALE) / x.scale
    growth = 2 ** np.ceil(np.log2(np.maximum(least / weights.scale, 1)))
    if not np.isfinite(growth).all():
        return weights
    steps = np.rint((ops.constant_value(weights.stored) - weights.zero_point) / growth) + weights.zero_point
    stored = ops.learned(steps, weights.stored.dtype, name=weights.stored.name)
    return replace(weights, stored=stored, scale=np.asarray(weights.scale * growth, np.float32))


def with_bias(product: Quantized, bias: Quantized | Value | None) -> Quantized | Value:
    """The sum is a float tensor if the bias cannot join the product's zero point."""
    if bias is None:
        return product
    return add_constant(product, bias) or product.real + (bias.real if isinstance(bias, Quantized) else bias)


def _sum_type(x: Quantized, weights: Quantized, output_axis: int, depth: int) -> DataType | None:
    """One in which the sums cannot overflow. None if there is none, or scales cannot be taken out of them."""
    if not (x.is_activation and weights.is_narrow and weights.varies_only_along(output_axis)):
        return None
    if x.is_narrow and depth * 255**2 <= _LARGEST_SUM:
        return ir.INT32
    if not weights.stored.is_constant:
        return None
    if is_updatable():
        largest = float(depth * weights.reach << x.stored.dtype.bits)
    else:
        largest = _largest_sum(x, weights, output_axis)
    return ir.INT32 if largest <= _LARGEST_SUM else ir.INT64


def _largest_sum(x: Quantized, weights: Quantized, output_axis: int) -> float:
    """Each input is at the end of its range that its weight's sign favours."""
    numbers = np.moveaxis(ops.constant_value(weights.stored) - weights.zero_point, output_axis, 0)
    rising, falling = (np.maximum(each, 0).sum(tuple(range(1, numbers.ndim))) for each in (numbers, -numbers))
    low, high = ir.type_limits(x.stored.dtype)
    below, above = x.zero_point - low, high - x.zero_point
    return float(
        np.maximum(rising * above + falling * below, rising * below + falling * above).max(initial=0)
    )


def _as_weights(x: Quantized) -> tuple[Value, Value]:
    """The integers and their zero points. Updatable code must not mistake one of 128 in uint8 for none."""
    if is_updatable() and x.was_unsigned and x.stored.is_constant:
        return as_unsigned(x.stored), _zero_points(x) + 128
    return x.stored, _zero_points(x)


def _zero_points(x: Quantized) -> Value:
    return ops.constant(x.zero_point.ravel(), ir.INT16)


@np.errstate(all="ignore")
def _product(total: Value, x: Quantized, weights: Quantized) -> Quantized | None:
    shape = [*[1] * (total.rank - 1), -1] if weights.scale.ndim else []
    scale = np.asarray(x.scale * weights.scale.reshape(shape))
    return Quantized(total, scale, np.zeros(()), x.dtype).if_in_range()


def centered_conv(
    x: Value,
    x_zero: Value,
    w: Value,
    w_zero: Value,
    sweeps: Sequence[Sweep],
    groups: int = 1,
    result: DataType = ir.INT32,
) -> Value:
    """`conv(x - x_zero, w - w_zero)` of integers. `w_zero` may differ by output. None need be constant."""
    require(x_zero.size == 1 and w_zero.size in (1, w.shape[0]), "its zero points do not fit")
    x_zero, w_zero = ops.reshape(x_zero, ()), ops.reshape(w_zero, (-1, *[1] * (w.rank - 1)))
    if not (w.is_constant and w_zero.is_constant):
        return ops.conv(_centered(x, x_zero), _centered(w, w_zero), sweeps, groups=groups)
    offsets = ops.constant_value(w_zero)
    if (number := present_number_of(x_zero)) is not None:
        return integer_conv(x, int(number), w, offsets, None, sweeps, groups=groups, result=result)
    # A zero point that is only known at run time is taken off the sums, which keeps the operands 8-bit.
    x, x_zero = (as_signed(each) if x.dtype == ir.UINT8 else each for each in (x, x_zero))
    padded = ops.pad(x, [0, *(s.before for s in sweeps), 0], [0, *(s.after for s in sweeps), 0], x_zero)
    bare = [Sweep(sweep.taps, sweep.stride, sweep.dilation) for sweep in sweeps]
    sums = ops.reduce("add", ops.cast(_centered(w, w_zero), ir.INT32), range(1, w.rank), keepdims=False)
    return integer_conv(padded, 0, w, offsets, None, bare, groups=groups) - ops.cast(x_zero, ir.INT32) * sums


def centered_matmul(a: Value, a_zero: Value, b: Value, b_zero: Value, result: DataType = ir.INT32) -> Value:
    """`matmul(a - a_zero, b - b_zero)` of integers. Each zero point broadcasts against its matrix."""
    if not (b.is_constant and b.rank == 2 and a.rank and a_zero.size == 1):
        return ops.matmul(_centered(a, a_zero), _centered(b, b_zero))
    rows = ops.reshape(a, (1, 1, math.prod(a.shape[:-1]), a.shape[-1]))
    total = centered_conv(rows, a_zero, ops.transpose(b)[:, None, None], b_zero, [Sweep()] * 2, result=result)
    return ops.reshape(total, (*a.shape[:-1], b.shape[1]))


def _centered(x: Value, zero_point: Value) -> Value:
    return ops.cast(x, ir.INT16) - ops.cast(zero_point, ir.INT16)
