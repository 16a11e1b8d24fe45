"""Products of two computed matrices, as in attention, with a tile of sums in registers."""

from __future__ import annotations

from collections.abc import Iterator

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.machines import is_microcontroller
from graven_compiler.kernels.micro.rescaling import with_cheaper_rescaling
from graven_compiler.kernels.micro.tiles import multiply_into
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Layer, MatMul


def _fits_registers(layer: Layer, goal: Goal) -> bool:
    anchor, features = layer.anchor, goal.features
    if not (is_microcontroller(goal) and isinstance(anchor, MatMul)) or goal.optimize is Optimize.SIZE:
        return False
    has_type = anchor.dtype == ir.INT32 or (anchor.dtype == ir.FLOAT32 and features.has_fpu)
    return has_type and not features.thumb1 and anchor.left.size > 0


@kernel("micro.matrix_product", _fits_registers)
def matrix_product(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(MatMul), job.builder
    tallest, widest = (4, 4) if anchor.dtype.is_float else (2, 3)
    held = builder.array("totals", anchor.dtype, tallest * widest)

    def tile(batch: ir.Expr, top: ir.Expr, height: int, left: ir.Expr, width: int) -> None:
        totals = [builder.variable("total", ir.const(0, anchor.dtype)) for _ in range(height * width)]
        with builder.loop(anchor.left.shape[2], "k") as k:
            rows = [builder.let("a", job.element(anchor.left, [batch, top + y, k])) for y in range(height)]
            for x in range(width):
                column = builder.let("b", job.element(anchor.right, [batch, k, left + x]))
                for y, row in enumerate(rows):
                    multiply_into(builder, totals[y * width + x], row, column)
        for position, total in enumerate(totals):
            builder.store(held, position, total)
        with builder.loops([height, width]) as (down, across):
            index = [batch, top + down, left + across]
            result = job.result(held[down * width + across], index)
            job.store(index, with_cheaper_rescaling(job.features, result))

    with builder.loop(anchor.shape[0], "batch") as batch:
        for top, height in _bands(builder, anchor.shape[1], tallest):
            for left, width in _bands(builder, anchor.shape[2], widest):
                tile(batch, top, height, left, width)


def _bands(builder: ir.Builder, extent: int, width: int) -> Iterator[tuple[ir.Expr, int]]:
    """A loop over the starts of whole bands, and then the narrower one that is left."""
    whole = extent - extent % width
    if whole:
        with builder.loop(whole, "first", step=width) as first:
            yield first, width
    if extent > whole:
        yield ir.as_index(whole), extent - whole
