"""The inner loops of the depthwise convolutions that a dot product of bytes cannot do. A lane is a channel.

Four channels are copied into an im2col buffer as words, so that one loop serves floats, 16-bit operands and
depth multipliers. A tile is a few neighbouring pixels, which share the loads of their common columns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import (
    LANES,
    VECTOR_BYTES,
    Instruction,
    Unit,
    advance,
    repeated,
    steps_through,
    transfer,
    word_load,
)
from graven_compiler.kernels.inner_product.im2col import Im2col
from graven_compiler.kernels.loops import even_share, round_up
from graven_compiler.kernels.problem.geometry import Geometry
from graven_graph import Array
from graven_runtime import DataType

_VALUE, _WEIGHTS, _TOTALS = "q0", ("q1", "q2", "q3"), ("q4", "q5", "q6", "q7")
_PRODUCT = _TOTALS[-1]
"""Integers have no multiply-add of two vectors, so their tile gives up a total to hold the product."""


@dataclass(frozen=True)
class ChannelLanes:
    im2col: Im2col
    pixels: int
    """The longest strip."""
    tile: int
    cell: DataType
    """The type of the buffer's elements, and of the sums."""

    @staticmethod
    def of(geometry: Geometry, cell: DataType, room: int) -> ChannelLanes:
        im2col = Im2col(geometry.columns, geometry.rows.taps * VECTOR_BYTES)
        tile = even_share(geometry.width, len(_TOTALS) - cell.is_integer)
        return ChannelLanes(im2col, even_share(geometry.width, im2col.pixels_in(room), tile), tile, cell)

    @property
    def computed_pixels(self) -> int:
        """A strip's last tile is whole too. What it computes past the end is never used."""
        return round_up(self.pixels, self.tile)

    @property
    def bytes(self) -> int:
        return self.im2col.bytes_for(self.computed_pixels)

    def packed(self, filters: Array) -> Array:
        """[groups, channels, rows, columns] as [groups, rows, columns, channels]."""
        return np.moveaxis(filters, 1, -1)

    def copy(
        self,
        builder: ir.Builder,
        to: ir.Buffer,
        rows: Sequence[ir.Buffer],
        columns: ir.Expr,
        source_step: int,
        channels: ir.Expr | None,
    ) -> None:
        """Widens some rows of each column. With a depth multiplier, `channels` has each lane's source."""
        size, body = rows[0].dtype.bytes, list[Instruction]()
        steps = steps_through(range(0, len(rows) * VECTOR_BYTES, VECTOR_BYTES), self.im2col.run_steps[0])
        for row, step in enumerate(steps):
            load, pointer = word_load(rows[0].dtype), f"%[row{row}]"
            if channels is None:
                body += transfer(load, _VALUE, pointer, source_step * size)
            else:
                scale = f", uxtw #{size // 2}" if size > 1 else ""
                text = f"{load} {_VALUE}, [{pointer}, %q[channels]{scale}]"
                body += [Instruction(text, Unit.MEMORY, (_VALUE,), (pointer,))]
                body += advance(pointer, source_step * size)
            body += transfer("vstrw.32", _VALUE, "%[to]", step)
        builder.assembly(
            repeated("%[columns]", body),
            {"to": ("+r", to), **{f"row{row}": ("+l", pointer) for row, pointer in enumerate(rows)}},
            {"columns": ("r", columns), **({} if channels is None else {"channels": ("w", channels)})},
            [_VALUE, "lr", "memory"],
        )

    def multiply(
        self,
        builder: ir.Builder,
        sums: ir.Buffer,
        columns: ir.Buffer,
        weights: ir.Buffer,
        pixels: ir.Expr,
        *,
        moves_on: bool,
    ) -> None:
        """Leaves four sums for each pixel. If `moves_on`, `weights` is left at the next four channels."""
        passes, weight_bytes = list(self._passes()), LANES * weights.dtype.bytes
        places = [place for _, readers in passes for place in readers]
        filter_bytes = sum(taps for taps, _ in passes) * weight_bytes
        value_steps = iter(steps_through(places, self.tile * self.im2col.window_step))
        weight_steps = iter(steps_through(range(0, filter_bytes, weight_bytes), 0))
        body, started = list[Instruction](), set[str]()
        for taps, readers in passes:
            for vector in _WEIGHTS[:taps]:
                body += transfer(word_load(weights.dtype), vector, "%[weights]", next(weight_steps))
            for pairs in readers.values():
                body += transfer("vldrw.32", _VALUE, "%[window]", next(value_steps))
                for total, weight in pairs:
                    body += self._product(total, weight, first=total not in started)
                    started.add(total)
        for total in _TOTALS[: self.tile]:
            body += transfer("vstrw.32", total, "%[sums]", VECTOR_BYTES)
        ending = [each.text for each in advance("%[weights]", filter_bytes if moves_on else 0)]
        builder.assembly(
            [*repeated("%[tiles]", body), *ending],
            {
                "sums": ("+r", builder.pointer("sums", sums)),
                "window": ("+r", builder.pointer("window", columns)),
                "weights": ("+l", weights),
            },
            {"tiles": ("r", (pixels + (self.tile - 1)) // self.tile)},
            [_VALUE, *_WEIGHTS, *_TOTALS, "lr", "memory"],
        )

    def _passes(self) -> Iterator[tuple[int, dict[int, list[tuple[str, str]]]]]:
        """For each few taps of a row: their number, and by place in the buffer the totals and weights."""
        im2col = self.im2col
        for row in range(0, im2col.column_bytes, VECTOR_BYTES):
            for first in range(0, im2col.sweep.taps, len(_WEIGHTS)):
                held, readers = _WEIGHTS[: im2col.sweep.taps - first], defaultdict(list)
                for pixel, total in enumerate(_TOTALS[: self.tile]):
                    for tap, weight in enumerate(held, first):
                        place = row + pixel * im2col.window_step + tap * im2col.column_bytes
                        readers[place].append((total, weight))
                yield len(held), readers

    def _product(self, total: str, weight: str, *, first: bool) -> list[Instruction]:
        def multiplied(mnemonic: str, into: str) -> Instruction:
            return Instruction(
                f"{mnemonic} {into}, {_VALUE}, {weight}", Unit.MULTIPLIER, (into,), (_VALUE, weight)
            )

        if self.cell.is_float:
            return [multiplied("vmul.f32" if first else "vfma.f32", total)]
        if first:
            return [multiplied("vmul.i32", total)]
        addition = Instruction(f"vadd.i32 {total}, {total}, {_PRODUCT}", Unit.ADDER, (total,), (_PRODUCT,))
        return [multiplied("vmul.i32", _PRODUCT), addition]
