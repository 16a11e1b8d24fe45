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
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_graph import BandedProduct, Constant, ops


class BandedPlan(Plan):
    def __init__(self, problem: Problem, _: Goal, width: int = 1) -> None:
        self._anchor = anchor = problem.layer.anchor_as(BandedProduct)
        self._width = width
        self.scratch = [Scratch("totals", anchor.dtype, anchor.shape[-1])]

    def write(self, job: Job) -> None:
        anchor, builder, lanes = self._anchor, job.builder, open_lanes(job, self._width)
        source, totals = job.tensor(anchor.source), job.reserve(self.scratch[0])
        bands, weights = _in_whole_vectors(anchor, self._width)
        longest, bounds = int(bands.data[:, 1].max()), job.tensor(bands)
        with job.loops(anchor.shape[:-1]) as pixel:
            factors = builder.pointer("factors", job.tensor(weights).buffer)
            with builder.loop(anchor.shape[-1], "band") as band:
                start, length = (bounds[band, part].cast(ir.INT32) for part in range(2))
                inputs = builder.pointer("inputs", source.buffer, source.offset([*pixel, 0]) + start)
                stop = ir.Var(ir.INT32, "length", (0, longest))
                builder.emit(ir.Let(stop, length))
                total = Totals(lanes, 1, "add", longest)
                with total.sums.loop(stop, "k", step=lanes.width) as k:
                    total.include(
                        lambda lane: (
                            inputs[k + lane].cast(anchor.dtype) * factors[k + lane].cast(anchor.dtype)
                        )
                    )
                total.sums.finish()
                builder.advance(factors, stop)
                builder.store(totals, band, combine_lanes(operator.add, total.vectors[0]))
            EpilogueWriter(job).from_memory(
                totals, ir.as_index(0), [*pixel, ir.as_index(0)], anchor.shape[-1]
            )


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
