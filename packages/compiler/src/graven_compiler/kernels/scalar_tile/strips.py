"""The inner function of a depthwise convolution: a few neighbouring pixels of one row, channel by channel.

Each input is loaded once for all the pixels whose windows cover it, and each weight once for the strip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import dual_multiply_add, keep_in_memory, pack_halves, pin
from graven_compiler.kernels.problem.geometry import Geometry, span
from graven_compiler.kernels.scalar_tile.finishing import Finish, FinishSums
from graven_compiler.kernels.scalar_tile.records import Reader, Records
from graven_compiler.kernels.scalar_tile.strip_weights import StripWeights
from graven_compiler.kernels.scalar_tile.tiles import multiply_into
from graven_graph import Array, Conv

T = TypeVar("T")
_FILLS_REGISTERS = 5
"""With so many pixels, a compiler must be told to spill pointers and not sums."""


@dataclass(frozen=True)
class Strip:
    """Columns are counted from the first that the first window covers. Those not `inside` are padding."""

    pixels: int
    inside: range
    fill: ir.Expr | None = None
    """What the padding reads, where that is a parameter of the function."""


@dataclass(frozen=True)
class StripFunction:
    conv: Conv
    geometry: Geometry
    finish: Finish
    weights: StripWeights

    is_pinned: ClassVar[bool] = True
    """Whether it tells the compiler what to keep in registers."""

    @cached_property
    def record_runs(self) -> list[Records]:
        widest_first = sorted(self._fields().items(), key=lambda item: -item[1].itemsize)
        return [Records(dict(widest_first), self.weights.dtype)]

    def _fields(self) -> dict[str, Array]:
        channels = np.arange(self.conv.shape[3])[:, None]
        fields = {"bias": self.finish.bias} | self.weights.fields() | self.finish.fields(channels)
        return {name: field for name, field in fields.items() if field.size}

    @property
    def _moves_rows(self) -> bool:
        """Whether the rows' pointers move on with the channel, which their last load does for free.

        More than three would lie in memory, where adding an index to each is cheaper.
        """
        is_one_to_one = self.conv.shape[3] == self.conv.source.shape[3]
        return is_one_to_one and self.weights.paired_rows > 0 and self.geometry.rows.taps <= 3

    def takes_fill(self, strip: Strip) -> bool:
        """Whether its function has a last parameter for what the padding reads."""
        return self.conv.has_learned_fill and len(strip.inside) < span(self.geometry.columns, strip.pixels)

    def for_strip(self, strip: Strip) -> ir.Function:
        """It takes the address of the first column inside for each row of the window."""
        conv = self.conv
        window = f"{self.geometry.rows.taps}x{self.geometry.columns.taps}"
        comment = f"{strip.pixels} pixel(s) by {conv.shape[3]} channels, each from a window of {window}"
        builder = ir.Builder(f"strip_{strip.pixels}", linkage=ir.Linkage.PRIVATE, comment=comment)
        output = builder.buffer("output", self.finish.value.dtype, restrict=not self.is_pinned)
        reader = Reader(builder, *self.record_runs)
        finish_sums = self.finish.declare_sums(builder, reader)
        rows = [builder.buffer("row", conv.source.dtype, const=True) for _ in range(self.geometry.rows.taps)]
        if self.takes_fill(strip):
            strip = replace(strip, fill=builder.scalar("fill", bounds=ir.type_limits(conv.source.dtype)))
        self._write(builder, strip, reader, rows, output, finish_sums)
        return builder.finish()

    def _write(
        self,
        builder: ir.Builder,
        strip: Strip,
        reader: Reader,
        rows: Sequence[ir.Buffer],
        output: ir.Buffer,
        finish_sums: FinishSums,
    ) -> None:
        with self._channels(builder, reader, self.conv.source.shape[3]) as channel:
            totals = self._sums(builder, reader, strip, rows, channel, output)
            results = finish_sums(totals)
            for pixel in self._in_order(range(strip.pixels)):
                builder.store(output, pixel * self.conv.shape[3], results[pixel])
            builder.advance(output, 1)
            reader.next_record()
            pin(builder, *reader.pointers)

    @contextmanager
    def _channels(self, builder: ir.Builder, reader: Reader, depth: int) -> Iterator[ir.Expr]:
        """Loops over the output's channels, and gives how far the input's is from the rows' pointers."""
        if not self._moves_rows:
            with builder.loop(depth, "channel") as channel, builder.loop(self.conv.shape[3] // depth, "copy"):
                yield channel
            return
        (pointer,), (records,) = reader.pointers, self.record_runs
        end = builder.let("end", pointer.address(depth * records.size).cast(ir.UINT32))
        with builder.repeat_while(pointer.address().cast(ir.UINT32).ne(end), test_last=True):
            yield ir.as_index(0)

    def _in_order(self, from_the_left: Sequence[T]) -> Sequence[T]:
        """A pointer moves for free only if it is last used without an offset, so those go from the right."""
        return from_the_left[::-1] if self._moves_rows else from_the_left

    def _sums(
        self,
        builder: ir.Builder,
        reader: Reader,
        strip: Strip,
        rows: Sequence[ir.Buffer],
        channel: ir.Expr,
        output: ir.Buffer,
    ) -> list[ir.Var]:
        paired_rows, bias = self.weights.paired_rows, reader.read("bias")
        totals = [builder.variable("total", bias) for _ in range(strip.pixels)]
        for first in [*range(0, paired_rows, 2), *range(paired_rows, len(rows))]:
            pointers = rows[first : first + (2 if first < paired_rows else 1)]
            if not self._moves_rows:
                pointers = [builder.pointer("inputs", row, channel) for row in pointers]
            if self.is_pinned:
                pin(builder, *pointers)
            self._accumulate(builder, reader, totals, strip, first, pointers)
            if self._moves_rows:
                for pointer in pointers:
                    builder.advance(pointer, 1)
                if not first and strip.pixels >= _FILLS_REGISTERS:
                    keep_in_memory(builder, output, *rows[2:])
        return totals

    def _accumulate(
        self,
        builder: ir.Builder,
        reader: Reader,
        totals: Sequence[ir.Var],
        strip: Strip,
        row: int,
        inputs: Sequence[ir.Buffer],
    ) -> None:
        """Column by column, so that a weight is live only from its first pixel to its last."""
        sweep, is_pair = self.geometry.columns, len(inputs) == 2
        read, first = (
            (self.weights.pair, row // 2)
            if is_pair
            else (self.weights.single, row - self.weights.paired_rows)
        )
        uses = sorted(
            (pixel * sweep.stride + tap * sweep.dilation, -tap, pixel)
            for pixel in range(strip.pixels)
            for tap in range(sweep.taps)
        )
        values: dict[int, ir.Expr] = {}
        weights: dict[int, ir.Expr] = {}
        if is_pair and self._moves_rows:
            # The first two that are needed load in one instruction.
            weights = {tap: builder.let("weight", read(reader, tap)) for tap in range(sweep.taps)[-2:]}
        for column, negated_tap, pixel in self._in_order(uses):
            tap, total = -negated_tap, totals[pixel]
            if column not in strip.inside and not self.conv.fill and strip.fill is None:
                continue
            if tap not in weights:
                weights[tap] = builder.let("weight", read(reader, first * sweep.taps + tap))
            if column not in values:
                elements = [self._element(each, strip, column) for each in inputs]
                values[column] = builder.let("input", pack_halves(*elements) if is_pair else elements[0])
            if is_pair:
                builder.assign(total, dual_multiply_add(values[column], weights[tap], total))
            else:
                multiply_into(builder, total, weights[tap], values[column], is_pinned=self.is_pinned)

    def _element(self, row: ir.Buffer, strip: Strip, column: int) -> ir.Expr:
        of = row.dtype if row.dtype.is_float else ir.INT32
        if column not in strip.inside:
            return ir.const(self.conv.fill, of) if strip.fill is None else strip.fill
        return row[(column - strip.inside.start) * self.conv.source.shape[3]].cast(of)
