"""Makes one operation of each requantisation, and gives it the cheapest rounding that has the same bits.

Importers write `cast(clip(rescale(x << left) + zero_point))` in integer arithmetic, which the other passes
fold, tabulate and prune. This pass comes last, so that kernels never have to recognise those steps.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import present_number_of
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Constant, Learned, Map
from graven_graph.quantization import RESCALINGS, Rounding
from graven_graph.updatability import is_updatable
from graven_graph.value import Value

_RESULT_TYPES = (ir.INT8, ir.UINT8, ir.INT16, ir.UINT16)


@graph_pass
def fuse_requantizations(graph: Graph) -> Rule:
    old_uses = count_uses(graph.values(), graph.results)
    uses: dict[Value, int] = {}

    def rule(value: Value, old: Value) -> Value | None:
        is_narrowing = isinstance(value, Map) and value.op == "cast" and value.dtype in _RESULT_TYPES
        fused = _fused(value, uses) if is_narrowing and not value.is_constant else None
        uses[value if fused is None else fused] = old_uses[old]
        return fused

    return rule


def _fused(cast: Value, uses: Mapping[Value, int]) -> Value | None:
    def is_private(step: Value) -> bool:
        return uses.get(step) == 1 and step.shape == cast.shape

    # Back from the cast, `low` and `high` bound `step + zero_point`.
    step, zero_point, (low, high) = cast.operands[0], 0, ir.type_limits(ir.INT32)
    learned = set[str]()
    while step.dtype == ir.INT32 and is_private(step) and (found := _with_number(step)):
        is_learned = any(isinstance(operand, Learned) for operand in step.operands)
        op, step, number = found
        if is_learned or (op != "add" and "add" in learned):
            learned.add(op)
        if op == "add":
            zero_point += number
        elif op == "max":
            low = max(low, min(number + zero_point, high))
        else:
            high = min(high, max(number + zero_point, low))
    if not (isinstance(step, Map) and step.op in RESCALINGS and is_private(step)):
        return None
    x, multiplier, shift = step.args
    are_stored_numbers = ir.fits((low, high), cast.dtype) and ir.fits((zero_point, zero_point), cast.dtype)
    if not (are_stored_numbers and isinstance(multiplier, Constant) and isinstance(shift, Constant)):
        return None
    left_shift: Value = ops.constant(0, ir.INT32)
    if isinstance(x, Map) and x.op == "shl" and is_private(x) and isinstance(x.args[1], Constant):
        left_shift = ops.cast(x.args[1], ir.INT32)
        x = x.args[0]
    rounding = RESCALINGS[step.op]
    # A ReLU keeps its bound at the zero point after any update, and a type's own limit does not.
    if not is_updatable() or (rounding is Rounding.TWICE and "max" in learned):
        rounding = _cheapest_rounding(rounding, multiplier, low - zero_point, high - zero_point)
    numbers = (
        ops.learned(number, of, limits=ir.type_limits(cast.dtype))
        if op in learned
        else ops.constant(number, of)
        for op, number, of in (
            ("add", zero_point, ir.INT32),
            ("max", low, cast.dtype),
            ("min", high, cast.dtype),
        )
    )
    return ops.apply(rounding.requantize, x, left_shift, multiplier, shift, *numbers)


def _with_number(step: Value) -> tuple[str, Value, int] | None:
    """An addition, minimum or maximum of a tensor and one number, in whichever way it is written."""
    if not (isinstance(step, Map) and step.op in ("add", "sub", "min", "max")):
        return None
    first, second = step.args
    if (number := present_number_of(second)) is not None:
        return ("add", first, -int(number)) if step.op == "sub" else (step.op, first, int(number))
    if step.op != "sub" and (number := present_number_of(first)) is not None:
        return step.op, second, int(number)
    return None


def _cheapest_rounding(rounding: Rounding, multiplier: Constant, least: int, most: int) -> Rounding:
    """Rescaled numbers are clipped to `least` and `most`, so ties beyond those may go either way."""
    if rounding is Rounding.TWICE and least >= 0:
        return Rounding.TWICE_UP
    if rounding is Rounding.EVEN:
        # The tie nearest to zero is half of the multiplier's odd part.
        used = multiplier.data[multiplier.data > 0]
        if not np.any(used // (used & -used) <= 2 * max(-least, most) + 1):
            return Rounding.ONCE
    return rounding
