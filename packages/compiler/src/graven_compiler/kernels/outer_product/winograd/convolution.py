"""Which layers take Winograd's kernel, and its loops over bands, batches and blocks of channels."""

from __future__ import annotations

import itertools
from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.machine import Goal, VectorUnit
from graven_compiler.kernels.outer_product.bands import BandCopy, BandFormat, lanes_within
from graven_compiler.kernels.outer_product.convolution import direct_cycles
from graven_compiler.kernels.outer_product.tiles import Block, each_block
from graven_compiler.kernels.outer_product.weights import vector_buffer
from graven_compiler.kernels.outer_product.winograd.batches import (
    fastest_batches,
    first_read_cycles,
    tiles_of,
)
from graven_compiler.kernels.outer_product.winograd.products import Products, TileLayout
from graven_compiler.kernels.outer_product.winograd.transforms import (
    PLACES,
    TAPS,
    TILE_INPUTS,
    TILE_OUTPUTS,
    error_ratio,
    transformed_filters,
    transformed_inputs,
    transformed_sums,
)
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.tasks import Tasks
from graven_compiler.options import Optimize
from graven_graph import Constant, Conv, is_updatable

_FEWEST_INPUTS = 8
_MOST_TIME = 0.85
"""Of a direct kernel's, by estimates that are rough."""
_MOST_ERROR = 2


class WinogradPlan(Plan):
    """The last batch down or across moves back to fit. It finishes only the tiles that are new."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._contraction, self._geometry, unit = problem.contraction, problem.geometry, goal.vectors
        contraction, conv = self._contraction, self._contraction.conv
        decline_unless(problem.rows_per_call is None, "to save RAM, the layer runs row by row")
        decline_unless(not is_updatable(), "its error depends on the weights, and --updatable allows any")
        decline_unless(contraction.has_finite_weights, "an infinite weight would turn into NaN")
        is_exact = error_ratio(contraction.weights.words) <= _MOST_ERROR
        decline_unless(is_exact, "with these weights, it would more than double the rounding error")
        lead = contraction.lead
        vectors = None if lead is None else fastest_batches(lead, unit).shape.vectors
        self._batches = batches = fastest_batches(conv, unit, problem.tasks, vectors)
        self.cost = batches.cycles() - first_read_cycles(batches.weight_bytes)
        self.weight_bytes = batches.weight_bytes

        self._band_rows, self._band_columns = map(_inputs_of, (batches.rows, tiles_of(conv)[1]))
        self._pitch = self._band_columns * batches.inputs
        self._layout = TileLayout.of(batches.inputs, unit.words)
        counts = {
            "band": self._band_rows * self._pitch,
            "transformed": self._layout.offset(batches.tiles).limits[0],
            "sums": TileLayout.of(batches.parts[0].length, unit.words).offset(batches.tiles).limits[0],
        }
        self.scratch = [Scratch(name, ir.FLOAT32, count, unit.alignment) for name, count in counts.items()]

    @cached_property
    def _weights(self) -> Constant:
        """By block of outputs, place, input and output. The last block is filled up to whole vectors."""
        batches, stored = self._batches, self._contraction.weights
        filters = transformed_filters(stored.words)
        filters = np.pad(filters, [(0, 0), (0, 0), (0, batches.stored_outputs - filters.shape[2])])
        width = batches.shape.vectors * batches.unit.words
        blocks = np.split(filters, range(width, batches.stored_outputs, width), axis=2)
        return stored.packed(np.concatenate(blocks, axis=None))

    def write(self, job: Job) -> None:
        builder, batches, conv = job.builder, self._batches, self._contraction.conv
        (height, width), (band, transformed, sums) = tiles_of(conv), map(job.reserve, self.scratch)
        stored, lanes = vector_buffer(job, self._weights, ir.FLOAT32), batches.unit.words
        tasks = job.tasks if batches.shares_channels else Tasks(builder)
        bands, across = ceil_div(height, batches.rows), ceil_div(width, batches.columns)
        with (
            tasks.share(sum(part.number for part in batches.parts)) as share,
            job.tasks.loops([conv.shape[0], bands], inner=across) as (image, number),
        ):
            top = builder.let("top", ir.minimum(number * batches.rows, height - batches.rows))
            copy = BandCopy(job, band, BandFormat(ir.FLOAT32), batches.inputs)
            copy.rows(
                self._geometry.line(job, image, top * TILE_OUTPUTS), self._band_rows, self._band_columns
            )
            with job.tasks.loop(width, "batch", step=batches.columns) as column:
                left = builder.let("left", ir.minimum(column, width - batches.columns))
                window_of = partial(self._window, builder, band, left)
                with builder.loop(batches.tiles, "tile") as tile:
                    to = builder.pointer("to", transformed, self._layout.offset(tile))
                    self._transform_inputs(builder, window_of(tile), to)
                for part, own in share.of_parts(batches.parts):
                    with each_block(builder, part, lanes, share=own) as (_, block):
                        start = block.first * PLACES * batches.inputs
                        products = Products(builder, batches, block.width, stored, start, sums)
                        with builder.when(products.multiply(transformed)):
                            products.redo_directly(window_of, self._pitch)
                        with (
                            builder.loop(batches.rows, "down", start=number * batches.rows - top) as down,
                            builder.loop(batches.columns, "along", start=column - left) as along,
                        ):
                            corner = [image, (top + down) * TILE_OUTPUTS, (left + along) * TILE_OUTPUTS]
                            self._finish(job, products, down * batches.columns + along, corner, block)

    def _window(self, builder: ir.Builder, band: ir.Buffer, left: ir.Expr, tile: ir.Expr) -> ir.Buffer:
        """Points at the first input of one of a batch's tiles."""
        down, along = tile // self._batches.columns, left + tile % self._batches.columns
        return builder.pointer(
            "window", band, TILE_OUTPUTS * (down * self._pitch + along * self._batches.inputs)
        )

    def _transform_inputs(self, builder: ir.Builder, window: ir.Buffer, to: ir.Buffer) -> None:
        depth = self._batches.inputs
        vector = ir.FLOAT32.with_lanes(lanes_within(depth, self._batches.unit.words))
        with builder.loop(depth, "channel", step=vector.lanes) as channel:
            at = builder.let("at", ir.minimum(channel, depth - vector.lanes))
            inputs = [
                builder.let("input", window.load(y * self._pitch + x * depth + at, vector))
                for y, x in itertools.product(range(TILE_INPUTS), repeat=2)
            ]
            for place, value in enumerate(transformed_inputs(builder, inputs)):
                builder.store(to, self._layout.offset(0, place) + at, value)

    def _finish(
        self, job: Job, products: Products, tile: ir.Expr, corner: list[ir.Expr], block: Block
    ) -> None:
        """Turns a tile's sums into its outputs, in their first places, and runs the epilogue on those."""
        builder, layout, (image, y, x) = job.builder, products.layout, corner
        sums, vector = (
            builder.pointer("own", products.sums, layout.offset(tile)),
            ir.FLOAT32.with_lanes(layout.lanes),
        )
        with builder.loop(layout.depth, "at", step=layout.lanes) as at:
            loads = (sums.load(layout.offset(0, place) + at, vector) for place in range(PLACES))
            for place, value in enumerate(
                transformed_sums(builder, [builder.let("sum", each) for each in loads])
            ):
                builder.store(sums, layout.offset(0, place) + at, value)
        _, height, width, _ = self._contraction.conv.shape
        extents = [_inside(first, extent) for first, extent in ((y, height), (x, width))]
        with builder.loops(extents, "pixel") as (down, along):
            position = layout.offset(0, down * TILE_OUTPUTS + along)
            EpilogueWriter(job).from_memory(
                sums, position, [image, y + down, x + along, block.first], block.width
            )


def _inputs_of(tiles: int) -> int:
    return (tiles - 1) * TILE_OUTPUTS + TILE_INPUTS


def _inside(first: ir.Expr, extent: int) -> ir.Expr | int:
    """How many of a tile's outputs along one axis exist."""
    return ir.minimum(extent - first, TILE_OUTPUTS) if extent % TILE_OUTPUTS else TILE_OUTPUTS


def _has_tiles(conv: Conv) -> bool:
    sweeps = conv.rows, conv.columns
    return conv.groups == 1 and all(
        (each.taps, each.stride, each.dilation) == (TAPS, 1, 1) for each in sweeps
    )


def _is_faster(conv: Conv, unit: VectorUnit) -> bool:
    direct = direct_cycles(conv, unit) + first_read_cycles(conv.weights.type.bytes)
    return fastest_batches(conv, unit).cycles() <= _MOST_TIME * direct


def _is_for(problem: Problem, goal: Goal) -> bool:
    """Layers that share their weights all follow their lead, so that one copy serves them."""
    unit = goal.vectors
    if (
        not problem.is_convolution
        or goal.optimize is not Optimize.SPEED
        or unit.is_in_order
        or not unit.has_floats
    ):
        return False
    contraction, conv = problem.contraction, problem.contraction.conv
    return (
        isinstance(conv.weights, Constant)
        and conv.dtype == conv.source.dtype == conv.weights.dtype == ir.FLOAT32
        and contraction.inputs >= _FEWEST_INPUTS
        and all(map(_has_tiles, (conv, *contraction.peers)))
        and _is_faster(conv if contraction.lead is None else contraction.lead, unit)
    )


KERNEL = Kernel("outer_product.winograd", _is_for, WinogradPlan, spends_flash=True)
