"""Products of two computed matrices, as in attention."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import open_lanes, widest_within, widths_for, write_run
from graven_compiler.kernels.loops import split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.products import add_products, best_shape, plain_product
from graven_compiler.kernels.outer_product.tiles import Block, Plane, each_block, lanes_of, tiles
from graven_compiler.kernels.outer_product.weights import decline_unless_lanes_hold
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_graph import MatMul


class MatrixProductPlan(Plan):
    """The right operand may be any view, so each block of its columns is first copied into scratch."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor, self._unit = anchor, unit = problem.layer.anchor_as(MatMul), goal.vectors
        decline_unless(anchor.dtype in (ir.FLOAT32, ir.INT32), f"it has no form for sums of {anchor.dtype}")
        decline_unless_lanes_hold(unit, anchor.dtype)
        (_, rows, columns), self._depth = anchor.shape, anchor.left.shape[2]
        self._product = plain_product(anchor.dtype)
        self._shape = best_shape(unit, self._product, (rows, 1), columns, self._depth)
        self._parts = split(columns, self._shape.vectors * unit.words)
        self._copy_widths = widths_for(goal, problem.layer, parts_of(problem.layer, anchor.right))
        pitch = self._shape.vectors * lanes_of(self._parts[0], unit.words)
        self.scratch = [Scratch("columns", anchor.dtype, self._depth * pitch, unit.alignment)]

    def write(self, job: Job) -> None:
        columns = job.reserve(self.scratch[0])
        with job.builder.loop(self._anchor.shape[0], "batch") as batch:
            for part in self._parts:
                with each_block(job.builder, part, lanes_of(part, self._unit.words)) as (_, block):
                    self._copy_columns(job, batch, block, columns)
                    self._multiply(job, batch, block, columns)

    def _copy_columns(self, job: Job, batch: ir.Expr, block: Block, columns: ir.Buffer) -> None:
        def element(k: ir.Expr, offset: int, at: ir.Expr) -> ir.Expr:
            column = block.first + ir.minimum(offset + at, block.width - 1)
            return job.element(self._anchor.right, [batch, k, column]).cast(self._anchor.dtype)

        lanes = open_lanes(job, widest_within(self._copy_widths, block.lanes))
        with job.builder.loop(self._depth, "k") as k:
            for vector, offset in enumerate(block.offsets):
                start = (k * len(block.offsets) + vector) * block.lanes
                write_run(lanes, columns, start, block.lanes, partial(element, k, offset))

    def _multiply(self, job: Job, batch: ir.Expr, block: Block, columns: ir.Buffer) -> None:
        anchor, count = self._anchor, len(block.offsets)
        words = anchor.dtype.with_lanes(block.lanes)
        with tiles(job, Plane(anchor.shape[1], 1, lambda y, _: [batch, y]), self._shape, block) as tile:
            sums = tile.start([ir.const(0, words)] * count, self._depth)
            with sums.loop(self._depth, "k") as k:
                add_products(
                    job.builder,
                    self._product,
                    tile,
                    lambda y, _: job.element(anchor.left, [batch, tile.top + y, k]).cast(anchor.dtype),
                    [columns.load((k * count + vector) * block.lanes, words) for vector in range(count)],
                )
            tile.finish()


def _is_matrix_product(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, MatMul) and not problem.is_empty


KERNEL = Kernel("outer_product.matrix_product", _is_matrix_product, MatrixProductPlan, is_large=True)
