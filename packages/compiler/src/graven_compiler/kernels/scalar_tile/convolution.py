"""Convolutions and fully connected layers, a tile of pixels at a time."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div, split
from graven_compiler.kernels.machine import Goal, ScalarUnit
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import Clip
from graven_compiler.kernels.problem.geometry import Line
from graven_compiler.kernels.scalar_tile.destination import Destination
from graven_compiler.kernels.scalar_tile.finishing import Clipping, Finish
from graven_compiler.kernels.scalar_tile.gathering import PixelAt
from graven_compiler.kernels.scalar_tile.im2col import choose_im2col
from graven_compiler.kernels.scalar_tile.operands import decline_other_operands
from graven_compiler.kernels.scalar_tile.plain import (
    FloatTileFunction,
    IntegerTileFunction,
    choose_plain_finish,
)
from graven_compiler.kernels.scalar_tile.requantizing import choose_finish
from graven_compiler.kernels.scalar_tile.tile_function import TileFunction
from graven_compiler.kernels.scalar_tile.tiling import choose_tiling
from graven_compiler.options import Optimize
from graven_graph import Constant

_COST_PER_OUTPUT = 15
"""The instructions that gather its inputs and finish it."""


class ConvolutionPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._problem = problem = problem.unscaled
        self._contraction = contraction = problem.contraction
        decline_other_operands(problem, goal.scalars)
        is_longer = goal.optimize is Optimize.SIZE and contraction.kind != "dense"
        decline_unless(not is_longer, goal.reason_for_short_code)
        self._tile, self._windows = choose_tiling(problem, goal)
        self._im2col = choose_im2col(contraction.conv, self._tile, self._windows)
        self._function_type, self._finish = _choose_function(problem, goal.scalars)
        self._destination = Destination(problem.layer, goal, self._finish.value, self._tile.pixels)
        self.scratch = [each for each in (self._im2col.scratch, self._destination.scratch) if each]
        self.pixels_per_call = 4 if contraction.conv.dtype.is_float else 8
        self.weight_bytes = contraction.conv.weights.size * contraction.weights.model_bits // 8
        sums = self._tile.pixels * self._tile.channels
        per_product = (sums + self._tile.pixels + self._tile.channels) / (sums * self._tile.depth)
        self.cost = contraction.conv.size * (contraction.terms * per_product + _COST_PER_OUTPUT)

    @cached_property
    def _functions(self) -> list[TileFunction]:
        """One for each group's whole blocks of channels, and one for the channels that are left."""
        contraction = self._contraction
        by_group = np.arange(contraction.conv.shape[3]).reshape(-1, contraction.outputs)
        return [
            self._function_type(
                contraction,
                self._tile,
                self._im2col,
                self._finish,
                by_group[:, start : start + number * length].reshape(-1, number, length),
            )
            for start, number, length in split(contraction.outputs, self._tile.channels)
        ]

    @cached_property
    def _record_runs(self) -> list[Constant]:
        """Each has a row for each group: the records of one function after those of the other."""
        groups = self._contraction.conv.groups
        return [
            run[0].constant(np.hstack([records.stored.reshape(groups, -1) for records in run]), self._problem)
            for run in zip(*(function.record_runs for function in self._functions), strict=True)
        ]

    def write(self, job: Job) -> None:
        geometry = self._windows.geometry.for_call(job)
        if not self._windows.stays_in_lines:
            self._write_tiles(job, geometry.pixels, partial(geometry.pixel, job))
            return
        with geometry.lines(job, inner=ceil_div(geometry.width, self._tile.pixels)) as line:
            self._write_tiles(job, geometry.width, lambda along: (line, line.start + along))

    def _write_tiles(self, job: Job, pixels: int, pixel_of_run: PixelAt) -> None:
        """Covers a run of pixels that follow each other in the output."""
        builder, whole, rest = job.builder, self._tile.pixels, pixels % self._tile.pixels
        for constant, records in zip(self._record_runs, self._functions[0].record_runs, strict=True):
            job.tensor(constant, alignment=records.alignment)
        with job.tasks.loop(pixels, "first", step=whole) as first:

            def pixel_at(pixel: ir.Expr) -> tuple[Line, ir.Expr]:
                return pixel_of_run(first + pixel)

            def index_of(pixel: ir.Expr) -> list[ir.Expr]:
                line, x = pixel_at(pixel)
                return line.index(x)

            count, corner = builder.let("count", ir.minimum(pixels - first, whole)), index_of(ir.as_index(0))
            with builder.loop(self._contraction.conv.groups, "group") as group:
                inputs = self._im2col.load(job, pixel_at, count, group)
                with builder.when(count.eq(whole)):
                    self._multiply(job, whole, inputs, corner, group)
                if rest:
                    with builder.otherwise():
                        self._multiply(job, rest, inputs, corner, group)
            self._destination.flush(job, count, index_of)

    def _multiply(
        self, job: Job, pixels: int, inputs: ir.Expr, corner: list[ir.Expr], group: ir.Expr
    ) -> None:
        runs, starts = [job.tensor(each) for each in self._record_runs], [0] * len(self._record_runs)
        for function in self._functions:
            channel = group * self._contraction.outputs + int(function.channels.flat[0])
            output = self._destination.address(job, corner, channel)
            addresses = []
            for number, (run, records) in enumerate(zip(runs, function.record_runs, strict=True)):
                addresses.append(run.buffer.address(run.offset([group, starts[number]])))
                starts[number] += function.channels.shape[1] * records.size
            job.builder.invoke(
                function.for_pixels(pixels), inputs, output, *addresses, *self._finish.arguments(job)
            )


def _choose_function(problem: Problem, unit: ScalarUnit) -> tuple[type[TileFunction], Finish]:
    if not unit.is_plain_c:
        return TileFunction, choose_finish(problem, unit)
    if problem.anchor.dtype.is_float:
        bias = problem.epilogue.bias
        return FloatTileFunction, Clipping(bias.amounts, Clip(bias.value, None, None))
    return IntegerTileFunction, choose_plain_finish(problem, unit, problem.contraction.outputs)


KERNEL = Kernel("scalar_tile.convolution", lambda problem, _: problem.is_convolution, ConvolutionPlan)
