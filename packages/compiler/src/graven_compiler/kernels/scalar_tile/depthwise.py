"""Depthwise convolutions, line by line in strips. A strip at a border has a function of its own."""

from __future__ import annotations

from functools import cached_property, partial
from itertools import groupby

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div, even_share
from graven_compiler.kernels.machine import Goal, ScalarUnit
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.geometry import Geometry, Line
from graven_compiler.kernels.scalar_tile.destination import Destination
from graven_compiler.kernels.scalar_tile.operands import decline_other_operands
from graven_compiler.kernels.scalar_tile.plain import PlainStripFunction, choose_plain_finish
from graven_compiler.kernels.scalar_tile.requantizing import choose_finish
from graven_compiler.kernels.scalar_tile.strip_weights import choose_strip_weights
from graven_compiler.kernels.scalar_tile.strips import Strip, StripFunction
from graven_compiler.kernels.scalar_tile.tiling import FEW_REGISTERS, MANY_REGISTERS
from graven_graph import Constant, ops

_MOST_TAPS = 81
"""A strip is straight-line code, so its size grows with the window."""


class DepthwisePlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._problem = problem
        self._contraction, self._geometry = contraction, geometry = problem.contraction, problem.geometry
        decline_other_operands(problem, goal.scalars)
        decline_unless(geometry.taps <= _MOST_TAPS, f"its window has over {_MOST_TAPS} taps")
        if goal.scalars.is_plain_c:
            self._finish = choose_plain_finish(problem, goal.scalars, contraction.conv.shape[3])
        else:
            self._finish = choose_finish(problem, goal.scalars)
        has_pairs = goal.scalars.has_dual_multiply and contraction.sum_type == ir.INT32
        # With few registers, a high multiply is some twenty instructions, beside which two do not count.
        self._shortens = goal.scalars.registers > FEW_REGISTERS and not goal.scalars.is_plain_c
        self._function_type = PlainStripFunction if goal.scalars.is_plain_c else StripFunction
        self._paired_rows = geometry.rows.taps // 2 * 2 if has_pairs else 0
        self._width = _strip_width(problem, goal.scalars)
        self._destination = Destination(problem.layer, goal, self._finish.value, self._width)
        self.scratch = [self._destination.scratch] if self._destination.scratch else []

    @cached_property
    def _function(self) -> StripFunction:
        weights = choose_strip_weights(self._contraction, self._geometry.rows.taps, self._paired_rows)
        finish = self._finish.shortened() if self._shortens else self._finish
        return self._function_type(self._contraction.conv, self._geometry, finish, weights)

    @cached_property
    def _record_runs(self) -> list[tuple[Constant, int]]:
        """Each with its alignment."""
        return [
            (run.constant(run.stored, self._problem), run.alignment) for run in self._function.record_runs
        ]

    @cached_property
    def _padding(self) -> Constant:
        """Stands in for a row above or below the source.

        Layers after a ReLU have the same padding, and share it more often if its length is a power of two.
        """
        conv, columns = (
            self._contraction.conv,
            max(len(strip.inside) for strip in self._strips(self._geometry)),
        )
        count = max(columns, 1) * conv.source.shape[3]
        if conv.fill in (0, -128) and not conv.has_learned_fill:
            count = 1 << (count - 1).bit_length()
        return ops.table("padding", np.full(count, conv.fill), conv.source.dtype)

    def _strips(self, geometry: Geometry) -> list[Strip]:
        return [self._strip(geometry, start) for start in range(0, geometry.whole_width, self._width)]

    def _strip(self, geometry: Geometry, start: int) -> Strip:
        sweep, pixels = geometry.columns, min(self._width, geometry.whole_width - start)
        first = start * sweep.stride - sweep.before
        read = [
            pixel * sweep.stride + tap * sweep.dilation
            for pixel in range(pixels)
            for tap in range(sweep.taps)
        ]
        inside = [column for column in read if 0 <= first + column < geometry.source_width]
        return Strip(pixels, range(min(inside), max(inside) + 1) if inside else range(0))

    def write(self, job: Job) -> None:
        geometry = self._geometry.for_call(job)
        strips = ceil_div(geometry.width, self._width)
        with geometry.lines(job, inner=strips) as line, job.tasks.share(strips) as share:
            start = 0
            left, right = (line.start + ir.minimum(end * self._width, geometry.width) for end in share)
            for strip, alike in groupby(self._strips(geometry)):
                stop = start + strip.pixels * len(list(alike))
                first, end = ir.maximum(left, start), ir.minimum(right, stop)
                with job.builder.loop(end, "x", start=first, step=self._width) as x:
                    self._write_strip(job, line, strip, x)
                start = stop

    def _write_strip(self, job: Job, line: Line, strip: Strip, x: ir.Expr) -> None:
        geometry = line.geometry
        records = [job.tensor(run, alignment=alignment).buffer for run, alignment in self._record_runs]
        column = geometry.columns.source(x) + strip.inside.start
        rows = [
            self._row_address(job, line, tap, column if strip.inside else None)
            for tap in range(geometry.rows.taps)
        ]
        output = self._destination.address(job, line.index(x))
        arguments = [output, *records, *self._function.finish.arguments(job), *rows]
        if self._function.takes_fill(strip):
            arguments.append(job.fill(ir.INT32))
        job.builder.invoke(self._function.for_strip(strip), *arguments)
        self._destination.flush(job, strip.pixels, partial(_index_along, line, x))

    def _row_address(self, job: Job, line: Line, tap: int, column: ir.Expr | None) -> ir.Expr:
        """Of the first column inside the source. A strip that has none reads nothing."""
        source, has_row = line.source.buffer, line.has_row(tap)
        if column is None:
            return source.address()
        offset = line.offset(line.source_row(tap), column)
        if ir.constant_of(has_row):
            return source.address(offset)
        inside, padding = source.address(job.builder.let("offset", offset)), job.tensor(self._padding).buffer
        return ir.select(job.builder.let("is_inside", has_row), inside, padding.address())


def _index_along(line: Line, x: ir.Expr, ahead: ir.Expr) -> list[ir.Expr]:
    return line.index(x + ahead)


def _strip_width(problem: Problem, unit: ScalarUnit) -> int:
    """As many pixels as leave registers for the weights, evened out over the line."""
    geometry, of = problem.geometry, problem.contraction.sum_type
    if unit.registers <= FEW_REGISTERS or of == ir.INT64:
        most = 2
    elif unit.is_plain_c:
        most = 4
    elif of.is_float or unit.registers >= MANY_REGISTERS:
        most = 8
    elif geometry.columns.taps > 3:
        most = 4
    else:
        # A seventh pixel spills a sum, which pays only on a short line that it saves a strip.
        saves_a_strip = ceil_div(geometry.width, 7) < ceil_div(geometry.width, 6) <= 3
        most = 7 if saves_a_strip and unit.has_dual_multiply else 6
    if geometry.width == geometry.whole_width:
        return even_share(geometry.width, most)
    # Several calls share the line, and no strip may straddle two.
    return max(width for width in range(1, most + 1) if geometry.width % width == 0)


def _is_depthwise(problem: Problem, _: Goal) -> bool:
    return problem.is_convolution and problem.contraction.kind == "depthwise"


KERNEL = Kernel("scalar_tile.depthwise", _is_depthwise, DepthwisePlan, is_large=True)
