"""Tiles: the totals of a few pixels by a few vectors of channels, kept in registers until they are done."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import graven_ir as ir
from graven_compiler.kernels.elements import parts_of
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.lanes import across, cover, lanes_within, widest_lanes
from graven_compiler.kernels.simd.shortcuts import shortened
from graven_compiler.kernels.simd.units import VectorUnit
from graven_graph import Map
from graven_node import post_order

_MOST_PIXELS = 16
_MOST_VECTORS = 8
_LONGEST_UNROLLED = 4
"""An epilogue of more operations is written once, in a loop over the pixels of the tile."""

Locate: TypeAlias = Callable[[ir.Expr, ir.Expr], list[ir.Expr]]
"""From the row and column of a pixel to its index in the output, without the channel."""


class TileShape(NamedTuple):
    rows: int
    columns: int
    vectors: int

    @property
    def pixels(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.rows), range(self.columns)))


def cheapest_shape(height: int, width: int, vectors: int, cycles: Callable[[TileShape], float]) -> TileShape:
    """The tile that covers a plane soonest, given the time of one. The last block may be narrower."""

    def total(shape: TileShape) -> float:
        whole, rest = divmod(vectors, shape.vectors)
        blocks = whole * cycles(shape) + (cycles(shape._replace(vectors=rest)) if rest else 0)
        return -(-height // shape.rows) * -(-width // shape.columns) * blocks

    shapes = (
        TileShape(rows, columns, count)
        for rows in range(1, min(height, _MOST_PIXELS) + 1)
        for columns in range(1, min(width, _MOST_PIXELS // rows) + 1)
        for count in range(1, min(vectors, _MOST_VECTORS) + 1)
    )
    return min(shapes, key=total)


@dataclass(frozen=True)
class Block:
    """`width` channels from `first`. If they are fewer than `lanes`, the spare lanes are never stored."""

    first: ir.Expr
    width: int
    lanes: int

    @property
    def offsets(self) -> tuple[int, ...]:
        return cover(self.width, self.lanes)


@dataclass(frozen=True)
class Plane:
    """The pixels to compute: the rows from `first_row` up to `height`."""

    height: int
    width: int
    locate: Locate
    first_row: ir.Expr | int = 0


class Tile:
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

    def start(self, initial: Sequence[ir.Expr]) -> None:
        for pixel in self.shape.pixels:
            self.totals[pixel] = [self._job.builder.variable("total", each) for each in initial]

    def finish(self, unit: VectorUnit, settled: Callable[[ir.Expr], ir.Expr] = lambda total: total) -> None:
        """Runs the epilogue and stores the outputs. `settled` turns a total into the anchor's value."""
        layer = self._job.layer
        epilogue = parts_of(layer, layer.root, layer.anchor)
        widest = widest_lanes(unit, epilogue)
        lanes = lanes_within(self.block.width, widest)
        totals = {pixel: list(map(settled, vectors)) for pixel, vectors in self.totals.items()}
        is_short = sum(isinstance(part, Map) for part in epilogue) <= _LONGEST_UNROLLED
        if lanes == self.block.lanes and (is_short or len(totals) == 1):
            self._finish_in_registers(totals)
        else:
            self._finish_in_loop(totals, lanes)

    def _finish_in_registers(self, totals: dict[tuple[int, int], list[ir.Expr]]) -> None:
        job = self._job
        is_in_place = any(job.tensor(read).buffer is job.output.buffer for read in job.layer.reads)
        for (y, x), vectors in totals.items():
            is_new = (self._repeated[0] <= y) & (self._repeated[1] <= x)
            with job.builder.when(is_new if is_in_place else ir.const(True, ir.BOOL)):
                self._store(y, x, dict(zip(self.block.offsets, vectors, strict=True)))

    def _finish_in_loop(self, totals: dict[tuple[int, int], list[ir.Expr]], lanes: int) -> None:
        builder, shape, block = self._job.builder, self.shape, self.block
        of, pitch = totals[0, 0][0].dtype.scalar, len(block.offsets) * block.lanes
        sums = builder.array("sums", of, len(totals) * pitch)
        with (
            builder.collect() as epilogue,
            builder.loop(shape.rows, "down", start=self._repeated[0]) as y,
            builder.loop(shape.columns, "along", start=self._repeated[1]) as x,
        ):
            place = (y * shape.columns + x) * pitch
            if lanes == 1:
                with builder.loop(block.width, "channel") as channel:
                    self._store(y, x, {channel: sums[place + channel]})
            else:
                offsets = cover(block.width, lanes)
                self._store(
                    y, x, {offset: sums.load(place + offset, of.with_lanes(lanes)) for offset in offsets}
                )
        # A clamp may leave one possible result, and compilers warn of an array that is only written.
        if sums in post_order(epilogue):
            for position, vectors in enumerate(totals.values()):
                for offset, vector in zip(block.offsets, vectors, strict=True):
                    builder.store(sums, position * pitch + offset, vector)
        builder.emit(*epilogue)

    def _store(self, y: ir.Expr | int, x: ir.Expr | int, totals: dict[ir.Expr | int, ir.Expr]) -> None:
        """Vectors overlap and the output may replace an input, so all are computed before any is stored."""
        job = self._job
        pixel = self._plane.locate(self.top + y, self.left + x)
        indices = [[*pixel, self.block.first + offset] for offset in totals]
        results = [
            job.builder.let("result", _finished(job, *each))
            for each in zip(indices, totals.values(), strict=True)
        ]
        for index, result in zip(indices, results, strict=True):
            job.store(index, result)


def _finished(job: Job, index: Sequence[ir.Expr], totals: ir.Expr) -> ir.Expr:
    """The outputs from an index on, given the vector of the anchor's values there."""
    total = ir.Var(totals.dtype.scalar, "total")

    def element(lane: ir.Expr) -> ir.Expr:
        return shortened(job, job.result(total.cast(job.layer.anchor.dtype), [*index[:-1], index[-1] + lane]))

    return across(totals.dtype.lanes, element, {total: totals})


@contextmanager
def tiles(job: Job, plane: Plane, shape: TileShape, block: Block) -> Iterator[Tile]:
    with (
        job.builder.loop(plane.height, "y", start=plane.first_row, step=shape.rows) as y,
        job.builder.loop(plane.width, "x", step=shape.columns) as x,
    ):
        yield Tile(job, plane, shape, block, y, x)
