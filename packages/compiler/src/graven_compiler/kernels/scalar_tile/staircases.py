"""Finds cheaper constants that give a requantisation to bytes the same result for every possible sum.

A requantisation is a staircase of at most 255 steps, and its rounding decides only at which sum each begins.
Many straight lines, rounded down, begin their steps at the same sums. One of the form

    ((x + start) * multiplier >> 32) + addend >> shift

takes a high multiply and a saturation, if all channels have the same `shift`. The multiplier then has fewer
bits than the model's, and the line's height comes only in the coarse units of `start` and `addend`. So each
channel's constants are searched for, and checked at both sides of each of its steps. About one channel in
300 has none, nor has one whose factor is far from the others'.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graven_compiler.kernels.problem.epilogue import Requantization
from graven_graph import Array, Rounding

_USUAL_SHIFT = 4
"""It suits most layers. Those of one shape share their code only if they share the shift."""
_MOST_SHIFT, _MOST_HALFWORD = 7, 2**15 - 1
_FEW_MISSING, _MOST_MISSING = 0.05, 0.4
_LONGEST_INT64_SHIFT = 22
_LARGEST_SUM = 2**30
_NEARBY_MULTIPLIERS = sorted(range(-4, 5), key=abs)
_SPANS_OF_ADDENDS = (256, 2048)
"""A short search is nearly always enough."""


class Lines(NamedTuple):
    """They give each result less `low + 128`, so that a saturation to int8 is the lower clamp."""

    shift: int
    start: Array
    multiplier: Array
    """Zero for a channel that has no line."""
    addend: Array

    @property
    def share_missing(self) -> float:
        return float(np.mean(self.multiplier == 0))


def fit_lines(found: Requantization, biases: Array, largest_sums: Array) -> Lines | None:
    """A line for each channel, on its sums without the bias. None if too many have none."""
    is_straight = found.rounding in (Rounding.ONCE, Rounding.TWICE_UP) and found.low < found.high
    only_shrinks = found.shift.min() > 0 and not found.left_shift.any()
    if not (is_straight and only_shrinks and (largest_sums + np.abs(biases)).max() < _LARGEST_SUM):
        return None
    staircases = [
        _Staircase.of(found, channel, int(bias), int(largest))
        for channel, (bias, largest) in enumerate(zip(biases, largest_sums, strict=True))
    ]

    def with_shift(shift: int) -> Lines:
        start, multiplier, addend = np.array([each.line(shift) or (0, 0, 0) for each in staircases]).T
        return Lines(shift, start.astype(np.int16), multiplier.astype(np.int32), addend.astype(np.int16))

    lines = with_shift(_USUAL_SHIFT)
    if lines.share_missing > _FEW_MISSING:
        # A multiplier fits 31 bits only if this shift is below the channel's own.
        shift = int(np.clip(np.quantile(found.shift, _FEW_MISSING) - 1, 1, _MOST_SHIFT))
        lines = min(lines, with_shift(shift), key=lambda each: each.share_missing)
    return lines if lines.share_missing <= _MOST_MISSING else None


@dataclass(frozen=True)
class _Staircase:
    slope: float
    first_sums: Array
    """For each result from -127 upwards, the least sum that gives it or more."""
    largest: int
    """No sum is further from zero."""

    @staticmethod
    def of(found: Requantization, channel: int, bias: int, largest: int) -> _Staircase:
        """Rounding twice, upwards both times, is rounding once with a little more than a half."""
        multiplier, bits = int(found.multiplier[channel]), 31 + int(found.shift[channel])
        nudge = (1 << bits - 1) + (1 << 30 if found.rounding is Rounding.TWICE_UP else 0)
        results = np.arange(found.low + 1, found.high + 1) - found.zero_point
        if multiplier:
            wide = results.astype(np.int64 if bits <= 31 + _LONGEST_INT64_SHIFT else object)
            first_sums = -((nudge - (wide << bits)) // multiplier) - bias
        else:
            first_sums = np.where(results > 0, largest + 1, -largest)
        bounded = np.clip(first_sums, -largest, largest + 1).astype(np.int64)
        return _Staircase(multiplier / 2**bits, bounded, largest)

    def line(self, shift: int) -> tuple[int, int, int] | None:
        """The start, the multiplier and the addend."""
        nearest = round(self.slope * 2 ** (32 + shift))
        for span in _SPANS_OF_ADDENDS:
            for multiplier in (nearest + change for change in _NEARBY_MULTIPLIERS):
                if 0 < multiplier < 2**31 and (
                    found := _split(multiplier, self._heights(multiplier, shift), span)
                ):
                    return found
        return None

    def _heights(self, multiplier: int, shift: int) -> range:
        """The values of `start * multiplier + (addend << 32)` that make every step begin where it should."""
        step = 1 << (32 + shift)
        at_first_sums = (np.arange(len(self.first_sums)) - 127) * step - self.first_sums * multiplier
        floors = at_first_sums[self.first_sums <= self.largest]
        ceilings = at_first_sums[self.first_sums > -self.largest] + multiplier
        least = int(floors.max() if floors.size else ceilings.min() - step)
        return range(least, int(ceilings.min()) if ceilings.size else least + step)


def _split(multiplier: int, heights: range, span: int) -> tuple[int, int, int] | None:
    """A line whose start and addend have 16 bits, and make one of the heights."""
    if not heights:
        return None
    addends = (heights.start >> 32) + np.arange(-span, span + 1)
    rests = heights.start - (addends << 32)
    starts = -(-rests // multiplier)
    hits = (starts * multiplier - rests < heights.stop - heights.start) & (
        np.maximum(abs(starts), abs(addends)) <= _MOST_HALFWORD
    )
    first = int(hits.argmax())
    return (int(starts[first]), multiplier, int(addends[first])) if hits[first] else None
