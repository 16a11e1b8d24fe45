"""Maximum and minimum pooling. A tap in the padding reads the edge again, which changes neither."""

from __future__ import annotations

from functools import partial, reduce

import graven_ir as ir
from graven_compiler.kernels.helium.assembly import VECTOR_BYTES
from graven_compiler.kernels.helium.lanes import Lanes, in_fours
from graven_compiler.kernels.helium.registration import helium
from graven_compiler.kernels.helium.vectorizable import fits_lanes
from graven_compiler.kernels.job import Job
from graven_graph import Layer, Sweep, Window, ops

_MOST_TAPS = 49


def _is_extreme_window(layer: Layer) -> bool:
    window = layer.anchor
    if not (
        isinstance(window, Window) and window.op in ("min", "max") and window.dtype == window.source.dtype
    ):
        return False
    sweeps = zip((window.rows, window.columns), window.source.shape[1:3], strict=True)
    return (
        window.rows.taps * window.columns.taps <= _MOST_TAPS
        and all(_can_repeat_edge(*each) for each in sweeps)
        and fits_lanes(layer, layer.root, window)
    )


def _can_repeat_edge(sweep: Sweep, extent: int) -> bool:
    """Whether every window that reads padding also reads the element at that edge."""
    is_dense = sweep.dilation == 1 or not (sweep.before or sweep.after)
    return is_dense and bool(ops.taps_inside(sweep, extent).all())


@helium(_is_extreme_window)
def extreme_pooling(job: Job) -> None:
    window, builder = job.layer.anchor_as(Window), job.builder
    source, depth = job.tensor(window.source), window.shape[3]

    def coordinates(sweep: Sweep, position: ir.Expr, axis: int) -> list[ir.Expr]:
        return [ir.clamp(sweep.source(position, tap), 0, source.shape[axis] - 1) for tap in range(sweep.taps)]

    with job.loops(window.shape[:2]) as (batch, y):
        starts = [source.offset([batch, row, 0, 0]) for row in coordinates(window.rows, y, 1)]
        rows = [builder.pointer("row", source.buffer, start) for start in starts]
        with builder.loop(window.shape[2], "x") as x:
            columns = coordinates(window.columns, x, 2)

            def result(channel: ir.Expr) -> ir.Expr:
                taps = [row[column * depth + channel] for row in rows for column in columns]
                return job.result(reduce(partial(ir.call, window.op), taps), [batch, y, x, channel])

            output = builder.pointer("result", job.output.buffer, job.output.offset([batch, y, x, 0]))
            if job.layer.root is window and window.dtype.bits == 8 and depth >= VECTOR_BYTES:
                lane = ir.lane_variable(VECTOR_BYTES)
                with builder.loop(depth, "channel", step=VECTOR_BYTES) as channel:
                    # The last vector overlaps the one before.
                    first = builder.let("first", ir.minimum(channel, depth - VECTOR_BYTES))
                    builder.store(output, first, ir.vectorize(result(first + lane), lane))
            else:
                for first, count in in_fours(builder, depth, "channel"):
                    lanes = Lanes(job, count)
                    lanes.store(output, result(first + lanes.lane), count)
