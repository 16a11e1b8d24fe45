"""Convolutions with too few outputs to fill vectors. The lanes run along the inputs instead."""

from __future__ import annotations

import math
import operator
from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, combine_lanes
from graven_compiler.kernels.loops import split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.bands import BandFormat, Bands, lanes_within
from graven_compiler.kernels.outer_product.products import best_product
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
from graven_graph import Constant, ops

_SHORTEST_RUN = 16
_TOTALS = 8
_MOST_OUTPUTS_OF_ONE_PIXEL = 32
_INPUTS_PER_OUTPUT = 32
"""Summing the lanes of an output costs as much as this many products."""
_INTEGER_INPUTS_PER_OUTPUT, _SHORTEST_INTEGER_RUN = 16, 64
"""An outer product of one pixel waits about a cycle for each input. This takes 16 to finish each output."""


class FewOutputsPlan(Plan):
    """A step takes `span` products of each sum."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        decline_other_operands(problem, goal.vectors)
        self._contraction, self._runs = contraction, runs = problem.contraction, window_runs(problem)
        conv = contraction.conv
        self._product = product = best_product(
            goal.vectors, conv.source.dtype, contraction.weights.dtype, contraction.sum_type
        )
        self._run_length = contraction.terms // math.prod(runs)
        self._span = lanes_within(self._run_length, goal.vectors.words * product.depth)
        self._words = product.total.with_lanes(self._span // product.depth)
        self._operands = product.operand.with_lanes(self._words.lanes)
        bands = Bands(problem.geometry, goal, BandFormat(product.inputs, product.input_offset))
        self._shape = cheapest_shape(
            bands.height, bands.width, contraction.outputs, partial(_cycles, goal.vectors.registers)
        )
        self._bands = bands.for_tiles(self._shape, goal.vectors.caches[0], problem.tasks)
        self._band = self._bands.scratch
        self.scratch = [self._band] if self._band else []

    @cached_property
    def _weights(self) -> Constant:
        given, stored = self._contraction.conv.weights, self._contraction.weights
        return given if isinstance(given, Constant) and given.dtype.is_float else stored.packed(stored.words)

    @cached_property
    def _corrections(self) -> Constant:
        """For each output, what cancels the offset that the instruction needs added to the inputs."""
        sums = self._weights.data.sum((1, 2, 3), np.int32)
        return ops.table("correction", sums * np.int32(-self._product.input_offset))

    def write(self, job: Job) -> None:
        builder, contraction, length, span = job.builder, self._contraction, self._run_length, self._span
        stored, rest = vector_buffer(job, self._weights, self._product.total), length % span
        with self._bands.sweep(job, self._band) as band:
            for part in split(contraction.outputs, self._shape.vectors):
                with (
                    each_block(builder, part, 1) as (_, block),
                    tiles(job, band.plane, self._shape, block) as tile,
                ):
                    window = self._bands.window(job, band, tile, ir.as_index(0))
                    weights = builder.pointer("weights", stored, block.first * contraction.terms)
                    initial = [self._initial_total(job, block.first + ahead) for ahead in block.offsets]
                    sums = tile.start(initial, contraction.terms)
                    with builder.loops(self._runs, "tap") as tap:
                        run = builder.pointer("run", window, self._bands.tap_offset(*tap))
                        with sums.loop(length - rest, "k", step=span) as k:
                            self._add_products(builder, tile, run, weights, k, 0)
                        if rest:
                            self._add_products(builder, tile, run, weights, length - span, span - rest)
                        builder.advance(weights, length)
                    tile.finish(partial(combine_lanes, operator.add))

    def _initial_total(self, job: Job, output: ir.Expr) -> ir.Expr:
        if not self._product.input_offset:
            return ir.const(0, self._words)
        zeros = [ir.as_index(0)] * (self._words.lanes - 1)
        return ir.vector([job.element(self._corrections, [output]), *zeros])

    def _add_products(
        self,
        builder: ir.Builder,
        tile: VectorTile,
        run: ir.Buffer,
        weights: ir.Buffer,
        at: ir.Expr | int,
        skipped: int,
    ) -> None:
        """A last vector overlaps the one before, so its first `skipped` products must not count.

        Their integer weights become zeros. Floats keep their totals instead, since an input may be infinite.
        """
        product, span, held = self._product, self._span, []
        for output in tile.block.offsets:
            own = weights.load(at + output * self._contraction.terms, weights.dtype.with_lanes(span))
            own = own.cast(product.weights)
            if skipped and product.total.is_integer:
                own &= ir.vector([ir.const(-(each >= skipped), product.weights) for each in range(span)])
            held.append(builder.let("weight", ir.bitcast(own, self._operands)))
        lane = ir.lane_variable(span)
        for pixel, totals in tile.totals.items():
            value = builder.let("value", run.load(self._bands.pixel_offset(*pixel) + at, self._operands))
            for weight, total in zip(held, totals, strict=True):
                added = product.add(value, weight, total)
                if product.total.is_float:
                    added = ir.select(ir.vectorize(lane >= skipped, lane), added, total)
                builder.assign(total, added)


def _cycles(registers: int, shape: TileShape) -> float:
    pixels = shape.rows * shape.columns
    fits = pixels * shape.vectors <= min(_TOTALS, registers - 2)
    return _TOTALS + pixels + shape.vectors if fits else math.inf


def _has_few_outputs(problem: Problem, goal: Goal) -> bool:
    if not problem.is_convolution:
        return False
    contraction, conv = problem.contraction, problem.contraction.conv
    if contraction.kind != "dense":
        return False
    if conv.dtype.is_integer:
        return not goal.vectors.is_in_order and _has_few_integer_outputs(problem)
    if not (isinstance(conv.weights, Constant) and conv.dtype == ir.FLOAT32):
        return False
    most = _MOST_OUTPUTS_OF_ONE_PIXEL if contraction.pixels == 1 else FEWEST_LANES - 1
    fewest = max(
        _INPUTS_PER_OUTPUT * min(contraction.outputs, 2), _SHORTEST_RUN * math.prod(window_runs(problem))
    )
    return contraction.outputs <= most and contraction.terms >= fewest


def _has_few_integer_outputs(problem: Problem) -> bool:
    contraction = problem.contraction
    fewest = _INTEGER_INPUTS_PER_OUTPUT * contraction.outputs + _SHORTEST_INTEGER_RUN * math.prod(
        window_runs(problem)
    )
    return (
        contraction.pixels == 1
        and contraction.outputs <= _MOST_OUTPUTS_OF_ONE_PIXEL
        and contraction.terms >= fewest
        and contraction.has_known_weights
        and contraction.weights.model_bits >= 8
        and contraction.sum_type == ir.INT32
    )


KERNEL = Kernel("outer_product.few_outputs", _has_few_outputs, FewOutputsPlan, is_large=True)
