"""Fixed-point rescaling for vector units that shift all lanes by one amount, as WebAssembly's does.

Each channel has a shift of its own, so the difference between them is made up by multiplying.
"""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_compiler.kernels.instructions.lane_rescaling import rescale_in_lanes
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.machine import LimitsOf
from graven_node import Node

_MOST_PRODUCTS = 3
"""More would take longer than one product of 64 bits."""


def rescale_by_uniform_shifts(element: ir.Expr, limits_of: LimitsOf) -> ir.Expr:
    expanded = ir.rewrite(rescale_in_lanes(element, limits_of), _with_shifts_in_sight)
    return ir.rewrite(expanded, partial(_shifted_uniformly, limits_of))


def _with_shifts_in_sight(part: Node) -> ir.Expr | None:
    if not (isinstance(part, ir.Call) and part.op.endswith("_in_words")):
        return None
    definition = ir.get_operation(part.op).definition
    assert definition is not None
    return ir.rewrite(definition(*part.args), _with_shifts_in_sight)


def _shifted_uniformly(limits_of: LimitsOf, part: Node) -> ir.Expr | None:
    """A shift by the least amount frees that many top bits.

    So the lanes can move up again by as much, and then all move down: with amounts from 5 to 8,
    `x >> amount` is `((x >> 5) << (8 - amount)) >> 3`. A wider range takes several such steps.
    """
    if not (isinstance(part, ir.Call) and part.op == "shr" and part.dtype.bits == 32):
        return None
    x, amount = part.args
    least, most = _limits_in_constants(amount, limits_of)
    if not 0 < least < most < 32 or ceil_div(most - least, least) > _MOST_PRODUCTS:
        return None
    x >>= least
    for done in range(least, most, least):
        step = min(least, most - done)
        x = (x << ir.clamp(done + step - amount.cast(ir.INT32), 0, step).cast(x.dtype)) >> step
    return x


def _limits_in_constants(integer: ir.Expr, limits_of: LimitsOf) -> ir.Limits:
    def bounded(part: Node) -> ir.Expr | None:
        if isinstance(part, ir.Load) and part.dtype.is_integer:
            return ir.Var(part.dtype, "element", limits_of(part))
        return None

    return ir.rewrite(integer, bounded).limits
