"""Float convolutions with too few outputs to fill vectors. The lanes run along the inputs instead."""

from __future__ import annotations

import math
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.bands import Bands, Staging
from graven_compiler.kernels.simd.lanes import across, combined_lanes, lanes_within
from graven_compiler.kernels.simd.products import Blocks
from graven_compiler.kernels.simd.tiles import Tile, TileShape, cheapest_shape, tiles
from graven_compiler.kernels.simd.units import FEWEST_LANES, VectorUnit, simd
from graven_compiler.kernels.simd.weights import is_vector_convolution, window_runs
from graven_graph import Constant, Conv, Layer

_SHORTEST_RUN = 16
_TOTALS = 8
_MOST_OUTPUTS_OF_ONE_PIXEL = 32
_INPUTS_PER_OUTPUT = 32
"""Summing the lanes of an output costs as much as this many products."""


def _has_few_outputs(layer: Layer) -> bool:
    conv = layer.anchor
    if not (isinstance(conv, Conv) and isinstance(conv.weights, Constant) and conv.dtype == ir.FLOAT32):
        return False
    outputs, inputs = conv.shape[3], math.prod(conv.weights.shape[1:])
    most = _MOST_OUTPUTS_OF_ONE_PIXEL if conv.size == outputs else FEWEST_LANES - 1
    return (
        conv.groups == 1
        and outputs <= most
        and inputs >= max(_INPUTS_PER_OUTPUT * min(outputs, 2), _SHORTEST_RUN * math.prod(window_runs(conv)))
        and is_vector_convolution(layer)
    )


@simd(_has_few_outputs, rank=1)
def dot_products(job: Job, unit: VectorUnit) -> None:
    conv, builder = job.layer.anchor_as(Conv), job.builder
    bands, runs = Bands(job, unit, Staging(ir.FLOAT32, conv.fill)), window_runs(conv)
    inputs = math.prod(conv.weights.shape[1:])
    length = inputs // math.prod(runs)
    lanes = lanes_within(length, unit.lanes)
    words, rest = ir.FLOAT32.with_lanes(lanes), length % lanes
    shape = cheapest_shape(bands.height, bands.width, conv.shape[3], _cycles)
    count, others = divmod(conv.shape[3], shape.vectors)

    def multiply(tile: Tile, run: ir.Buffer, weights: ir.Buffer, at: ir.Expr | int, skipped: int) -> None:
        is_new = across(lanes, lambda lane: lane >= skipped)
        held = [
            builder.let("weight", weights.load(at + output * inputs, words)) for output in tile.block.offsets
        ]
        for pixel, totals in tile.totals.items():
            value = builder.let("value", run.load(bands.pixel_offset(*pixel) + at, words))
            for weight, total in zip(held, totals, strict=True):
                builder.assign(total, ir.select(is_new, ir.multiply_add(value, weight, total), total))

    parts = [Blocks(0, count, shape.vectors, 1)] + [Blocks(count * shape.vectors, 1, others, 1)] * (
        others > 0
    )
    with bands.sweep(shape.rows) as band:
        for part in parts:
            with part.loop(builder) as (_, block), tiles(job, band.plane, shape, block) as tile:
                window = bands.window(band, tile, ir.as_index(0))
                weights = builder.pointer("weights", job.tensor(conv.weights).buffer, block.first * inputs)
                tile.start([ir.const(0, words)] * block.width)
                with builder.loops(runs, "tap") as tap:
                    run = builder.pointer("run", window, bands.tap_offset(*tap))
                    with builder.loop(length - rest, "k", step=lanes) as k:
                        multiply(tile, run, weights, k, 0)
                    if rest:
                        multiply(tile, run, weights, length - lanes, lanes - rest)
                    builder.advance(weights, length)
                tile.finish(unit, partial(combined_lanes, "add"))


def _cycles(shape: TileShape) -> float:
    pixels = shape.rows * shape.columns
    return math.inf if pixels * shape.vectors > _TOTALS else _TOTALS + pixels + shape.vectors
