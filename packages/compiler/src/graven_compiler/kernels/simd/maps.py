"""Maps, views, concatenation and padding."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.elements import parts_of
from graven_compiler.kernels.generic.elementwise import fill_regions
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.regions import Region, regions
from graven_compiler.kernels.simd.lanes import across, lanes_within, widest_lanes, write_run
from graven_compiler.kernels.simd.shortcuts import shortened
from graven_compiler.kernels.simd.units import FEWEST_LANES, VectorUnit, simd
from graven_graph import Concat, Layer, Pad, View
from graven_node import post_order

_STEPS_PER_GATHER = 3
"""How many vector operations make up for a vector that is loaded lane by lane."""


def _is_map(layer: Layer) -> bool:
    anchor = layer.anchor
    return (isinstance(anchor, View | Concat | Pad) or anchor.is_elementwise) and anchor.size >= FEWEST_LANES


@simd(_is_map)
def elementwise(job: Job, unit: VectorUnit) -> None:
    for region in regions(job):
        widest = widest_lanes(unit, parts_of(job.layer, region.source))
        if _gains_from_vectors(region, lanes_within(region.extents[-1], widest)):
            _fill(region, widest)
        else:
            fill_regions(job, [region])


def _fill(region: Region, widest: int) -> None:
    job, (*outer, extent) = region.job, region.extents
    with job.builder.loops(outer) as counters:
        start, _ = region.assignment([*counters, ir.as_index(0)])

        def element(at: ir.Expr) -> ir.Expr:
            return shortened(job, region.assignment([*counters, at])[1])

        write_run(job.builder, job.output.buffer, start, extent, widest, element)


def _gains_from_vectors(region: Region, lanes: int) -> bool:
    if lanes == 1:
        return False
    *outer, inner = (ir.Var(ir.INT32, "i", (0, extent - 1)) for extent in region.extents)
    if inner in post_order([region.assignment([*outer, inner])[0] - inner], ir.operands):
        return False
    start = ir.Var(ir.INT32, "start", (0, region.extents[-1] - lanes))
    vector = across(lanes, lambda lane: region.assignment([*outer, start + lane])[1])
    ops = [
        part.op
        for part in post_order([vector], ir.operands)
        if isinstance(part, ir.Call) and part.dtype.lanes > 1
    ]
    is_heavy = any(ir.get_operation(op).definition for op in ops)
    return is_heavy or len(ops) >= (_STEPS_PER_GATHER + 1) * ops.count("vector")
