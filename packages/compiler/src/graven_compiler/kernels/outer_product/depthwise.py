"""Depthwise convolutions, in which each lane reads only its own channel."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.real_functions import ROUNDER, whole_part
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, open_lanes
from graven_compiler.kernels.long_sums import Blocking
from graven_compiler.kernels.loops import ceil_div, round_up, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.nibbles import folded, has_nibbles, unfold
from graven_compiler.kernels.outer_product.bands import BandFormat, Bands, lanes_within
from graven_compiler.kernels.outer_product.products import best_product, plain_product
from graven_compiler.kernels.outer_product.tiles import (
    TileShape,
    VectorTile,
    cheapest_shape,
    each_block,
    tiles,
)
from graven_compiler.kernels.outer_product.weights import decline_other_operands, decoded, vector_buffer
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import FLOAT4
from graven_graph import Constant

_MOST_UNROLLED_TAPS = 7
_TOTALS = 8
"""Enough independent totals to hide the latency of an instruction."""


class DepthwisePlan(Plan):
    """The taps of a window's row are written out, so that the pixels of a tile share their loads."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        decline_other_operands(problem, goal.vectors)
        self._contraction, self._unit = contraction, unit = problem.contraction, goal.vectors
        self._geometry, conv = problem.geometry, contraction.conv
        contraction.decline_unless_words_hold_sums()
        product = best_product(
            unit, conv.source.dtype, contraction.weights.dtype, contraction.sum_type, depth=1
        )
        # Floats have a faster multiply-add than words, and hold small sums of integers exactly.
        self._rounds = (
            product.inputs == ir.INT32 and unit.has_floats and contraction.largest_sums.max() < ROUNDER / 3
        )
        self._product = plain_product(ir.FLOAT32) if self._rounds else product
        self._type = self._product.inputs
        self._bands = Bands(self._geometry, goal, BandFormat(self._type, repeats=contraction.outputs))
        self._lanes = lanes_within(self._bands.depth, unit.words)
        taps = self._geometry.columns.taps
        self._unrolled = taps if taps <= _MOST_UNROLLED_TAPS and self._most_pixels(taps) > 1 else 1
        self._shape = cheapest_shape(self._bands.height, self._bands.width, 1, self._cycles)
        self._bands = self._bands.for_tiles(self._shape, unit.caches[0], problem.tasks)
        self._band = self._bands.scratch
        count = round_up(contraction.weights.words.size, 2)
        is_folded = has_nibbles(contraction) or contraction.weights.dtype == FLOAT4
        self._unfolded = Scratch("filters", ir.INT8, count, unit.alignment) if is_folded else None
        self.scratch = list(filter(None, (self._band, self._unfolded)))

    def _most_pixels(self, taps: int) -> int:
        """The totals that fit the registers beside the weights of so many taps, an input and a product."""
        # Operands of half the size take half a group.
        in_group = min(self._product.total.bytes // self._type.bytes, self._unit.group)
        operands = ceil_div(taps + 2, in_group)
        return min(self._unit.registers - operands, _TOTALS + 2)

    def _cycles(self, shape: TileShape) -> float:
        pixels = shape.rows * shape.columns
        if pixels > self._most_pixels(self._unrolled):
            return math.inf
        return (
            (pixels if self._unit.is_in_order else max(pixels, _TOTALS)) * self._unrolled
            + len(self._readers(shape))
            + 2 * self._unrolled
            + 2 * pixels
        )

    def _readers(self, shape: TileShape) -> dict[ir.Expr, list[tuple[tuple[int, int], int]]]:
        """Neighbouring windows overlap. For each place in a band, the pixels and taps that read it."""
        readers = defaultdict(list)
        for pixel in shape.pixels:
            for tap in range(self._unrolled):
                readers[self._bands.pixel_offset(*pixel) + self._bands.tap_offset(0, tap)].append(
                    (pixel, tap)
                )
        return readers

    @cached_property
    def _weights(self) -> Constant:
        stored = self._contraction.weights
        words = np.moveaxis(stored.words, 0, -1).ravel()
        return (
            folded(np.pad(words, (0, words.size % 2)), stored.name)
            if self._unfolded
            else stored.packed(words)
        )

    def _readable_weights(self, job: Job) -> ir.Buffer:
        """Each is used for every pixel, so four-bit weights are unpacked once, into scratch."""
        of = self._weights.dtype if self._contraction.conv.dtype.is_float else ir.INT32
        stored, count = vector_buffer(job, self._weights, of), self._weights.size
        if self._unfolded is None:
            return stored
        unfolded = job.reserve(self._unfolded)
        unfold(open_lanes(job, lanes_within(count, self._unit.bytes)), unfolded, stored, count)
        return unfolded

    def write(self, job: Job) -> None:
        initial = ir.const(ROUNDER if self._rounds else 0, self._product.total.with_lanes(self._lanes))
        weights = self._readable_weights(job)
        with self._bands.sweep(job, self._band) as band:
            # Leftover channels join the last vector, so that no load goes beyond them.
            for part in split(self._bands.depth, self._lanes, joins_rest=True):
                with (
                    each_block(job.builder, part, self._lanes) as (_, block),
                    tiles(job, band.plane, self._shape, block) as tile,
                ):
                    window = self._bands.window(job, band, tile, block.first)
                    # Sums of integers are exact, and a carry would lose the rounder.
                    sums = tile.start(
                        [initial] * len(block.offsets), 0 if self._rounds else self._geometry.taps
                    )
                    for vector in range(len(block.offsets)):
                        self._add_products(job, tile, sums, vector, window, weights)
                    tile.finish(whole_part if self._rounds else lambda total: total)

    def _add_products(
        self, job: Job, tile: VectorTile, sums: Blocking, vector: int, window: ir.Buffer, buffer: ir.Buffer
    ) -> None:
        builder, offset, columns = job.builder, tile.block.offsets[vector], self._geometry.columns.taps
        stored, channels = self._weights.dtype, self._bands.depth
        with (
            builder.loop(self._geometry.rows.taps, "tap_y") as y,
            sums.loop(columns, "tap_x", step=self._unrolled, terms=self._unrolled) as x,
        ):
            first = (y * columns + x) * channels + tile.block.first + offset
            loads = (
                buffer.load(first + tap * channels, stored.with_lanes(self._lanes))
                for tap in range(self._unrolled)
            )
            of = self._contraction.weights.dtype
            weights = [
                builder.let("weight", decoded(self._unit, each, of).cast(self._type)) for each in loads
            ]
            run = builder.pointer("run", window, self._bands.tap_offset(y, x) + offset)
            for place, readers in self._readers(tile.shape).items():
                value = builder.let("value", run.load(place, self._type.with_lanes(self._lanes)))
                for pixel, tap in readers:
                    total = tile.totals[pixel][vector]
                    builder.assign(total, self._product.add(value, weights[tap], total))


def _is_depthwise(problem: Problem, _: Goal) -> bool:
    """With many outputs for each input, a group is better off as a convolution of its own."""
    if not problem.is_convolution:
        return False
    return problem.contraction.kind == "depthwise" and problem.contraction.outputs < 2 * FEWEST_LANES


KERNEL = Kernel("outer_product.depthwise", _is_depthwise, DepthwisePlan, is_large=True)
