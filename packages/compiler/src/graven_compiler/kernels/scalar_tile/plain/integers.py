"""Integer tiles as dot products, in counted loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.loops import even_share, pieces, round_up, split
from graven_compiler.kernels.scalar_tile.operands import (
    filters_and_offsets,
    has_byte_weights,
    may_gain_offsets,
)
from graven_compiler.kernels.scalar_tile.plain.results import VECTOR_BYTES, store_results
from graven_compiler.kernels.scalar_tile.records import Reader, Records, by_field
from graven_compiler.kernels.scalar_tile.tile_function import TileFunction
from graven_compiler.kernels.scalar_tile.tile_sums import TERMS_IN_BLOCK
from graven_compiler.kernels.scalar_tile.tiles import (
    ScalarTile,
    StepOperands,
    cancelled_offset,
    multiply_into,
)
from graven_graph import Array
from graven_runtime import DataType

_MOST_PADDING = 0.25
_SHORT_ROW = 32
_ROOMY_SUM = 2**31 - 2**24
"""A sum within this bound takes one more product of an int16 and a byte without overflow."""


class DotTile(ScalarTile):
    """Each sum is the dot product of a window and a row of weights."""

    # gcc would carry what overlapping windows share from turn to turn, in registers that it lacks.
    shares_columns = False

    def pack(self, weights: Array) -> Array:
        return super().pack(weights).swapaxes(1, 2)

    def multiply_into(self, builder: ir.Builder, total: ir.Var, weight: ir.Expr, value: ir.Expr) -> None:
        multiply_into(builder, total, weight, value, is_pinned=False)


class WidenedDotTile(DotTile):
    """Its windows are int16, for which vector units have dot products, and are padded to whole vectors.

    A short row of weights that ends in half a vector of bytes is stored as int16 too.
    """

    def input_type(self, source: DataType) -> DataType:
        return ir.INT16

    def padded_terms(self, terms: int) -> int:
        lengths = (round_up(terms, lanes) for lanes in (VECTOR_BYTES, VECTOR_BYTES // 2))
        return next((length for length in lengths if length <= terms * (1 + _MOST_PADDING)), terms)

    def pack(self, weights: Array) -> Array:
        rows = super().pack(weights)
        terms = rows.shape[2]
        gains_a_vector = terms % VECTOR_BYTES >= VECTOR_BYTES // 2 and terms < _SHORT_ROW
        return rows.astype(np.int16) if gains_a_vector and not self.has_nibbles else rows


class UnsignedDotTile(DotTile):
    """For one pixel, which uses each weight once: with 128 added, a byte widens in fewer instructions."""

    def input_type(self, source: DataType) -> DataType:
        return ir.INT16

    def for_nibbles(self) -> ScalarTile:
        return WidenedDotTile(self.pixels, self.channels, self.unroll, has_nibbles=True)

    def pack(self, weights: Array) -> Array:
        return super().pack(weights).view(np.uint8) ^ np.uint8(128)

    def correction(self, builder: ir.Builder, inputs: ir.Buffer, count: int) -> ir.Expr:
        return cancelled_offset(builder, inputs, count, 128)


class IntegerTileFunction(TileFunction):
    """It sums a batch of blocks into an array, by channel and then by pixel, and then finishes them all.

    A processor would otherwise wait, after each block, for the sums to leave its vector unit.
    """

    @cached_property
    def record_runs(self) -> list[Records]:
        return by_field(self._fields())

    @property
    def _has_offsets(self) -> bool:
        """For the whole layer, whose functions must read the same arrays."""
        return bool(filters_and_offsets(self.contraction)[1].any()) or may_gain_offsets(self.contraction)

    @property
    def _blocks_in_batch(self) -> int:
        """About a vector of results for each pixel. A last step in vectors needs batches of one length."""
        _, blocks, width = self.channels.shape
        most = VECTOR_BYTES // width
        return math.gcd(blocks, most) if self.finish.last_step else even_share(blocks, most)

    def _write(self, builder: ir.Builder, pixels: int) -> None:
        (_, blocks, width), batch = self.channels.shape, self._blocks_in_batch
        inputs = builder.buffer("windows", self.im2col.element, const=True)
        output = builder.buffer("output", self.finish.value.dtype, restrict=True)
        reader = Reader(builder, *self.record_runs)
        finish_channel = self.finish.declare(builder, reader)
        correction = self.tile.correction(builder, inputs, self._steps)
        input_sums = self._input_sums(builder, inputs, pixels) if self._has_offsets else None
        sums = builder.array("sums", self.contraction.sum_type, batch * width * pixels)

        def results_of(channel: ir.Expr) -> list[ir.Expr]:
            finished = finish_channel(channel)
            return [finished(sums[channel * pixels + pixel]) for pixel in range(pixels)]

        with builder.loop(blocks, "first", step=batch) as first:
            count = builder.let("count", ir.minimum(blocks - first, batch))
            with builder.loop(count, "block") as block:
                reader.seek(first + block)
                starts = self._initial_sums(reader, pixels, correction, input_sums)
                self._sum_block(
                    builder, inputs, reader, starts, builder.pointer("own", sums, block * width * pixels)
                )
            reader.seek(first)
            batch_output = builder.pointer("results", output, first * width)
            store_results(builder, self.finish, batch_output, pixels, count * width, results_of)

    def _sum_block(
        self,
        builder: ir.Builder,
        inputs: ir.Buffer,
        reader: Reader,
        starts: Sequence[Sequence[ir.Expr]],
        sums: ir.Buffer,
    ) -> None:
        """`starts` are by pixel and then by channel. Totals begin at zero, so their bounds need no bias."""
        steps, is_long, pixels = self._steps, self.tile.has_long_sums, len(starts)
        before = [start.cast(sums.dtype) for column in zip(*starts, strict=True) for start in column]
        if is_long:
            for place, start in enumerate(before):
                builder.store(sums, place, start)
            before = [sums[place] for place in range(len(before))]
        zero = ir.const(0, ir.INT32 if is_long else sums.dtype)
        for first, terms in pieces(builder, steps, TERMS_IN_BLOCK if is_long else steps, "term"):
            totals = [builder.variable("total", zero, self._bounds) for _ in before]
            by_pixel = [totals[pixel::pixels] for pixel in range(pixels)]
            for start, number, length in split(terms, VECTOR_BYTES // reader.type_of("weights").bytes):
                with builder.loop(start + number * length, "k", start=start) as k:
                    weight = partial(self._weight, reader, first + k)
                    self.tile.accumulate(
                        by_pixel, StepOperands(builder, inputs, first + k, self.im2col.spacing, weight)
                    )
            for place, total in enumerate(totals):
                builder.store(sums, place, before[place] + total.cast(sums.dtype))

    @cached_property
    def _bounds(self) -> ir.Limits | None:
        """Of a sum without its bias. They make its C signed arithmetic, which gcc needs to vectorise."""
        contraction, offsets = self.contraction, filters_and_offsets(self.contraction)[1]
        largest_input = -ir.type_limits(contraction.conv.source.dtype)[0]
        largest_offset = int(np.abs(offsets).max()) + (128 if isinstance(self.tile, UnsignedDotTile) else 0)
        of_offsets = largest_offset * contraction.terms * largest_input
        has_room = self.tile.has_long_sums or contraction.largest_sums.max() + of_offsets <= _ROOMY_SUM
        return (-_ROOMY_SUM, _ROOMY_SUM) if has_room else None

    def _weight(self, reader: Reader, step: ir.Expr, row: int) -> ir.Expr:
        """Bytes keep their bounds if they are stored as int16."""
        is_widened = reader.type_of("weights") == ir.INT16 and has_byte_weights(self.contraction)
        bounds = ir.type_limits(ir.INT8) if is_widened else None
        return reader.read("weights", row * self._steps + step, bounds)
