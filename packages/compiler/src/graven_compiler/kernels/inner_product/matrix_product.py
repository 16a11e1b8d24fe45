"""Products of two computed matrices, as in attention, by the tiles of a convolution.

Either operand may be any view or map. So a block of the right one's columns is copied into the order of a
tile's weights, and a strip of the left one's rows into that of its windows.
"""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.inner_product.assembly import LANES, VECTOR_BYTES
from graven_compiler.kernels.inner_product.copying import fill, fillable_scratch
from graven_compiler.kernels.inner_product.dot_products import DotTile
from graven_compiler.kernels.inner_product.float_products import FloatTile
from graven_compiler.kernels.inner_product.im2col import room_for
from graven_compiler.kernels.inner_product.tiles import WIDEST_PITCH, AssemblyTile, Spacing, strip_function
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import Lanes, open_lanes, widths_for, write_run
from graven_compiler.kernels.long_sums import block_length
from graven_compiler.kernels.loops import cover, even_share, pieces, round_up, split
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_graph import Constant, MatMul, Transpose, Value
from graven_runtime import DataType

_LONGEST_ROW = 2048
"""In bytes. Scratch holds at least a tile's rows and columns."""


def _operand_type(operand: Value) -> DataType:
    of = next((of for of in (ir.INT8, ir.INT16) if ir.fits(ir.type_limits(operand.dtype), of)), None)
    decline_unless(of, f"it has no form for factors of {operand.dtype}")
    return of or ir.INT16


def _tile(anchor: MatMul, goal: Goal) -> AssemblyTile:
    (_, rows, columns), depth = anchor.shape, anchor.left.shape[2]
    decline_unless(anchor.dtype in (ir.INT32, ir.FLOAT32), f"it has no form for sums of {anchor.dtype}")
    decline_unless(min(depth, columns) >= LANES, f"its right factor has fewer than {LANES} rows or columns")
    if anchor.dtype.is_float:
        decline_unless(goal.vectors.has_floats, "the machine has no vectors of floats")
        return FloatTile.best(depth, rows, columns, ir.FLOAT32)
    left, right = _operand_type(anchor.left), _operand_type(anchor.right)
    return DotTile.best(round_up(depth, VECTOR_BYTES // max(left.bytes, right.bytes)), rows, left, right)


class MatrixProductPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(MatMul)
        self._tile = tile = _tile(anchor, goal)
        is_short = tile.window_bytes <= _LONGEST_ROW and not block_length(anchor.dtype, tile.length)
        decline_unless(is_short, "its rows are too long to copy")
        room, multiple = room_for(goal), max(tile.channels, LANES)
        column_bytes = tile.length * tile.weights.bytes
        widest = min(2 * room // column_bytes, WIDEST_PITCH)
        self._pitch = even_share(round_up(anchor.shape[2], multiple), widest, multiple)
        self._pixels = even_share(
            anchor.shape[1], room // max(tile.window_bytes, 4 * self._pitch), tile.pixels
        )
        self._columns = fillable_scratch("columns", self._pitch * column_bytes)
        self._rows = Scratch("rows", tile.inputs, self._pixels * tile.length, VECTOR_BYTES)
        self._sums = Scratch("sums", tile.total, self._pixels * self._pitch, VECTOR_BYTES)
        self.scratch = [self._columns, self._rows, self._sums]

    def write(self, job: Job) -> None:
        builder, tile, (batches, height, width) = job.builder, self._tile, self._anchor.shape
        rows, sums = job.reserve(self._rows), job.reserve(self._sums)
        # The zeros stay where a column is shorter than whole vectors.
        fill(builder, job.reserve(self._columns), self._columns.bytes, 0, ir.INT8)
        columns = builder.pointer("weights", job.reserve(self._columns), of=tile.weights)
        multiply = strip_function(tile, Spacing(tile.window_bytes, self._pitch), height % tile.pixels)
        copy_columns = self._copy_float_columns if tile.total.is_float else self._copy_integer_columns
        with builder.loop(batches, "batch") as batch:
            for left, count in pieces(builder, width, self._pitch, "left"):
                copy_columns(job, columns, batch, left, count)
                with builder.loop(height, "top", step=self._pixels) as top:
                    pixels = builder.let("pixels", ir.minimum(height - top, self._pixels))
                    self._copy_rows(job, batch, top, pixels)
                    rounds = round_up(count, tile.channels) // tile.channels
                    builder.invoke(multiply, sums, rows, columns, pixels, rounds)
                    for ahead, lanes in pieces(builder, count, LANES, "column"):
                        index = partial(_index, batch, top, left + ahead)
                        totals = builder.pointer("sums", sums, ahead)
                        EpilogueWriter(job).in_turns(totals, self._pitch, pixels, index, lanes)

    def _copy_rows(self, job: Job, batch: ir.Expr, top: ir.Expr, pixels: ir.Expr) -> None:
        left, tile, height = self._anchor.left, self._tile, self._anchor.shape[1]
        lanes, rows = _lanes_for(job, left, left.shape[2]), job.reserve(self._rows)
        with job.builder.loop(pixels, "row") as row:
            y = job.builder.let("y", ir.minimum(top + row, height - 1))

            def element(k: ir.Expr) -> ir.Expr:
                return job.element(left, [batch, y, k]).cast(tile.inputs)

            write_run(lanes, rows, row * tile.length, left.shape[2], element, 2)

    def _right(self, job: Job, batch: ir.Expr, k: ir.Expr, column: ir.Expr) -> ir.Expr:
        return job.element(self._anchor.right, [batch, k, column]).cast(self._tile.weights)

    def _copy_float_columns(self, job: Job, to: ir.Buffer, batch: ir.Expr, left: ir.Expr, count: int) -> None:
        """By round, row and channel."""
        tile = self._tile
        for first, channels in pieces(job.builder, count, tile.channels, "round"):
            lanes = _lanes_for(job, self._anchor.right, channels)
            with lanes.loop(tile.length, "k") as k:
                for ahead in cover(channels, lanes.width):
                    element = self._right(job, batch, k, left + first + ahead + lanes.lane)
                    lanes.store(to, first * tile.length + k * tile.channels + ahead, lanes.vector(element))

    def _copy_integer_columns(
        self, job: Job, to: ir.Buffer, batch: ir.Expr, left: ir.Expr, count: int
    ) -> None:
        """By round, vector, channel and lane."""
        builder, tile, right = job.builder, self._tile, self._anchor.right
        length = VECTOR_BYTES // max(tile.inputs.bytes, tile.weights.bytes)
        with builder.loop(count, "column") as column:
            channel = column % tile.channels
            start = builder.let("start", (column - channel) * tile.length + channel * length)
            for first, vectors, taken in split(right.shape[1], length):
                lanes = _lanes_for(job, right, taken)
                if taken == VECTOR_BYTES and _is_stored_by_column(right):
                    lanes = open_lanes(job, VECTOR_BYTES)
                with lanes.loop(vectors, "vector") as vector:
                    k = first + vector * length
                    for ahead in cover(taken, lanes.width):
                        element = self._right(job, batch, k + ahead + lanes.lane, left + column)
                        lanes.store(to, start + k * tile.channels + ahead, lanes.vector(element))


def _index(batch: ir.Expr, top: ir.Expr, column: ir.Expr, row: ir.Expr) -> list[ir.Expr]:
    return [batch, top + row, column]


def _is_stored_by_column(right: Value) -> bool:
    """Whether it is a constant with each column in one piece, as a tied embedding is."""
    return isinstance(right, Transpose) and isinstance(right.source, Constant) and right.axes == (0, 2, 1)


def _lanes_for(job: Job, operand: Value, count: int) -> Lanes:
    widths = widths_for(job.goal, job.layer, parts_of(job.layer, operand))
    return open_lanes(job, LANES if LANES in widths and count >= LANES else 1)


def _is_matrix_product(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, MatMul) and not problem.is_empty


KERNEL = Kernel("inner_product.matrix_product", _is_matrix_product, MatrixProductPlan, is_large=True)
