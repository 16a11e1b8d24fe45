"""Convolutions and dense layers, as products of windows with weights that are stored in reading order."""

from __future__ import annotations

import math

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.bands import FIRST_LEVEL_BYTES, Band, Bands, Staging
from graven_compiler.kernels.simd.channelwise import is_channelwise
from graven_compiler.kernels.simd.lanes import cover
from graven_compiler.kernels.simd.products import SECOND_LEVEL_BYTES, Blocks, best_products, split_channels
from graven_compiler.kernels.simd.tiles import Block, tiles
from graven_compiler.kernels.simd.units import VectorUnit, simd
from graven_compiler.kernels.simd.weights import (
    INT4,
    is_vector_convolution,
    load_nibbles,
    nibble_order,
    packed_buffer,
    stored_weights,
    total_type,
    window_runs,
)
from graven_graph import Array, Conv, ops


@simd(lambda layer: is_vector_convolution(layer) and not is_channelwise(layer.anchor_as(Conv)))
def convolution(job: Job, unit: VectorUnit) -> None:
    _Convolution(job, unit).write()


class _Convolution:
    def __init__(self, job: Job, unit: VectorUnit) -> None:
        self.job, self.unit, self.builder = job, unit, job.builder
        self.conv = conv = job.layer.anchor_as(Conv)
        stored = stored_weights(conv)
        assert stored is not None
        self.products = products = best_products(unit, conv.source.dtype, stored.dtype, total_type(conv))
        self.has_nibbles = stored.dtype == INT4
        # Narrow weights are there to be small, so their vectors overlap in memory instead of being padded.
        self.is_compact = stored.dtype != conv.weights.dtype and not self.has_nibbles
        self.runs = window_runs(conv)
        self.outputs = conv.shape[3] // conv.groups
        filters = stored.data.reshape(conv.groups, self.outputs, math.prod(self.runs), -1)
        slack = -filters.shape[3] % products.depth
        self.steps = (filters.shape[3] + slack) // products.depth

        self.bands = Bands(job, unit, Staging(products.inputs, conv.fill, products.input_offset, slack=slack))
        self.shape = products.best_shape(
            unit, self.bands.height, self.bands.width, self.outputs, math.prod(self.runs) * self.steps
        )
        self.parts = split_channels(self.outputs, unit.lanes, self.shape.vectors)
        filters = np.pad(filters, [(0, 0)] * 3 + [(0, slack)]) if slack else filters
        self.panels = [self._in_reading_order(filters, part) for part in self.parts]
        overrun = max(self.parts[-1].lanes - self.parts[-1].width, 0) if self.is_compact else 0
        data = np.concatenate([each.ravel() for each in self.panels])
        self.weights = packed_buffer(job, stored, np.pad(data, (0, overrun)) if overrun else data)
        self.weight_bytes = stored.type.bytes

    def _in_reading_order(self, filters: Array, part: Blocks) -> Array:
        """Group, block, step, lane of the block's vectors, and element of that lane."""
        lanes = np.minimum(np.add.outer(cover(part.width, part.lanes), np.arange(part.lanes)), part.width - 1)
        lanes = lanes[:, nibble_order(part.lanes)] if self.has_nibbles else lanes
        lanes = np.arange(part.width) if self.is_compact else lanes
        channels = part.start + np.add.outer(np.arange(part.count) * part.width, lanes.ravel())
        picked = filters[:, channels].reshape(self.conv.groups, *channels.shape, -1, self.products.depth)
        return picked.swapaxes(2, 3)

    def write(self) -> None:
        # Each band reads all the weights again, so large weights call for large bands.
        budget = min(max(FIRST_LEVEL_BYTES, self.weight_bytes), 2 * SECOND_LEVEL_BYTES)
        with (
            self.bands.sweep(self.shape.rows, budget) as band,
            self.builder.loop(self.conv.groups, "group") as group,
        ):
            start = 0
            for part, panels in zip(self.parts, self.panels, strict=True):
                with part.loop(self.builder, group * self.outputs) as (number, block):
                    panel = group * part.count + number
                    initial = self._initial_totals(panels, panel, block)
                    self._block(band, group, block, start + panel * panels[0, 0].size, initial)
                start += panels.size

    def _initial_totals(self, panels: Array, panel: ir.Expr, block: Block) -> list[ir.Expr]:
        """They take back what the offset of the inputs adds."""
        products, count = self.products, len(block.offsets)
        words = products.total.with_lanes(block.lanes)
        if not products.input_offset:
            return [ir.const(0, words)] * count
        excess = panels.sum((2, 4), np.int32) * np.int32(products.input_offset)
        corrections = self.job.tensor(ops.table("correction", -excess.ravel())).buffer
        return [corrections.load((panel * count + vector) * block.lanes, words) for vector in range(count)]

    def _block(
        self, band: Band, group: ir.Expr, block: Block, start: ir.Expr, initial: list[ir.Expr]
    ) -> None:
        builder, bands, products = self.builder, self.bands, self.products
        per_element = 2 if self.has_nibbles else 1
        size, count = block.lanes * products.depth // per_element, len(block.offsets)
        places = block.offsets if self.is_compact else range(0, count * size, size)
        with tiles(self.job, band.plane, self.shape, block) as tile:
            window = bands.window(band, tile, group * self.conv.weights.shape[3])
            weights = builder.pointer("weights", self.weights, start // per_element)
            tile.start(initial)
            with builder.loops(self.runs, "tap") as tap:
                run = builder.pointer("run", window, bands.tap_offset(*tap))
                with builder.loop(self.steps, "k"):
                    vectors = [
                        load_nibbles(weights, place, block.lanes)
                        if self.has_nibbles
                        else weights.load(place, weights.dtype.with_lanes(size))
                        for place in places
                    ]
                    products.step(
                        builder,
                        tile,
                        lambda y, x: run.load(bands.pixel_offset(y, x), products.total),
                        vectors,
                    )
                    builder.advance(run, products.depth)
                    builder.advance(weights, block.width if self.is_compact else count * size)
            tile.finish(self.unit)
