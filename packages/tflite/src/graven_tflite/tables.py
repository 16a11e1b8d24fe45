"""Functions as tables made at import: exact ones for 8-bit numbers, and interpolated ones for 16-bit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, ops
from graven_tflite.fixed_point import widen
from graven_tflite.tensors import Declared, Tensor

RealFunction: TypeAlias = Callable[[Value], Value]
Mapping16: TypeAlias = tuple[float, int]
"""The scale and the zero point of 16-bit numbers."""

_SEGMENTS = 512
_MOST_INTERPOLATION_ERROR = 512
"""In steps of an int16 result: 1/128 of its range."""


def tabulated(x: Value, function: Callable[[Value], Value]) -> Value:
    """An elementwise function, which on 8-bit numbers is computed once for each and then looked up."""
    if x.dtype.bits != 8:
        return function(x)
    least, most = ir.type_limits(x.dtype)
    table = function(ops.constant(np.arange(least, most + 1), x.dtype))
    return ops.lookup(ops.learned(ops.constant_value(table), table.dtype), x)


def through_reals(x: Tensor, output: Declared, function: RealFunction) -> Value:
    """A function of real numbers, on a float tensor or through a table on a quantised one."""
    if x.is_float:
        return function(x.value)
    if x.dtype == ir.INT16:
        return _on_int16(x, output, function)
    return ops.lookup(ops.constant(_every_result(x, output, function), x.dtype), x.value)


def _every_result(x: Tensor, output: Declared, function: RealFunction) -> Array:
    """The stored result for each stored input, in rising order."""
    least, most = ir.type_limits(x.dtype)
    with np.errstate(all="ignore"):
        reals = np.float32(x.scale) * (np.arange(least, most + 1) - x.zero_point).astype(np.float32)
        steps = _round(_sampled(function, reals) * (1 / np.float32(output.scale)))
    return np.asarray(np.clip(np.nan_to_num(steps + output.zero_point, nan=least), least, most))


def _on_int16(x: Tensor, output: Declared, function: RealFunction) -> Value:
    """LiteRT's interpolation, and an exact table where the function bends too much, as log does near 0."""
    mappings = (x.scale, x.zero_point), (output.scale, output.zero_point)
    inputs, exact = np.arange(-32768, 32768), _every_result(x, output, function)
    estimates = ops.constant_value(interpolated(ops.constant(inputs, ir.INT16), function, *mappings))
    (wrong,) = np.nonzero(np.abs(estimates - exact) > _MOST_INTERPOLATION_ERROR)
    result = interpolated(x.value, function, *mappings)
    if not wrong.size:
        return result
    table = ops.constant(exact[wrong[0] : wrong[-1] + 1], ir.INT16)
    index = widen(x.value) - int(inputs[wrong[0]])
    within = ops.clip(index, 0, table.size - 1)
    return ops.where(index.eq(within), ops.take(table, within, checked=False), result)


def interpolated(
    x: Value,
    function: RealFunction,
    source: Mapping16,
    result: Mapping16,
    precision: type[np.floating] = np.float32,
) -> Value:
    """The function on int16, along 512 straight segments that each share out their error at the middle."""
    with np.errstate(all="ignore"):
        (first, last), (lowest, highest) = (
            precision(scale) * (np.array([-32768, 32767], precision) - zero)
            for scale, zero in (source, result)
        )
        step, per_unit = (last - first) / _SEGMENTS, 65536 / (highest - lowest)
        knots = first + np.arange(_SEGMENTS + 1, dtype=precision) * step
        exact = _sampled(function, knots) * per_unit
        middles = _round(_sampled(function, knots[:-1] + step / 2) * per_unit)
        starts = _round(exact[:-1])
        errors = _round((exact[1:] + starts) / 2) - middles
        entries = np.append(starts - _round(errors / 2), _round(_sampled(function, last[None]) * per_unit))
    table = ops.constant(np.clip(np.nan_to_num(entries + result[1], nan=-32768), -32768, 32767), ir.INT16)
    base, following = _neighbours(table, (widen(x) >> 7) + _SEGMENTS // 2)
    slope = widen(ops.cast(following - base, ir.INT16))
    return ops.cast(base + ((slope * (widen(x) & 127) + 64) >> 7), ir.INT16)


def logistic_16(x: Value) -> Value:
    """Of an int32 in units of `1 / (3 * 4096)`, as int16 in units of `2**-15`."""
    reach = (255 << 9) - 1
    bounded = ops.clip(x, -reach, reach)
    return ops.cast(_fine_logistic(bounded, bounded >> 9) >> 10, ir.INT16)


def tanh_16(x: Value) -> Value:
    """In the units of `logistic_16`. It is `2 * logistic(2 * x) - 1`."""
    # The outermost segments are level, so only the number of the segment needs a bound.
    fine = _fine_logistic(x << 1, ops.clip(x >> 1, -32768, 32767) >> 7)
    return ops.cast((fine - ((1 << 24) + (1 << 8))) >> 9, ir.INT16)


def _fine_logistic(x: Value, segment: Value) -> Value:
    """The logistic function of an `x` in that segment, in units of `2**-25`, plus `2**9` for rounding.

    The runtimes interpolate between samples 1/24 apart, and reflect the result for a negative number.
    Each segment of that is a straight line, so its slope and intercept give the same bits in one product.
    """
    samples = 65536 / (1 + np.exp(-np.arange(513) / 48))
    knots, sag = samples[:-1:2], (samples[:-1:2] + samples[2::2]) / 2 - samples[1::2]
    knots = np.append(np.round(knots - sag / 2)[:-1], [65535, 65535])
    slopes = np.diff(knots)
    intercepts = (knots[:-1] - slopes * np.arange(256)) * 512
    both_intercepts = np.append((1 << 25) - 1 - intercepts[::-1], intercepts) + (1 << 9)
    index = segment + 256
    intercept = ops.take(ops.table("intercepts", both_intercepts, ir.INT32), index, checked=False)
    slope = ops.take(ops.table("slopes", np.append(slopes[::-1], slopes), ir.INT16), index, checked=False)
    return intercept + widen(slope) * x


def _neighbours(table: Value, index: Value) -> tuple[Value, Value]:
    return widen(ops.take(table, index, checked=False)), widen(ops.take(table, index + 1, checked=False))


def _sampled(function: RealFunction, points: Array) -> Array:
    """Computed in double precision, so that no machine's `<math.h>` decides a table."""
    return ops.constant_value(function(ops.constant(points, "float64"))).astype(points.dtype)


def _round(reals: Array) -> Array:
    return ops.constant_value(ops.apply("round", ops.constant(reals)))
