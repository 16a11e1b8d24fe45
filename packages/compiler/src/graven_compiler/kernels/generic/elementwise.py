"""Maps, views, concatenation and padding: one expression for each element."""

from __future__ import annotations

from collections.abc import Iterable

from graven_compiler.kernels.generic.registration import generic
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.regions import Region, regions
from graven_graph import Concat, Map, Pad, View


@generic(Map, View, Concat, Pad)
def elementwise(job: Job) -> None:
    fill_regions(job, regions(job))


def fill_regions(job: Job, boxes: Iterable[Region]) -> None:
    for region in boxes:
        with job.builder.loops(region.extents) as counters:
            job.builder.store(job.output.buffer, *region.assignment(counters))
