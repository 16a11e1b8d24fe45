"""Convolutions and fully connected layers of any stride, dilation, padding and groups."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.inner_product.assembly import LANES, TO_FLOATS, VECTOR_BYTES
from graven_compiler.kernels.inner_product.copying import copy_cells, fill, fillable_scratch, padding_of
from graven_compiler.kernels.inner_product.dot_products import DotTile
from graven_compiler.kernels.inner_product.float_products import FloatTile, ScaledFloatTile
from graven_compiler.kernels.inner_product.im2col import Im2col, Strip, room_for, strips
from graven_compiler.kernels.inner_product.tiles import WIDEST_PITCH, AssemblyTile, Spacing, strip_function
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import open_lanes
from graven_compiler.kernels.long_sums import block_length, carry, terms_in_word
from graven_compiler.kernels.loops import even_share, pieces, round_up, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.nibbles import nibble_offsets
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import INT4
from graven_compiler.options import Optimize
from graven_graph import Array, Constant, ops

_NARROWEST_BLOCK = 16
_NARROW = (ir.INT8, ir.INT16)


def _pixels(problem: Problem) -> int:
    """Those that a tile is chosen for."""
    contraction = problem.contraction
    return problem.geometry.width if contraction.lead is None else contraction.pixels


def _integer_tile(problem: Problem, goal: Goal) -> AssemblyTile:
    contraction, conv = problem.contraction, problem.contraction.conv
    decline_unless(conv.dtype in (ir.INT32, ir.INT64), f"it has no form for sums of {conv.dtype}")
    contraction.decline_unless_types(_NARROW, _NARROW, has_nibbles=True)
    operands = conv.source.dtype, contraction.weights.dtype
    decline_unless(
        not (conv.is_depthwise and ir.INT16 in operands), "it has no form for 16-bit depthwise layers"
    )
    tile = DotTile.best(contraction.terms, _pixels(problem), *operands)
    tile = replace(tile, has_nibbles=nibble_offsets(contraction) is not None)
    return replace(tile, pixels=1, channels=2) if goal.optimize is Optimize.SIZE else tile


def _float_tile(problem: Problem, goal: Goal) -> AssemblyTile:
    contraction = problem.contraction
    decline_unless(goal.vectors.has_floats, "the machine has no vectors of floats")
    contraction.decline_unless_types((ir.FLOAT32,), (*TO_FLOATS, INT4), has_nibbles=True)
    decline_unless(contraction.outputs >= LANES, f"a group has fewer than {LANES} outputs")
    decline_unless(not contraction.conv.fill, "it pads floats only with zero")
    pixels = 1 if goal.optimize is Optimize.SIZE else _pixels(problem)
    tile = FloatTile.best(contraction.terms, pixels, contraction.outputs, contraction.weights.dtype)
    if (scales := contraction.group_scales) is None:
        return tile
    contraction.decline_unless_scales_are_plain()
    decline_unless(block_length(tile.total, scales.count) is None, "its sums have too many groups of weights")
    return ScaledFloatTile(
        **vars(tile), depth=contraction.inputs, group_length=scales.length, scales=scales.stored.dtype
    )


class ConvolutionPlan(Plan):
    """The sums of a strip's pixels lie `pitch` apart in scratch, for that many channels at a time."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        problem = problem.unscaled
        self._contraction, self._geometry = contraction, geometry = problem.contraction, problem.geometry
        is_float = contraction.conv.dtype == ir.FLOAT32
        tile = (_float_tile if is_float else _integer_tile)(problem, goal)
        self._tile = tile = replace(tile, pixels=min(tile.pixels, geometry.width))
        contraction.decline_unless_padding_can_be_multiplied(geometry.is_padded)
        self._cell_bytes = contraction.inputs * contraction.conv.source.dtype.bytes
        self._im2col = Im2col(geometry.columns, geometry.rows.taps * self._cell_bytes)
        self._block_terms = block_length(tile.total, contraction.addends, of_products=True) or terms_in_word(
            contraction
        )
        last_block = split(contraction.terms, self._block_terms or contraction.terms)[-1]
        self._spare_bytes = replace(tile, length=last_block.length).spare_bytes
        self.pixels_per_call = 3 if is_float else 48

        room = room_for(goal)
        multiple = max(tile.channels, LANES)
        channels = round_up(contraction.outputs, multiple)
        most = room // 4 // min(channels, _NARROWEST_BLOCK)
        most = most if self._reads_in_place else min(most, self._im2col.pixels_in(room))
        self._pixels = even_share(geometry.width, most, tile.pixels)
        widest = room // 4 // self._pixels
        self._pitch = even_share(
            channels, min(widest, WIDEST_PITCH) if self._pixels > 1 else widest, multiple
        )

        types = {"sums": tile.total}
        if self._block_terms is not None:
            types |= {"carried": ir.FLOAT32, "rounded_off": ir.FLOAT32} if is_float else {"carried": ir.INT64}
        self._sums = [
            Scratch(name, of, self._pixels * self._pitch, VECTOR_BYTES) for name, of in types.items()
        ]
        self._im2col_bytes = self._im2col.bytes_for(self._pixels) + self._spare_bytes
        self._copy = fillable_scratch("im2col", self._im2col_bytes)
        self.scratch = [*self._sums] if self._reads_in_place else [*self._sums, self._copy]

        offsets = nibble_offsets(contraction)
        self._offsets = offsets if offsets is not None and offsets.any() else None
        self._input_sums = Scratch("input_sums", ir.INT32, self._pixels)
        if self._offsets is not None:
            decline_unless(self._block_terms is None, "its sums may not fit 32 bits")
            self.scratch = [*self.scratch, self._input_sums]

    @property
    def _reads_in_place(self) -> bool:
        """Whether each window is contiguous in the source already, and is all that the tile reads."""
        geometry = self._geometry
        is_run = geometry.rows.taps == geometry.columns.dilation == self._contraction.conv.groups == 1
        return is_run and not geometry.is_padded and not self._spare_bytes

    @cached_property
    def _weights(self) -> list[Constant]:
        """By group and by round of a tile.

        A long sum has one constant for its whole blocks of terms and one for the rest, each by block.
        """
        contraction, geometry, tile = self._contraction, self._geometry, self._tile
        words = contraction.weights.words.reshape(
            -1, geometry.rows.taps, geometry.columns.taps, contraction.inputs
        )
        if self._offsets is not None:
            words = words - self._offsets.reshape(-1, 1, 1, 1)
        filters = words.swapaxes(1, 2).reshape(contraction.conv.groups, contraction.outputs, -1)
        stored = replace(contraction.weights, dtype=tile.weights)
        if isinstance(tile, ScaledFloatTile) and contraction.group_scales:
            scales = contraction.group_scales.stored.data.swapaxes(1, 2).reshape(*filters.shape[:2], -1)
            return [stored.packed(tile.packed_with(filters, scales))]
        if self._block_terms is None:
            return [stored.packed(tile.packed(filters))]
        constants = []
        for start, number, length in split(contraction.terms, self._block_terms):
            blocks = np.split(filters[..., start : start + number * length], number, axis=2)
            packed = [replace(tile, length=length).packed(block) for block in blocks]
            constants.append(stored.packed(np.stack(packed)))
        return constants

    def write(self, job: Job) -> None:
        builder, outputs = job.builder, self._contraction.outputs
        with (
            self._geometry.for_call(job).lines(job) as line,
            strips(builder, line, self._pixels) as strip,
            builder.loop(self._contraction.conv.groups, "group") as group,
        ):
            windows = self._windows(job, strip, group)
            if self._offsets is not None:
                self._sum_inputs(job, strip, windows)
            with builder.loop(outputs, "block", step=self._pitch) as block:
                count = builder.let("channels", ir.minimum(outputs - block, self._pitch))
                filters = [group, block // self._tile.channels]
                if self._block_terms is None:
                    self._multiply(job, self._tile, strip, windows, self._weights[0], filters, count)
                else:
                    self._multiply_in_blocks(job, self._block_terms, strip, windows, filters, count)
                if self._offsets is not None:
                    self._add_offsets(job, self._offsets, strip, group * outputs + block, count)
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

    def _sum_inputs(self, job: Job, strip: Strip, windows: ir.Address) -> None:
        """Sums each window, by a filter of ones."""
        ones = ops.table("ones", self._tile.packed(np.ones((1, 1, self._contraction.terms), np.int8)))
        self._multiply(job, self._tile, strip, windows, ones, [], ir.as_index(1))
        with job.builder.loop(strip.pixels, "pixel") as pixel:
            job.builder.store(
                job.reserve(self._input_sums), pixel, job.reserve(self._sums[0])[pixel * self._pitch]
            )

    def _add_offsets(self, job: Job, offsets: Array, strip: Strip, first: ir.Expr, count: ir.Expr) -> None:
        """The offset that int4 weights are stored without counts once for each input of the window."""
        table = job.tensor(ops.table("correction", np.pad(offsets, (0, LANES - 1)))).buffer
        sums, input_sums, lanes = (
            job.reserve(self._sums[0]),
            job.reserve(self._input_sums),
            open_lanes(job, LANES),
        )
        with (
            job.builder.loop(count, "channel", step=LANES) as channel,
            lanes.loop(strip.pixels, "pixel") as pixel,
        ):
            at = pixel * self._pitch + channel
            missing = table[first + channel + lanes.lane].cast(ir.INT32) * input_sums[pixel]
            lanes.store(sums, at, lanes.vector(sums[at + lanes.lane] + missing))

    def _multiply_in_blocks(
        self,
        job: Job,
        terms: int,
        strip: Strip,
        windows: ir.Address,
        filters: list[ir.Expr],
        channels: ir.Expr,
    ) -> None:
        """A tile starts from zero, so what a carry of floats rounds off waits in a buffer of its own."""
        builder, (sums, carried, *rounded_off) = job.builder, map(job.reserve, self._sums)
        size, lanes = strip.pixels * self._pitch, open_lanes(job, LANES)
        for buffer in sums, carried, *rounded_off:
            words = builder.pointer("words", buffer, of=self._tile.total)
            with lanes.loop(size * (buffer.dtype.bytes // 4), "at", step=LANES) as at:
                lanes.store(words, at, ir.const(0, words.dtype.with_lanes(LANES)))
        blocks = pieces(builder, self._contraction.terms, terms, "term")
        for (first, length), weights in zip(blocks, self._weights, strict=True):
            step = self._tile.inputs.bytes // windows.buffer.dtype.bytes
            ahead = windows.buffer.address(windows.index + first * step)
            number = first // terms if length == terms else ir.as_index(0)
            self._multiply(
                job, replace(self._tile, length=length), strip, ahead, weights, [number, *filters], channels
            )
            with builder.loop(size, "at") as at:
                if rounded_off:
                    total = builder.let("total", sums[at] + rounded_off[0][at])
                    builder.store(rounded_off[0], at, carry(builder, carried, at, total))
                else:
                    builder.store(carried, at, carried[at] + sums[at].cast(ir.INT64))
        if rounded_off:
            with lanes.loop(size, "at", step=LANES) as at:
                lanes.store(
                    sums, at, lanes.vector(carried[at + lanes.lane] + rounded_off[0][at + lanes.lane])
                )

    def _windows(self, job: Job, strip: Strip, group: ir.Expr) -> ir.Address:
        """The address of the strip's first window."""
        builder, line, im2col, conv = job.builder, strip.line, self._im2col, self._contraction.conv
        if self._reads_in_place:
            return line.source.buffer.address(
                line.offset(line.source_row(0), im2col.sweep.source(strip.first))
            )
        copy = job.reserve(self._copy)
        with builder.when(im2col.has_padding(strip) | ~line.has_all_rows):
            fill(builder, copy, self._im2col_bytes, padding_of(job), conv.source.dtype)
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
        builder, epilogue = job.builder, EpilogueWriter(job)
        sums = job.reserve(next(each for each in self._sums if each.dtype == self._contraction.sum_type))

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
