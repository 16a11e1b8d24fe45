"""Results that may rightly go either way: the choice among scores that tie, and the rounding of a half.

Each rule looks at one operator, which had the same inputs on both sides, or inputs that agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graven.running.ports import Array
from graven.verification.differences import errors, largest_magnitudes

_MASK_RATIO = 100
"""A score that is this many times the winner's size is taken for a mask, such as -1e9, and sets no scale."""
_HALF_WIDTH = 1 / 32
"""How many steps from a half a value may lie and round either way. A rounded bias moves it by 1/64."""
_FLOAT_SHARE = 1e-4


@dataclass(frozen=True)
class Choice:
    """An operator that gives the positions of the best scores along an axis."""

    source: str
    shape: tuple[int, ...]
    axis: int
    step: float | None
    """Of quantised scores."""
    share: float
    """Floats tie within this share of the largest of their row."""
    is_ordered: bool = True
    classes: Sequence[int] = ()
    """The label of each position, if it gives labels."""

    def explains(self, ours: Array, theirs: Array, sources: Mapping[str, Array]) -> bool:
        """Whether each of our positions has a score that ties with that of the reference's."""
        axis = self.axis % len(self.shape) + 1
        scores = sources[self.source].astype(np.float64).reshape(len(ours), *self.shape)
        shape = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
        positions = [self._positions(each).reshape(shape) for each in (ours, theirs)]
        is_inside = all(np.all((each >= 0) & (each < scores.shape[axis])) for each in positions)
        if not is_inside or not np.diff(np.sort(positions[0], axis), axis=axis).all():
            return False
        picked = [np.take_along_axis(scores, each, axis) for each in positions]
        our_scores, their_scores = picked if self.is_ordered else (np.sort(each, axis) for each in picked)
        sizes, winners = np.abs(scores), np.abs(np.take(their_scores, [0], axis))
        counts = np.isfinite(sizes) & (sizes <= _MASK_RATIO * np.maximum(winners, 1))
        margin = self.share * sizes.max(axis, keepdims=True, initial=0, where=counts)
        if self.step is not None:
            margin = np.maximum(margin, 1.25 * self.step)  # Dequantised scores are rounded floats.
        return bool(np.all(errors(our_scores, their_scores) <= margin))

    def _positions(self, labels: Array) -> Array:
        if not self.classes:
            return labels.astype(np.int64)
        matches = labels[..., np.newaxis] == np.asarray(self.classes)
        return np.where(matches.any(-1), matches.argmax(-1), -1)


@dataclass(frozen=True)
class Rounding:
    """An operator that rounds to a quantisation step."""

    source: str | None = None
    """The floats that it rounds, if the model has them as a tensor and one constant scale for them."""
    scale: float = 1.0

    def explains(self, ours: Array, theirs: Array, sources: Mapping[str, Array]) -> bool:
        """Whether we differ only by rounding halves the other way."""
        shifts = ours.astype(np.int64) - theirs.astype(np.int64)
        if np.abs(shifts).max(initial=0) > 1:
            return False
        if self.source is None:
            # The mean of four integers ties most often, once in four. A wrong rounding moves every other.
            return bool(np.count_nonzero(shifts) <= 1 + shifts.size / 4)
        steps = sources[self.source].astype(np.float64) / self.scale
        width = _HALF_WIDTH + _FLOAT_SHARE * largest_magnitudes(steps)[:, np.newaxis]
        with np.errstate(invalid="ignore"):
            return bool(np.all(np.abs(steps % 1 - 0.5) <= width, where=shifts != 0))
