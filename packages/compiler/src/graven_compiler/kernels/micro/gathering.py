"""Visits the cells of a tile's windows. The test for padding is made once for as many cells as possible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.windows import Windows
from graven_compiler.options import Optimize

PixelAt: TypeAlias = Callable[[ir.Expr], Sequence[ir.Expr]]
"""The image, row and column of a tile's pixel."""

_MOST_UNROLLED_ELEMENTS = 144
_MOST_UNROLLED_ROWS = 5
"""A taller window so often overlaps the padding that a test for each row is faster."""


@dataclass(frozen=True)
class Cell:
    """The channels from `start` in a buffer or, if there is none, padding."""

    slot: ir.Expr
    number: ir.Expr
    fill: ir.Expr
    buffer: ir.Buffer | None = None
    start: int = 0

    def element(self, index: ir.Expr | int) -> ir.Expr:
        return self.fill if self.buffer is None else self.buffer[self.start + index]

    def word(self, index: ir.Expr) -> ir.Expr:
        """Four bytes."""
        if self.buffer is None:
            return self.fill.cast(ir.UINT8).cast(ir.INT32) * 0x01010101
        return self.buffer.load(self.start + index, ir.INT32)


@dataclass(frozen=True)
class _Corner:
    """The first cell that one pixel gathers or, if pixels share their columns, the whole tile."""

    pixel: ir.Expr
    image: ir.Expr
    y: ir.Expr
    x: ir.Expr
    channel: ir.Expr


class Gatherer:
    """`put` receives cells that belong to one row of the source."""

    def __init__(self, job: Job, windows: Windows, put: Callable[[Sequence[Cell]], None]) -> None:
        conv = windows.conv
        self._builder, self._windows, self._put = job.builder, windows, put
        self._source, self._fill = job.tensor(conv.source), ir.const(conv.fill, conv.source.dtype)
        self._rows, self._dilation = conv.rows, conv.columns.dilation
        self._columns = windows.slots if windows.share_columns else conv.columns.taps
        self._is_compact = job.goal.optimize is Optimize.SIZE

    def gather(self, pixel_at: PixelAt, count: ir.Expr, channel: ir.Expr) -> None:
        builder, windows = self._builder, self._windows
        with builder.loop(1 if windows.share_columns else count, "pixel") as pixel:
            image, y, x = pixel_at(pixel)
            corner = _Corner(pixel, image, self._rows.source(y), windows.conv.columns.source(x), channel)
            if self._is_worth_unrolling(self._rows.taps):
                self._rows_at_once(corner, [ir.as_index(tap) for tap in range(self._rows.taps)])
                with builder.otherwise(), builder.loop(self._rows.taps, "tap") as tap:
                    self._cell_by_cell(corner, tap)
                return
            with builder.loop(self._rows.taps, "tap") as tap:
                is_unrolled = self._is_worth_unrolling(1)
                if is_unrolled:
                    self._rows_at_once(corner, [tap])
                with builder.otherwise() if is_unrolled else nullcontext():
                    self._cell_by_cell(corner, tap)

    def _is_worth_unrolling(self, rows: int) -> bool:
        cells = rows * self._columns
        if self._is_compact or rows > _MOST_UNROLLED_ROWS:
            return False
        return cells > 1 and cells * self._windows.depth <= _MOST_UNROLLED_ELEMENTS

    def _rows_at_once(self, corner: _Corner, taps: Sequence[ir.Expr]) -> None:
        """A branch of straight-line code, for when all of these rows' cells lie inside the source."""
        last_x = corner.x + (self._columns - 1) * self._dilation
        first_y, last_y = self._y(corner, taps[0]), self._y(corner, taps[-1])
        _, height, width, depth = self._source.shape
        with self._builder.when((first_y >= 0) & (last_y < height) & (corner.x >= 0) & (last_x < width)):
            for tap in taps:
                start = self._source.offset([corner.image, self._y(corner, tap), corner.x, corner.channel])
                cells = self._builder.pointer("cells", self._source.buffer, start)
                self._put(
                    [
                        self._cell(corner, tap, ir.as_index(column), cells, column * self._dilation * depth)
                        for column in range(self._columns)
                    ]
                )

    def _cell_by_cell(self, corner: _Corner, tap: ir.Expr) -> None:
        builder, y = self._builder, self._y(corner, tap)
        _, height, width, depth = self._source.shape
        row = builder.let("row", self._source.offset([corner.image, y, 0, corner.channel]))
        with builder.loop(self._columns, "column") as column:
            x = corner.x + column * self._dilation
            with builder.when((y >= 0) & (y < height) & (x >= 0) & (x < width)):
                cell = builder.pointer("cell", self._source.buffer, row + x * depth)
                self._put([self._cell(corner, tap, column, cell)])
            with builder.otherwise():
                self._put([self._cell(corner, tap, column, None)])

    def _y(self, corner: _Corner, tap: ir.Expr) -> ir.Expr:
        return corner.y + tap * self._rows.dilation

    def _cell(
        self, corner: _Corner, tap: ir.Expr, column: ir.Expr, buffer: ir.Buffer | None, start: int = 0
    ) -> Cell:
        if self._windows.share_columns:
            return Cell(column, tap, self._fill, buffer, start)
        return Cell(corner.pixel, tap * self._columns + column, self._fill, buffer, start)
