"""Products of two computed integer matrices with a dual multiply.

Each operand is computed once into a panel of int16, in the order of reading. A step reads two terms of each
of four rows `a` to `d`, and of two columns `x` and `y`:

    rows       a0 a1 b0 b1 c0 c1 d0 d1 | a2 a3 b2 b3 c2 c3 d2 d3 | ...
    columns    x0 x1 y0 y1 | x2 x3 y2 y3 | ...        and then the next two columns
"""

from __future__ import annotations

from collections.abc import Callable

import graven_ir as ir
from graven_compiler.kernels.instructions.words import dual_multiply_add, pin
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div, even_share, pieces, round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.options import Optimize
from graven_graph import MatMul

_ROWS, _COLUMNS, _UNROLL = 4, 2, 8
_FEWEST_USES = 4
"""How often each element of a panel must be multiplied to repay its copy."""
_LARGEST_PANEL_BYTES = {Optimize.SPEED: 4096, Optimize.RAM: 1024}
_MOST_COLUMNS = 64
_WORD_BYTES = 4


def _columns_in_panel(product: MatMul, goal: Goal) -> int:
    fitting = _LARGEST_PANEL_BYTES[goal.optimize] // (2 * round_up(product.left.shape[2], 2))
    return min(fitting, _MOST_COLUMNS, product.shape[2])


def gains_from_pairs(product: MatMul, goal: Goal) -> bool:
    are_narrow = all(each.dtype in (ir.INT8, ir.UINT8, ir.INT16) for each in product.operands)
    uses = min(product.shape[1], _columns_in_panel(product, goal))
    return are_narrow and product.dtype == ir.INT32 and uses >= _FEWEST_USES


class PairedProductPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._product = product = problem.layer.anchor_as(MatMul)
        self._depth = product.left.shape[2]
        self._steps = ceil_div(self._depth, 2)
        self._width = even_share(product.shape[2], _columns_in_panel(product, goal), _COLUMNS)
        self._pitch = round_up(self._width, _COLUMNS)
        self.scratch = [
            Scratch("rows", ir.INT16, _ROWS * 2 * self._steps, _WORD_BYTES),
            Scratch("columns", ir.INT16, self._pitch * 2 * self._steps, _WORD_BYTES),
            Scratch("totals", ir.INT32, _ROWS * self._pitch),
        ]

    def write(self, job: Job) -> None:
        builder, (batches, _, columns) = job.builder, self._product.shape
        with builder.loop(batches, "batch") as batch:
            for left, width in pieces(builder, columns, self._width, "left"):
                self._write_panel(job, batch, left, width)

    def _write_panel(self, job: Job, batch: ir.Expr, left: ir.Expr, width: int) -> None:
        """Multiplies all the rows by `width` columns. A tile's spare places repeat the last of each."""
        builder, product, height = job.builder, self._product, self._product.shape[1]
        rows, columns, totals = map(job.reserve, self.scratch)
        with builder.loop(round_up(width, _COLUMNS), "x") as x:
            column = builder.let("column", left + ir.minimum(x, width - 1))
            start = x // _COLUMNS * _COLUMNS * 2 * self._steps + x % _COLUMNS * 2
            to = builder.pointer("to", columns, start)
            self._copy(job, to, _COLUMNS, lambda k: job.element(product.right, [batch, k, column]))
        with builder.loop(height, "top", step=_ROWS) as top:
            with builder.loop(_ROWS, "y") as y:
                row = builder.let("row", ir.minimum(top + y, height - 1))
                to = builder.pointer("to", rows, 2 * y)
                self._copy(job, to, _ROWS, lambda k: job.element(product.left, [batch, row, k]))
            builder.invoke(self._tile_function(width), totals.address(), rows.address(), columns.address())
            with builder.loop(ir.minimum(height - top, _ROWS), "y") as y, builder.loop(width, "x") as x:
                job.finish_element([batch, top + y, left + x], totals[y * self._pitch + x])

    def _copy(self, job: Job, to: ir.Buffer, neighbours: int, term: Callable[[ir.Expr], ir.Expr]) -> None:
        """Stores one row or column, between whose pairs lie those of its neighbours in the tile."""
        builder, pairs = job.builder, self._depth // 2

        def put(pair: ir.Expr, half: int) -> None:
            element = job.in_instructions(term(2 * pair + half))
            builder.store(to, 2 * neighbours * pair + half, element.cast(ir.INT16))

        with builder.loop(pairs, "pair") as pair:
            put(pair, 0)
            put(pair, 1)
        if self._depth % 2:
            put(ir.as_index(pairs), 0)
            builder.store(to, 2 * neighbours * pairs + 1, ir.const(0, ir.INT16))

    def _tile_function(self, width: int) -> ir.Function:
        comment = f"{_ROWS} rows by {width} columns, each a sum of {self._depth} products"
        builder = ir.Builder("paired_product", linkage=ir.Linkage.PRIVATE, comment=comment)
        totals = builder.buffer("totals", ir.INT32)
        first_rows, columns = (builder.buffer(name, ir.INT16, const=True) for name in ("panel", "columns"))
        passes = (self._steps - 1) // _UNROLL
        looped = passes * _UNROLL if passes > 1 else 0
        with builder.loop(ceil_div(width, _COLUMNS), "block"):
            sums = [builder.variable("total", ir.as_index(0)) for _ in range(_ROWS * _COLUMNS)]
            rows = builder.pointer("rows", first_rows)
            pin(builder, rows)
            _take_steps(builder, sums, rows, columns, self._steps - looped)
            if looped:
                end = builder.let("end", rows.address(2 * _ROWS * looped).cast(ir.UINT32))
                with builder.repeat_while(rows.address().cast(ir.UINT32).ne(end), test_last=True):
                    _take_steps(builder, sums, rows, columns, _UNROLL)
            for number, total in enumerate(sums):
                builder.store(totals, number // _COLUMNS * self._pitch + number % _COLUMNS, total)
            builder.advance(totals, _COLUMNS)
        return builder.finish()


def _take_steps(
    builder: ir.Builder, sums: list[ir.Var], rows: ir.Buffer, columns: ir.Buffer, count: int
) -> None:
    """Moves both pointers past them. There are registers for only two rows at a time."""

    def two_pairs(panel: ir.Buffer, first: int) -> list[ir.Expr]:
        return [
            builder.let("pair", panel.load(2 * (first + each), ir.INT32, aligned=True)) for each in range(2)
        ]

    for step in range(count):
        of_columns = two_pairs(columns, step * _COLUMNS)
        for top in range(0, _ROWS, 2):
            for y, of_row in enumerate(two_pairs(rows, step * _ROWS + top), top):
                for total, of_column in zip(sums[y * _COLUMNS :], of_columns, strict=False):
                    builder.assign(total, dual_multiply_add(of_row, of_column, total))
    builder.advance(rows, 2 * _ROWS * count)
    builder.advance(columns, 2 * _COLUMNS * count)
    pin(builder, rows, columns)
