"""Bands: the source rows that a few rows of the output read, laid out so that no tap needs a test.

A source that needs padding or conversion is copied into scratch, a band at a time. Others are read in place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.lanes import write_run
from graven_compiler.kernels.simd.tiles import Plane, Tile
from graven_compiler.kernels.simd.units import VectorUnit
from graven_compiler.options import Optimize
from graven_graph import Sliding, Sweep, unflatten
from graven_runtime import DataType

FIRST_LEVEL_BYTES = 16 << 10
"""A band of this size stays in the first-level cache beside weights and outputs."""
_MOST_GROWTH, _ALWAYS_FITTING = 16, 1 << 16


@dataclass(frozen=True)
class Staging:
    """What a band holds for each element of the source: that plus `offset` as `dtype`, `repeats` times."""

    dtype: DataType
    fill: float
    offset: int = 0
    repeats: int = 1
    slack: int = 0
    """How many elements may be read, to no effect, beyond the last."""


class Band(NamedTuple):
    source: ir.Buffer
    start: ir.Expr
    plane: Plane


def _span(sweep: Sweep, positions: int) -> int:
    return (positions - 1) * sweep.stride + sweep.reach + 1


def is_padded(anchor: Sliding) -> bool:
    sweeps = zip((anchor.rows, anchor.columns), anchor.source.shape[1:3], strict=True)
    return any(len(sweep.interior(extent)) < sweep.count(extent) for sweep, extent in sweeps)


def fits_bands(anchor: Sliding) -> bool:
    """Whether the padded source is not much larger than the layer's own tensors."""
    _, height, width, depth = anchor.source.shape
    padded = _span(anchor.rows, anchor.shape[1]) * _span(anchor.columns, anchor.shape[2])
    own = max(height * width, anchor.shape[1] * anchor.shape[2])
    return padded * depth <= _MOST_GROWTH * own * depth + _ALWAYS_FITTING


class Bands:
    """The output as a plane of `height` by `width`. Without a window, all its pixels form one column."""

    def __init__(self, job: Job, unit: VectorUnit, staging: Staging) -> None:
        self._job, self._unit, self._staging = job, unit, staging
        self._anchor = anchor = job.layer.anchor_as(Sliding)
        self._source = source = job.tensor(anchor.source)
        self._is_flat = anchor.rows == anchor.columns == Sweep()
        images, height, width, _ = anchor.shape if job.row is None else (1, 1, *anchor.shape[2:])
        self._images, self.height, self.width = (
            (1, images * height * width, 1) if self._is_flat else (images, height, width)
        )
        self._is_copied = (
            is_padded(anchor)
            or staging != Staging(anchor.source.dtype, staging.fill)
            or (anchor.rows.taps > 1 and not source.is_dense)
        )
        self.depth = source.shape[3] * staging.repeats
        is_narrowed = self._is_copied or self._is_flat
        self._pitch = (_span(anchor.columns, self.width) if is_narrowed else source.shape[2]) * self.depth

    def pixel_offset(self, y: ir.Expr | int, x: ir.Expr | int) -> ir.Expr:
        """From the window of one pixel to that of the pixel `y` rows and `x` columns on."""
        return ir.as_index(
            y * self._anchor.rows.stride * self._pitch + x * self._anchor.columns.stride * self.depth
        )

    def tap_offset(self, y: ir.Expr | int, x: ir.Expr | int) -> ir.Expr:
        return ir.as_index(
            y * self._anchor.rows.dilation * self._pitch + x * self._anchor.columns.dilation * self.depth
        )

    def window(self, band: Band, tile: Tile, channel: ir.Expr) -> ir.Buffer:
        """Points at a channel of the first tap of the tile's first pixel."""
        return self._job.builder.pointer(
            "window", band.source, band.start + self.pixel_offset(tile.top, tile.left) + channel
        )

    @contextmanager
    def sweep(self, tile_rows: int, budget: int = FIRST_LEVEL_BYTES) -> Iterator[Band]:
        """Loops over bands of about `budget` bytes. The last one moves back to fit."""
        job, builder, rows = self._job, self._job.builder, self._band_rows(tile_rows, budget)
        with (
            builder.loop(self._images, "image") as image,
            builder.loop(self.height, "band", step=rows) as first,
        ):
            repeated = ir.maximum(first + rows - self.height, 0)
            top = builder.let("band_top", first - repeated)

            def locate(y: ir.Expr, x: ir.Expr) -> list[ir.Expr]:
                if not self._is_flat:
                    return [image, top + y if job.row is None else job.row, x]
                if job.row is not None:
                    return [image, job.row, top + y]
                return unflatten(builder.let("pixel", top + y), self._anchor.shape[:3])

            _, y, x = corner = locate(ir.as_index(0), ir.as_index(0))
            plane = Plane(rows, self.width, locate, repeated)
            if self._is_copied:
                yield Band(self._copy(corner, rows), ir.as_index(0), plane)
            else:
                start = self._source.offset([corner[0], self._anchor.rows.source(y), x, 0])
                yield Band(self._source.buffer, start, plane)

    def _band_rows(self, tile_rows: int, budget: int) -> int:
        sweep = self._anchor.rows
        if self._is_copied and self._job.goal.optimize is Optimize.RAM:
            return tile_rows
        fitting = (budget // (self._pitch * self._staging.dtype.bytes) - sweep.reach) // sweep.stride
        # Neighbouring bands share the rows of one window, which must not be most of what is copied.
        most = max(fitting, 2 * sweep.reach // sweep.stride, tile_rows)
        tiles = math.ceil(self.height / tile_rows)
        return min(math.ceil(tiles / math.ceil(tiles / (most // tile_rows))) * tile_rows, self.height)

    def _copy(self, corner: list[ir.Expr], rows: int) -> ir.Buffer:
        job, builder, anchor, staging = self._job, self._job.builder, self._anchor, self._staging
        count, pitch = _span(anchor.rows, rows), self._pitch
        band = job.scratch("band", staging.dtype, count * pitch + staging.slack, alignment=self._unit.bytes)
        if self._is_flat:
            self._convert(band, ir.as_index(0), self._source.offset([*corner, 0]), count * pitch)
            return band
        before = min(anchor.columns.before * self.depth, pitch)
        inside = min(anchor.source.shape[2] * self.depth, pitch - before)
        with builder.loop(count, "line") as line:
            y = builder.let("source_row", anchor.rows.source(corner[1]) + line)
            with builder.when((y >= 0) & (y < anchor.source.shape[1])):
                self._pad(band, line * pitch, before)
                self._convert(band, line * pitch + before, self._source.offset([corner[0], y, 0, 0]), inside)
                self._pad(band, line * pitch + before + inside, pitch - before - inside)
            with builder.otherwise():
                self._pad(band, line * pitch, pitch)
        return band

    def _convert(self, band: ir.Buffer, to: ir.Expr, start: ir.Expr, count: int) -> None:
        builder, staging = self._job.builder, self._staging
        source = builder.pointer("source", self._source.buffer, start)

        def element(at: ir.Expr) -> ir.Expr:
            converted = source[at // staging.repeats].cast(staging.dtype)
            return converted + staging.offset if staging.offset else converted

        write_run(builder, band, to, count, self._unit.bytes // staging.dtype.bytes, element)

    def _pad(self, band: ir.Buffer, to: ir.Expr, count: int) -> None:
        staging = self._staging
        fill = ir.const(staging.fill + staging.offset, staging.dtype)
        write_run(self._job.builder, band, to, count, self._unit.bytes // staging.dtype.bytes, lambda _: fill)
