"""The evenly spaced numbers that a tensor of integers stands for, and how they are chosen."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_graph.quantized import Quantized, dequantize
from graven_graph.quantizer.statistics import Spread
from graven_graph.value import Array, Value
from graven_runtime import DataType

_HEADROOM = 1.5
"""Sixteen bits can spare some range for numbers larger than any that was seen."""
_SHARES = np.linspace(1, 0.5, 11)
"""Of each end of the range, for eight bits."""
_SCALE_BITS = 12
"""A scale has no more, so that the last bits of one machine's floats do not decide it."""
_LEAST_SCALE = 2.0**-60


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def clipped(self, low: float, high: float) -> Interval:
        """The ends of another interval, each moved to the nearest number of this one."""
        return Interval(min(max(low, self.low), self.high), min(max(high, self.low), self.high))


ALL_NUMBERS = Interval()


class Grid(NamedTuple):
    """`real = (stored - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: DataType

    def holding(self, stored: Value) -> Quantized:
        return dequantize(stored, self.scale, self.zero_point)

    @np.errstate(over="ignore")
    def nearest(self, reals: Array) -> Array:
        steps = np.nan_to_num(np.rint(reals / np.float32(self.scale)))
        return np.asarray(np.clip(steps + self.zero_point, *ir.type_limits(self.dtype)), self.dtype.numpy)

    def reals(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float32) - self.zero_point) * np.float32(self.scale))

    def rounded(self, reals: Array) -> Array:
        return self.reals(self.nearest(reals))


def grid_of(x: Quantized) -> Grid:
    return Grid(float(x.scale), int(x.zero_point), x.stored.dtype)


def choose_grid(spread: Spread, needed: Interval, bits: int) -> Grid:
    """Numbers outside the `needed` interval do as well at its ends, as those below 0 do for a ReLU."""
    if bits == 8:
        return _exact_byte_grid(spread) or _byte_grid(spread, needed)
    return _halfword_grid(spread, needed)


def _exact_byte_grid(spread: Spread) -> Grid | None:
    """For a few whole numbers. A mask's 1 must stay 1, since what it differs by is multiplied by -1e9."""
    low, high = min(spread.low, 0), max(spread.high, 0)
    if not (spread.is_whole and 0 < high - low <= 255):
        return None
    scale = 2.0 ** math.ceil(math.log2((high - low) / 255))
    return Grid(scale, round(-low / scale) - 128, ir.INT8)


def _halfword_grid(spread: Spread, needed: Interval) -> Grid:
    """Symmetric, and a power of two: so rescalings are shifts, and functions share their tables."""
    peak = max(*map(abs, needed.clipped(spread.low * _HEADROOM, spread.high * _HEADROOM)), _LEAST_SCALE)
    return Grid(2.0 ** math.ceil(math.log2(peak) - 15), 0, ir.INT16)


def _byte_grid(spread: Spread, needed: Interval) -> Grid:
    """Of least squared error, so it clips a few outliers if that makes all other steps finer."""
    seen = needed.clipped(spread.low, spread.high)
    points, counts = spread.histogram()
    points = np.clip(points, *seen)
    lows, highs = min(seen.low, 0) * _SHARES, max(seen.high, 0) * _SHARES
    below = np.square(np.maximum(lows[:, None] - points, 0)) @ counts
    above = np.square(np.maximum(points - highs[:, None], 0)) @ counts
    rounding = np.square((highs - lows[:, None]) / 255) / 12 * counts[points != 0].sum()
    row, column = np.unravel_index(np.argmin(rounding + below[:, None] + above), rounding.shape)
    low, high = float(lows[row]), float(highs[column])
    scale = float(short_scales(np.asarray(max((high - low) / 255, _LEAST_SCALE))))
    return Grid(scale, round(-low / scale) - 128, ir.INT8)


def short_scales(scales: Array) -> Array:
    """Rounded up to a few significant bits."""
    fractions, exponents = np.frexp(scales)
    return np.asarray(np.ldexp(np.ceil(fractions * 2**_SCALE_BITS), exponents - _SCALE_BITS))
