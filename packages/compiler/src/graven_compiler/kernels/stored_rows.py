"""Products with a constant matrix that is stored with a row for each output, as a tied embedding is.

The lanes run along those rows, so the matrix is read where it lies, in order, and is never copied.
"""

from __future__ import annotations

import operator

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import combine_lanes, open_lanes, widest_within, widths_for
from graven_compiler.kernels.long_sums import RegisterSums, block_length
from graven_compiler.kernels.loops import even_share, pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_graph import MatMul, Transpose

_OUTPUTS = 4
"""In one tile."""


class StoredRowsPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(MatMul)
        decline_unless(anchor.dtype in (ir.FLOAT32, ir.INT32), f"it has no form for sums of {anchor.dtype}")
        parts = [part for factor in anchor.operands for part in parts_of(problem.layer, factor)]
        widths = widths_for(goal, problem.layer, list(dict.fromkeys(parts)), or_decline=True)
        self._depth = anchor.left.shape[2]
        self._lanes = widest_within(widths, min(self._depth, goal.vectors.words))
        decline_unless(self._lanes > 1, "its rows fill no vector")
        # Each row of the tile takes a register for its inputs, and one for each output. One holds weights.
        self._rows = even_share(anchor.shape[1], (goal.vectors.registers - 1) // (_OUTPUTS + 1))

    def write(self, job: Job) -> None:
        anchor, builder = self._anchor, job.builder
        held = builder.array("totals", anchor.dtype, self._rows * _OUTPUTS)
        with builder.loop(anchor.shape[0], "batch") as batch:
            for first, width in pieces(builder, anchor.shape[2], _OUTPUTS, "first"):
                for top, height in pieces(builder, anchor.shape[1], self._rows, "top"):
                    for position, total in enumerate(self._tile(job, [batch, top, first], height, width)):
                        builder.store(held, position, combine_lanes(operator.add, total))
                    with builder.loops([height, width]) as (down, across):
                        self._finish(job, [batch, top + down, first + across], held[down * width + across])

    def _tile(self, job: Job, corner: list[ir.Expr], height: int, width: int) -> list[ir.Var]:
        """Row by row, the vectors whose lanes add up to the sums over all the whole vectors of inputs."""
        anchor, builder, (batch, top, first) = self._anchor, job.builder, corner
        lanes, zero = open_lanes(job, self._lanes), ir.const(0, anchor.dtype.with_lanes(self._lanes))
        totals = [builder.variable("total", zero) for _ in range(height * width)]
        sums = RegisterSums(builder, totals, block_length(anchor.dtype, self._depth, of_products=True))
        with sums.loop(self._depth - self._depth % self._lanes, "k", step=self._lanes) as start:
            k = start + lanes.lane
            rows = (job.element(anchor.left, [batch, top + y, k]) for y in range(height))
            inputs = [builder.let("input", lanes.vector(each.cast(anchor.dtype))) for each in rows]
            for x in range(width):
                element = job.element(anchor.right, [batch, k, first + x]).cast(anchor.dtype)
                weight = builder.let("weight", lanes.vector(element))
                for value, total in zip(inputs, totals[x::width], strict=True):
                    builder.assign(total, ir.multiply_add(value, weight, total))
        sums.finish()
        return totals

    def _finish(self, job: Job, index: list[ir.Expr], total: ir.Expr) -> None:
        """Adds the products that fill no vector."""
        anchor, (batch, row, output) = self._anchor, index
        for k in range(self._depth - self._depth % self._lanes, self._depth):
            left, right = (
                job.element(anchor.left, [batch, row, k]),
                job.element(anchor.right, [batch, k, output]),
            )
            total += left.cast(anchor.dtype) * right.cast(anchor.dtype)
        job.finish_element(index, total)


def _has_stored_rows(problem: Problem, _: Goal) -> bool:
    anchor = problem.anchor
    if not isinstance(anchor, MatMul) or problem.is_empty or not problem.layer.is_known(anchor.right):
        return False
    return any(isinstance(part, Transpose) for part in parts_of(problem.layer, anchor.right))


KERNEL = Kernel("lanes.stored_rows", _has_stored_rows, StoredRowsPlan, is_large=True)
