"""Products of two computed matrices, as in attention."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import open_lanes, widest_within, widths_for, write_run
from graven_compiler.kernels.loops import ceil_div, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.outer_product.products import (
    add_products,
    best_product,
    best_shape,
    plain_product,
)
from graven_compiler.kernels.outer_product.tiles import Block, Plane, each_block, lanes_of, tiles
from graven_compiler.kernels.outer_product.weights import decline_unless_lanes_hold
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_graph import Layer, MatMul, Transpose, Value


class MatrixProductPlan(Plan):
    """The right operand may be any view, so each block of its columns is first copied into scratch.

    Where the unit can, integers of up to 16 bits are multiplied in pairs. A word of that copy then holds two
    terms of a column, and each tile's rows are copied too, as int16. Transposed columns, as keys are, are
    first copied like rows, so that whole words are gathered.
    """

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor, self._unit = anchor, unit = problem.layer.anchor_as(MatMul), goal.vectors
        decline_unless(anchor.dtype in (ir.FLOAT32, ir.INT32), f"it has no form for sums of {anchor.dtype}")
        decline_unless_lanes_hold(unit, anchor.dtype)
        (_, rows, columns), self._depth = anchor.shape, anchor.left.shape[2]
        are_narrow = all(each.dtype in (ir.INT8, ir.UINT8, ir.INT16) for each in anchor.operands)
        self._product = plain_product(anchor.dtype)
        if are_narrow:
            self._product = best_product(unit, ir.INT16, ir.INT16, anchor.dtype, depth=2)
        self._steps = ceil_div(self._depth, self._product.depth)
        self._shape = best_shape(unit, self._product, (rows, 1), columns, self._steps)
        self._parts = split(columns, self._shape.vectors * unit.words)
        self._row_widths, self._column_widths = (
            widths_for(goal, problem.layer, parts_of(problem.layer, each)) for each in anchor.operands
        )
        pitch = self._shape.vectors * lanes_of(self._parts[0], unit.words)
        self._columns = Scratch("columns", anchor.dtype, self._steps * pitch, unit.alignment)
        self._rows = Scratch("rows", ir.INT16, self._shape.rows * 2 * self._steps, unit.alignment)
        self._has_pairs = self._product.depth == 2
        self.scratch = [self._columns, self._rows] if self._has_pairs else [self._columns]
        self._pairs = Scratch("pairs", ir.INT16, pitch * self._depth, unit.alignment)
        if self._has_pairs and self._depth % 2 == 0 and _is_transposed(problem.layer, anchor.right):
            self.scratch = [*self.scratch, self._pairs]

    def write(self, job: Job) -> None:
        columns = job.reserve(self._columns)
        blocks = sum(part.number for part in self._parts)
        with (
            job.tasks.loops(self._anchor.shape[:1], "batch", inner=blocks) as (batch,),
            job.tasks.share(blocks) as share,
        ):
            for part, own in share.of_parts(self._parts):
                with each_block(job.builder, part, lanes_of(part, self._unit.words), share=own) as (_, block):
                    self._copy_columns(job, batch, block, columns)
                    self._multiply(job, batch, block, columns)

    def _copy_columns(self, job: Job, batch: ir.Expr, block: Block, columns: ir.Buffer) -> None:
        pairs = job.reserve(self._pairs) if self._pairs in self.scratch else None
        if pairs is not None:
            right = partial(job.element, self._anchor.right)
            self._copy_terms(
                job, pairs, block.width, self._column_widths, lambda x, k: right([batch, k, block.first + x])
            )

        def word(step: ir.Expr, terms: int, offset: int, at: ir.Expr) -> ir.Expr:
            x, k = ir.minimum(offset + at, block.width - 1), step * self._product.depth
            if pairs is not None:
                return pairs.load(x * self._depth + k, ir.INT32)
            low, *high = (
                job.element(self._anchor.right, [batch, k + term, block.first + x]).cast(self._anchor.dtype)
                for term in range(terms)
            )
            if not self._has_pairs:
                return low
            return low & 0xFFFF | high[0] << 16 if high else low & 0xFFFF

        lanes = open_lanes(job, widest_within(self._column_widths, block.lanes))
        for first, number, terms in split(self._depth, self._product.depth):
            start = first // self._product.depth
            with job.builder.loop(start + number, "k", start=start) as step:
                for vector, offset in enumerate(block.offsets):
                    position = (step * len(block.offsets) + vector) * block.lanes
                    write_run(lanes, columns, position, block.lanes, partial(word, step, terms, offset))

    def _copy_terms(
        self,
        job: Job,
        to: ir.Buffer,
        count: int,
        widths: Sequence[int],
        element: Callable[[ir.Expr, ir.Expr], ir.Expr],
    ) -> None:
        """Copies the terms of some rows or columns side by side, as int16.

        The term that completes an odd row is never written: its partner in each column is zero.
        """
        lanes = open_lanes(job, widest_within(widths, self._depth))
        with job.builder.loop(count, "line") as line:
            write_run(
                lanes, to, line * 2 * self._steps, self._depth, lambda k: element(line, k).cast(ir.INT16)
            )

    def _multiply(self, job: Job, batch: ir.Expr, block: Block, columns: ir.Buffer) -> None:
        anchor, count, product = self._anchor, len(block.offsets), self._product
        words = anchor.dtype.with_lanes(block.lanes)
        with tiles(job, Plane(anchor.shape[1], 1, lambda y, _: [batch, y]), self._shape, block) as tile:
            if self._has_pairs:
                left, rows = partial(job.element, anchor.left), job.reserve(self._rows)
                self._copy_terms(
                    job, rows, tile.shape.rows, self._row_widths, lambda y, k: left([batch, tile.top + y, k])
                )
            sums = tile.start([ir.const(0, words)] * count, self._depth)
            with sums.loop(self._steps, "k") as k:

                def inputs(y: int, _: int) -> ir.Expr:
                    if self._has_pairs:
                        return job.reserve(self._rows).load(2 * (y * self._steps + k), ir.INT32)
                    return job.element(anchor.left, [batch, tile.top + y, k]).cast(anchor.dtype)

                of = product.weights.with_lanes(block.lanes * product.depth)
                loads = (columns.load((k * count + vector) * block.lanes, words) for vector in range(count))
                add_products(job.builder, product, tile, inputs, [ir.bitcast(each, of) for each in loads])
            tile.finish()


def _is_transposed(layer: Layer, matrix: Value) -> bool:
    return any(
        isinstance(each, Transpose) and each.axes[-2:-1] == (each.rank - 1,)
        for each in parts_of(layer, matrix)
    )


def _is_matrix_product(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, MatMul) and not problem.is_empty


KERNEL = Kernel("outer_product.matrix_product", _is_matrix_product, MatrixProductPlan, is_large=True)
