"""Visits the cells of a tile's windows. The test for padding is made once for as many cells as possible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.problem.geometry import Line, is_inside
from graven_compiler.kernels.scalar_tile.windows import Windows
from graven_compiler.options import Optimize
from graven_graph import Conv

PixelAt: TypeAlias = Callable[[ir.Expr], tuple[Line, ir.Expr]]
"""The line and the `x` of one of a tile's pixels."""

FEWEST_LOOPED = 8
"""A cell of fewer elements is copied in straight-line code."""
_MOST_UNROLLED_ELEMENTS = 144
_MOST_UNROLLED_ROWS = 5
"""A taller window so often overlaps the padding that a test for each row is faster."""


@dataclass(frozen=True)
class Cell:
    """The channels from `start` in a buffer or, if there is none, padding."""

    slot: ir.Expr
    number: ir.Expr
    """Its place in the slot."""
    fill: ir.Expr
    buffer: ir.Buffer | None = None
    start: int = 0

    def element(self, index: ir.Expr | int) -> ir.Expr:
        return self.fill if self.buffer is None else self.buffer[self.start + index]

    def word(self, index: ir.Expr) -> ir.Expr:
        """Four bytes."""
        if self.buffer is None:
            is_byte = self.fill.dtype.bits == 8
            unsigned, copies = (ir.UINT8, 0x01010101) if is_byte else (ir.UINT16, 0x00010001)
            return self.fill.cast(unsigned).cast(ir.INT32) * copies
        return self.buffer.load(self.start + index, ir.INT32)


@dataclass(frozen=True)
class _Corner:
    """The first cell that one pixel gathers or, if pixels share their columns, the whole tile."""

    pixel: ir.Expr
    line: Line
    column: ir.Expr
    channel: ir.Expr


class Gatherer:
    """`put` receives cells that belong to one row of the source."""

    def __init__(self, job: Job, windows: Windows, put: Callable[[Sequence[Cell]], None]) -> None:
        conv, geometry = job.layer.anchor_as(Conv), windows.geometry
        self._builder, self._windows, self._put = job.builder, windows, put
        self._fill, self._channels = job.fill(conv.source.dtype), conv.source.shape[3]
        self._rows, self._dilation = geometry.rows.taps, geometry.columns.dilation
        self._columns = windows.slots if windows.share_columns else geometry.columns.taps
        # gcc takes a branch with many conditions to be rare, and then does not vectorise its loops.
        has_vector_loops = job.goal.scalars.is_plain_c and windows.depth >= FEWEST_LOOPED
        self._is_compact = job.goal.optimize is Optimize.SIZE or has_vector_loops

    def gather(self, pixel_at: PixelAt, count: ir.Expr, channel: ir.Expr) -> None:
        builder, windows = self._builder, self._windows
        with builder.loop(1 if windows.share_columns else count, "pixel") as pixel:
            line, x = pixel_at(pixel)
            corner = _Corner(pixel, line, windows.geometry.columns.source(x), channel)
            if self._is_worth_unrolling(self._rows):
                self._rows_at_once(corner, [ir.as_index(tap) for tap in range(self._rows)])
                with builder.otherwise(), builder.loop(self._rows, "tap") as tap:
                    self._cell_by_cell(corner, tap)
            elif self._is_worth_unrolling(1):
                with builder.loop(self._rows, "tap") as tap:
                    self._rows_at_once(corner, [tap])
                    with builder.otherwise():
                        self._cell_by_cell(corner, tap)
            else:
                with builder.loop(self._rows, "tap") as tap:
                    self._cell_by_cell(corner, tap)

    def _is_worth_unrolling(self, rows: int) -> bool:
        cells = rows * self._columns
        if self._is_compact or rows > _MOST_UNROLLED_ROWS:
            return False
        return cells > 1 and cells * self._windows.depth <= _MOST_UNROLLED_ELEMENTS

    def _column_stop(self, line: Line) -> ir.Expr | int:
        """A last tile with few pixels still gathers all the shared columns, which may not exist yet."""
        has_spare_columns = self._windows.share_columns and line.geometry.width % self._windows.pixels
        return line.column_stop if has_spare_columns else line.geometry.source_width

    def _rows_at_once(self, corner: _Corner, taps: Sequence[ir.Expr]) -> None:
        """A branch of straight-line code, for when all of these rows' cells lie inside the source."""
        line, last_column = corner.line, corner.column + (self._columns - 1) * self._dilation
        has_rows = (line.source_row(taps[0]) >= 0) & (line.source_row(taps[-1]) < line.geometry.source_height)
        with self._builder.when(has_rows & (corner.column >= 0) & (last_column < self._column_stop(line))):
            for tap in taps:
                start = line.offset(line.source_row(tap), corner.column, corner.channel)
                row = self._builder.pointer("cells", line.source.buffer, start)
                spacing, columns = self._dilation * self._channels, range(self._columns)
                self._put([self._cell(corner, tap, ir.as_index(at), row, at * spacing) for at in columns])

    def _cell_by_cell(self, corner: _Corner, tap: ir.Expr) -> None:
        builder, line = self._builder, corner.line
        row = builder.let("row", line.offset(line.source_row(tap), 0, corner.channel))
        with builder.loop(self._columns, "column") as number:
            column = corner.column + number * self._dilation
            with builder.when(line.has_row(tap) & is_inside(column, self._column_stop(line))):
                cell = builder.pointer("cell", line.source.buffer, row + column * self._channels)
                self._put([self._cell(corner, tap, number, cell)])
            with builder.otherwise():
                self._put([self._cell(corner, tap, number, None)])

    def _cell(
        self, corner: _Corner, tap: ir.Expr, column: ir.Expr, buffer: ir.Buffer | None, start: int = 0
    ) -> Cell:
        if self._windows.share_columns:
            return Cell(column, tap, self._fill, buffer, start)
        return Cell(corner.pixel, tap * self._columns + column, self._fill, buffer, start)
