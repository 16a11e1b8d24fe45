"""Convolutions and fully connected layers of any stride, dilation, padding and groups."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.inner_product.assembly import LANES, VECTOR_BYTES
from graven_compiler.kernels.inner_product.copying import copy_cells, fill, fillable_scratch
from graven_compiler.kernels.inner_product.dot_products import DotTile
from graven_compiler.kernels.inner_product.float_products import FloatTile
from graven_compiler.kernels.inner_product.im2col import Im2col, Strip, strips
from graven_compiler.kernels.inner_product.tiles import WIDEST_PITCH, AssemblyTile, Spacing, strip_function
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import block_length, carry
from graven_compiler.kernels.loops import even_share, pieces, round_up, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.options import Optimize
from graven_graph import Constant

_ROOM = 2048
_ROOM_IF_SCARCE = 512
"""The bytes to aim at, for the im2col buffer and again for the sums."""
_NARROWEST_BLOCK = 16
_NARROW = (ir.INT8, ir.INT16)


def _pixels(problem: Problem) -> int:
    """Those that a tile is chosen for."""
    contraction = problem.contraction
    return problem.geometry.width if contraction.lead is None else contraction.pixels


def _integer_tile(problem: Problem, goal: Goal) -> AssemblyTile:
    contraction, conv = problem.contraction, problem.contraction.conv
    decline_unless(conv.dtype in (ir.INT32, ir.INT64), f"it has no form for sums of {conv.dtype}")
    contraction.decline_unless_types(_NARROW, _NARROW)
    contraction.decline_unless_words_hold_sums()
    operands = conv.source.dtype, contraction.weights.dtype
    decline_unless(
        not (conv.is_depthwise and ir.INT16 in operands), "it has no form for 16-bit depthwise layers"
    )
    decline_unless(not conv.fill or conv.source.dtype == ir.INT8, "it pads 16-bit inputs only with zero")
    tile = DotTile.best(contraction.terms, _pixels(problem), *operands)
    return replace(tile, pixels=1, channels=2) if goal.optimize is Optimize.SIZE else tile


def _float_tile(problem: Problem, goal: Goal) -> AssemblyTile:
    contraction = problem.contraction
    decline_unless(goal.vectors.has_floats, "the machine has no vectors of floats")
    contraction.decline_unless_types((ir.FLOAT32,), (ir.FLOAT32, ir.INT8))
    decline_unless(contraction.outputs >= LANES, f"a group has fewer than {LANES} outputs")
    decline_unless(not contraction.conv.fill, "it pads floats only with zero")
    pixels = 1 if goal.optimize is Optimize.SIZE else _pixels(problem)
    return FloatTile.best(contraction.terms, pixels, contraction.outputs, contraction.weights.dtype)


class ConvolutionPlan(Plan):
    """The sums of a strip's pixels lie `pitch` apart in scratch, for that many channels at a time."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._contraction, self._geometry = contraction, geometry = problem.contraction, problem.geometry
        is_float = contraction.conv.dtype == ir.FLOAT32
        tile = (_float_tile if is_float else _integer_tile)(problem, goal)
        self._tile = tile = replace(tile, pixels=min(tile.pixels, geometry.width))
        contraction.decline_unless_padding_can_be_multiplied(geometry.is_padded)
        self._cell_bytes = contraction.inputs * contraction.conv.source.dtype.bytes
        self._im2col = Im2col(geometry.columns, geometry.rows.taps * self._cell_bytes)
        self._block_terms = block_length(tile.total, contraction.terms, of_products=True)
        self.pixels_per_call = 3 if is_float else 48

        room = _ROOM_IF_SCARCE if goal.optimize is Optimize.RAM else _ROOM
        multiple = max(tile.channels, LANES)
        channels = round_up(contraction.outputs, multiple)
        most = room // 4 // min(channels, _NARROWEST_BLOCK)
        most = most if self._reads_in_place else min(most, self._im2col.pixels_in(room))
        self._pixels = even_share(geometry.width, most, tile.pixels)
        widest = room // 4 // self._pixels
        self._pitch = even_share(
            channels, min(widest, WIDEST_PITCH) if self._pixels > 1 else widest, multiple
        )

        names = ("sums",) if self._block_terms is None else ("sums", "carried", "rounded_off")
        self._sums = [Scratch(name, tile.total, self._pixels * self._pitch, VECTOR_BYTES) for name in names]
        self._im2col_bytes = self._im2col.bytes_for(self._pixels) + tile.spare_bytes
        self._copy = fillable_scratch("im2col", self._im2col_bytes)
        self.scratch = self._sums if self._reads_in_place else [*self._sums, self._copy]

    @property
    def _reads_in_place(self) -> bool:
        """Whether each window is contiguous in the source already, and is all that the tile reads."""
        geometry = self._geometry
        is_run = geometry.rows.taps == geometry.columns.dilation == self._contraction.conv.groups == 1
        return is_run and not geometry.is_padded and not self._tile.spare_bytes

    @cached_property
    def _weights(self) -> list[Constant]:
        """By group and by round of a tile.

        A long float sum has one constant for its whole blocks of terms and one for the rest, each by block.
        """
        contraction, geometry, tile = self._contraction, self._geometry, self._tile
        words = contraction.weights.words.reshape(
            -1, geometry.rows.taps, geometry.columns.taps, contraction.inputs
        )
        filters = words.swapaxes(1, 2).reshape(contraction.conv.groups, contraction.outputs, -1)
        if self._block_terms is None:
            return [contraction.weights.packed(tile.packed(filters))]
        constants = []
        for start, number, length in split(contraction.terms, self._block_terms):
            blocks = np.split(filters[..., start : start + number * length], number, axis=2)
            packed = [replace(tile, length=length).packed(block) for block in blocks]
            constants.append(contraction.weights.packed(np.stack(packed)))
        return constants

    def write(self, job: Job) -> None:
        builder, outputs = job.builder, self._contraction.outputs
        with (
            self._geometry.for_call(job).lines(job) as line,
            strips(builder, line, self._pixels) as strip,
            builder.loop(self._contraction.conv.groups, "group") as group,
        ):
            windows = self._windows(job, strip, group)
            with builder.loop(outputs, "block", step=self._pitch) as block:
                count = builder.let("channels", ir.minimum(outputs - block, self._pitch))
                filters = [group, block // self._tile.channels]
                if self._block_terms is None:
                    self._multiply(job, self._tile, strip, windows, self._weights[0], filters, count)
                else:
                    self._multiply_in_blocks(job, self._block_terms, strip, windows, filters, count)
                self._finish(job, strip, group * outputs + block, count)

    def _multiply(
        self,
        job: Job,
        tile: AssemblyTile,
        strip: Strip,
        windows: ir.Address,
        weights: Constant,
        filters: list[ir.Expr],
        channels: ir.Expr,
    ) -> None:
        """Leaves in scratch the sums of the windows by the filters from that index into the weights."""
        in_place_step = self._geometry.columns.stride * self._cell_bytes
        spacing = Spacing(in_place_step if self._reads_in_place else self._im2col.window_step, self._pitch)
        function = strip_function(tile, spacing, strip.line.geometry.width % tile.pixels)
        stored = job.tensor(weights, alignment=4)
        first = stored.buffer.address(stored.offset([*filters, *[0] * (len(stored.shape) - len(filters))]))
        rounds = (channels + (tile.channels - 1)) // tile.channels
        job.builder.invoke(function, job.reserve(self._sums[0]), windows, first, strip.pixels, rounds)

    def _multiply_in_blocks(
        self,
        job: Job,
        terms: int,
        strip: Strip,
        windows: ir.Address,
        filters: list[ir.Expr],
        channels: ir.Expr,
    ) -> None:
        """A tile starts from zero, so what a carry rounds off waits in a buffer of its own."""
        builder, (sums, carried, rounded_off) = job.builder, map(job.reserve, self._sums)
        floats, size = ir.FLOAT32.with_lanes(LANES), strip.pixels * self._pitch
        with builder.loop(size, "at", step=LANES) as at:
            for buffer in sums, carried, rounded_off:
                builder.store(buffer, at, ir.const(0, floats))
        blocks = pieces(builder, self._contraction.terms, terms, "term")
        for (first, length), weights in zip(blocks, self._weights, strict=True):
            ahead = windows.buffer.address(windows.index + first * (4 // windows.buffer.dtype.bytes))
            number = first // terms if length == terms else ir.as_index(0)
            self._multiply(
                job, replace(self._tile, length=length), strip, ahead, weights, [number, *filters], channels
            )
            with builder.loop(size, "at") as at:
                total = builder.let("total", sums[at] + rounded_off[at])
                builder.store(rounded_off, at, carry(builder, carried, at, total))
        with builder.loop(size, "at", step=LANES) as at:
            builder.store(sums, at, carried.load(at, floats) + rounded_off.load(at, floats))

    def _windows(self, job: Job, strip: Strip, group: ir.Expr) -> ir.Address:
        """The address of the strip's first window."""
        builder, line, im2col, conv = job.builder, strip.line, self._im2col, self._contraction.conv
        if self._reads_in_place:
            return line.source.buffer.address(
                line.offset(line.source_row(0), im2col.sweep.source(strip.first))
            )
        copy = job.reserve(self._copy)
        with builder.when(im2col.has_padding(strip) | ~line.has_all_rows):
            fill(builder, copy, self._im2col_bytes, conv.fill)
        steps = im2col.run_steps[0], im2col.run_steps[1] * conv.groups * self._cell_bytes
        with (
            im2col.runs(builder, strip) as run,
            builder.loop(self._geometry.rows.taps, "tap") as tap,
            builder.when(line.has_row(tap)),
        ):
            to = builder.pointer("to", copy, run.column * im2col.column_bytes + tap * self._cell_bytes)
            start = line.offset(line.source_row(tap), run.x, group * self._contraction.inputs)
            source = builder.pointer("source", line.source.buffer, start)
            copy_cells(builder, to, source, run.length, self._cell_bytes, steps)
        return copy.address()

    def _finish(self, job: Job, strip: Strip, first: ir.Expr, count: ir.Expr) -> None:
        """Runs the epilogue on `count` channels: for each vector of them, down the pixels."""
        builder, sums, epilogue = job.builder, job.reserve(self._sums[0]), EpilogueWriter(job)

        def finish_channels(ahead: ir.Expr, lanes: int) -> None:
            totals = builder.pointer("sums", sums, ahead)
            epilogue.in_turns(
                totals, self._pitch, strip.pixels, lambda at: strip.index(at, first + ahead), lanes
            )

        if self._pixels == 1:
            epilogue.in_turns(
                sums, LANES, count // LANES, lambda at: strip.index(0, first + at * LANES), LANES
            )
        else:
            with builder.loop(count - (LANES - 1), "channel", step=LANES) as channel:
                finish_channels(channel, LANES)
        if odd := self._contraction.outputs % LANES:
            with builder.when((count % LANES).ne(0)):
                finish_channels(count - odd, odd)


KERNEL = Kernel("inner_product.convolution", lambda problem, _: problem.is_convolution, ConvolutionPlan)
