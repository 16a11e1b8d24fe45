"""Encodes an array of weights in a narrow type, with scales where they are needed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_datatype import Format, encode, find_format
from graven_graph import ops
from graven_graph.errors import FormatRangeError, require
from graven_graph.passes.weight_groups import WeightGroups
from graven_graph.passes.weight_rounding import SCALE_TYPE, balanced_steps, closest_scales, stored_scales
from graven_graph.primitives import Constant, as_learned
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Shape, Value
from graven_runtime import DataType, dtype

INTEGER_WEIGHT_TYPES = (ir.INT8, dtype("int4"))
FEW_BITS = 4
"""So many cannot span a whole channel."""

_CHUNK_ELEMENTS = 1 << 16
_SAMPLED_CHANNELS, _SAMPLED_WEIGHTS = 64, 256
_PEAK_EXPONENTS = range(-8, 17)
_SCALE_EXPONENTS = (-126, 127)
_GAIN_WORTH_A_SCALE = 2
_FLOAT32_PRECISION = 2.0**-24


class EncodedWeights(NamedTuple):
    """The arrays have a row for each channel. A weight is its step times the scale of its group."""

    steps: Array
    """Numbers that `of` holds, or will once they are rounded to it."""
    scales: Array | None
    of: DataType
    groups: WeightGroups

    def decoding(self, like: Value, channel_axis: int) -> Value:
        """What takes the place of the weights `like`."""
        words = self.steps.astype(np.int8) if self.of.is_integer else encode(self.of, self.steps)

        def decoded(rows: Array, shape: Shape, of: DataType, name: str) -> Value:
            data = np.moveaxis(rows.reshape(len(rows), *shape), 0, channel_axis)
            stored = Constant(data if of.is_integer else data.view(of.numpy), of, name=name)
            return ops.cast(as_learned(stored), ir.FLOAT32)

        weights = decoded(words, self.groups.shape, self.of, like.name)
        if self.scales is not None:
            scales = decoded(
                encode(SCALE_TYPE, self.scales), self.groups.counts, SCALE_TYPE, f"{like.name}_scale"
            )
            axis = max(set(range(like.rank)) - {channel_axis})
            is_cut = self.groups.counts[-1] > 1
            weights *= ops.repeat(scales, axis, self.groups.length, like.shape[axis]) if is_cut else scales
        return ops.cast(weights, like.dtype)


def require_signed(of: DataType) -> None:
    """Refuses a format that can hold scales, but neither weights nor activations."""
    format = find_format(of)
    require(format is None or format.is_signed, f"{of} has no negative numbers; choose another format")


def groups_for(of: DataType, shape: Shape) -> WeightGroups:
    """`shape` is that of one channel's weights."""
    return WeightGroups.small(shape) if of.bits <= FEW_BITS else WeightGroups.whole(shape)


def encode_weights(filters: Array, of: DataType) -> EncodedWeights:
    """Axis 0 has the channels. No finite weight overflows."""
    format, groups = find_format(of), groups_for(of, filters.shape[1:])
    weights = filters.reshape(len(filters), -1)
    special = np.unique(weights[~np.isfinite(weights)])
    if special.size and not (format and np.array_equal(format.rounded(special), special, equal_nan=True)):
        raise FormatRangeError(f"{format.name if format else of} cannot hold {special[0]}")
    if format is not None and (of.bits > FEW_BITS or special.size):
        factors = format_scales(
            np.where(np.isfinite(weights), weights, 0) if special.size else weights, format, groups
        )
        return EncodedWeights(
            weights if factors is None else weights / groups.spread(factors), factors, of, groups
        )
    length, steps, scales = (
        max(_CHUNK_ELEMENTS // weights.shape[1], 1),
        np.empty(weights.shape, np.float32),
        [],
    )
    for start in range(0, len(weights), length):
        rows = np.ascontiguousarray(weights[start : start + length], np.float64)
        scales.append(
            _filling_scales(rows, format, groups) if format else closest_scales(rows, of.bits, groups)
        )
        steps[start : start + length] = balanced_steps(rows, scales[-1], of, groups)
    return EncodedWeights(steps, np.concatenate(scales), of, groups)


def format_scales(weights: Array, format: Format, groups: WeightGroups) -> Array | None:
    """For a matrix of finite weights. None if the format does without."""
    return (
        _powers_of_two(weights, format)
        if format.bits > FEW_BITS
        else _filling_scales(weights, format, groups)
    )


def _filling_scales(weights: Array, format: Format, groups: WeightGroups) -> Array:
    """They bring each group's largest weight to the end of the format's range."""
    least, greatest = format.finite_range
    return stored_scales(
        groups.reduce(np.maximum, np.abs(weights)).astype(np.float64) / min(-least, greatest)
    )


def _powers_of_two(weights: Array, format: Format) -> Array | None:
    """They move each channel to where the format is most precise."""
    least, greatest = format.finite_range
    if least >= 0 and weights.min() < 0:
        raise FormatRangeError(f"{format.name} cannot hold negative numbers")
    limit = min(-least, greatest) if least < 0 else greatest
    peaks = np.abs(weights).max(1, keepdims=True).astype(np.float64)
    # Evenly spaced in order of size, so that the smallest and the largest channel are both tried.
    ranks = np.unique(np.linspace(0, len(peaks) - 1, _SAMPLED_CHANNELS).round().astype(int))
    rows = np.argsort(peaks[:, 0], stable=True)[ranks]
    sample = weights[rows, :: -(-weights.shape[1] // _SAMPLED_WEIGHTS)].astype(np.float64)

    def scales_for(peak: float) -> Array:
        exponents = np.ceil(np.log2(np.where(peaks > 0, peaks, peak) / peak))
        return np.asarray(2.0 ** np.clip(exponents, *_SCALE_EXPONENTS))

    def error(scales: Array | float) -> float:
        squares = np.square(format.rounded(sample / scales) * scales - sample).sum(1)
        norms = np.square(sample).sum(1)
        return float(np.sqrt(np.mean(squares / np.where(norms > 0, norms, 1))))

    candidates = sorted({min(2.0**exponent, limit) for exponent in _PEAK_EXPONENTS})
    errors = {peak: error(scales_for(peak)[rows]) for peak in candidates}
    best = min(errors, key=errors.__getitem__)
    gains_little = error(1.0) <= _GAIN_WORTH_A_SCALE * errors[best] + _FLOAT32_PRECISION
    if peaks.max() <= limit and (format.bits >= 16 if is_updatable() else gains_little):
        return None
    if (peaks / scales_for(best)).max() > limit:
        raise FormatRangeError(f"{format.name} cannot hold {peaks.max():g} at any scale")
    return scales_for(best)
