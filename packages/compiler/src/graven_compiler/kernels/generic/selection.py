"""The kernels behind lengths that depend on the data."""

from __future__ import annotations

import graven_ir as ir
from graven_codegen import Status
from graven_compiler.kernels.job import Job
from graven_graph import AtMost, TruePositions


def at_most(job: Job) -> None:
    anchor = job.layer.anchor_as(AtMost)
    count = job.builder.let("count", job.element(anchor.count, []))
    job.fail_if(count > anchor.most, Status.TOO_MANY_ROWS)
    job.store([], count)


def true_positions(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(TruePositions), job.builder
    found = builder.variable("found", ir.as_index(0), (0, anchor.rows))
    with (
        builder.loop(anchor.mask.size, "k") as k,
        builder.when(job.element(anchor.mask, [k]) & (found < anchor.rows)),
    ):
        job.store([found], k)
        builder.assign(found, found + 1)
    with builder.loop(anchor.rows, "k", start=found) as k:
        job.store([k], ir.as_index(0))
