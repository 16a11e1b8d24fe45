"""Products with a banded matrix: a short dot product for each output, in any number of lanes."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.combining import Totals
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import (
    FEWEST_LANES,
    SCALAR,
    combine_lanes,
    open_lanes,
    widest_within,
    widths_for,
)
from graven_compiler.kernels.loops import pieces, round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.options import Optimize
from graven_graph import BandedProduct, Constant, Index, ops

_ROWS_TOGETHER = 4
"""They share the bounds, the loop and the weights of each band."""


class BandedPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal, width: int = 1) -> None:
        self._anchor = anchor = problem.layer.anchor_as(BandedProduct)
        rows = 1 if goal.optimize is Optimize.SIZE else problem.rows_per_call or anchor.shape[1]
        self._width, self._rows = width, min(rows, _ROWS_TOGETHER)
        self.scratch = [Scratch("totals", anchor.dtype, self._rows * anchor.shape[3])]

    def write(self, job: Job) -> None:
        builder, totals = job.builder, job.reserve(self.scratch[0])
        batches, rows, columns, outputs = job.call_shape(self._anchor.shape)
        tables = _in_whole_vectors(self._anchor, self._width)
        with builder.loops([batches, columns]) as (batch, column):
            for first, count in pieces(builder, rows, self._rows, "row"):
                top = job.first_row + first
                self._multiply(job, [[batch, top + row, column] for row in range(count)], *tables)
                with builder.loop(count, "below") as row:
                    index = [batch, top + row, column, ir.as_index(0)]
                    EpilogueWriter(job).from_memory(totals, row * outputs, index, outputs)

    def _multiply(self, job: Job, pixels: Sequence[Index], bands: Constant, weights: Constant) -> None:
        anchor, builder, lanes = self._anchor, job.builder, open_lanes(job, self._width)
        source, bounds, longest = job.tensor(anchor.source), job.tensor(bands), int(bands.data[:, 1].max())
        vectors = [builder.pointer("inputs", source.buffer, source.offset([*pixel, 0])) for pixel in pixels]
        factors = builder.pointer("factors", job.tensor(weights).buffer)
        with builder.loop(anchor.shape[3], "band") as band:
            start, length = (
                builder.let("start", bounds[band, 0].cast(ir.INT32)),
                ir.Var(ir.INT32, "length", (0, longest)),
            )
            builder.emit(ir.Let(length, bounds[band, 1].cast(ir.INT32)))
            totals = Totals(lanes, len(pixels), "add", longest)
            with totals.sums.loop(length, "k", step=lanes.width) as k:
                weight = builder.let("weight", lanes.vector(factors[k + lanes.lane].cast(anchor.dtype)))
                for total, inputs in zip(totals.vectors, vectors, strict=True):
                    term = lanes.vector(inputs[start + k + lanes.lane].cast(anchor.dtype))
                    builder.assign(total, ir.multiply_add(term, weight, total))
            totals.sums.finish()
            builder.advance(factors, length)
            for row, total in enumerate(totals.vectors):
                position = row * anchor.shape[3] + band
                builder.store(job.reserve(self.scratch[0]), position, combine_lanes(operator.add, total))


def _in_whole_vectors(product: BandedProduct, width: int) -> tuple[Constant, Constant]:
    """The start and length of each band, and all the weights. A band grows by zeros, inside the source."""
    inputs, given = product.source.shape[-1], ops.constant_value(product.weights)
    bands, weights = [], []
    for start, length, offset in zip(product.starts, product.widths, product.offsets, strict=True):
        grown = round_up(length, width)
        before = max(start + grown - inputs, 0)
        bands.append((start - before, grown))
        weights.append(np.pad(given[offset : offset + length], (before, grown - length - before)))
    stored = Constant(np.concatenate(weights), product.weights.dtype, name=product.weights.name)
    return ops.table("bands", bands, ir.UINT16 if inputs < 1 << 16 else ir.INT32), stored


def _is_banded(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, BandedProduct)


def _lanes_for(problem: Problem, goal: Goal) -> int:
    """The most that the average band fills, and that the widest still fits the source in."""
    anchor = problem.layer.anchor_as(BandedProduct)
    widths: Sequence[int] = SCALAR
    if anchor.weights.size >= FEWEST_LANES * len(anchor.widths):
        parts = [anchor.source, anchor.weights, anchor]
        widths = min(
            (widths_for(goal, problem.layer, [part], part, or_decline=True) for part in parts), key=len
        )
    fitting = [width for width in widths if round_up(max(anchor.widths), width) <= anchor.source.shape[-1]]
    return widest_within(fitting, min(anchor.weights.size // len(anchor.widths), goal.vectors.words))


IN_LANES = Kernel(
    "lanes.banded",
    lambda problem, goal: _is_banded(problem, goal) and _lanes_for(problem, goal) > 1,
    lambda problem, goal: BandedPlan(problem, goal, _lanes_for(problem, goal)),
    is_large=True,
)
GENERIC = Kernel("generic.banded", _is_banded, BandedPlan)
