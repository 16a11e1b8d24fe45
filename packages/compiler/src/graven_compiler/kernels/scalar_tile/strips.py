"""The inner function of a depthwise convolution: a few neighbouring pixels of one row, channel by channel.

Each input is loaded once for all the pixels whose windows cover it, and each weight once for the strip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import dual_multiply_add, pack_halves, pin
from graven_compiler.kernels.problem.geometry import Geometry
from graven_compiler.kernels.scalar_tile.finishing import Finish
from graven_compiler.kernels.scalar_tile.records import Reader, Records
from graven_compiler.kernels.scalar_tile.tiles import multiply_into
from graven_graph import Array, Conv


@dataclass(frozen=True)
class Strip:
    """Columns are counted from the first that the first window covers. Those not `inside` are padding."""

    pixels: int
    inside: range


@dataclass(frozen=True)
class StripFunction:
    conv: Conv
    geometry: Geometry
    finish: Finish
    weights: Array
    """By channel, row and column."""
    paired_rows: int
    """So many of the first rows are multiplied two at a time, by a dual multiply."""

    @cached_property
    def records(self) -> Records:
        channels, _, columns = self.weights.shape
        pairs = self.weights[:, : self.paired_rows].reshape(channels, -1, 2, columns).swapaxes(2, 3)
        fields = {
            "bias": self.finish.bias,
            "pairs": np.ascontiguousarray(pairs, "<i2").view("<i4"),
            "weights": self.weights[:, self.paired_rows :],
        } | self.finish.fields(np.arange(channels)[:, None])
        used = [(name, field) for name, field in fields.items() if field.size]
        return Records(dict(sorted(used, key=lambda item: -item[1].itemsize)))

    def for_strip(self, strip: Strip) -> ir.Function:
        """It takes the address of the first column inside for each row of the window."""
        conv, depth = self.conv, self.conv.source.shape[3]
        window = f"{self.geometry.rows.taps}x{self.geometry.columns.taps}"
        comment = f"{strip.pixels} pixel(s) by {conv.shape[3]} channels, each from a window of {window}"
        builder = ir.Builder(f"strip_{strip.pixels}", linkage=ir.Linkage.PRIVATE, comment=comment)
        output = builder.buffer("output", self.finish.value.dtype)
        reader = Reader(builder, self.records)
        finish_channel = self.finish.declare(builder, reader)
        rows = [builder.buffer("row", conv.source.dtype, const=True) for _ in range(self.geometry.rows.taps)]
        with builder.loop(depth, "channel") as channel, builder.loop(conv.shape[3] // depth, "copy"):
            bias = reader.read("bias")
            totals = [builder.variable("total", bias) for _ in range(strip.pixels)]
            for first in [*range(0, self.paired_rows, 2), *range(self.paired_rows, len(rows))]:
                together = rows[first : first + (2 if first < self.paired_rows else 1)]
                pointers = [builder.pointer("inputs", row, channel) for row in together]
                pin(builder, *pointers)
                self._accumulate(builder, reader, totals, strip, first, pointers)
            finished = finish_channel(0)
            for pixel, total in enumerate(totals):
                builder.store(output, pixel * conv.shape[3], finished(total))
            reader.next_record()
            builder.advance(output, 1)
            pin(builder, reader.pointer)
        return builder.finish()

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
        field, first = ("pairs", row // 2) if is_pair else ("weights", row - self.paired_rows)
        uses = sorted(
            (pixel * sweep.stride + tap * sweep.dilation, -tap, pixel)
            for pixel in range(strip.pixels)
            for tap in range(sweep.taps)
        )
        values: dict[int, ir.Expr] = {}
        weights: dict[int, ir.Expr] = {}
        for column, negated_tap, pixel in uses:
            tap, total = -negated_tap, totals[pixel]
            if column not in strip.inside and not self.conv.fill:
                continue
            if tap not in weights:
                weights[tap] = reader.read(field, first * sweep.taps + tap)
            if column not in values:
                elements = [self._element(each, strip, column) for each in inputs]
                values[column] = builder.let("input", pack_halves(*elements) if is_pair else elements[0])
            if is_pair:
                builder.assign(total, dual_multiply_add(values[column], weights[tap], total))
            else:
                multiply_into(builder, total, weights[tap], values[column])

    def _element(self, row: ir.Buffer, strip: Strip, column: int) -> ir.Expr:
        of = row.dtype if row.dtype.is_float else ir.INT32
        if column not in strip.inside:
            return ir.const(self.conv.fill, of)
        return row[(column - strip.inside.start) * self.conv.source.shape[3]].cast(of)
