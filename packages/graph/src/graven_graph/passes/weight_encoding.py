"""Encodes an array of weights in a narrow type, with a scale for each channel where that is needed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graven_datatype import Format, decode, encode, find_format
from graven_graph.errors import FormatRangeError, require
from graven_graph.value import Array
from graven_runtime import DataType, dtype

INTEGER_WEIGHT_TYPES = (dtype("int8"), dtype("int4"))
SCALE_TYPE = dtype("bfloat16")
"""Any scale will do if the weights are rounded against it, so a scale needs range but little precision."""

_SAMPLED_CHANNELS, _SAMPLED_WEIGHTS = 64, 256
_PEAK_EXPONENTS = range(-8, 17)
_SCALE_EXPONENTS = (-126, 127)
_GAIN_WORTH_A_SCALE = 2
_FLOAT32_PRECISION = 2.0**-24


class EncodedWeights(NamedTuple):
    """`weights[channel] = decoded(data[channel]) * decoded(scales[channel])`, to rounding."""

    data: Array
    scales: Array | None
    """Words of `SCALE_TYPE`."""


def require_signed(of: DataType) -> None:
    """Refuses a format that can hold scales, but neither weights nor activations."""
    format = find_format(of)
    require(format is None or format.is_signed, f"{of} has no negative numbers; choose another format")


def encode_weights(weights: Array, of: DataType) -> EncodedWeights:
    """Takes a matrix with one row for each channel. No finite weight overflows."""
    format = find_format(of)
    special = np.unique(weights[~np.isfinite(weights)])
    if special.size and not (format and np.array_equal(format.rounded(special), special, equal_nan=True)):
        raise FormatRangeError(f"{format.name if format else of} cannot hold {special[0]}")
    finite = np.where(np.isfinite(weights), weights, 0) if special.size else weights
    if format is None:
        scales = _integer_scales(finite, of.bits)
        return EncodedWeights(_balanced_integers(weights / decode(SCALE_TYPE, scales), of.bits), scales)
    factors = _format_scales(finite, format)
    if factors is None:
        return EncodedWeights(encode(of, weights).view(of.numpy), None)
    return EncodedWeights(encode(of, weights / factors).view(of.numpy), encode(SCALE_TYPE, factors))


def _integer_scales(weights: Array, bits: int) -> Array:
    """The least scales at which nothing is clipped. The sign gives the longer side the extra integer."""
    high, low = (np.maximum(side.max(1, keepdims=True), 0).astype(np.float64) for side in (weights, -weights))
    reach = 2 ** (bits - 1)
    least = np.maximum(np.maximum(high, low) / reach, np.minimum(high, low) / (reach - 1))
    least = np.where(least > 0, np.maximum(least, 2.0 ** _SCALE_EXPONENTS[0]), 1)
    words = encode(SCALE_TYPE, least)
    rounded_up = decode(SCALE_TYPE, words + (decode(SCALE_TYPE, words) < least))
    return encode(SCALE_TYPE, np.where(high > low, -rounded_up, rounded_up))


def _balanced_integers(exact: Array, bits: int) -> Array:
    """The nearest integers, but for the few closest calls, which go the other way to keep each row's sum.

    Inputs are mostly positive, so the sum of a channel's rounding errors would shift all of its outputs.
    """
    integers = np.rint(exact).astype(np.int8)
    errors = (exact - integers).astype(np.float32)
    missing = np.rint(errors.sum(1, keepdims=True))
    step = np.sign(missing).astype(np.int8)
    is_at_end = integers == np.where(step > 0, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)))
    gains = np.where(is_at_end, 0, errors * step)
    most = int(np.abs(missing).max())
    closest = np.argsort(-gains, 1, stable=True)[:, :most]
    moves = (np.arange(most) < np.abs(missing)) & (np.take_along_axis(gains, closest, 1) > 0)
    integers[np.arange(len(integers))[:, None], closest] += step * moves
    return integers


def _format_scales(weights: Array, format: Format) -> Array | None:
    """Powers of two that move each channel to where the format is most precise; None if it does without."""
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
    if peaks.max() <= limit and error(1.0) <= _GAIN_WORTH_A_SCALE * errors[best] + _FLOAT32_PRECISION:
        return None
    if (peaks / scales_for(best)).max() > limit:
        raise FormatRangeError(f"{format.name} cannot hold {peaks.max():g} at any scale")
    return scales_for(best)
