"""How the pixels that one call of a sliding window computes lie in lines, and what each of them reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import graven_ir as ir
from graven_compiler.memory.allocations import Tensor
from graven_graph import ONE_TO_ONE, Sliding, Sweep, unflatten

if TYPE_CHECKING:
    from graven_compiler.kernels.job import Job


@dataclass(frozen=True)
class Geometry:
    """A line is the longest run of output pixels whose windows follow each other evenly in memory.

    Usually that is a row. Without a window, all the pixels of a call are one line. An image of one column
    is laid down as a line, so that kernels see `columns` where the layer has `rows`.
    """

    anchor: Sliding
    call_rows: int
    """The rows of the output that the call computes."""
    reads_ring: bool
    """Whether the source may be a ring buffer, whose rows do not follow each other."""

    def for_call(self, job: Job) -> Geometry:
        return self if job.rows is None else replace(self, call_rows=job.rows.length)

    @cached_property
    def is_flat(self) -> bool:
        return self.anchor.rows == self.anchor.columns == ONE_TO_ONE

    @cached_property
    def is_laid_down(self) -> bool:
        is_column = self.anchor.source.shape[2] == 1 and self.anchor.columns == ONE_TO_ONE
        return is_column and not self.is_flat and not self.reads_ring

    @property
    def is_one_line(self) -> bool:
        """Whether each image has only one."""
        return self.is_flat or self.is_laid_down

    @property
    def rows(self) -> Sweep:
        return ONE_TO_ONE if self.is_laid_down else self.anchor.rows

    @property
    def columns(self) -> Sweep:
        return self.anchor.rows if self.is_laid_down else self.anchor.columns

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    @property
    def pixels(self) -> int:
        return math.prod(self._call_shape)

    @property
    def extents(self) -> tuple[int, int, int]:
        """The images of a call, the lines of each, and the pixels of each line."""
        images, height, width = self._call_shape
        if self.is_flat:
            return 1, 1, self.pixels
        return (images, 1, height) if self.is_laid_down else (images, height, width)

    @property
    def width(self) -> int:
        """The pixels of a line that one call computes."""
        return self.extents[2]

    @property
    def whole_width(self) -> int:
        """The pixels of a line, with those that other calls compute."""
        return self.anchor.shape[1] if self.is_laid_down else self.width

    @property
    def source_height(self) -> int:
        return 1 if self.is_one_line else self.anchor.source.shape[1]

    @property
    def source_width(self) -> int:
        return self.pixels if self.is_flat else self.anchor.source.shape[1 if self.is_laid_down else 2]

    @property
    def is_padded(self) -> bool:
        """Whether any tap lies outside the source."""
        sweeps = (self.rows, self.source_height), (self.columns, self.source_width)
        return any(len(sweep.interior(extent)) < sweep.count(extent) for sweep, extent in sweeps)

    @property
    def _call_shape(self) -> tuple[int, int, int]:
        return self.anchor.shape[0], self.call_rows, self.anchor.shape[2]

    def line(self, job: Job, image: ir.Expr, number: ir.Expr) -> Line:
        """One of the call's lines, by its place in `extents`."""
        return Line(self, job.tensor(self.anchor.source), image, job.first_row + number)

    @contextmanager
    def lines(self, job: Job, inner: int = 0) -> Iterator[Line]:
        """Loops over the call's lines, which tasks may share. `inner` is as for `Tasks.loops`."""
        with job.tasks.loops(self.extents[:2], inner=inner) as (image, number):
            yield self.line(job, image, number)

    def pixel(self, job: Job, position: ir.Expr) -> tuple[Line, ir.Expr]:
        """The line and the `x` of a pixel, for a kernel that counts pixels on across lines."""
        image, number, along = unflatten(position, self.extents)
        line = self.line(job, image, number)
        return line, line.start + along


@dataclass(frozen=True)
class Line:
    """A pixel is known by its `x`, from `start`. A `tap` picks one of the rows that its window reads."""

    geometry: Geometry
    source: Tensor
    image: ir.Expr
    row: ir.Expr
    """The row of the output in which the line's first pixel lies."""

    @property
    def start(self) -> ir.Expr:
        return self.row if self.geometry.is_laid_down else ir.as_index(0)

    def index(self, x: ir.Expr) -> list[ir.Expr]:
        """Of a pixel in the output, without the channel."""
        geometry = self.geometry
        if geometry.is_flat:
            images, _, width, _ = geometry.anchor.shape
            if images * geometry.call_rows == 1:
                return [self.image, self.row, x]
            if images > 1:
                image, down, along = unflatten(x, (images, geometry.call_rows, width))
                return [image, self.row + down, along]
            # Asking for the image too would leave a division in the index of a stream's call.
            down, along = unflatten(x, (geometry.call_rows, width))
            return [self.image, self.row + down, along]
        return [self.image, x, ir.as_index(0)] if geometry.is_laid_down else [self.image, self.row, x]

    def source_row(self, tap: ir.Expr | int) -> ir.Expr:
        return ir.as_index(0) if self.geometry.is_one_line else self.geometry.rows.source(self.row, tap)

    def has_row(self, tap: ir.Expr | int) -> ir.Expr:
        """Whether a row of the window lies inside the source."""
        return is_inside(self.source_row(tap), self.geometry.source_height)

    @property
    def has_all_rows(self) -> ir.Expr:
        return (self.source_row(0) >= 0) & (
            self.source_row(self.geometry.rows.taps - 1) < self.geometry.source_height
        )

    @property
    def column_stop(self) -> ir.Expr:
        """The end of the columns that can be read. In a stream, later ones may not exist yet."""
        geometry = self.geometry
        if geometry.width == geometry.whole_width:
            return ir.as_index(geometry.source_width)
        last = geometry.columns.source(self.start + geometry.width - 1, geometry.columns.taps - 1)
        return ir.minimum(last + 1, geometry.source_width)

    def has_column(self, column: ir.Expr) -> ir.Expr:
        return is_inside(column, self.geometry.source_width)

    def offset(self, source_row: ir.Expr, column: ir.Expr | int, channel: ir.Expr | int = 0) -> ir.Expr:
        """The position in the source's buffer of an element that lies inside it."""
        if self.geometry.is_flat:
            return self.source.offset([0, self.row, column, channel])
        if self.geometry.is_laid_down:
            return self.source.offset([self.image, column, 0, channel])
        return self.source.offset([self.image, source_row, column, channel])


def is_inside(coordinate: ir.Expr, extent: ir.Expr | int) -> ir.Expr:
    return (coordinate >= 0) & (coordinate < extent)


def steps_inside(first: ir.Expr, step: int, count: ir.Expr | int, extent: int) -> tuple[ir.Expr, ir.Expr]:
    """The start and the stop of the `k` below `count` for which `first + k * step` lies inside the extent."""
    return ir.maximum(-(first // step), 0), ir.minimum(ir.as_index(count), -((first - extent) // step))


def span(sweep: Sweep, positions: int) -> int:
    """How many elements, padding included, lie between the first and the last tap of these positions."""
    return (positions - 1) * sweep.stride + sweep.reach + 1
