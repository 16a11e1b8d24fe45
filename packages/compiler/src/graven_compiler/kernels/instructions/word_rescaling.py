"""Fixed-point rescaling by constants in 32-bit scalar steps, bit for bit equal to the 64-bit definitions."""

from __future__ import annotations

from collections.abc import Callable

import graven_ir as ir
from graven_compiler.kernels.machine import ScalarUnit
from graven_graph import RESCALINGS, Rounding
from graven_node import Node, post_order

_HALF = 1 << 30
"""The multiplier of any power of two."""
_LONGEST_PLAIN_SHIFT = 30
_HALFWORD_RANGES = (-32768, 32767), (0, 32767)


def in_word_instructions(unit: ScalarUnit, value: ir.Expr) -> ir.Expr:
    """Rewrites rescalings by constants, clamps, and roundings of floats.

    Each part is judged as it was written, because its replacement may have wider limits.
    """
    cheaper: dict[Node, Node] = {}
    for part in post_order([value], ir.operands):
        if isinstance(part, ir.Call):
            result = _cheaper(unit, part, lambda operand: ir.substitute(operand, cheaper))
            if result is not None:
                cheaper[part] = result
    return ir.substitute(value, cheaper) if cheaper else value


def tie_factor(multiplier: int, shift: int) -> int:
    """The factor of `below_even_ties`. It is zero if no int32 but the least can give a tie."""
    multiplier, shift = int(multiplier), int(shift)
    return 0 if multiplier % (1 << shift) else multiplier >> shift


def below_even_ties(x: ir.Expr, factor: ir.Expr | int) -> ir.Expr:
    """One less where rounding a tie upwards would give an odd number, so that it rounds to even.

    A tie above an even number leaves `01` and then zeros in the low `32 + shift` bits of `x * multiplier`.
    With the shift taken out of the multiplier, those bits are the low word of a product.
    """
    return x - (x * factor).eq(1 << 30).cast(ir.INT32)


def _cheaper(unit: ScalarUnit, call: ir.Call, rewritten: Callable[[ir.Expr], ir.Expr]) -> ir.Expr | None:
    match call.op, *call.args:
        case str(op), ir.Expr(dtype=ir.INT32) as x, ir.IntImm(value=multiplier), ir.IntImm(value=shift):
            if op in RESCALINGS and _has_word_form(x, multiplier, shift, RESCALINGS[op]):
                rounding = RESCALINGS[op]
                if _can_be_doubled(x, rounding) or _rounds_once(rounding):
                    return _rescaled(unit, rewritten(x), x.limits, multiplier, shift, rounding)
                return _large_rescaled_twice(unit, rewritten(x), multiplier, shift, rounding)
        case (
            "rescale_twice" | "rescale_twice_up" as op,
            ir.Expr() as x,
            ir.Var() as factor,
            ir.Var() as amount,
        ):
            if _can_be_doubled(x, RESCALINGS[op]) and amount.limits == (0, 31):
                return _rescaled_twice_by_variables(unit, rewritten(x), factor, amount, RESCALINGS[op])
        case "min", ir.Call(op="max", args=(x, ir.IntImm(value=low))), ir.IntImm(value=high):
            if (_is_small(x) or _is_small(rewritten(x))) and -128 <= low <= high <= min(low + 255, 255):
                return unit.clamp_to_byte(_halved_last(rewritten(x)), low, high)
            if x.dtype == ir.INT32 and (low, high) in _HALFWORD_RANGES:
                return unit.clamp_to_halfword(rewritten(x), low, high)
        case "min" | "max" as op, ir.Expr(dtype=ir.INT32) as x, ir.IntImm(value=bound):
            # The other half of a clamp is dropped where it cannot bind. One saturation is still shorter.
            is_byte = bound == (127 if op == "min" else -128) and ir.fits(call.limits, ir.INT8)
            if is_byte and _is_small(x):
                return unit.clamp_to_byte(rewritten(x), -128, 127)
            is_halfword = bound == (32767 if op == "min" else -32768) and ir.fits(call.limits, ir.INT16)
            if is_halfword and _is_small(x):
                return unit.clamp_to_halfword(rewritten(x), -32768, 32767)
        case "cast", ir.Call(op="rint" | "round" as op, args=(x,)):
            if unit.round_to_halfword and (x.dtype, call.dtype) == (ir.FLOAT32, ir.INT16):
                return unit.round_to_halfword(rewritten(x), op, 0)
        case "cast", ir.Call(
            op="add", args=(ir.Call(op="rint" | "round" as op, args=(x,)), ir.FloatImm(value=offset))
        ):
            is_zero_point = offset.is_integer() and abs(offset) <= 1 << 15
            if unit.round_to_halfword and is_zero_point and (x.dtype, call.dtype) == (ir.FLOAT32, ir.INT16):
                return unit.round_to_halfword(rewritten(x), op, int(offset))
    return None


def _halved_last(x: ir.Expr) -> ir.Expr:
    """A zero point moves ahead of a halving, which a saturating instruction then does for free."""
    match x:
        case ir.Call(
            op="add" | "sub" as op,
            args=(ir.Call(op="shr", args=(doubled, ir.IntImm(value=1))), ir.IntImm(value=amount)),
        ) if _is_small(doubled):
            return ir.call(op, doubled, ir.as_index(2 * amount)) >> 1
    return x


def _is_small(x: ir.Expr) -> bool:
    """Whether doubling it and adding a little cannot overflow."""
    return x.dtype == ir.INT32 and max(map(abs, x.limits)) < 1 << 29


def _rounds_once(rounding: Rounding) -> bool:
    return rounding in (Rounding.ONCE, Rounding.EVEN)


def _has_word_form(x: ir.Expr, multiplier: int, shift: int, rounding: Rounding) -> bool:
    least_is_tie = x.limits[0] == -(1 << 31) and multiplier % (1 << shift) == (1 << shift) / 2
    if rounding is Rounding.EVEN and least_is_tie:
        return False
    return _can_be_doubled(x, rounding) or (shift > 1 and (_rounds_once(rounding) or multiplier >= _HALF))


def _can_be_doubled(x: ir.Expr, rounding: Rounding) -> bool:
    """As the terms of a 16-bit addition just can. Ties to even may first take one off."""
    low, high = x.limits
    return low - (rounding is Rounding.EVEN) >= -_HALF and high < _HALF


def _rescaled(
    unit: ScalarUnit, x: ir.Expr, limits: ir.Limits, multiplier: int, shift: int, rounding: Rounding
) -> ir.Expr:
    """The high word of a product is `x * multiplier >> 32`, one bit further than a rescaling goes."""
    factor = ir.as_index(multiplier)
    match x:
        case ir.Call(op="shl", args=(number, ir.IntImm(value=left))) if multiplier == _HALF and left > shift:
            if max(map(abs, limits)) <= _HALF:
                return number << (left - shift - 1)
    if rounding is Rounding.EVEN and (ties := tie_factor(multiplier, shift)):
        x = below_even_ties(x, ties)
    if _rounds_once(rounding) and shift > 1:
        return unit.add_high_product(x, factor, ir.as_index(1 << (shift - 2)), False) >> (shift - 1)
    half, is_rounded = ir.as_index((1 << shift) >> 1), shift == 0 or not _rounds_once(rounding)
    addend = half + (x >> 31) if rounding is Rounding.TWICE and shift and limits[0] < 0 else half
    if multiplier == _HALF and is_rounded and shift < _LONGEST_PLAIN_SHIFT:
        return (x + 1 + 2 * addend) >> (shift + 1)
    return unit.add_high_product(x << 1, factor, addend, is_rounded) >> shift


def _rescaled_twice_by_variables(
    unit: ScalarUnit, x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr, rounding: Rounding
) -> ir.Expr:
    """For learned numbers. With a shift of zero there is no second rounding, so no half and no tie."""
    half = ((1 << shift.cast(ir.UINT32)) >> 1).cast(ir.INT32)
    addend = half + (x >> 31 & -shift >> 31) if rounding is Rounding.TWICE else half
    return unit.add_high_product(x << 1, multiplier, addend, True) >> shift


def _large_rescaled_twice(
    unit: ScalarUnit, x: ir.Expr, multiplier: int, shift: int, rounding: Rounding
) -> ir.Expr:
    """For an `x` that cannot be doubled. The doubled multiplier wraps by 2**32, which adding `x` undoes."""
    addend = x + (x >> 31) if rounding is Rounding.TWICE else x
    high = unit.add_high_product(x, ir.as_index(2 * multiplier - (1 << 32)), addend, True)
    return ((high >> (shift - 1)) + 1) >> 1
