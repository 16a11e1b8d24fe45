"""The plan of a Winograd layer, and its loops over pairs of rows and over strips."""

from __future__ import annotations

from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div, cover, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.geometry import is_inside
from graven_compiler.kernels.scalar_tile.destination import Destination
from graven_compiler.kernels.scalar_tile.records import Records
from graven_compiler.kernels.scalar_tile.requantizing import choose_finish
from graven_compiler.kernels.scalar_tile.tiling import FEW_REGISTERS
from graven_compiler.kernels.scalar_tile.winograd import filters
from graven_compiler.kernels.scalar_tile.winograd.inputs import input_function
from graven_compiler.kernels.scalar_tile.winograd.outputs import output_function
from graven_compiler.kernels.scalar_tile.winograd.strip import (
    BLOCK_CHANNELS,
    PLANES,
    TILE_INPUTS,
    TILE_OUTPUTS,
    WORD_BYTES,
    Strip,
)
from graven_compiler.options import Optimize
from graven_graph import Constant, is_updatable, ops

_TAPS = 3
_WIDE_STRIP, _NARROW_STRIP = 8, 4
"""In pixels. The sums of a wide one leave registers for just two pointers, two weights and two inputs."""
_MOST_SCRATCH_IF_WIDE = 16384
# Instructions, as counted on a Cortex-M3 and M4.
_COST_PER_STRIP = 250
_COST_PER_INPUT_STEP = 16
"""For each column of a strip, and then again for each tile."""
_COST_PER_PLANE = 6
_COST_PER_OUTPUT = 21
"""It takes 18, but so many are loads that they take more cycles than a direct kernel's."""


class WinogradPlan(Plan):
    row_multiple = TILE_OUTPUTS

    def __init__(self, problem: Problem, goal: Goal) -> None:
        contraction, is_padded = problem.contraction, problem.geometry.is_padded
        self._conv = conv = contraction.conv
        decline_unless(problem.geometry.call_rows > 1, "to save RAM, each call computes only one row")
        self._weights = contraction.weights
        contraction.decline_unless_padding_can_be_multiplied(is_padded)
        decline_unless(not is_updatable(), "it is exact only for some weights, and --updatable allows any")
        filters.decline_unless_exact(self._weights.words)
        self._fill = conv.fill if is_padded else 0
        self._finish = choose_finish(problem, goal.scalars)

        depth = 2 if goal.scalars.has_dual_multiply else 1
        wide_bytes = Strip(_WIDE_STRIP, contraction.inputs, depth).size * ir.INT16.bytes
        is_wide = goal.optimize is Optimize.SPEED and wide_bytes <= _MOST_SCRATCH_IF_WIDE
        self._strips = {
            Strip(length, contraction.inputs, depth): number
            for _, number, length in split(conv.shape[2], _WIDE_STRIP if is_wide else _NARROW_STRIP)
        }
        """How many of each cover a row: the whole ones, and then a narrower one for the rest."""
        self._widest = next(iter(self._strips))
        self._planes = Scratch("planes", ir.INT16, self._widest.size, WORD_BYTES)
        self._destinations = [
            Destination(problem.layer, goal, self._finish.value, self._widest.pixels)
            for _ in range(TILE_OUTPUTS)
        ]
        self.scratch = [self._planes, *(each.scratch for each in self._destinations if each.scratch)]

        images, height, _, channels = conv.shape
        blocks = ceil_div(channels, BLOCK_CHANNELS)
        row_pair = sum(number * _cost(strip, blocks) for strip, number in self._strips.items())
        self.cost = images * ceil_div(height, TILE_OUTPUTS) * row_pair
        self.weight_bytes = blocks * BLOCK_CHANNELS * PLANES * self._widest.steps * depth * ir.INT16.bytes

    @cached_property
    def _records(self) -> Records:
        blocks = np.add.outer(cover(self._conv.shape[3], BLOCK_CHANNELS), np.arange(BLOCK_CHANNELS))
        weights = filters.packed(self._weights.words, blocks, self._widest)
        return Records({"bias": self._finish.bias[blocks], **self._finish.fields(blocks), "weights": weights})

    @cached_property
    def _record_bytes(self) -> Constant:
        return ops.constant(self._records.stored, name=self._weights.name)

    @cached_property
    def _padding(self) -> Constant:
        """What a strip reads in place of a row that lies outside the source."""
        return ops.table(
            "padding", np.full(self._widest.columns * self._widest.channels, self._fill, np.int8)
        )

    def write(self, job: Job) -> None:
        builder, whole = job.builder, self._widest.pixels
        images, height, width, _ = job.call_shape(self._conv.shape)
        down_loop = job.tasks.loop if height > TILE_OUTPUTS else builder.loop
        with (
            builder.loop(images, "image") as image,
            down_loop(height, "down", step=TILE_OUTPUTS) as down,
            job.tasks.loop(width, "x", step=whole) as x,
        ):
            row, count = job.first_row + down, builder.let("count", ir.minimum(width - x, whole))
            has_lower = down + 1 < height
            for strip in self._strips:
                with builder.when(count.eq(strip.pixels)):
                    self._transform_inputs(job, strip, image, row, x, has_lower)
                    self._compute_outputs(job, strip, image, row, x, has_lower)
            upper, lower = self._destinations
            upper.flush(job, count, lambda pixel: [image, row, x + pixel])
            with builder.when(has_lower):
                lower.flush(job, count, lambda pixel: [image, row + 1, x + pixel])

    def _transform_inputs(
        self, job: Job, strip: Strip, image: ir.Expr, row: ir.Expr, x: ir.Expr, has_lower: ir.Expr
    ) -> None:
        conv, source = self._conv, job.tensor(self._conv.source)
        _, height, width, _ = conv.source.shape
        left = conv.columns.source(x)
        column = job.builder.let("column", ir.clamp(left, 0, width - 1))

        def address(tap: int) -> ir.Expr:
            source_row = conv.rows.source(row, tap)
            is_read = is_inside(source_row, height) & (has_lower if tap == _TAPS else True)
            if is_read.limits == (0, 0):
                return job.tensor(self._padding).buffer.address()
            inside = source.buffer.address(source.offset([image, source_row, column, 0]))
            if is_read.limits == (1, 1):
                return inside
            return ir.select(is_read, inside, job.tensor(self._padding).buffer.address())

        rows = map(address, range(TILE_INPUTS))
        job.builder.invoke(
            input_function(strip), job.reserve(self._planes), *rows, -left, width - left, self._fill
        )

    def _compute_outputs(
        self, job: Job, strip: Strip, image: ir.Expr, row: ir.Expr, x: ir.Expr, has_lower: ir.Expr
    ) -> None:
        upper, lower = self._destinations
        job.builder.invoke(
            output_function(strip, self._conv.shape[3], self._records, self._finish),
            job.reserve(self._planes),
            upper.address(job, [image, row, x]),
            lower.address(job, [image, row + has_lower.cast(ir.INT32), x]),
            job.tensor(self._record_bytes, alignment=self._records.alignment).buffer,
            *self._finish.arguments(job),
        )


def _cost(strip: Strip, blocks: int) -> float:
    sums = strip.tiles * BLOCK_CHANNELS
    loads = ceil_div(strip.tiles, strip.depth) + BLOCK_CHANNELS // strip.depth
    products = PLANES * (strip.steps * (sums + loads) + strip.tiles + _COST_PER_PLANE)
    inputs = strip.steps * (strip.columns + 2 * strip.tiles) * _COST_PER_INPUT_STEP
    return _COST_PER_STRIP + inputs + blocks * (products + sums * TILE_OUTPUTS**2 * _COST_PER_OUTPUT)


def _is_for(problem: Problem, goal: Goal) -> bool:
    if not problem.is_convolution or goal.optimize is Optimize.SIZE:
        return False
    contraction, conv = problem.contraction, problem.contraction.conv
    return (
        goal.scalars.registers > FEW_REGISTERS
        and all(
            (each.taps, each.stride, each.dilation) == (_TAPS, 1, 1) for each in (conv.rows, conv.columns)
        )
        and (contraction.kind, conv.source.dtype) == ("dense", ir.INT8)
        and conv.dtype in (ir.INT32, ir.INT64)
        and contraction.has_known_weights
        and min(conv.shape[1:]) > 1
    )


KERNEL = Kernel("scalar_tile.winograd", _is_for, WinogradPlan, spends_flash=True)
