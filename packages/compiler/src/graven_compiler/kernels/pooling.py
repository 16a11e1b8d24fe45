"""Maximum, minimum and average pooling, in any number of lanes. A lane is a channel."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.combining import Totals, channel_blocks, combine_all
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, SCALAR, Lanes, open_lanes, widest_within, widths_for
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.geometry import Line, steps_inside
from graven_compiler.options import Optimize
from graven_graph import Sweep, Window, ops, storage_of

_MOST_UNROLLED_TAPS = 25


class PoolingPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal, widths: Sequence[int] = SCALAR) -> None:
        self._window, self._geometry, self._widths = problem.layer.anchor_as(Window), problem.geometry, widths
        geometry, op = self._geometry, self._window.op
        self._is_unrolled = (
            goal.optimize is not Optimize.SIZE
            and not problem.is_empty
            and geometry.taps <= _MOST_UNROLLED_TAPS
            and _needs_no_test(op, geometry.rows, geometry.source_height)
            and _needs_no_test(op, geometry.columns, geometry.source_width)
        )

    def write(self, job: Job) -> None:
        epilogue = EpilogueWriter(job, in_lanes=self._widths != SCALAR)
        width = widest_within(
            [each for each in self._widths if each in epilogue.widths], self._window.shape[3]
        )
        with self._geometry.for_call(job).lines(job) as line:
            if self._is_unrolled and (width > 1 or self._widths == SCALAR):
                self._write_unrolled(open_lanes(job, width), line, epilogue)
            else:
                self._write_looped(job, line, epilogue)

    def _write_unrolled(self, lanes: Lanes, line: Line, epilogue: EpilogueWriter) -> None:
        """Every tap in straight-line code. One in the padding reads the nearest pixel instead."""
        builder, geometry, window = lanes.builder, line.geometry, self._window
        channels = window.shape[3]

        def column(x: ir.Expr, tap: int = 0) -> ir.Expr:
            return ir.clamp(geometry.columns.source(x, tap), 0, geometry.source_width - 1)

        left, last_row = column(line.start), geometry.source_height - 1
        ys = [ir.clamp(line.source_row(tap), 0, last_row) for tap in range(geometry.rows.taps)]
        rows = [builder.pointer("row", line.source.buffer, line.offset(y, left)) for y in ys]
        with builder.loop(geometry.width, "x") as along:
            x = line.start + along
            offsets = [(column(x, tap) - left) * channels for tap in range(geometry.columns.taps)]

            def pooled(channel: ir.Expr) -> ir.Expr:
                taps = [row[offset + channel].cast(window.dtype) for row in rows for offset in offsets]
                held = lanes.most_loads or len(taps)
                while len(taps) > held:
                    combined = builder.let("so_far", lanes.vector(combine_all(window.op, taps[:held])))
                    taps[:held] = [lanes.element_of(combined, window.dtype)]
                return combine_all(window.op, taps)

            epilogue.from_elements(lanes, pooled, [*line.index(x), ir.as_index(0)], channels)

    def _write_looped(self, job: Job, line: Line, epilogue: EpilogueWriter) -> None:
        """Loops over only the taps that lie inside the source."""
        builder, geometry, window = job.builder, line.geometry, self._window
        top, bottom = _taps_inside(builder, geometry.rows, line.source_row(0), geometry.source_height)
        with builder.loop(geometry.width, "x") as along:
            x = line.start + along
            left, right = _taps_inside(
                builder, geometry.columns, geometry.columns.source(x), geometry.source_width
            )
            for first, lanes, count in channel_blocks(job, window.shape[3], self._widths, geometry.taps):
                totals = Totals(lanes, count, window.op, geometry.taps)
                with (
                    builder.loop(bottom, "tap_y", start=top) as tap_y,
                    totals.sums.loop(right, "tap_x", start=left) as tap_x,
                ):
                    position = line.offset(line.source_row(tap_y), geometry.columns.source(x, tap_x), first)
                    totals.include(builder.pointer("pixel", line.source.buffer, position).load)
                totals.sums.finish()
                epilogue.from_block(lanes, [*line.index(x), first], totals.vectors)


def _taps_inside(builder: ir.Builder, sweep: Sweep, first: ir.Expr, extent: int) -> tuple[ir.Expr, ir.Expr]:
    start, stop = steps_inside(first, sweep.dilation, sweep.taps, extent)
    return builder.let("first_tap", start), builder.let("tap_stop", stop)


def _needs_no_test(op: str, sweep: Sweep, extent: int) -> bool:
    """A maximum or minimum may read the edge in place of padding, if the window covers that edge anyway."""
    if len(sweep.interior(extent)) == sweep.count(extent):
        return True
    return op in ("min", "max") and sweep.dilation == 1 and bool(ops.taps_inside(sweep, extent).all())


def _is_pooling(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, Window)


def _widths(problem: Problem, goal: Goal) -> tuple[int, ...]:
    window = problem.layer.anchor_as(Window)
    source = storage_of(window.source)
    return widths_for(goal, problem.layer, [source, window], source, or_decline=True)


def _has_lanes(problem: Problem, goal: Goal) -> bool:
    is_wide = _is_pooling(problem, goal) and not problem.is_empty and problem.anchor.shape[3] >= FEWEST_LANES
    return is_wide and _widths(problem, goal) != SCALAR


IN_LANES = Kernel(
    "lanes.pooling",
    _has_lanes,
    lambda problem, goal: PoolingPlan(problem, goal, _widths(problem, goal)),
    is_large=True,
)
GENERIC = Kernel("generic.pooling", _is_pooling, PoolingPlan)
