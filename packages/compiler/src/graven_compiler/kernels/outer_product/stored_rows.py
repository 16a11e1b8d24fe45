"""Products with a constant matrix that is stored with a row for each output, as a tied embedding is.

The lanes run along those rows, so the matrix is read where it lies, in order, and is never copied.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import combine_lanes, open_lanes, widths_for
from graven_compiler.kernels.long_sums import RegisterSums, block_length
from graven_compiler.kernels.loops import even_share, pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.products import best_product, plain_product
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_graph import Constant, MatMul, Transpose, ops
from graven_runtime import DataType

_OUTPUTS = 4
"""In one tile."""
_FEW_ROWS = 3


class StoredRowsPlan(Plan):
    """A step takes `span` products of each sum. Those that fill no whole step are added in scalars."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(MatMul)
        unit = goal.vectors
        decline_unless(anchor.dtype in (ir.FLOAT32, ir.INT32), f"it has no form for sums of {anchor.dtype}")
        parts = [part for factor in anchor.operands for part in parts_of(problem.layer, factor)]
        widths = widths_for(goal, problem.layer, list(dict.fromkeys(parts)), or_decline=True)
        self._product = plain_product(anchor.dtype)
        if all(part.dtype.bits <= 16 for part in parts):
            self._product = best_product(unit, anchor.left.dtype, anchor.right.dtype, anchor.dtype)
        depth = anchor.left.shape[2]
        spans = [each * self._product.depth for each in widths if 1 < each <= unit.words]
        decline_unless(spans and spans[-1] <= depth, "its rows fill no vector")
        self._span = min((span for span in spans if span <= depth), key=lambda span: sum(divmod(depth, span)))
        self._in_vectors = depth - depth % self._span
        # Each row of the tile takes a register for its inputs, and one for each output. One holds weights.
        self._rows = even_share(anchor.shape[1], (unit.registers - 1) // (_OUTPUTS + 1))

    @cached_property
    def _corrections(self) -> Constant:
        """For each output, what cancels the offset that the instruction needs added to the inputs."""
        weights = ops.constant_value(self._anchor.right)[:, : self._in_vectors]
        return ops.table("correction", weights.sum(1, np.int32) * np.int32(-self._product.input_offset))

    def write(self, job: Job) -> None:
        anchor, builder = self._anchor, job.builder
        held = builder.array("totals", anchor.dtype, self._rows * _OUTPUTS)
        with builder.loop(anchor.shape[0], "batch") as batch:
            for first, width in job.tasks.pieces(anchor.shape[2], _OUTPUTS, "first"):
                for top, height in pieces(builder, anchor.shape[1], self._rows, "top"):
                    for position, total in enumerate(self._tile(job, [batch, top, first], height, width)):
                        builder.store(held, position, combine_lanes(operator.add, total))
                    with builder.loop(height, "down") as down:
                        self._finish(
                            job,
                            builder.pointer("sums", held, down * width),
                            [batch, top + down, first],
                            width,
                        )

    def _tile(self, job: Job, corner: list[ir.Expr], height: int, width: int) -> list[ir.Var]:
        """Row by row, the vectors whose lanes add up to the sums over all the whole steps."""
        anchor, builder, product, (batch, top, first) = self._anchor, job.builder, self._product, corner
        lanes, words = open_lanes(job, self._span), anchor.dtype.with_lanes(self._span // product.depth)
        totals = [builder.variable("total", ir.const(0, words)) for _ in range(height * width)]
        sums = RegisterSums(builder, totals, block_length(anchor.dtype, self._in_vectors, of_products=True))

        def loaded(name: str, element: ir.Expr, of: DataType, offset: int = 0) -> ir.Expr:
            vector = lanes.vector(element.cast(of))
            return builder.let(
                name,
                ir.bitcast(vector + offset if offset else vector, product.operand.with_lanes(words.lanes)),
            )

        with sums.loop(self._in_vectors, "k", step=self._span) as start:
            k = start + lanes.lane
            rows = (job.element(anchor.left, [batch, top + y, k]) for y in range(height))
            inputs = [loaded("input", each, product.inputs, product.input_offset) for each in rows]
            for x in range(width):
                weight = loaded("weight", job.element(anchor.right, [batch, k, first + x]), product.weights)
                for value, total in zip(inputs, totals[x::width], strict=True):
                    builder.assign(total, product.add(value, weight, total))
        sums.finish()
        return totals

    def _finish(self, job: Job, sums: ir.Buffer, index: list[ir.Expr], width: int) -> None:
        """Completes the sums of `width` outputs of one row, and runs the epilogue."""
        anchor, builder, (batch, row, first) = self._anchor, job.builder, index
        if self._product.input_offset:
            with builder.loop(width, "x") as x:
                builder.store(sums, x, sums[x] + job.element(self._corrections, [batch, first + x]))
        with (
            builder.loop(width, "x") as x,
            builder.loop(anchor.left.shape[2], "k", start=self._in_vectors) as k,
        ):
            left = job.element(anchor.left, [batch, row, k]).cast(anchor.dtype)
            right = job.element(anchor.right, [batch, k, first + x]).cast(anchor.dtype)
            builder.store(sums, x, sums[x] + left * right)
        EpilogueWriter(job).from_memory(sums, ir.as_index(0), index, width)


def _has_stored_rows(problem: Problem, _: Goal) -> bool:
    anchor = problem.anchor
    if not isinstance(anchor, MatMul) or problem.is_empty or not problem.layer.is_known(anchor.right):
        return False
    return any(isinstance(part, Transpose) for part in parts_of(problem.layer, anchor.right))


def _has_few_float_rows(problem: Problem, goal: Goal) -> bool:
    return (
        _has_stored_rows(problem, goal)
        and problem.anchor.dtype.is_float
        and problem.anchor.shape[1] <= _FEW_ROWS
    )


KERNEL = Kernel("outer_product.stored_rows", _has_stored_rows, StoredRowsPlan, is_large=True)
FOR_FEW_FLOAT_ROWS = replace(KERNEL, is_for=_has_few_float_rows)
"""For a machine whose own product is faster once several rows share its copy of the matrix."""
