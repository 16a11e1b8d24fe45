"""Gather and scatter, which check every index that comes from data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.job import Job, picked
from graven_compiler.kernels.maps import fill_box
from graven_compiler.kernels.problem.boxes import boxes
from graven_graph import Gather, PartialGather, Scatter, storage_of


def gather(job: Job) -> None:
    root, builder = job.layer.anchor_as(Gather), job.builder
    source, axis = root.source, root.axis
    extents: Sequence[ir.Expr | int] = root.indices.shape
    if isinstance(root, PartialGather):
        extents = [builder.let("count", ir.clamp(job.element(root.count, []), 0, root.indices.size))]
        with builder.loop(root.indices.size, "k", start=extents[0]) as rest, _slab(job) as (outer, inner):
            job.store([*outer, rest, *inner], ir.const(0, root.dtype))
    with builder.loops(extents, "k") as which:
        index, extent = job.element(root.indices, which), source.shape[axis]
        position = job.checked_index(index, extent)
        with _slab(job) as (outer, inner):
            element = picked(
                lambda row: job.element(source, [*outer, row, *inner]), position, index.limits, extent
            )
            job.store([*outer, *which, *inner], element)


@contextmanager
def _slab(job: Job) -> Iterator[tuple[list[ir.Expr], list[ir.Expr]]]:
    """Loops over what one index picks: the axes before the indexed one, and those after it."""
    root = job.layer.anchor_as(Gather)
    before, after = root.source.shape[: root.axis], root.source.shape[root.axis + 1 :]
    with job.builder.loops(before) as outer, job.builder.loops(after, "j") as inner:
        yield outer, inner


def scatter(job: Job) -> None:
    root, builder = job.layer.anchor_as(Scatter), job.builder
    is_in_place = (
        storage_of(root.source) in job.layer.reads and job.tensor(root.source).buffer is job.output.buffer
    )
    for box in () if is_in_place else boxes(job, root.source):
        fill_box(box)
    with builder.loop(root.indices.size, "k") as which:
        index = job.element(root.indices, [which])
        row = (
            job.checked_index(index, root.shape[0])
            if root.can_fail
            else builder.let("row", index.cast(ir.INT32))
        )
        with builder.loops(root.shape[1:]) as inner:
            update = job.element(root.updates, [which, *inner])
            job.store(
                [row, *inner],
                update if root.op is None else ir.call(root.op, job.output[row, *inner], update),
            )
