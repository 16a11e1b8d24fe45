"""Primitives that walk along one axis in order: the position of an extreme, scans and sorting."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.combining import combine, identity
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import block_length, carry
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_graph import ArgReduce, Scan, Sort, Value, with_extent


class _Axis:
    """The elements along one axis, at fixed coordinates of the others."""

    def __init__(self, job: Job, source: Value, axis: int, start: list[ir.Expr]) -> None:
        self._job, self._source, self._axis, self._start = job, source, axis, start
        self.extent = source.shape[axis]

    def index(self, position: ir.Expr | int) -> list[ir.Expr]:
        return [*self._start[: self._axis], ir.as_index(position), *self._start[self._axis + 1 :]]

    def __getitem__(self, position: ir.Expr | int) -> ir.Expr:
        return self._job.element(self._source, self.index(position))


@contextmanager
def _axes(job: Job, anchor: ArgReduce | Scan | Sort) -> Iterator[_Axis]:
    with job.loops(with_extent(anchor.shape, anchor.axis, 1)) as start:
        yield _Axis(job, anchor.source, anchor.axis, start)


def arg_reduction(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(ArgReduce), job.builder
    with _axes(job, anchor) as axis:
        best, place = builder.variable("best", axis[0]), builder.variable("place", ir.as_index(0))
        with builder.loop(axis.extent, "k", start=1) as k:
            candidate = builder.let("candidate", axis[k])
            with builder.when(candidate < best if anchor.op == "min" else candidate > best):
                builder.assign(best, candidate)
                builder.assign(place, k)
        job.finish_element(axis.index(0), place)


def scan(job: Job) -> None:
    """Every step of a long sum is a result, so it carries after each term."""
    anchor, builder = job.layer.anchor_as(Scan), job.builder
    with _axes(job, anchor) as axis:
        total = builder.variable("total", identity(anchor.op, anchor.dtype))
        is_long = anchor.op == "add" and block_length(anchor.dtype, axis.extent) is not None
        carried = builder.array("carried", anchor.dtype, 1) if is_long else None
        if carried is not None:
            builder.store(carried, 0, 0)
        with builder.loop(axis.extent, "k") as k:
            builder.assign(total, combine(anchor.op, total, axis[k]))
            if carried is not None:
                builder.assign(total, carry(builder, carried, ir.as_index(0), total))
            job.store(axis.index(k), total if carried is None else carried[0])


class SortPlan(Plan):
    def __init__(self, problem: Problem, _: Goal) -> None:
        anchor = problem.layer.anchor_as(Sort)
        self.scratch = [Scratch("merged", ir.INT32, anchor.shape[anchor.axis])]

    def write(self, job: Job) -> None:
        _merge_sort(job, job.reserve(self.scratch[0]))


def _merge_sort(job: Job, merged: ir.Buffer) -> None:
    """Sorts positions bottom-up, which is stable and needs no recursion."""
    anchor, builder = job.layer.anchor_as(Sort), job.builder
    count = anchor.shape[anchor.axis]
    bounds = 0, count
    with _axes(job, anchor) as axis:

        def position_at(rank: ir.Expr) -> ir.Expr:
            return job.output[axis.index(ir.minimum(rank, count - 1))]

        with builder.loop(count, "k") as k:
            job.store(axis.index(k), k)
        width = builder.variable("width", ir.as_index(1), (1, 2 * count))
        with builder.repeat_while(width < count):
            left, right, middle, end = (
                builder.variable(name, ir.as_index(0), bounds) for name in ("left", "right", "middle", "end")
            )
            with builder.loop(count, "k") as k:
                with builder.when(k.eq(end)):
                    builder.assign(middle, ir.minimum(k + width, count))
                    builder.assign(end, ir.minimum(middle + width, count))
                    builder.assign(left, k)
                    builder.assign(right, middle)
                first, second = axis[position_at(left)], axis[position_at(right)]
                overtakes = _is_less(first, second) if anchor.descending else _is_less(second, first)
                takes_right = builder.let("takes_right", (right < end) & (left.eq(middle) | overtakes))
                builder.store(merged, k, position_at(ir.select(takes_right, right, left)))
                builder.assign(right, right + takes_right.cast(ir.INT32))
                builder.assign(left, left + (~takes_right).cast(ir.INT32))
            with builder.loop(count, "k") as k:
                job.store(axis.index(k), merged[k])
            builder.assign(width, width * 2)


def _is_less(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return a < b if ir.is_integral(a.dtype) else (a < b) | (ir.call("isnan", b) & ~ir.call("isnan", a))
