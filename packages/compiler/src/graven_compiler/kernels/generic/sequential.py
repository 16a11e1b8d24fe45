"""Primitives that walk along one axis in order: the position of an extreme, and scans."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.combining import combine, identity
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import block_length, carry
from graven_graph import ArgReduce, Scan, Sort, Value, with_extent


class Axis:
    """The elements along one axis, at fixed coordinates of the others."""

    def __init__(self, job: Job, source: Value, axis: int, start: list[ir.Expr]) -> None:
        self._job, self._source, self._axis, self._start = job, source, axis, start
        self.extent = source.shape[axis]

    def index(self, position: ir.Expr | int) -> list[ir.Expr]:
        return [*self._start[: self._axis], ir.as_index(position), *self._start[self._axis + 1 :]]

    def __getitem__(self, position: ir.Expr | int) -> ir.Expr:
        return self._job.element(self._source, self.index(position))


@contextmanager
def axes(job: Job, anchor: ArgReduce | Scan | Sort) -> Iterator[Axis]:
    with job.loops(with_extent(anchor.shape, anchor.axis, 1)) as start:
        yield Axis(job, anchor.source, anchor.axis, start)


def arg_reduction(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(ArgReduce), job.builder
    with axes(job, anchor) as axis:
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
    with axes(job, anchor) as axis:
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
