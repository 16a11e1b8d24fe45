"""What the kernel sets that compute a layer's elements in vector lanes need to know of those elements."""

from __future__ import annotations

from collections.abc import Callable

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_graph import Constant, Layer, Value
from graven_node import Node, post_order


def parts_of(layer: Layer, value: Value, given: Value | None = None) -> list[Value]:
    """The value and all that it is computed from, back to memory and to the value that is given."""

    def operands(part: Value) -> tuple[Value, ...]:
        return () if part is given or part in layer.reads else part.operands

    return list(post_order([value], operands))


def limits_of(job: Job, integer: ir.Expr) -> ir.Limits:
    """Narrower than the expression's own limits if it is an element of a constant."""
    for memory, buffer in job.buffers.items():
        if isinstance(integer, ir.Load) and buffer is integer.buffer and isinstance(memory, Constant):
            return int(memory.data.min()), int(memory.data.max())
    return integer.limits


def with_ties_up_under_relu(
    element: ir.Expr, rescale: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr | None]
) -> ir.Expr:
    """Where negative results are clipped, it does not matter which way their ties go.

    There `rescale(x, multiplier, shift)` may give a replacement for `rescale_twice` that rounds them upwards.
    """

    def replaced(part: Node) -> ir.Expr | None:
        match part:
            case ir.Call(op="max", args=(operand, ir.IntImm(value=low))) if part.dtype == ir.INT32:
                total = ir.Linear.of((operand, 1))
                match list(total.terms.items()):
                    case [(ir.Call(op="rescale_twice", args=args), 1)] if (
                        abs(total.offset) < 2**30 and total.offset <= low
                    ):
                        scaled = rescale(*args)
                        return None if scaled is None else ir.maximum(scaled + total.offset, low)
        return None

    return ir.rewrite(element, replaced)
