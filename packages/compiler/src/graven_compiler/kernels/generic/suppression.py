"""Non-maximum suppression.

One pass puts the scores that reach the threshold into a heap. A box is read only when its score comes off
the heap, and is compared only with those that were kept. So the work follows the candidates, and a box that
is decoded in this layer is decoded only then.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_graph import Suppress, number_of

_KEPT = -1
"""In place of a box in the heap: one that was kept, and is there only to order ties as LiteRT does."""


class _Candidate(NamedTuple):
    score: ir.Expr
    box: ir.Expr


class _Box(NamedTuple):
    top: ir.Expr
    left: ir.Expr
    bottom: ir.Expr
    right: ir.Expr
    area: ir.Expr


class _Heap:
    """Candidates, the best first. Its moves decide ties, so they are those of `Suppress.evaluate`."""

    def __init__(self, job: Job, scores: Scratch, boxes: Scratch, is_stable: bool) -> None:
        self._builder, self._scores, self._boxes = job.builder, job.reserve(scores), job.reserve(boxes)
        self._is_stable, self._bounds = is_stable, (0, scores.count)
        self.size = job.builder.variable("size", ir.as_index(0), self._bounds)

    def push(self, entry: _Candidate) -> None:
        self._rise(self._builder.variable("hole", self.size, self._bounds), entry)
        self._builder.assign(self.size, self.size + 1)

    def pop(self) -> _Candidate:
        """The hole at the root sinks to a leaf, and the last entry rises from there."""
        builder, size = self._builder, self.size
        best = self._held(ir.as_index(0), "best")
        builder.assign(size, size - 1)
        last, hole = self._held(size, "last"), builder.variable("hole", ir.as_index(0), self._bounds)
        with builder.repeat_while(2 * hole + 1 < size):
            left = builder.let("left", 2 * hole + 1)
            right = builder.let("right", ir.minimum(left + 1, size - 1))
            child = builder.let("child", ir.select(self._precedes(self[left], self[right]), left, right))
            self._put(hole, self[child])
            builder.assign(hole, child)
        self._rise(hole, last)
        return best

    def __getitem__(self, place: ir.Expr) -> _Candidate:
        return _Candidate(self._scores[place], self._boxes[place].cast(ir.INT32))

    def _held(self, place: ir.Expr, name: str) -> _Candidate:
        score, box = self[place]
        return _Candidate(self._builder.let(f"{name}_score", score), self._builder.let(f"{name}_box", box))

    def _rise(self, hole: ir.Var, entry: _Candidate) -> None:
        parent = ir.maximum(hole - 1, 0) >> 1
        with self._builder.repeat_while((hole > 0) & self._precedes(entry, self[parent])):
            self._put(hole, self[parent])
            self._builder.assign(hole, parent)
        self._put(hole, entry)

    def _put(self, place: ir.Expr, entry: _Candidate) -> None:
        self._builder.store(self._scores, place, entry.score)
        self._builder.store(self._boxes, place, entry.box.cast(self._boxes.dtype))

    def _precedes(self, a: _Candidate, b: _Candidate) -> ir.Expr:
        is_better = a.score > b.score
        return is_better | (a.score.eq(b.score) & (a.box < b.box)) if self._is_stable else is_better


class SuppressionPlan(Plan):
    def __init__(self, problem: Problem, _: Goal) -> None:
        anchor = problem.layer.anchor_as(Suppress)
        boxes, limit = anchor.scores.shape[2], number_of(anchor.limit)
        index = ir.INT16 if boxes < 2**15 else ir.INT32
        self.most_kept = min(boxes, anchor.rows, boxes if limit is None else max(int(limit), 0))
        self.heap_scores = Scratch("heap_scores", ir.FLOAT32, boxes)
        self.heap_boxes = Scratch("heap_boxes", index, boxes)
        self.kept = Scratch("kept_boxes", ir.FLOAT32, self.most_kept * len(_Box._fields))
        self.compared = None if anchor.decay is None else Scratch("compared", index, boxes)
        """For Soft-NMS: how many of the kept boxes have lowered each score already."""
        self.scratch = [
            each for each in (self.heap_scores, self.heap_boxes, self.kept, self.compared) if each
        ]

    def write(self, job: Job) -> None:
        anchor, builder = job.layer.anchor_as(Suppress), job.builder
        written = builder.variable("written", ir.as_index(0), (0, anchor.rows))
        if self.most_kept:
            images, labels, _ = anchor.scores.shape
            with builder.loop(images, "image") as image, builder.loop(labels, "label") as label:
                _ClassWriter(job, self, image, label, written).write()
        with builder.loop(anchor.rows, "k", start=written) as k:
            for row, unused in enumerate([-1, 0][: anchor.shape[0]]):
                job.store([row, k], ir.as_index(unused))


class _ClassWriter:
    """Writes the suppression of one class in one image."""

    def __init__(self, job: Job, plan: SuppressionPlan, image: ir.Expr, label: ir.Expr, written: ir.Var):
        self._job, self._builder, self._anchor = job, job.builder, job.layer.anchor_as(Suppress)
        self._image, self._label, self._written = image, label, written
        self._heap = _Heap(job, plan.heap_scores, plan.heap_boxes, self._anchor.rules.is_stable)
        self._kept_boxes, self._compared = (
            job.reserve(plan.kept),
            plan.compared and job.reserve(plan.compared),
        )
        self._kept = job.builder.variable("kept", ir.as_index(0), (0, plan.most_kept))
        self._limit = job.builder.let("limit", job.element(self._anchor.limit, []))
        self._least_score = job.builder.let("least_score", job.element(self._anchor.score_threshold, []))

    def write(self) -> None:
        self._push_candidates()
        has_room = (self._kept < self._limit) & (self._written < self._anchor.rows)
        with self._builder.repeat_while((self._heap.size > 0) & has_room):
            best = self._heap.pop()
            with self._builder.when(best.box.ne(_KEPT) | self._anchor.rules.is_stable):
                self._judge(best)

    def _push_candidates(self) -> None:
        job, builder, anchor = self._job, self._builder, self._anchor
        count = ir.clamp(job.element(anchor.box_count, []), 0, anchor.scores.shape[2])
        with builder.loop(builder.let("count", count), "box") as box:
            score = builder.let("score", job.element(anchor.scores, [self._image, self._label, box]))
            with builder.when(self._admits(score)):
                self._heap.push(_Candidate(score, box))
                if self._compared:
                    builder.store(self._compared, box, 0)

    def _judge(self, best: _Candidate) -> None:
        """Keeps it, drops it or, if its score has decayed, puts it back."""
        builder, is_stable = self._builder, self._anchor.rules.is_stable
        box, score = self._read_box(best.box), builder.variable("score", best.score)
        with self._unless_suppressed(box, best.box, score):
            is_kept = builder.let("is_kept", score.eq(best.score) | (self._compared is None))
            if self._compared:
                builder.store(self._compared, best.box, self._kept.cast(self._compared.dtype))
            with builder.when(is_kept):
                self._keep(box, best)
            with builder.when(~is_kept | (not is_stable)):
                self._heap.push(_Candidate(score, ir.select(is_kept, _KEPT, best.box)))

    @contextmanager
    def _unless_suppressed(self, box: _Box, position: ir.Expr, score: ir.Var) -> Iterator[None]:
        """Compares the box with the kept ones that it has not met, the latest first."""
        job, builder, anchor = self._job, self._builder, self._anchor
        survives = builder.variable("survives", ir.const(True, ir.BOOL))
        other = builder.variable("other", self._kept, self._kept.bounds)
        most = builder.let("most_overlap", job.element(anchor.overlap_threshold, []))
        with builder.repeat_while(survives & (other > self._met(position))):
            builder.assign(other, other - 1)
            fields = range(len(box))
            overlap = self._overlap(box, _Box(*(self._kept_boxes[other * len(box) + at] for at in fields)))
            suppresses = overlap >= most if anchor.rules.suppresses_equal_overlap else overlap > most
            if anchor.decay is not None:
                builder.assign(
                    score, score * ir.call("exp", job.element(anchor.decay, []) * overlap * overlap)
                )
                suppresses |= ~self._admits(score)
            builder.assign(survives, ~suppresses)
        with builder.when(survives):
            yield

    def _met(self, position: ir.Expr) -> ir.Expr:
        return self._compared[position].cast(ir.INT32) if self._compared else ir.as_index(0)

    def _keep(self, box: _Box, best: _Candidate) -> None:
        job, builder, (_, classes, boxes) = self._job, self._builder, self._anchor.scores.shape
        for at, number in enumerate(box):
            builder.store(self._kept_boxes, self._kept * len(box) + at, number)
        job.store([0, self._written], (self._image * classes + self._label) * boxes + best.box)
        if self._anchor.decay is not None:
            job.store([1, self._written], ir.bitcast(best.score, ir.INT32))
        for counter in (self._kept, self._written):
            builder.assign(counter, counter + 1)

    def _read_box(self, position: ir.Expr) -> _Box:
        builder, boxes = self._builder, self._anchor.boxes
        at = ir.Var(ir.INT32, "at", (0, boxes.shape[1] - 1))
        builder.emit(ir.Let(at, position))
        corners = [self._job.element(boxes, [self._image, at, column]) for column in range(4)]
        y1, x1, y2, x2 = self._lets(("y1", "x1", "y2", "x2"), corners)
        edges = [ir.minimum(y1, y2), ir.minimum(x1, x2), ir.maximum(y1, y2), ir.maximum(x1, x2)]
        top, left, bottom, right = self._lets(_Box._fields[:4], edges)
        return _Box(top, left, bottom, right, builder.let("area", (bottom - top) * (right - left)))

    def _lets(self, names: Sequence[str], values: Sequence[ir.Expr]) -> list[ir.Expr]:
        return list(map(self._builder.let, names, values))

    def _overlap(self, a: _Box, b: _Box) -> ir.Expr:
        """The intersection over union. Each product has a name, so that no compiler fuses it with a sum."""
        builder = self._builder
        height = ir.maximum(ir.minimum(a.bottom, b.bottom) - ir.maximum(a.top, b.top), 0)
        width = ir.maximum(ir.minimum(a.right, b.right) - ir.maximum(a.left, b.left), 0)
        shared, overlap = (
            builder.let("shared", height * width),
            builder.variable("overlap", ir.const(0, ir.FLOAT32)),
        )
        with builder.when(shared > 0):
            builder.assign(overlap, shared / (a.area + b.area - shared))
        return overlap

    def _admits(self, score: ir.Expr) -> ir.Expr:
        return (
            score >= self._least_score if self._anchor.rules.admits_equal_score else score > self._least_score
        )


KERNEL = Kernel("generic.suppress", lambda problem, _: isinstance(problem.anchor, Suppress), SuppressionPlan)
