"""Functions as tables made at import: exact ones for 8-bit numbers, and interpolated ones for 16-bit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, is_updatable, ops
from graven_tflite.fixed_point import widen
from graven_tflite.tensors import Declared, Tensor

RealFunction: TypeAlias = Callable[[Value], Value]
Mapping16: TypeAlias = tuple[float, int]
"""The scale and the zero point of 16-bit numbers."""

_SEGMENTS = 512
_MOST_INTERPOLATION_ERROR = 512
"""In steps of an int16 result: 1/128 of its range."""
_EXACT_ENTRIES = 1024
"""In updatable code, an exact table has a multiple of so many."""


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
    first, stop = (int(wrong[0]), int(wrong[-1]) + 1) if wrong.size else (0, 0)
    entries = np.concatenate([estimates[:first], exact[first:stop], estimates[stop:]])
    if is_updatable():
        # Other scales move the stretch and change its length, so the table has entries to spare.
        length = max(math.ceil((stop - first) / _EXACT_ENTRIES), 1) * _EXACT_ENTRIES
        first = min(first, inputs.size - length)
        stop = first + length
    if first == stop:
        return result
    table = ops.learned(entries[first:stop], ir.INT16)
    index = widen(x.value) - ops.learned(inputs[first], ir.INT32)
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
    fine = _centered_logistic(bounded, _mirrored(bounded) >> 9) + (1 << 30)
    # The mask changes no result. It tells later steps that none is negative.
    return ops.cast((fine + (1 << 15)) >> 16 & 0x7FFF, ir.INT16)


def tanh_16(x: Value) -> Value:
    """In the units of `logistic_16`. It is `2 * logistic(2 * x) - 1`."""
    # The last segment is level, so only the number of the segment needs a bound.
    fine = _centered_logistic(x << 1, ops.clip(_mirrored(x) >> 1, 0, 32767) >> 7) * 2
    return ops.cast((fine + (1 << 15)) >> 16, ir.INT16)


def _mirrored(x: Value) -> Value:
    """The magnitude, less one if `x` is negative. That picks another segment only where the two meet."""
    return x ^ x >> 31


def _centered_logistic(x: Value, segment: Value) -> Value:
    """The logistic function less 1/2, in units of `2**-31`, of an `x` whose magnitude is in that segment.

    The runtimes interpolate between samples 1/24 apart, and reflect the result for a negative number.
    Each segment is a straight line, so its slope and intercept give the same bits in one product, and
    flipping the intercept's bits reflects it. One word holds both, so that the table fits in vectors:

        bits 21 to 30: slope     bits 15 to 20: zero     bits 0 to 14: intercept
    """
    samples = 65536 / (1 + np.exp(-np.arange(513) / 48))
    knots, sag = samples[:-1:2], (samples[:-1:2] + samples[2::2]) / 2 - samples[1::2]
    knots = np.append(np.round(knots - sag / 2)[:-1], [65535, 65535])
    slopes = np.diff(knots)
    intercepts = knots[:-1] - slopes * np.arange(256) - 32768
    line = ops.take(ops.table("lines", slopes * 2**21 + intercepts, ir.INT32), segment, checked=False)
    return (line << 15 ^ x >> 31) + (line >> 15) * x


def _neighbours(table: Value, index: Value) -> tuple[Value, Value]:
    return widen(ops.take(table, index, checked=False)), widen(ops.take(table, index + 1, checked=False))


def _sampled(function: RealFunction, points: Array) -> Array:
    """Computed in double precision, so that no machine's `<math.h>` decides a table."""
    return ops.constant_value(function(ops.constant(points, "float64"))).astype(points.dtype)


def _round(reals: Array) -> Array:
    return ops.constant_value(ops.apply("round", ops.constant(reals)))
