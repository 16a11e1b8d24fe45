"""Non-maximum suppression, for every format's operators."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_graph.errors import require
from graven_graph.primitives.selection import COUNT
from graven_graph.traits import Access
from graven_graph.value import CALL_WORK, Array, TensorType, Value
from graven_node import Node, node

_NUMBER = TensorType((), ir.FLOAT32)


@node("graph.SuppressionRules", value=True)
class SuppressionRules(Node):
    """The details in which the runtimes' operators differ."""

    admits_equal_score: bool = False
    """Whether a score that equals the threshold makes a candidate."""
    suppresses_equal_overlap: bool = False
    """Whether an intersection over union that equals the threshold suppresses."""
    is_stable: bool = True
    """Whether the earlier of two boxes with one score comes first. If not, the shape of the heap decides."""


@node("graph.Suppress")
class Suppress(Value):
    """For each image and class, keeps the best boxes that overlap no kept one too much.

    `boxes` are [image, box, 4], as two opposite corners, and `scores` are [image, class, box]. Only the first
    `box_count` boxes take part, and a class keeps at most `limit`. The result's first row lists flat
    positions in `scores`: class by class, the best first, and then -1 up to `rows`.

    With `decay` it is Soft-NMS: each overlap also multiplies a score by `exp(decay * overlap**2)`. A second
    row then has the bits of the final scores.
    """

    boxes: Value
    scores: Value
    box_count: Value
    limit: Value
    score_threshold: Value
    overlap_threshold: Value
    decay: Value | None
    rules: SuppressionRules
    rows: int

    can_retype = False

    def access(self, position: int) -> Access:
        return Access.SPARSE if position == 0 else Access.ONCE

    def infer(self) -> TensorType:
        boxes, scores = self.boxes, self.scores
        fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"the boxes {boxes.type} do not fit the scores {scores.type}")
        require(boxes.dtype == scores.dtype == ir.FLOAT32, "boxes and scores must be float32")
        counts, numbers = self.operands[2:4], self.operands[4:]
        require(all(each.type == COUNT for each in counts), "a count must be one int32")
        require(all(each.type == _NUMBER for each in numbers), "a threshold must be one float32")
        return TensorType((1 if self.decay is None else 2, self.rows), ir.INT32)

    @property
    def work(self) -> int:
        return self.scores.size * self.rows * CALL_WORK

    def evaluate(self, boxes: Array, scores: Array, box_count: Array, limit: Array, *numbers: Array) -> Array:
        positions, finals = np.full(self.rows, -1, np.int32), np.zeros(self.rows, np.float32)
        row = 0
        for group, (image, label) in enumerate(np.ndindex(scores.shape[:2])):
            kept = self._kept(boxes[image], scores[image, label, :box_count], *numbers)
            for _, (score, box) in zip(range(min(int(limit), self.rows - row)), kept, strict=False):
                positions[row], finals[row] = group * scores.shape[2] + box, score
                row += 1
        return np.stack([positions, finals.view(np.int32)])[: self.shape[0]]

    def _kept(
        self, boxes: Array, scores: Array, least: Array, most_overlap: Array, decay: Array | None = None
    ) -> Iterator[_Candidate]:
        admits = operator.ge if self.rules.admits_equal_score else operator.gt
        suppresses = operator.ge if self.rules.suppresses_equal_overlap else operator.gt
        heap = _Heap(self.rules.is_stable)
        for box in np.flatnonzero(admits(scores, least)).tolist():
            heap.push(_Candidate(scores[box], box))
        kept: list[int] = []
        compared = np.zeros(len(scores), int)
        while heap.entries:
            score, box = best = heap.pop()
            if box < 0:
                continue
            overlaps = _overlaps(boxes[box], boxes[kept[compared[box] :]])
            for overlap in () if decay is None else overlaps[::-1]:
                score *= np.exp(decay * overlap * overlap)
            if suppresses(overlaps, most_overlap).any() or not admits(score, least):
                continue
            compared[box] = len(kept)
            if score == best.score:
                kept.append(box)
                yield best
            if score != best.score or not self.rules.is_stable:
                heap.push(_Candidate(score, -1 if score == best.score else box))


class _Candidate(NamedTuple):
    score: np.float32
    box: int
    """-1 for one that was kept. LiteRT puts those back into its heap, which changes the order of ties."""


class _Heap:
    """The best candidate first. Entries move as in libstdc++'s priority queue, which LiteRT uses."""

    def __init__(self, is_stable: bool) -> None:
        self.entries: list[_Candidate] = []
        self._is_stable = is_stable

    def push(self, entry: _Candidate) -> None:
        self.entries.append(entry)
        self._rise(len(self.entries) - 1, entry)

    def pop(self) -> _Candidate:
        entries, hole = self.entries, 0
        best, last = entries[0], entries.pop()
        while (left := 2 * hole + 1) < len(entries):
            right = min(left + 1, len(entries) - 1)
            child = left if self._precedes(entries[left], entries[right]) else right
            entries[hole], hole = entries[child], child
        if entries:
            self._rise(hole, last)
        return best

    def _rise(self, hole: int, entry: _Candidate) -> None:
        while hole and self._precedes(entry, self.entries[parent := (hole - 1) // 2]):
            self.entries[hole], hole = self.entries[parent], parent
        self.entries[hole] = entry

    def _precedes(self, a: _Candidate, b: _Candidate) -> bool:
        return bool(a.score > b.score or (self._is_stable and a.score == b.score and a.box < b.box))


def _overlaps(box: Array, others: Array) -> Array:
    """The intersection over union of one box with each of the others."""
    corners = np.vstack([box, others]).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.where(shared > 0, shared / (areas[0] + areas[1:] - shared), 0)
