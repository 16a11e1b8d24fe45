"""Float convolutions with narrow weights: each small tile of them is decoded once for a batch of pixels."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES
from graven_compiler.kernels.long_sums import Blocking, block_length, carry
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import FLOAT4, is_costly_to_decode
from graven_compiler.options import Optimize
from graven_graph import Map, ops

_FEWEST_PIXELS, _FEWEST_PIXELS_FOR_VECTORS = 4, 32


class _Batch(NamedTuple):
    """`width` output channels from `first`, at `size` pixels from `start`."""

    group: ir.Expr
    first: ir.Expr
    width: int
    start: ir.Expr
    size: ir.Expr


class _DecodedTiles(Plan):
    """The loops around a tile of `outputs` by `inputs` weights. A batch's totals are in the workspace."""

    def __init__(self, problem: Problem, *, outputs: int, inputs: int, pixels: int, alignment: int) -> None:
        self._geometry, contraction = problem.geometry, problem.contraction
        self.conv, self.depth = contraction.conv, contraction.inputs
        self._width, self._inputs, self._batch = outputs, inputs, min(pixels, self._geometry.pixels)
        self._block = block_length(ir.FLOAT32, contraction.terms, of_products=True)
        count = self._batch * min(outputs, self.conv.shape[3])
        names = ("totals",) if self._block is None else ("totals", "carried")
        self._sums = [Scratch(name, ir.FLOAT32, count, alignment) for name in names]
        self.scratch = self._sums

    @abstractmethod
    def multiply(self, job: Job, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        """Decodes the tile of `depth` inputs from `channel`, and adds its products to the totals."""

    def write(self, job: Job) -> None:
        builder, pixels = job.builder, self._geometry.for_call(job).pixels
        self.totals = job.reserve(self._sums[0])
        # With one input channel in each group, a block of outputs may span groups.
        groups = 1 if self.depth == 1 else self.conv.groups
        outputs = self.conv.shape[3] // groups
        with builder.loop(groups, "group") as group:
            for first, width in pieces(builder, outputs, self._width, "block"):
                with job.tasks.loop(pixels, "batch", step=self._batch) as start:
                    count = builder.let("count", ir.minimum(pixels - start, self._batch))
                    self._write_batch(job, _Batch(group, group * outputs + first, width, start, count))

    @contextmanager
    def reached_pixels(
        self, job: Job, batch: _Batch, tap: Sequence[ir.Expr]
    ) -> Iterator[tuple[ir.Expr, ir.Buffer]]:
        """Skips padding. Gives the place of each pixel's totals, and the channels that the tap reads."""
        geometry = self._geometry.for_call(job)
        tap_y, tap_x = tap[::-1] if geometry.is_laid_down else tap
        with job.builder.loop(batch.size, "p") as p:
            line, x = geometry.pixel(job, batch.start + p)
            column = geometry.columns.source(x, tap_x)
            with job.builder.when(line.has_row(tap_y) & line.has_column(column)):
                start = line.offset(line.source_row(tap_y), column)
                yield p * batch.width, job.builder.pointer("pixel", line.source.buffer, start)

    def _write_batch(self, job: Job, batch: _Batch) -> None:
        builder, sums = job.builder, [job.reserve(each) for each in self._sums]
        with builder.loop(self._batch * batch.width) as position:
            for buffer in sums:
                builder.store(buffer, position, 0)
        blocking = Blocking(builder, self._block, partial(self._carry, builder, sums, batch))
        with builder.loops([self.conv.rows.taps, self.conv.columns.taps], "tap") as tap:
            for channel, depth in pieces(builder, self.depth, self._inputs, "channel"):
                self.multiply(job, batch, tap, channel, depth)
                blocking.count(depth)
        with builder.loop(batch.size, "p") as p, builder.loop(batch.width, "j") as j:
            line, x = self._geometry.for_call(job).pixel(job, batch.start + p)
            total, *carried = (buffer[p * batch.width + j] for buffer in sums)
            job.finish_element([*line.index(x), batch.first + j], sum(carried, total))

    def _carry(self, builder: ir.Builder, sums: Sequence[ir.Buffer], batch: _Batch) -> None:
        totals, carried = sums
        with builder.loop(self._batch * batch.width) as at:
            builder.store(totals, at, carry(builder, carried, at, builder.let("total", totals[at])))


class _TilesInMemory(_DecodedTiles):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        outputs, inputs = 16, 8
        pixels = 16 if goal.machine.tunes_scalar_loops else 32
        super().__init__(
            problem, outputs=outputs, inputs=inputs, pixels=pixels, alignment=goal.features.alignment
        )
        scales = problem.contraction.group_scales
        self._scales = (
            scales if scales and (scales.length == self.depth or scales.length % inputs == 0) else None
        )
        """Unless a tile would straddle two groups."""
        self._weights = ops.move_axis(self._scales.unscaled if self._scales else self.conv.weights, 0, -1)
        self._tile = Scratch("tile", ir.FLOAT32, min(self.depth, inputs) * min(self.conv.shape[3], outputs))
        self.scratch = [*self.scratch, self._tile]

    def multiply(self, job: Job, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        builder, tile, width = job.builder, job.reserve(self._tile), batch.width
        per_group = self.conv.shape[3] // self.conv.groups
        self._decode(job, batch, tap, channel, depth)
        with self.reached_pixels(job, batch, tap) as (place, pixel), builder.loop(width, "j") as j:
            group = (batch.first + j) // per_group if self.depth == 1 else batch.group
            total = self.totals[place + j]
            for row in range(depth):
                total += pixel[group * self.depth + channel + row] * tile[row * width + j]
            builder.store(self.totals, place + j, total)

    def _decode(self, job: Job, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        builder, tile, width, scales = job.builder, job.reserve(self._tile), batch.width, None
        if self._scales:
            scales, block = builder.array("scales", ir.FLOAT32, width), channel // self._scales.length
            with builder.loop(width, "j") as j:
                builder.store(scales, j, self._scales.element(job, tap, block, batch.first + j))
        with builder.loop(depth, "k") as k, builder.loop(width, "j") as j:
            weight = job.element(self._weights, [*tap, channel + k, batch.first + j])
            builder.store(tile, k * width + j, weight if scales is None else weight * scales[j])


class _TilesInRegisters(_DecodedTiles):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        unit = goal.vectors
        lanes = math.gcd(problem.anchor.shape[3], unit.words)
        super().__init__(
            problem, outputs=lanes, inputs=unit.registers // 2, pixels=64, alignment=unit.alignment
        )
        self._weights = ops.move_axis(self.conv.weights, 0, -1)

    def multiply(self, job: Job, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        builder, lane = job.builder, ir.lane_variable(batch.width)
        rows = (job.element(self._weights, [*tap, channel + k, batch.first + lane]) for k in range(depth))
        tile = [builder.let("weight", ir.vectorize(row, lane)) for row in rows]
        with self.reached_pixels(job, batch, tap) as (place, pixel):
            total = self.totals.load(place, ir.FLOAT32.with_lanes(batch.width))
            for k, weight in enumerate(tile):
                total = ir.multiply_add(pixel[channel + k], weight, total)
            builder.store(self.totals, place, total)


def _reuses_decoded_weights(problem: Problem, goal: Goal) -> bool:
    if goal.optimize is not Optimize.SPEED or not problem.is_convolution:
        return False
    conv = problem.contraction.conv
    return (
        conv.dtype == conv.source.dtype == ir.FLOAT32
        and isinstance(conv.weights, Map)
        and problem.contraction.has_known_weights
        and not conv.fill
        and problem.contraction.pixels >= _FEWEST_PIXELS
    )


def _beats_decoding_in_the_inner_loop(problem: Problem, goal: Goal) -> bool:
    """An outer product decodes each weight once for about a dozen pixels, too few for a costly format."""
    if not _reuses_decoded_weights(problem, goal):
        return False
    conv, scales = problem.contraction.conv, problem.contraction.group_scales
    stored = (conv.weights if scales is None else scales.steps).operands[0].dtype
    return (
        goal.vectors.has_floats
        and conv.groups == 1
        and conv.shape[3] % FEWEST_LANES == 0
        and problem.contraction.pixels >= _FEWEST_PIXELS_FOR_VECTORS
        and is_costly_to_decode(stored)
        and not (stored == FLOAT4 and goal.vectors.table_pairs)
    )


IN_MEMORY = Kernel("decoded_tiles.memory", _reuses_decoded_weights, _TilesInMemory)
IN_REGISTERS = Kernel("decoded_tiles.registers", _beats_decoding_in_the_inner_loop, _TilesInRegisters)
