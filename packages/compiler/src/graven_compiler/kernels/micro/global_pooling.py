"""Reductions that keep the channels, such as global pooling, with a block of channels in registers."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.instructions import pin
from graven_compiler.kernels.micro.machines import is_microcontroller
from graven_compiler.kernels.micro.rescaling import with_cheaper_rescaling
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Layer, Reduce, flatten, identity_of, with_extent

_FEWEST_TERMS = 16
"""Below this many for each result, the unrolled code is not worth its flash."""


def _keeps_channels(layer: Layer, goal: Goal) -> bool:
    anchor = layer.anchor
    if not (is_microcontroller(goal) and isinstance(anchor, Reduce)) or goal.optimize is Optimize.SIZE:
        return False
    fits = anchor.dtype in (ir.INT8, ir.INT16, ir.INT32) or (
        anchor.dtype == ir.FLOAT32 and goal.features.has_fpu
    )
    is_long = anchor.source.size >= _FEWEST_TERMS * anchor.size > 0
    return fits and is_long and anchor.shape[-1] > 1 and anchor.rank - 1 not in anchor.axes


@kernel("micro.global_pooling", _keeps_channels)
def global_pooling(job: Job) -> None:
    """In a stream that is reduced over its rows, the totals are kept from one call to the next."""
    anchor, builder = job.layer.anchor_as(Reduce), job.builder
    row = job.row if 1 in anchor.axes else None
    channels, identity = anchor.shape[-1], ir.const(identity_of(anchor.op, anchor.dtype), anchor.dtype)
    width = min(4 if job.features.thumb1 else 8, channels)
    extents = tuple(extent if axis in anchor.axes else 1 for axis, extent in enumerate(anchor.source.shape))
    if row is None:
        held = builder.array("totals", anchor.dtype, width)
    else:
        held = job.scratch("totals", anchor.dtype, anchor.size, kept=True)
        with builder.when(row.eq(0)), builder.loop(anchor.size) as position:
            builder.store(held, position, identity)

    def block(leading: Sequence[ir.Expr], first: ir.Expr, count: int) -> None:
        start = 0 if row is None else flatten([*leading, first], anchor.shape)
        starts = [identity if row is None else held[start + lane] for lane in range(count)]
        totals = [builder.variable("total", each) for each in starts]
        with builder.loops((extents if row is None else with_extent(extents, 1, 1))[:-1], "k") as reduced:
            at = [a + b for a, b in zip(leading, reduced, strict=True)]
            at = at if row is None else [at[0], row, *at[2:]]
            for lane, total in enumerate(totals):
                term = job.element(anchor.source, [*at, first + lane])
                builder.assign(total, ir.call(anchor.op, total, term))
                if total.dtype.is_integer:
                    pin(builder, total)
        for lane, total in enumerate(totals):
            builder.store(held, start + lane, total)
        is_last = ir.const(True, ir.BOOL) if row is None else row.eq(extents[1] - 1)
        with builder.when(is_last), builder.loop(count, "lane") as offset:
            index = [*leading, first + offset]
            job.store(index, with_cheaper_rescaling(job.features, job.result(held[start + offset], index)))

    with (job.loops if row is None else builder.loops)(anchor.shape[:-1]) as leading:
        with builder.loop(channels - channels % width, "block", step=width) as first:
            block(leading, first, width)
        if channels % width:
            block(leading, ir.as_index(channels - channels % width), channels % width)
