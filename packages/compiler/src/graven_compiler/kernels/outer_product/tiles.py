"""Tiles: the totals of a few pixels by a few vectors of channels, kept in registers until they are done."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter, is_read
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, open_lanes, widest_within
from graven_compiler.kernels.long_sums import Blocking, RegisterSums, block_length
from graven_compiler.kernels.loops import Blocks, ceil_div, cover, split
from graven_compiler.kernels.tasks import Share
from graven_graph import Array

_MOST_PIXELS = 16
_MOST_VECTORS = 8

Locate: TypeAlias = Callable[[ir.Expr, ir.Expr], list[ir.Expr]]
"""From the row and column of a pixel to its index in the output, without the channel."""


class TileShape(NamedTuple):
    rows: int
    columns: int
    vectors: int

    @property
    def pixels(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.rows), range(self.columns)))


def cheapest_shape(
    height: int, width: int, vectors: int, cycles: Callable[[TileShape], float], in_tile: int | None = None
) -> TileShape:
    """The tile that covers a plane soonest, given the time of one."""
    shapes = (
        TileShape(rows, columns, count)
        for rows in range(1, min(height, _MOST_PIXELS) + 1)
        for columns in range(1, min(width, _MOST_PIXELS // rows) + 1)
        for count in ([in_tile] if in_tile else range(1, min(vectors, _MOST_VECTORS) + 1))
    )
    return min(shapes, key=partial(plane_cycles, height, width, vectors, cycles))


def plane_cycles(
    height: int, width: int, vectors: int, cycles: Callable[[TileShape], float], shape: TileShape
) -> float:
    """For covering a plane with such tiles. The last block may be narrower."""
    blocks = split(vectors, shape.vectors)
    across = sum(number * cycles(shape._replace(vectors=length)) for _, number, length in blocks)
    return ceil_div(height, shape.rows) * ceil_div(width, shape.columns) * across


@dataclass(frozen=True)
class Block:
    """`width` channels from `first`. If they are fewer than `lanes`, the spare lanes are never stored."""

    first: ir.Expr
    width: int
    lanes: int

    @property
    def offsets(self) -> tuple[int, ...]:
        return cover(self.width, self.lanes)


def lanes_of(blocks: Blocks, widest: int) -> int:
    """A narrow last block takes the shortest vectors that hold it."""
    return min(max(1 << (blocks.length - 1).bit_length(), FEWEST_LANES), widest)


def lane_channels(blocks: Blocks, widest: int) -> Array:
    """By vector and lane, the channel within a block. Spare lanes repeat the last."""
    width = lanes_of(blocks, widest)
    return np.asarray(
        np.minimum(np.add.outer(cover(blocks.length, width), np.arange(width)), blocks.length - 1)
    )


@contextmanager
def each_block(
    builder: ir.Builder, blocks: Blocks, lanes: int, first: ir.Expr | int = 0, share: Share | None = None
) -> Iterator[tuple[ir.Expr, Block]]:
    """Loops over blocks of channels, or a task's share of them. Gives each one's number, and the block."""
    start, stop = share or (0, blocks.number)
    with builder.loop(stop, "block", start=start) as number:
        yield number, Block(first + blocks.start + number * blocks.length, blocks.length, lanes)


@dataclass(frozen=True)
class Plane:
    """The pixels to compute: the rows from `first_row` up to `height`."""

    height: int
    width: int
    locate: Locate
    first_row: ir.Expr | int = 0


class VectorTile:
    """The last tile of a row or column moves back to fit, and so repeats some pixels of its neighbour."""

    def __init__(
        self, job: Job, plane: Plane, shape: TileShape, block: Block, y: ir.Expr, x: ir.Expr
    ) -> None:
        self._job, self._plane, self.shape, self.block = job, plane, shape, block
        self._repeated = (
            ir.maximum(y + shape.rows - plane.height, 0),
            ir.maximum(x + shape.columns - plane.width, 0),
        )
        self.top = job.builder.let("top", y - self._repeated[0])
        self.left = job.builder.let("left", x - self._repeated[1])
        self.totals: dict[tuple[int, int], list[ir.Var]] = {}
        """The vectors of each pixel."""

    def start(self, initial: Sequence[ir.Expr], terms: int, word_terms: int | None = None) -> Blocking:
        """Declares totals that will each sum `terms` products. Their innermost loop belongs to the result.

        If only `word_terms` products of integers are sure to fit a lane, the totals are carried into int64.
        """
        builder = self._job.builder
        for pixel in self.shape.pixels:
            self.totals[pixel] = [builder.variable("total", each) for each in initial]
        every = [total for totals in self.totals.values() for total in totals]
        self._sums = RegisterSums(builder, every, block_length(initial[0].dtype, terms, of_products=True))
        self._long_sums = None
        if word_terms is None:
            return self._sums
        self._long_sums = builder.array("long_sums", ir.INT64, len(self.totals) * self._pitch)
        with builder.loop(len(self.totals) * self._pitch, "at") as at:
            builder.store(self._long_sums, at, 0)
        # A loop may add a whole block to terms that are still pending.
        return Blocking(builder, word_terms // 2, partial(self._carry_into, self._long_sums))

    @contextmanager
    def scaled_part(self, scale: Callable[[int], ir.Expr]) -> Iterator[None]:
        """What is added inside is summed apart, and joins the totals times `scale(vector)`."""
        builder, whole = self._job.builder, self.totals
        self.totals = {
            pixel: [builder.variable("part", ir.const(0, total.dtype)) for total in totals]
            for pixel, totals in whole.items()
        }
        yield
        for vector in range(len(self.block.offsets)):
            factor = builder.let("scale", scale(vector))
            for pixel, totals in whole.items():
                builder.assign(
                    totals[vector], ir.multiply_add(self.totals[pixel][vector], factor, totals[vector])
                )
        self.totals = whole

    def finish(self, settled: Callable[[ir.Expr], ir.Expr] = lambda total: total) -> None:
        """Runs the epilogue and stores the outputs. `settled` turns a total into the anchor's value."""
        builder, epilogue = self._job.builder, EpilogueWriter(self._job)
        if self._long_sums is not None:
            self._carry_into(self._long_sums)
            self._finish_in_loop(epilogue, self._long_sums)
            return
        self._sums.finish()
        totals = {pixel: list(map(settled, vectors)) for pixel, vectors in self.totals.items()}
        has_same_lanes = widest_within(epilogue.widths, self.block.width) == self.block.lanes
        if has_same_lanes and (epilogue.is_short or len(totals) == 1):
            self._finish_in_registers(epilogue, totals)
            return
        sums = builder.array("sums", totals[0, 0][0].dtype.scalar, len(totals) * self._pitch)
        with builder.collect() as loop:
            self._finish_in_loop(epilogue, sums)
        if is_read(sums, loop):
            self._spill(sums, totals.values())
        builder.emit(*loop)

    @property
    def _pitch(self) -> int:
        """From the totals of one pixel to those of the next, in memory."""
        return len(self.block.offsets) * self.block.lanes

    def _spill(self, sums: ir.Buffer, totals: Iterable[Sequence[ir.Expr]]) -> None:
        for position, own in enumerate(totals):
            for offset, vector in zip(self.block.offsets, own, strict=True):
                self._job.builder.store(sums, position * self._pitch + offset, vector)

    def _carry_into(self, long_sums: ir.Buffer) -> None:
        builder, pixels = self._job.builder, len(self.totals)
        sums = builder.array("sums", ir.INT32, pixels * self._pitch)
        self._spill(sums, self.totals.values())
        with builder.loops([pixels, self.block.width], "at") as (pixel, channel):
            at = pixel * self._pitch + channel
            builder.store(long_sums, at, long_sums[at] + sums[at].cast(ir.INT64))
        for total in itertools.chain(*self.totals.values()):
            builder.assign(total, 0)

    def _index(self, y: ir.Expr | int, x: ir.Expr | int) -> list[ir.Expr]:
        return [*self._plane.locate(self.top + y, self.left + x), self.block.first]

    def _finish_in_registers(
        self, epilogue: EpilogueWriter, totals: dict[tuple[int, int], list[ir.Expr]]
    ) -> None:
        job = self._job
        for (y, x), vectors in totals.items():
            is_new = (self._repeated[0] <= y) & (self._repeated[1] <= x)
            with job.builder.when(is_new | (not job.must_write_once)):
                by_channel = dict(zip(self.block.offsets, vectors, strict=True))
                epilogue.from_registers(open_lanes(job, self.block.lanes), self._index(y, x), by_channel)

    def _finish_in_loop(self, epilogue: EpilogueWriter, sums: ir.Buffer) -> None:
        builder, shape, block = self._job.builder, self.shape, self.block
        width = widest_within(epilogue.widths, block.width)
        with (
            builder.loop(shape.rows, "down", start=self._repeated[0]) as y,
            builder.loop(shape.columns, "along", start=self._repeated[1]) as x,
        ):
            place = (y * shape.columns + x) * self._pitch
            if width == 1:
                epilogue.from_memory(sums, place, self._index(y, x), block.width)
            else:
                of = sums.dtype.with_lanes(width)
                vectors = {at: sums.load(place + at, of) for at in cover(block.width, width)}
                epilogue.from_registers(open_lanes(self._job, width), self._index(y, x), vectors)


@contextmanager
def tiles(job: Job, plane: Plane, shape: TileShape, block: Block) -> Iterator[VectorTile]:
    """Loops over a plane, which in the last call of a stream may be lower than the planned tile."""
    shape = shape._replace(rows=min(shape.rows, plane.height))
    with (
        job.builder.loop(plane.height, "y", start=plane.first_row, step=shape.rows) as y,
        job.builder.loop(plane.width, "x", step=shape.columns) as x,
    ):
        yield VectorTile(job, plane, shape, block, y, x)
