"""Float tiles as outer products, in straight-line code that a compiler can gather into vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import graven_ir as ir
from graven_compiler.kernels.instructions.words import reread
from graven_compiler.kernels.long_sums import block_length, carry
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.scalar_tile.records import Reader, Records, by_field
from graven_compiler.kernels.scalar_tile.tile_function import TileFunction
from graven_compiler.kernels.scalar_tile.tiles import StepOperands

_VECTOR_FLOATS = 4


class FloatTileFunction(TileFunction):
    """It stores its sums side by side, from which a compiler sees that they make vectors.

    A clip would hide that, so its `finish` must leave all but the bias to the rest of the epilogue.
    """

    @cached_property
    def record_runs(self) -> list[Records]:
        fields = self._fields()
        return by_field(fields if self._has_bias else {"weights": fields["weights"]})

    @property
    def _has_bias(self) -> bool:
        return self.finish.value is not self.contraction.conv

    def _bias(self, reader: Reader, channel: ir.Expr | int) -> ir.Expr:
        return reader.read("bias", channel) if self._has_bias else ir.const(0, ir.FLOAT32)

    def _write(self, builder: ir.Builder, pixels: int) -> None:
        (_, blocks, width), pitch = self.channels.shape, self.contraction.conv.shape[3]
        inputs = builder.buffer("windows", self.im2col.element, const=True)
        output = builder.buffer("output", self.finish.value.dtype, restrict=True)
        reader = Reader(builder, *self.record_runs)
        length = block_length(ir.FLOAT32, self._steps, of_products=True)
        with builder.loop(blocks, "block"):
            if length is None:
                biases = [self._bias(reader, channel) for channel in range(width)]
                totals = self._sums(builder, inputs, reader, [biases] * pixels, ir.as_index(0), self._steps)
                _store_rows(builder, output, _row_pitch(builder, pitch, width), totals)
            else:
                self._write_long_sums(builder, inputs, reader, output, pixels, length)
            reader.next_record()
            builder.advance(output, width)

    def _write_long_sums(
        self,
        builder: ir.Builder,
        inputs: ir.Buffer,
        reader: Reader,
        output: ir.Buffer,
        pixels: int,
        length: int,
    ) -> None:
        """In blocks of `length` terms, as `long_sums.py` explains."""
        width, pitch = self.channels.shape[2], self.contraction.conv.shape[3]
        sums, carried = (builder.array(name, ir.FLOAT32, pixels * width) for name in ("sums", "carried"))
        with builder.loops([pixels, width], "at") as (pixel, channel):
            builder.store(sums, pixel * width + channel, 0)
            builder.store(carried, pixel * width + channel, self._bias(reader, channel))
        rests = [[sums[row * width + column] for column in range(width)] for row in range(pixels)]
        for first, terms in pieces(builder, self._steps, length, "first"):
            _store_rows(builder, sums, width, self._sums(builder, inputs, reader, rests, first, terms))
            with builder.loop(pixels * width, "at") as at:
                builder.store(sums, at, carry(builder, carried, at, builder.let("total", sums[at])))
        with builder.loops([pixels, width], "at") as (pixel, channel):
            at = pixel * width + channel
            builder.store(output, pixel * pitch + channel, sums[at] + carried[at])

    def _sums(
        self,
        builder: ir.Builder,
        inputs: ir.Buffer,
        reader: Reader,
        starts: Sequence[Sequence[ir.Expr]],
        first: ir.Expr,
        terms: int,
    ) -> Sequence[Sequence[ir.Expr]]:
        """`starts`, by pixel and then by channel, plus the products of `terms` steps from `first`."""
        totals = [[builder.variable("total", start) for start in row] for row in starts]
        for ahead in _steps_in_order(builder, terms, self.tile.unroll):
            weight = partial(_weight, reader, (first + ahead) * len(starts[0]))
            self.tile.accumulate(
                totals, StepOperands(builder, inputs, first + ahead, self.im2col.spacing, weight)
            )
        return totals


def _steps_in_order(builder: ir.Builder, count: int, unroll: int) -> Iterator[ir.Expr]:
    """The numbers below `count`, all from one loop, whose turns a compiler cannot count.

    Otherwise gcc vectorises along that loop, and then adds the lanes one by one to keep their order.
    """
    step = next(each for each in (unroll, unroll + 1, 1) if count % each == 0)
    k = builder.variable("k", ir.as_index(0), (0, count))
    with builder.repeat_while(reread(k) < count, test_last=True):
        yield from (k + ahead for ahead in range(step))
        builder.assign(k, k + step)


def _row_pitch(builder: ir.Builder, pitch: int, width: int) -> ir.Expr | int:
    """Hidden if the rows adjoin and are no whole vectors, because gcc would make vectors across them."""
    if pitch > width or width % _VECTOR_FLOATS == 0:
        return pitch
    return builder.let("hidden_pitch", reread(builder.variable("pitch", ir.as_index(pitch), (0, pitch))))


def _weight(reader: Reader, first: ir.Expr, channel: int) -> ir.Expr:
    return reader.read("weights", first + channel)


def _store_rows(
    builder: ir.Builder, to: ir.Buffer, pitch: ir.Expr | int, rows: Sequence[Sequence[ir.Expr]]
) -> None:
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            builder.store(to, number * pitch + column, value)
