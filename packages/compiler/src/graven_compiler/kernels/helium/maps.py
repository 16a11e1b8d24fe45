"""Integer maps that stand alone: additions, products, requantisations and tables."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.helium.instructions import LANES
from graven_compiler.kernels.helium.lanes import Lanes
from graven_compiler.kernels.helium.registration import helium
from graven_compiler.kernels.helium.vectorizable import fits_lanes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.regions import regions
from graven_graph import Layer


def _is_integer_map(layer: Layer) -> bool:
    root = layer.root
    return layer.anchor is root and root.is_elementwise and root.size >= 2 * LANES and fits_lanes(layer, root)


@helium(_is_integer_map)
def elementwise(job: Job) -> None:
    builder, (region,) = job.builder, regions(job)
    *outer, extent = region.extents
    whole, odd = divmod(extent, LANES)
    with builder.loops(outer) as counters:
        output = builder.pointer(
            "result", job.output.buffer, region.assignment([*counters, ir.as_index(0)])[0]
        )
        if whole:
            lanes = Lanes(job, LANES)
            with lanes.loop(whole, "group") as group:
                lanes.store(output, region.assignment([*counters, group * LANES + lanes.lane])[1], LANES)
        if odd:
            lanes = Lanes(job, odd)
            lanes.store(output, region.assignment([*counters, lanes.lane + whole * LANES])[1], odd)
