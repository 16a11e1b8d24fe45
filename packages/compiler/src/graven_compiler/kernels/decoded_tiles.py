"""Convolutions with narrow weights: each small tile of them is decoded once for a batch of pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import graven_ir as ir
from graven_codegen import GENERIC_LEVEL, TUNED_LEVEL
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.selection import kernel
from graven_compiler.kernels.simd.units import FEWEST_LANES, vector_unit
from graven_compiler.options import Goal, Optimize
from graven_datatype import find_format, storage_type
from graven_graph import Conv, Layer, Map, ops, unflatten
from graven_node import post_order
from graven_runtime import DataType

_FEWEST_PIXELS, _FEWEST_PIXELS_FOR_VECTORS = 4, 32
_CHEAP_DECODING_STEPS = 4


def _reuses_decoded_weights(layer: Layer, goal: Goal) -> bool:
    conv = layer.anchor
    return (
        goal.optimize is Optimize.SPEED
        and isinstance(conv, Conv)
        and conv.dtype == conv.source.dtype == ir.FLOAT32
        and isinstance(conv.weights, Map)
        and layer.is_known(conv.weights)
        and not conv.fill
        and math.prod(conv.shape[:3]) >= _FEWEST_PIXELS
    )


def _beats_decoding_in_the_inner_loop(layer: Layer, goal: Goal) -> bool:
    """A vector kernel decodes each weight once for about a dozen pixels, too few for a costly format."""
    if vector_unit(goal.features) is None or not _reuses_decoded_weights(layer, goal):
        return False
    conv = layer.anchor_as(Conv)
    return (
        conv.groups == 1
        and conv.shape[3] % FEWEST_LANES == 0
        and math.prod(conv.shape[:3]) >= _FEWEST_PIXELS_FOR_VECTORS
        and _is_costly_to_decode(conv.weights.operands[0].dtype)
    )


def _is_costly_to_decode(of: DataType) -> bool:
    format = find_format(of)
    if format is None or format.decode_inline is None:
        return of.is_custom
    steps = post_order([format.decode_inline(ir.Var(storage_type(of), "word"))], ir.operands)
    return sum(isinstance(step, ir.Call) for step in steps) > _CHEAP_DECODING_STEPS


@kernel("decoded_tiles.memory", _reuses_decoded_weights, level=GENERIC_LEVEL + 1)
def tiles_in_memory(job: Job) -> None:
    _TilesInMemory(job).write()


@kernel("decoded_tiles.registers", _beats_decoding_in_the_inner_loop, level=TUNED_LEVEL + 1)
def tiles_in_registers(job: Job) -> None:
    _TilesInRegisters(job).write()


def _pieces(builder: ir.Builder, extent: int, size: int, name: str) -> Iterator[tuple[ir.Expr, int]]:
    """The start and length of whole pieces, in a loop, and then those of the rest."""
    whole = extent - extent % size
    if whole:
        with builder.loop(whole, name, step=size) as start:
            yield start, size
    if extent > whole:
        yield ir.as_index(whole), extent - whole


class _Batch(NamedTuple):
    """`width` output channels from `first`, at `size` pixels from `start`."""

    group: ir.Expr
    first: ir.Expr
    width: int
    start: ir.Expr
    size: ir.Expr


class _Tiles:
    """The loops around a tile of `outputs` by `inputs` weights. A batch's totals are in the workspace."""

    def __init__(self, job: Job, *, outputs: int, inputs: int, pixels: int) -> None:
        self.job, self.builder, self.conv = job, job.builder, job.layer.anchor_as(Conv)
        self.source, self.depth = job.tensor(self.conv.source), self.conv.weights.shape[3]
        self.weights = ops.move_axis(self.conv.weights, 0, -1)
        self._pixels = math.prod(self.conv.shape[:3]) if job.row is None else self.conv.shape[2]
        self._width, self._inputs, self._batch = outputs, inputs, min(pixels, self._pixels)
        count = self._batch * min(outputs, self.conv.shape[3])
        self.totals = job.scratch("totals", ir.FLOAT32, count, alignment=job.features.alignment)

    def multiply(self, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        """Decodes the tile of `depth` inputs from `channel`, and adds its products to the totals."""
        raise NotImplementedError

    def write(self) -> None:
        builder = self.builder
        # With one input channel in each group, a block of outputs may span groups.
        groups = 1 if self.depth == 1 else self.conv.groups
        outputs = self.conv.shape[3] // groups
        with builder.loop(groups, "group") as group:
            for first, width in _pieces(builder, outputs, self._width, "block"):
                with builder.loop(self._pixels, "batch", step=self._batch) as start:
                    count = builder.let("count", ir.minimum(self._pixels - start, self._batch))
                    self._write_batch(_Batch(group, group * outputs + first, width, start, count))

    @contextmanager
    def reached_pixels(
        self, batch: _Batch, tap: Sequence[ir.Expr]
    ) -> Iterator[tuple[ir.Expr, list[ir.Expr]]]:
        """Skips padding. Gives the place of each pixel's totals, and the pixel that the tap reads."""
        conv = self.conv
        with self.builder.loop(batch.size, "p") as p:
            image, row, column = self._pixel(batch.start + p)
            y, x = conv.rows.source(row, tap[0]), conv.columns.source(column, tap[1])
            with self.builder.when(
                (y >= 0) & (y < conv.source.shape[1]) & (x >= 0) & (x < conv.source.shape[2])
            ):
                yield p * batch.width, [image, y, x]

    def _write_batch(self, batch: _Batch) -> None:
        builder = self.builder
        with builder.loop(self._batch * batch.width) as position:
            builder.store(self.totals, position, 0)
        with builder.loops([self.conv.rows.taps, self.conv.columns.taps], "tap") as tap:
            for channel, depth in _pieces(builder, self.depth, self._inputs, "channel"):
                self.multiply(batch, tap, channel, depth)
        with builder.loop(batch.size, "p") as p, builder.loop(batch.width, "j") as j:
            index = [*self._pixel(batch.start + p), batch.first + j]
            self.job.finish_element(index, self.totals[p * batch.width + j])

    def _pixel(self, position: ir.Expr) -> list[ir.Expr]:
        row = self.job.row
        return unflatten(position, self.conv.shape[:3]) if row is None else [ir.as_index(0), row, position]


class _TilesInMemory(_Tiles):
    def __init__(self, job: Job) -> None:
        outputs, inputs = 16, 8
        super().__init__(job, outputs=outputs, inputs=inputs, pixels=16 if job.features.bare_metal else 32)
        self._tile = job.scratch(
            "tile", ir.FLOAT32, min(self.depth, inputs) * min(self.conv.shape[3], outputs)
        )

    def multiply(self, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        builder, width, per_group = self.builder, batch.width, self.conv.shape[3] // self.conv.groups
        with builder.loop(depth, "k") as k, builder.loop(width, "j") as j:
            weight = self.job.element(self.weights, [*tap, channel + k, batch.first + j])
            builder.store(self._tile, k * width + j, weight)
        with self.reached_pixels(batch, tap) as (place, pixel), builder.loop(width, "j") as j:
            group = (batch.first + j) // per_group if self.depth == 1 else batch.group
            total = self.totals[place + j]
            for row in range(depth):
                total += self.source[*pixel, group * self.depth + channel + row] * self._tile[row * width + j]
            builder.store(self.totals, place + j, total)


class _TilesInRegisters(_Tiles):
    def __init__(self, job: Job) -> None:
        unit = vector_unit(job.features)
        assert unit is not None
        lanes = math.gcd(job.layer.anchor.shape[3], unit.lanes)
        super().__init__(job, outputs=lanes, inputs=unit.registers // 2, pixels=64)

    def multiply(self, batch: _Batch, tap: Sequence[ir.Expr], channel: ir.Expr, depth: int) -> None:
        builder, lanes = self.builder, batch.width
        lane = ir.lane_variable(lanes)
        rows = (self.job.element(self.weights, [*tap, channel + k, batch.first + lane]) for k in range(depth))
        tile = [builder.let("weight", ir.vectorize(row, lane)) for row in rows]
        with self.reached_pixels(batch, tap) as (place, pixel):
            total = self.totals.load(place, ir.FLOAT32.with_lanes(lanes))
            for k, weight in enumerate(tile):
                total = ir.multiply_add(self.source[*pixel, channel + k], weight, total)
            builder.store(self.totals, place, total)
