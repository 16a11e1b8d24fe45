"""Elementwise arithmetic and averages of quantised tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.quantization import Rounding, rescale
from graven_graph.quantized.tensor import Quantized, collapsed, compact
from graven_graph.sweep import Sweep
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value

_SUM_BITS = 22
"""Two 8-bit terms, each scaled by this many bits, still fit int32."""
_WIDEST_RATIO = 2**12
"""Of two scales. The finer term then has a multiplier of 10 bits, and is off by an eighth of its step."""
_KEPT_PRECISION = 2.0**-20
_WIDE_SUM_BITS = 13
"""Two 16-bit terms, less their zero points and each scaled by this many bits, stay below 2**30."""


def clip(x: Quantized, low: float = -np.inf, high: float = np.inf) -> Quantized | None:
    """The bounds wait for the requantisation, which clips anyway."""
    if not low <= high:
        return None
    return replace(x, low=float(np.clip(x.low, low, high)), high=float(np.clip(x.high, low, high)))


def relu(x: Quantized) -> Quantized | None:
    if not x.is_activation:
        return clip(x, 0)
    return replace(x, stored=ops.clip(x.stored, ops.learned(int(x.zero_point), x.stored.dtype), None))


@np.errstate(all="ignore")
def scaled(x: Quantized, factor: float) -> Quantized | None:
    """The tensor times a number, which joins its scale."""
    if x.is_clipped or not 0 < factor < np.inf:
        return None
    return replace(x, scale=np.asarray(x.scale * np.float32(factor))).if_in_range()


def add(a: Quantized | Value, b: Quantized | Value) -> Quantized | None:
    return _sum(a, b, 1)


def subtract(a: Quantized | Value, b: Quantized | Value) -> Quantized | None:
    return _sum(a, b, -1)


def _sum(a: Quantized | Value, b: Quantized | Value, sign: int) -> Quantized | None:
    if isinstance(a, Quantized) and isinstance(b, Quantized) and a.is_activation and b.is_activation:
        total = (_sum_of_bytes if a.is_narrow and b.is_narrow else _sum_of_halfwords)(a, b, sign)
        if total is not None:
            return total
    result = add_constant(a, b, sign) if isinstance(a, Quantized) else None
    return result or (add_constant(b, a) if isinstance(b, Quantized) and sign > 0 else None)


def _sum_of_bytes(a: Quantized, b: Quantized, sign: int) -> Quantized | None:
    """Both are multiplied onto one fine scale, of which the larger of theirs is an exact multiple."""
    finer, coarser = sorted((a.scale, b.scale), key=float)
    unit = coarser / (1 if finer == coarser else 2**_SUM_BITS)
    if unit < np.finfo(np.float32).tiny or finer < coarser / _WIDEST_RATIO:
        return None
    left, right = (round(float(each.scale) / float(unit)) for each in (a, b))
    first, second = (
        ops.learned(each, ir.INT32, limits=(-(2**_SUM_BITS), 2**_SUM_BITS)) for each in (left, sign * right)
    )
    total = ops.cast(a.stored, ir.INT32) * first + ops.cast(b.stored, ir.INT32) * second
    zero_point = a.zero_point * left + b.zero_point * sign * right
    return Quantized(total, np.asarray(unit), np.asarray(zero_point), a.dtype)


def _sum_of_halfwords(a: Quantized, b: Quantized, sign: int) -> Quantized | None:
    """A whole multiplier that fits int32 would be too coarse, so the finer term is rescaled."""
    coarser = max(a.scale, b.scale, key=float)

    def term(x: Quantized) -> Value:
        steps = x.centered << _WIDE_SUM_BITS
        if x.scale == coarser and not is_updatable():
            return steps
        return rescale(steps, float(x.scale) / float(coarser), Rounding.ONCE)

    total = term(a) + term(b) if sign > 0 else term(a) - term(b)
    return Quantized(total, np.asarray(coarser / 2**_WIDE_SUM_BITS), np.zeros(()), a.dtype).if_in_range()


@np.errstate(all="ignore")
def add_constant(x: Quantized, constant: Quantized | Value, sign: int = 1) -> Quantized | None:
    """A constant joins the zero point, if it has few elements, as a bias has, and loses nothing there."""
    value = constant.real if isinstance(constant, Quantized) else constant
    fits = value.rank <= x.stored.rank and np.broadcast_shapes(value.shape, x.stored.shape) == x.stored.shape
    if x.is_clipped or not value.is_constant or not fits or value.size > max(x.stored.shape, default=1):
        return None
    if isinstance(constant, Quantized) and not constant.is_clipped:
        # In this order, a bias of the sum's own scale stays the same integers.
        centered = ops.constant_value(constant.stored) - constant.zero_point
        numbers, steps = centered * constant.scale, centered * (constant.scale / x.scale)
    else:
        numbers = ops.constant_value(ops.cast(value, ir.FLOAT64))
        steps = numbers / x.scale
    zero_point = np.asarray(x.zero_point - sign * steps)
    # What the zero point now holds of the constant, once `real` has made it a float32.
    held = np.float32(sign * (x.zero_point - zero_point)) * x.scale.astype(np.float64)
    if not np.allclose(held, numbers, rtol=_KEPT_PRECISION, atol=0):
        return None
    shape = (1,) * (x.stored.rank - zero_point.ndim) + zero_point.shape
    return replace(x, zero_point=compact(zero_point.reshape(shape))).if_in_range()


@np.errstate(all="ignore")
def multiply(a: Quantized, b: Quantized) -> Quantized | None:
    if not (a.is_activation and b.is_activation):
        return None
    scale, of = np.asarray(a.scale * b.scale), ir.INT32 if a.reach * b.reach <= 2**30 else ir.INT64
    return Quantized(
        ops.cast(a.centered, of) * ops.cast(b.centered, of), scale, np.zeros(()), a.dtype
    ).if_in_range()


def mean(x: Quantized, axes: int | Iterable[int] | None = None, *, keepdims: bool = True) -> Quantized | None:
    listed = ops.axes_of(axes, x.stored.rank)
    count = np.asarray(math.prod(x.stored.shape[axis] for axis in listed))
    if not x.is_activation or not 0 < count <= _largest_pool(x):
        return None
    total = ops.reduce("add", ops.cast(x.stored, ir.INT32), listed, keepdims=keepdims)
    return _average(x, total, count, count)


def average_pool(x: Quantized, sweeps: Sequence[Sweep], divisors: Array) -> Quantized | None:
    """Each window's sum over its divisor. The divisors broadcast against the result, and have its rank."""
    if not x.is_activation or math.prod(sweep.taps for sweep in sweeps) > _largest_pool(x):
        return None
    terms = ops.constant_value(ops.window_sizes(sweeps, x.stored.shape[1:-1], ir.INT32))
    return _average(x, ops.window("add", x.stored, sweeps), terms, divisors)


def _largest_pool(x: Quantized) -> int:
    return 1 << (30 - x.stored.dtype.bits)


def _average(x: Quantized, total: Value, terms: Array, divisor: Array) -> Quantized | None:
    """The divisor joins the scale. The total holds the zero point once for each of its terms."""
    terms, divisor = collapsed(terms), collapsed(divisor)
    scale, zero_point = np.asarray(x.scale / divisor.astype(np.float32)), np.asarray(x.zero_point * terms)
    return Quantized(total, compact(scale), compact(zero_point), x.dtype).if_in_range()
