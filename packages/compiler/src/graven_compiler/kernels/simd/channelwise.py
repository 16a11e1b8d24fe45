"""Depthwise convolution and pooling, in which each lane reads only its own channel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.bands import Bands, Staging, fits_bands
from graven_compiler.kernels.simd.lanes import lanes_within
from graven_compiler.kernels.simd.products import Blocks
from graven_compiler.kernels.simd.real_functions import ROUNDER, whole_part
from graven_compiler.kernels.simd.tiles import Tile, TileShape, cheapest_shape, tiles
from graven_compiler.kernels.simd.units import FEWEST_LANES, VectorUnit, simd
from graven_compiler.kernels.simd.weights import (
    is_vector_convolution,
    largest_sum,
    packed_buffer,
    stored_weights,
    total_type,
)
from graven_graph import Conv, Layer, Sliding, Window, identity_of

_MOST_UNROLLED_TAPS = 7
_POOLED_TYPES = (ir.INT8, ir.UINT8, ir.INT16, ir.INT32, ir.FLOAT32)
_TOTALS = 8
"""Enough independent totals to hide the latency of an instruction."""

Combiner: TypeAlias = Callable[[ir.Expr, ir.Expr, int], Callable[[ir.Expr, ir.Expr], ir.Expr]]
"""For a tap, a first channel and a number of lanes: how a total takes in a value."""


def is_channelwise(conv: Conv) -> bool:
    """With many outputs for each input, a group is better off as a convolution of its own."""
    return conv.groups > 1 and conv.weights.shape[3] == 1 and conv.shape[3] // conv.groups < 2 * FEWEST_LANES


def _is_pooling(layer: Layer) -> bool:
    window = layer.anchor
    return (
        isinstance(window, Window)
        and window.dtype in _POOLED_TYPES
        and (window.source.dtype == window.dtype or window.source.dtype.is_integer)
        and window.source.dtype.bits <= window.dtype.bits
        and fits_bands(window)
    )


def _is_depthwise(layer: Layer) -> bool:
    if not (is_vector_convolution(layer) and is_channelwise(conv := layer.anchor_as(Conv))):
        return False
    # Its vectors start at any channel, which may be in the middle of a byte of int4 weights.
    return (stored := stored_weights(conv)) is not None and stored.dtype.bits >= 8


@simd(_is_depthwise)
def depthwise(job: Job, unit: VectorUnit) -> None:
    conv = job.layer.anchor_as(Conv)
    stored = stored_weights(conv)
    assert stored is not None
    # Floats have the faster multiply-add, and hold small sums of integers exactly.
    is_small = conv.dtype.is_integer and largest_sum(conv) < ROUNDER / 3
    of = ir.FLOAT32 if is_small else total_type(conv)
    weights = packed_buffer(job, stored, np.moveaxis(stored.data, 0, -1))
    sweep = _Sweep(job, unit, Staging(of, conv.fill, repeats=conv.shape[3] // conv.groups))

    def product(tap: ir.Expr, channel: ir.Expr, lanes: int) -> Callable[[ir.Expr, ir.Expr], ir.Expr]:
        loaded = weights.load(tap * conv.shape[3] + channel, stored.dtype.with_lanes(lanes))
        weight = job.builder.let("weight", loaded.cast(of))
        return lambda total, value: ir.multiply_add(value, weight, total)

    sweep.write(ROUNDER if is_small else 0, product, whole_part if is_small else lambda total: total)


@simd(_is_pooling)
def pooling(job: Job, unit: VectorUnit) -> None:
    window = job.layer.anchor_as(Window)
    identity = identity_of(window.op, window.dtype)
    sweep = _Sweep(job, unit, Staging(window.dtype, identity))
    sweep.write(identity, lambda *_: partial(ir.call, window.op), lambda total: total)


class _Sweep:
    """The taps of a window's row are written out, so that the pixels of a tile share their loads."""

    def __init__(self, job: Job, unit: VectorUnit, staging: Staging) -> None:
        self.job, self.unit, self.builder, self.of = job, unit, job.builder, staging.dtype
        self.anchor = job.layer.anchor_as(Sliding)
        self.bands = Bands(job, unit, staging)
        self.lanes = lanes_within(self.bands.depth, unit.bytes // self.of.bytes)
        taps = self.anchor.columns.taps
        self.unrolled = taps if taps <= _MOST_UNROLLED_TAPS else 1
        self.shape = cheapest_shape(self.bands.height, self.bands.width, 1, self._cycles)

    def _cycles(self, shape: TileShape) -> float:
        pixels, loads = shape.rows * shape.columns, len(self._readers(shape))
        if pixels + self.unrolled + 2 > self.unit.registers or pixels > _TOTALS + 2:
            return math.inf
        return max(pixels, _TOTALS) * self.unrolled + loads + 2 * self.unrolled + 2 * pixels

    def _readers(self, shape: TileShape) -> dict[ir.Expr, list[tuple[tuple[int, int], int]]]:
        """Neighbouring windows overlap. For each place in a band, the pixels and taps that read it."""
        readers = defaultdict(list)
        for pixel in shape.pixels:
            for tap in range(self.unrolled):
                readers[self.bands.pixel_offset(*pixel) + self.bands.tap_offset(0, tap)].append((pixel, tap))
        return readers

    def _parts(self) -> list[Blocks]:
        """Blocks of one vector. Leftover channels join the last, so that no load goes beyond them."""
        count, rest = divmod(self.bands.depth, self.lanes)
        whole = count - (rest > 0)
        last = Blocks(whole * self.lanes, int(rest > 0), self.lanes + rest, self.lanes)
        return [part for part in (Blocks(0, whole, self.lanes, self.lanes), last) if part.count]

    def write(self, initial: float, combiner: Combiner, settled: Callable[[ir.Expr], ir.Expr]) -> None:
        with self.bands.sweep(self.shape.rows) as band:
            for part in self._parts():
                with (
                    part.loop(self.builder) as (_, block),
                    tiles(self.job, band.plane, self.shape, block) as tile,
                ):
                    window = self.bands.window(band, tile, block.first)
                    tile.start([ir.const(initial, self.of.with_lanes(self.lanes))] * len(block.offsets))
                    for vector in range(len(block.offsets)):
                        self._take_in(tile, vector, window, combiner)
                    tile.finish(self.unit, settled)

    def _take_in(self, tile: Tile, vector: int, window: ir.Buffer, combiner: Combiner) -> None:
        builder, offset, columns = self.builder, tile.block.offsets[vector], self.anchor.columns.taps
        with (
            builder.loop(self.anchor.rows.taps, "tap_y") as y,
            builder.loop(columns, "tap_x", step=self.unrolled) as x,
        ):
            combine = [
                combiner(y * columns + x + tap, tile.block.first + offset, self.lanes)
                for tap in range(self.unrolled)
            ]
            run = builder.pointer("run", window, self.bands.tap_offset(y, x) + offset)
            for place, readers in self._readers(tile.shape).items():
                value = builder.let("value", run.load(place, self.of.with_lanes(self.lanes)))
                for pixel, tap in readers:
                    total = tile.totals[pixel][vector]
                    builder.assign(total, combine[tap](total, value))
