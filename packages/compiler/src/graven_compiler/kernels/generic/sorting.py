"""Sorting, and selecting the first few of a sorted axis, with a heap that holds only those few.

The root of the heap is the last of them so far, so most elements are dismissed by one comparison.
"""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.generic.sequential import Axis, axes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_graph import Sort
from graven_runtime import DataType

_MOST = ir.type_limits(ir.INT32)[1]


class _Positions:
    """Entries of the heap that are positions, and are compared by the elements there."""

    dtype = ir.INT32

    def __init__(self, axis: Axis, descending: bool) -> None:
        self._axis, self._descending = axis, descending

    def entry(self, position: ir.Expr) -> ir.Expr:
        return position

    def position(self, entry: ir.Expr) -> ir.Expr:
        return ir.clamp(entry, 0, self._axis.extent - 1)

    def precedes(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        first, second = (self._axis[self.position(each)] for each in ((b, a) if self._descending else (a, b)))
        return _is_less(first, second) | (~_is_less(second, first) & (a < b))


class _Keys(_Positions):
    """Entries with an element's rank above its position, so that one comparison of integers orders two."""

    dtype = ir.INT64

    @staticmethod
    def can_hold(of: DataType) -> bool:
        return of == ir.FLOAT32 or (of.is_integer and ir.fits(ir.type_limits(of), ir.INT32))

    def entry(self, position: ir.Expr) -> ir.Expr:
        element = self._axis[position]
        if element.dtype.is_float:
            bits = ir.bitcast(element, ir.INT32)
            magnitude, sign = bits & _MOST, bits >> 31
            element = ir.select(magnitude > 0x7F800000, _MOST, (magnitude ^ sign) - sign)
        rank = element.cast(ir.INT32)
        return (~rank if self._descending else rank).cast(ir.INT64) << 32 | position.cast(ir.INT64)

    def position(self, entry: ir.Expr) -> ir.Expr:
        return super().position(entry.cast(ir.INT32))

    def precedes(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return a < b


class SortPlan(Plan):
    def __init__(self, problem: Problem, _: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(Sort)
        self._count = anchor.shape[anchor.axis]
        self._entries = _Keys if _Keys.can_hold(anchor.source.dtype) else _Positions
        self.scratch = [Scratch("heap", self._entries.dtype, self._count + 1)]

    def write(self, job: Job) -> None:
        builder, count, heap = job.builder, self._count, job.reserve(self.scratch[0])
        with axes(job, self._anchor) as axis:
            entries = self._entries(axis, self._anchor.descending)
            with builder.loop(count, "k") as k:
                builder.store(heap, k + 1, entries.entry(k))
            with builder.loop(count // 2, "k") as k:
                parent = count // 2 - k
                self._sink(job, entries, heap[parent], parent, count)
            if count < axis.extent:
                self._select(job, axis, entries)
            with builder.loop(count, "k") as k:
                last = count - k
                job.store(axis.index(last - 1), entries.position(heap[1]))
                self._sink(job, entries, heap[last], ir.as_index(1), last - 1)

    def _select(self, job: Job, axis: Axis, entries: _Positions) -> None:
        """A later element never wins a tie, so only one beyond the threshold can enter."""
        builder, heap = job.builder, job.reserve(self.scratch[0])
        threshold = builder.variable("threshold", axis[entries.position(heap[1])])
        with builder.loop(axis.extent, "k", start=self._count) as k:
            element = builder.let("element", axis[k])
            with builder.when(~(element <= threshold if self._anchor.descending else element >= threshold)):
                entry = builder.let("candidate", entries.entry(k))
                # Beside a NaN the first test says nothing.
                with builder.when(entries.precedes(entry, heap[1])):
                    self._sink(job, entries, entry, ir.as_index(1), self._count)
                    builder.assign(threshold, axis[entries.position(heap[1])])

    def _sink(
        self, job: Job, entries: _Positions, entry: ir.Expr, start: ir.Expr, size: ir.Expr | int
    ) -> None:
        """Puts an entry at `start` or below. The children of the place `n` are `2 * n` and the next."""
        builder, heap = job.builder, job.reserve(self.scratch[0])
        entry, bounds = builder.let("entry", entry), (0, 2 * self._count + 2)
        hole, left = builder.variable("hole", start, bounds), builder.variable("left", 2 * start, bounds)
        with builder.repeat_while(left <= size):
            right = builder.let("right", ir.minimum(left + 1, size))
            child = builder.let("child", left + entries.precedes(heap[left], heap[right]).cast(ir.INT32))
            with builder.when(entries.precedes(entry, heap[child])):
                builder.store(heap, hole, heap[child])
                builder.assign(hole, child)
                builder.assign(left, 2 * child)
            with builder.otherwise():
                builder.assign(left, self._count + 1)
        builder.store(heap, hole, entry)


def _is_less(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return a < b if ir.is_integral(a.dtype) else (a < b) | (ir.call("isnan", b) & ~ir.call("isnan", a))


KERNEL = Kernel("generic.sort", lambda problem, _: isinstance(problem.anchor, Sort), SortPlan)
