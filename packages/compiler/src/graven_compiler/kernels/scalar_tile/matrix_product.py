"""Products of two computed matrices, as in attention, with a tile of sums in registers."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import RegisterSums, block_length
from graven_compiler.kernels.loops import ceil_div, pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.scalar_tile.paired_product import PairedProductPlan, gains_from_pairs
from graven_compiler.kernels.scalar_tile.tiles import multiply_into
from graven_compiler.kernels.scalar_tile.tiling import FEW_REGISTERS
from graven_graph import MatMul

_TILES = {ir.FLOAT32: (4, 4), ir.INT32: (2, 3), ir.INT64: (2, 2)}
"""Rows and columns, by the type of the sums."""


class MatrixProductPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(MatMul)
        has_form = anchor.dtype in _TILES
        decline_unless(has_form, f"it has no form for sums of {anchor.dtype}")
        decline_unless(
            anchor.dtype.is_integer or goal.scalars.has_floats, "the machine has no floating-point unit"
        )
        decline_unless(goal.scalars.registers > FEW_REGISTERS, "the machine has too few registers for a tile")

    def write(self, job: Job) -> None:
        anchor, builder = self._anchor, job.builder
        tallest, widest = _TILES[anchor.dtype]
        if anchor.shape[1] == 1 and anchor.dtype.is_float:
            tallest, widest = 1, 16
        held = builder.array("totals", anchor.dtype, tallest * widest)
        with job.tasks.loops(anchor.shape[:1], "batch", inner=ceil_div(anchor.shape[1], tallest)) as (batch,):
            for top, height in job.tasks.pieces(anchor.shape[1], tallest, "top"):
                for left, width in pieces(builder, anchor.shape[2], widest, "left"):
                    for position, total in enumerate(self._tile(job, [batch, top, left], height, width)):
                        builder.store(held, position, total)
                    with builder.loops([height, width]) as (down, across):
                        job.finish_element([batch, top + down, left + across], held[down * width + across])

    def _tile(self, job: Job, corner: list[ir.Expr], height: int, width: int) -> list[ir.Var]:
        """The sums of a tile, row by row."""
        anchor, builder, (batch, top, left) = self._anchor, job.builder, corner
        depth, is_pinned = anchor.left.shape[2], not job.goal.scalars.is_plain_c
        totals = [builder.variable("total", ir.const(0, anchor.dtype)) for _ in range(height * width)]
        sums = RegisterSums(builder, totals, block_length(anchor.dtype, depth, of_products=True))
        with sums.loop(depth, "k") as k:
            rows = [builder.let("a", job.element(anchor.left, [batch, top + y, k])) for y in range(height)]
            for x in range(width):
                column = builder.let("b", job.element(anchor.right, [batch, k, left + x]))
                for y, row in enumerate(rows):
                    multiply_into(builder, totals[y * width + x], row, column, is_pinned=is_pinned)
        sums.finish()
        return totals


def _is_matrix_product(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, MatMul) and not problem.is_empty


def _plan(problem: Problem, goal: Goal) -> Plan:
    is_paired = goal.scalars.has_dual_multiply and gains_from_pairs(problem.layer.anchor_as(MatMul), goal)
    return (PairedProductPlan if is_paired else MatrixProductPlan)(problem, goal)


KERNEL = Kernel("scalar_tile.matrix_product", _is_matrix_product, _plan, is_large=True)
