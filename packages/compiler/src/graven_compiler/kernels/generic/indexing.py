"""Gather and scatter, which check every index that comes from data."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.maps import fill_box
from graven_compiler.kernels.problem.boxes import boxes
from graven_graph import Gather, Scatter, storage_of


def gather(job: Job) -> None:
    root, builder = job.layer.anchor_as(Gather), job.builder
    source, axis = root.source, root.axis
    with builder.loops(root.indices.shape, "k") as which:
        position = job.checked_index(job.element(root.indices, which), source.shape[axis])
        with (
            builder.loops(source.shape[:axis]) as outer,
            builder.loops(source.shape[axis + 1 :], "j") as inner,
        ):
            job.store([*outer, *which, *inner], job.element(source, [*outer, position, *inner]))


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
