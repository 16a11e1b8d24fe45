"""Rounds weights to a few levels well, without having seen the inputs that they will multiply."""

from __future__ import annotations

import math

import numpy as np

from graven_datatype import decode, encode, find_format
from graven_graph.passes.weight_groups import WeightGroups
from graven_graph.value import Array
from graven_runtime import DataType, dtype

SCALE_TYPE = dtype("bfloat16")
"""Any scale will do if the weights are rounded against it, so a scale needs range but little precision."""

_LEAST_SCALE = 2.0**-126
_SHARES = (1, 0.95, 0.9)
"""Of a group's largest weight, the ranges that four bits are tried on."""
_FEWEST_TO_CLIP = 32
"""In a smaller group, the largest weight counts for too much."""


def stored_scales(least: Array) -> Array:
    """Rounded up to positive numbers that `SCALE_TYPE` holds."""
    words = encode(SCALE_TYPE, np.maximum(least, _LEAST_SCALE))
    return decode(SCALE_TYPE, words + (decode(SCALE_TYPE, words) < least))


def integer_scales(weights: Array, bits: int, groups: WeightGroups) -> Array:
    """The least scales at which nothing is clipped. The sign gives the longer side the extra integer.

    The last axis has a channel's weights, and then its scales.
    """
    high = np.maximum(groups.reduce(np.maximum, weights), 0).astype(np.float64)
    low = np.maximum(-groups.reduce(np.minimum, weights), 0).astype(np.float64)
    reach = 2 ** (bits - 1)
    scales = stored_scales(np.maximum(np.maximum(high, low) / reach, np.minimum(high, low) / (reach - 1)))
    return np.where(high > low, -scales, scales)


def nearest_integers(numbers: Array, bits: int) -> Array:
    return np.asarray(np.rint(numbers).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def closest_scales(weights: Array, bits: int, groups: WeightGroups) -> Array:
    """Clipping its largest weight a little may bring all the others of a group closer."""
    if bits > 4 or weights.shape[-1] < _FEWEST_TO_CLIP:
        return integer_scales(weights, bits, groups)
    tried = np.stack([integer_scales(weights * share, bits, groups) for share in _SHARES])
    units = groups.spread(tried)
    errors = groups.reduce(np.add, np.square(nearest_integers(weights / units, bits) * units - weights))
    return np.asarray(np.take_along_axis(tried, errors.argmin(0)[None], 0)[0])


def balanced_steps(weights: Array, scales: Array, of: DataType, groups: WeightGroups) -> Array:
    """The nearest numbers of the type, but for the closest calls, which go the other way to keep two sums.

    Neighbouring pixels are alike, so the errors of the taps on one input add up. And inputs are mostly
    positive, so the sum of all of a channel's errors would shift its outputs.
    """
    units, format = groups.spread(scales), find_format(of)
    steps = format.rounded(weights / units) if format else nearest_integers(weights / units, of.bits)
    if (taps := math.prod(groups.shape[:-1])) > 1:
        by_input = (each.reshape(len(each), taps, -1).swapaxes(1, 2) for each in (weights, units, steps))
        steps = _keeping_sums(*by_input, of=of).swapaxes(1, 2).reshape(weights.shape)
    return _keeping_sums(weights, units, steps, of=of)


def _neighbours(steps: Array, directions: Array, of: DataType) -> Array:
    """The next number of the type up or down, if there is one."""
    if of.is_integer:
        return nearest_integers(steps + directions, of.bits)
    numbers = np.unique(decode(of, np.arange(2**of.bits, dtype=np.uint8)))
    numbers = numbers[np.isfinite(numbers)]
    return np.asarray(numbers.take(np.searchsorted(numbers, steps) + directions.astype(int), mode="clip"))


def _keeping_sums(weights: Array, units: Array, steps: Array, *, of: DataType) -> Array:
    """Moves steps to their neighbours, the cheapest first, while that brings the last axis's sum closer."""
    errors = weights - steps * units
    missing = errors.sum(-1, keepdims=True)
    moved = _neighbours(steps, np.sign(missing) * np.sign(units), of)
    # A move adds `size * (size - 2 * gain)` to the squared error, and `size` to the sum.
    sizes, gains = np.abs((moved - steps) * units), errors * np.sign(missing)
    costs = np.where((gains > 0) & (sizes > 0), sizes - 2 * gains, np.inf)
    order = np.argsort(costs, stable=True)
    ordered = np.take_along_axis(np.where(np.isfinite(costs), sizes, 0), order, -1)
    moves = np.empty(order.shape, bool)
    np.put_along_axis(moves, order, (ordered > 0) & (ordered.cumsum(-1) - ordered / 2 < np.abs(missing)), -1)
    return np.where(moves, moved, steps)


def rounded_by_channel(weights: Array, bits: int) -> Array:
    """What a matrix becomes with one scale for each row."""
    groups = WeightGroups.whole(weights.shape[1:])
    scales = integer_scales(weights, bits, groups)
    return np.asarray(balanced_steps(weights, scales, dtype(f"int{bits}"), groups) * scales)
