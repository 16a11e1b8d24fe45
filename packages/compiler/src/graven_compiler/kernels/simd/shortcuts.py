"""Shorter ways to the same quantised results, which the ranges of the operands allow."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_compiler.kernels.elements import limits_of, with_ties_up_under_relu
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.instructions import high_product, saturated_byte
from graven_node import Node


def shortened(job: Job, element: ir.Expr) -> ir.Expr:
    """The same element, for computing in vectors."""
    element = ir.rewrite(with_ties_up_under_relu(element, partial(_rescale_ties_up, job)), _of_shifted_byte)
    match element:
        case ir.Call(
            op="cast",
            args=(
                ir.Call(
                    op="min", args=(ir.Call(op="max", args=(x, ir.IntImm(value=low))), ir.IntImm(value=127))
                ),
            ),
        ) if element.dtype == ir.INT8 and x.dtype == ir.INT32 and low >= -128:
            return saturated_byte(x if low == -128 else ir.maximum(x, low))
    return element


def _rescale_ties_up(job: Job, x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr | None:
    """If the shift is long enough, the lowest bit of the rounded product cannot matter."""
    if limits_of(job, shift)[0] < 2:
        return None
    return (high_product(x, multiplier, 1 << 30) + (1 << (shift - 2))) >> (shift - 1)


def _of_shifted_byte(part: Node) -> ir.Expr | None:
    """An addition moves its terms far up before it rescales them. Their products then fit in two words."""
    match part:
        case ir.Call(
            op="rescale_twice",
            args=(
                ir.Call(op="shl", args=(x, ir.IntImm(value=up))),
                ir.IntImm(value=multiplier),
                ir.IntImm(value=shift),
            ),
        ) if 16 <= up <= 30 and max(map(abs, x.limits)) < 1 << (30 - up):
            whole, fraction = divmod(multiplier, 1 << (31 - up))
            high = x * whole + ((x * fraction + (1 << (30 - up))) >> (31 - up))
            return (high + (1 << (shift - 1)) + (high >> 31)) >> shift if shift else high
    return None
