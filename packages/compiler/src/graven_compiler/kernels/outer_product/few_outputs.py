"""Float convolutions with too few outputs to fill vectors. The lanes run along the inputs instead."""

from __future__ import annotations

import math
import operator
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, combine_lanes
from graven_compiler.kernels.loops import split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.bands import BandFormat, Bands, lanes_within
from graven_compiler.kernels.outer_product.tiles import (
    TileShape,
    VectorTile,
    cheapest_shape,
    each_block,
    tiles,
)
from graven_compiler.kernels.outer_product.weights import decline_other_operands, vector_buffer, window_runs
from graven_compiler.kernels.plan import Kernel, Plan
from graven_compiler.kernels.problem import Problem
from graven_graph import Constant

_SHORTEST_RUN = 16
_TOTALS = 8
_MOST_OUTPUTS_OF_ONE_PIXEL = 32
_INPUTS_PER_OUTPUT = 32
"""Summing the lanes of an output costs as much as this many products."""


class FewOutputsPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        decline_other_operands(problem, goal.vectors)
        self._contraction, self._runs = contraction, runs = problem.contraction, window_runs(problem)
        self._run_length = contraction.terms // math.prod(runs)
        self._lanes = lanes_within(self._run_length, goal.vectors.words)
        bands = Bands(problem.geometry, goal, BandFormat(ir.FLOAT32, contraction.conv.fill))
        self._shape = cheapest_shape(
            bands.height, bands.width, contraction.outputs, partial(_cycles, goal.vectors.registers)
        )
        self._bands = bands.for_tiles(self._shape, goal.vectors.caches[0])
        self._band = self._bands.scratch
        self.scratch = [self._band] if self._band else []

    def write(self, job: Job) -> None:
        builder, contraction, length, lanes = job.builder, self._contraction, self._run_length, self._lanes
        assert isinstance(contraction.conv.weights, Constant)
        stored, rest = vector_buffer(job, contraction.conv.weights, ir.FLOAT32), length % lanes
        with self._bands.sweep(job, self._band) as band:
            for part in split(contraction.outputs, self._shape.vectors):
                with (
                    each_block(builder, part, 1) as (_, block),
                    tiles(job, band.plane, self._shape, block) as tile,
                ):
                    window = self._bands.window(job, band, tile, ir.as_index(0))
                    weights = builder.pointer("weights", stored, block.first * contraction.terms)
                    sums = tile.start(
                        [ir.const(0, ir.FLOAT32.with_lanes(lanes))] * block.width, contraction.terms
                    )
                    with builder.loops(self._runs, "tap") as tap:
                        run = builder.pointer("run", window, self._bands.tap_offset(*tap))
                        with sums.loop(length - rest, "k", step=lanes) as k:
                            self._add_products(builder, tile, run, weights, k, 0)
                        if rest:
                            self._add_products(builder, tile, run, weights, length - lanes, lanes - rest)
                        builder.advance(weights, length)
                    tile.finish(partial(combine_lanes, operator.add))

    def _add_products(
        self,
        builder: ir.Builder,
        tile: VectorTile,
        run: ir.Buffer,
        weights: ir.Buffer,
        at: ir.Expr | int,
        skipped: int,
    ) -> None:
        """A last vector overlaps the one before, so its first `skipped` lanes keep their totals."""
        floats, lane = ir.FLOAT32.with_lanes(self._lanes), ir.lane_variable(self._lanes)
        is_new, terms = ir.vectorize(lane >= skipped, lane), self._contraction.terms
        held = [
            builder.let("weight", weights.load(at + output * terms, floats)) for output in tile.block.offsets
        ]
        for pixel, totals in tile.totals.items():
            value = builder.let("value", run.load(self._bands.pixel_offset(*pixel) + at, floats))
            for weight, total in zip(held, totals, strict=True):
                builder.assign(total, ir.select(is_new, ir.multiply_add(value, weight, total), total))


def _cycles(registers: int, shape: TileShape) -> float:
    pixels = shape.rows * shape.columns
    fits = pixels * shape.vectors <= min(_TOTALS, registers - 2)
    return _TOTALS + pixels + shape.vectors if fits else math.inf


def _has_few_outputs(problem: Problem, _: Goal) -> bool:
    if not problem.is_convolution:
        return False
    contraction, conv = problem.contraction, problem.contraction.conv
    if not (isinstance(conv.weights, Constant) and conv.dtype == ir.FLOAT32 and contraction.kind == "dense"):
        return False
    most = _MOST_OUTPUTS_OF_ONE_PIXEL if contraction.pixels == 1 else FEWEST_LANES - 1
    fewest = max(
        _INPUTS_PER_OUTPUT * min(contraction.outputs, 2), _SHORTEST_RUN * math.prod(window_runs(problem))
    )
    return contraction.outputs <= most and contraction.terms >= fewest


KERNEL = Kernel("outer_product.few_outputs", _has_few_outputs, FewOutputsPlan, is_large=True)
