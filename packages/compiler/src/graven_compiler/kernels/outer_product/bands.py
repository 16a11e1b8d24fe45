"""Bands: the part of the source that some rows of tiles read, laid out so that no tap needs a test.

A source that needs padding or conversion is copied into scratch, a band at a time. Others are read in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, Element, open_lanes, write_run
from graven_compiler.kernels.loops import ceil_div, even_share, round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.tiles import Plane, TileShape, VectorTile
from graven_compiler.kernels.plan import Scratch, decline_unless
from graven_compiler.kernels.problem.geometry import Geometry, Line, is_inside, span
from graven_compiler.options import Optimize
from graven_graph import Sweep
from graven_runtime import DataType

_MOST_GROWTH, _ALWAYS_FITTING = 16, 1 << 16


@dataclass(frozen=True)
class BandFormat:
    """What a band holds for each element of the source: that plus `offset` as `dtype`, `repeats` times."""

    dtype: DataType
    offset: int = 0
    repeats: int = 1
    slack: int = 0
    """How many elements may be read, to no effect, beyond the last."""


class Band(NamedTuple):
    source: ir.Buffer
    start: ir.Expr
    plane: Plane


@dataclass(frozen=True)
class Bands:
    """The output of a call as a plane of `height` by `width` pixels, which bands cut across.

    If an image is one line, that line stands upright as the plane's only column.
    """

    geometry: Geometry
    goal: Goal
    format: BandFormat
    rows: int = 0
    """Of the plane, in one band. `for_tiles` chooses them."""
    tile_rows: int = 1

    def __post_init__(self) -> None:
        geometry = self.geometry
        own = max(geometry.source_height * geometry.source_width, geometry.pixels) * self.depth
        padded = (
            span(geometry.rows, geometry.extents[1]) * span(geometry.columns, geometry.width) * self.depth
        )
        decline_unless(
            padded <= _MOST_GROWTH * own + _ALWAYS_FITTING, "padding makes its source too large to copy"
        )

    @property
    def height(self) -> int:
        return self.geometry.width if self.geometry.is_one_line else self.geometry.extents[1]

    @property
    def width(self) -> int:
        return 1 if self.geometry.is_one_line else self.geometry.width

    @property
    def depth(self) -> int:
        return self.geometry.anchor.source.shape[3] * self.format.repeats

    @property
    def scratch(self) -> Scratch | None:
        if not self._is_copied:
            return None
        count = span(self._down, self.rows) * self._pitch + self.format.slack
        return Scratch("band", self.format.dtype, count, self.goal.vectors.alignment)

    @property
    def _is_copied(self) -> bool:
        geometry, format = self.geometry, self.format
        is_converted = format != BandFormat(geometry.anchor.source.dtype)
        return is_converted or geometry.is_padded or (geometry.reads_ring and geometry.rows.taps > 1)

    @property
    def _down(self) -> Sweep:
        """How the window moves from one row of the plane to the next."""
        return self.geometry.columns if self.geometry.is_one_line else self.geometry.rows

    @property
    def _pitch(self) -> int:
        """The elements of one row of a band."""
        if self.geometry.is_one_line:
            return self.depth
        columns = span(self.geometry.columns, self.width) if self._is_copied else self.geometry.source_width
        return columns * self.depth

    def for_tiles(self, shape: TileShape, budget: int, tasks: int = 1) -> Bands:
        """With bands of whole tiles, and of about `budget` bytes, that evenly cover each task's rows."""
        bands = replace(self, tile_rows=shape.rows)
        if self._is_copied and self.goal.optimize is Optimize.RAM:
            return replace(bands, rows=shape.rows)
        sweep = self._down
        fitting = (budget // (self._pitch * self.format.dtype.bytes) - sweep.reach) // sweep.stride
        # Neighbouring bands share the rows of one window, which must not be most of what is copied.
        most = max(fitting, 2 * sweep.reach // sweep.stride, shape.rows)
        return replace(bands, rows=even_share(bands._first_share(tasks), most, shape.rows))

    def _first_share(self, tasks: int) -> int:
        """The rows of the first task, which has the most."""
        return min(round_up(ceil_div(self.height, tasks), self.tile_rows), self.height)

    def pixel_offset(self, y: ir.Expr | int, x: ir.Expr | int) -> ir.Expr:
        """From the window of one pixel to that of the pixel `y` rows and `x` columns on."""
        return ir.as_index(
            y * self._down.stride * self._pitch + x * self.geometry.columns.stride * self.depth
        )

    def tap_offset(self, y: ir.Expr | int, x: ir.Expr | int) -> ir.Expr:
        geometry = self.geometry
        return ir.as_index(
            y * geometry.rows.dilation * self._pitch + x * geometry.columns.dilation * self.depth
        )

    def window(self, job: Job, band: Band, tile: VectorTile, channel: ir.Expr) -> ir.Buffer:
        """Points at a channel of the first tap of the tile's first pixel."""
        return job.builder.pointer(
            "window", band.source, band.start + self.pixel_offset(tile.top, tile.left) + channel
        )

    @contextmanager
    def _each_band(self, job: Job) -> Iterator[tuple[ir.Expr, ir.Expr, int, ir.Expr]]:
        """The image, the band's first row and number of rows, and how many of those are another band's."""
        builder, turns = job.builder, ceil_div(self.height, self.tile_rows)
        with job.tasks.loops(self.geometry.extents[:1], "image", inner=turns) as (image,):
            rows = min(self.rows, self._first_share(job.tasks.available))
            with job.tasks.share(turns) as share:
                start, stop = (ir.minimum(end * self.tile_rows, self.height) for end in share)
                with builder.loop(stop, "band", start=start, step=rows) as first:
                    repeated = ir.clamp(first + rows - stop, 0, rows - 1)
                    top = ir.maximum(first - repeated, 0) if job.tasks.most > 1 else first - repeated
                    yield image, builder.let("band_top", top), rows, repeated

    @contextmanager
    def sweep(self, job: Job, scratch: Scratch | None) -> Iterator[Band]:
        """Loops over the bands of a call, copied into the plan's scratch. The last moves back to fit."""
        builder, geometry = job.builder, self.geometry.for_call(job)
        zero = ir.as_index(0)
        with replace(self, geometry=geometry)._each_band(job) as (image, top, rows, repeated):
            line = geometry.line(job, image, zero if geometry.is_one_line else top)
            left = line.start + top if geometry.is_one_line else zero

            def locate(y: ir.Expr, x: ir.Expr) -> list[ir.Expr]:
                if geometry.is_one_line:
                    return line.index(builder.let("pixel", left + y))
                return geometry.line(job, image, top + y).index(x)

            plane = Plane(rows, self.width, locate, repeated)
            if scratch is None:
                yield Band(
                    line.source.buffer, line.offset(line.source_row(0), geometry.columns.source(left)), plane
                )
                return
            copy = BandCopy(job, job.reserve(scratch), self.format, self.depth)
            if geometry.is_one_line:
                copy.columns(zero, line, zero, geometry.columns.source(left), span(self._down, rows))
            else:
                copy.rows(line, span(self._down, rows), span(geometry.columns, self.width))
            yield Band(copy.band, zero, plane)


@dataclass(frozen=True)
class BandCopy:
    """Fills a band from the source, with its padding."""

    job: Job
    band: ir.Buffer
    format: BandFormat
    depth: int

    def rows(self, line: Line, rows: int, columns: int) -> None:
        builder, pitch = self.job.builder, columns * self.depth
        with builder.loop(rows, "line") as number:
            y = builder.let("source_row", line.source_row(0) + number)
            with builder.when(is_inside(y, line.geometry.source_height)):
                self.columns(number * pitch, line, y, line.geometry.columns.source(0), columns)
            with builder.otherwise():
                self._pad(number * pitch, columns)

    def columns(self, to: ir.Expr, line: Line, y: ir.Expr, first: ir.Expr, count: int) -> None:
        """Copies `count` columns of a row from `first`, which may begin and end in the padding."""
        builder, width = self.job.builder, line.geometry.source_width
        if isinstance(first, ir.IntImm):
            before = min(max(-first.value, 0), count)
            inside = max(min(width - first.value, count) - before, 0)
            self._pad(to, before)
            self._convert(to + before * self.depth, line, line.offset(y, first + before), inside)
            self._pad(to + (before + inside) * self.depth, count - before - inside)
            return
        is_interior = (first >= 0) & (first + count <= width) | (not line.geometry.is_padded)
        with builder.when(is_interior):
            self._convert(to, line, line.offset(y, first), count)
        with builder.otherwise(), builder.loop(count, "column") as column:
            with builder.when(line.has_column(first + column)):
                self._convert(to + column * self.depth, line, line.offset(y, first + column), 1)
            with builder.otherwise():
                self._pad(to + column * self.depth, 1)

    def _convert(self, to: ir.Expr, line: Line, start: ir.Expr, columns: int) -> None:
        format, source = self.format, self.job.builder.pointer("source", line.source.buffer, start)

        def element(at: ir.Expr) -> ir.Expr:
            converted = source[at // format.repeats].cast(format.dtype)
            return converted + format.offset if format.offset else converted

        self._write(to, columns, element)

    def _pad(self, to: ir.Expr, columns: int) -> None:
        fill = self.job.fill(self.format.dtype, self.format.offset)
        self._write(to, columns, lambda _: fill)

    def _write(self, to: ir.Expr, columns: int, element: Element) -> None:
        if count := columns * self.depth:
            width = lanes_within(count, self.job.goal.vectors.bytes // self.format.dtype.bytes)
            write_run(open_lanes(self.job, width), self.band, to, count, element)


def lanes_within(extent: int, widest: int) -> int:
    """The lanes of the longest vector that stays inside the extent."""
    lanes = min(widest, 1 << (extent.bit_length() - 1))
    return lanes if lanes >= FEWEST_LANES else 1
