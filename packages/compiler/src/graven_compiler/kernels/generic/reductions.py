"""Reductions, scans and sorting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.generic.accumulators import blocks
from graven_compiler.kernels.generic.registration import generic
from graven_compiler.kernels.job import Job
from graven_graph import ArgReduce, Reduce, Scan, Sort, Value, flatten, identity_of, with_extent


def _reduced_extents(anchor: Reduce) -> list[int]:
    return [extent if axis in anchor.axes else 1 for axis, extent in enumerate(anchor.source.shape)]


def _source_element(job: Job, anchor: Reduce, kept: Sequence[ir.Expr], reduced: Sequence[ir.Expr]) -> ir.Expr:
    return job.element(anchor.source, [a + b for a, b in zip(kept, reduced, strict=True)])


@generic(Reduce)
def reduction(job: Job) -> None:
    anchor = job.layer.anchor_as(Reduce)
    if job.row is not None and 1 in anchor.axes:
        _reduce_one_row(job, anchor, job.row)
        return
    with job.loops(anchor.shape[:-1]) as leading:
        for totals in blocks(job, anchor.op, anchor.shape[-1]):
            with job.builder.loops(_reduced_extents(anchor), "k") as reduced:
                totals.include(lambda last: _source_element(job, anchor, [*leading, last], reduced))
            totals.finish(leading)


def _reduce_one_row(job: Job, anchor: Reduce, row: ir.Expr) -> None:
    """Takes in one row of the source at each call, and writes the whole output at the last."""
    builder, totals = job.builder, job.scratch("totals", anchor.dtype, anchor.size, kept=True)
    with builder.when(row.eq(0)), builder.loop(anchor.size) as position:
        builder.store(totals, position, identity_of(anchor.op, anchor.dtype))
    extents = with_extent(tuple(_reduced_extents(anchor)), 1, 1)
    with builder.loops(anchor.shape) as kept:
        total = builder.variable("total", totals[flatten(kept, anchor.shape)])
        with builder.loops(extents, "k") as reduced:
            term = _source_element(job, anchor, kept, [reduced[0], row, *reduced[2:]])
            builder.assign(total, ir.call(anchor.op, total, term))
        builder.store(totals, flatten(kept, anchor.shape), total)
    with builder.when(row.eq(anchor.source.shape[1] - 1)), builder.loops(anchor.shape) as kept:
        job.finish_element(kept, totals[flatten(kept, anchor.shape)])


class _Line:
    """The elements along one axis, at fixed coordinates of the others."""

    def __init__(self, job: Job, source: Value, axis: int, start: list[ir.Expr]) -> None:
        self._job, self._source, self._axis, self._start = job, source, axis, start
        self.extent = source.shape[axis]

    def index(self, position: ir.Expr | int) -> list[ir.Expr]:
        return [*self._start[: self._axis], ir.as_index(position), *self._start[self._axis + 1 :]]

    def __getitem__(self, position: ir.Expr | int) -> ir.Expr:
        return self._job.element(self._source, self.index(position))


@contextmanager
def _lines(job: Job, anchor: ArgReduce | Scan | Sort) -> Iterator[_Line]:
    with job.loops(with_extent(anchor.shape, anchor.axis, 1)) as start:
        yield _Line(job, anchor.source, anchor.axis, start)


@generic(ArgReduce)
def arg_reduction(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(ArgReduce), job.builder
    with _lines(job, anchor) as line:
        best, place = builder.variable("best", line[0]), builder.variable("place", ir.as_index(0))
        with builder.loop(line.extent, "k", start=1) as k:
            candidate = builder.let("candidate", line[k])
            with builder.when(candidate < best if anchor.op == "min" else candidate > best):
                builder.assign(best, candidate)
                builder.assign(place, k)
        job.finish_element(line.index(0), place)


@generic(Scan)
def scan(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(Scan), job.builder
    with _lines(job, anchor) as line:
        total = builder.variable("total", ir.const(identity_of(anchor.op, anchor.dtype), anchor.dtype))
        with builder.loop(line.extent, "k") as k:
            builder.assign(total, ir.call(anchor.op, total, line[k]))
            job.store(line.index(k), total)


@generic(Sort)
def sort(job: Job) -> None:
    """A bottom-up merge sort of positions, which is stable and needs no recursion."""
    anchor, builder = job.layer.anchor_as(Sort), job.builder
    count = anchor.shape[anchor.axis]
    merged, bounds = job.scratch("merged", ir.INT32, count), (0, count)
    with _lines(job, anchor) as line:

        def position_at(rank: ir.Expr) -> ir.Expr:
            return job.output[line.index(ir.minimum(rank, count - 1))]

        with builder.loop(count, "k") as k:
            job.store(line.index(k), k)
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
                first, second = line[position_at(left)], line[position_at(right)]
                overtakes = _is_less(first, second) if anchor.descending else _is_less(second, first)
                takes_right = builder.let("takes_right", (right < end) & (left.eq(middle) | overtakes))
                builder.store(merged, k, position_at(ir.select(takes_right, right, left)))
                builder.assign(right, right + takes_right.cast(ir.INT32))
                builder.assign(left, left + (~takes_right).cast(ir.INT32))
            with builder.loop(count, "k") as k:
                job.store(line.index(k), merged[k])
            builder.assign(width, width * 2)


def _is_less(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return a < b if ir.is_integral(a.dtype) else (a < b) | (ir.call("isnan", b) & ~ir.call("isnan", a))
