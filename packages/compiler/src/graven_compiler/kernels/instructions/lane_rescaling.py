"""Fixed-point rescaling in 32-bit lanes, bit for bit, for vector units that multiply words to 64 bits."""

from __future__ import annotations

from collections.abc import Callable

import graven_ir as ir
from graven_compiler.kernels.instructions.vectors import (
    fraction_product,
    high_product,
    saturated_byte,
    with_sign_of,
)
from graven_compiler.kernels.machine import LimitsOf
from graven_node import Node

_HALF = 1 << 30
_MOST = ir.type_limits(ir.INT32)[1]

_IN_WORDS: dict[str, Callable[..., ir.Expr]] = {}
"""By the name of the operation on int32 that each replaces."""


def rescale_in_lanes(element: ir.Expr, limits_of: LimitsOf) -> ir.Expr:
    def replaced(part: Node) -> ir.Expr | None:
        if not isinstance(part, ir.Call) or part.dtype != ir.INT32 or part.op not in _IN_WORDS:
            return None
        shortcut = _shortcut(part, limits_of)
        return _IN_WORDS[part.op](*part.args) if shortcut is None else shortcut

    return with_saturating_cast(ir.rewrite(element, replaced))


def _shortcut(call: ir.Call, limits_of: LimitsOf) -> ir.Expr | None:
    """A shorter way to the same result, which the ranges of the operands allow."""
    match call.op, *call.args:
        case (
            "rescale_twice_up" | "rescale_once" as op,
            ir.Expr() as x,
            ir.Expr() as multiplier,
            ir.Expr() as shift,
        ):
            # If the shift is long enough, the lowest bit of the product's fraction cannot matter.
            if limits_of(shift)[0] >= 2:
                nudge = 0 if op == "rescale_once" else _HALF
                return (high_product(x, multiplier, nudge) + (1 << (shift - 2))) >> (shift - 1)
        case (
            "rescale_twice",
            ir.Call(op="shl", args=(x, ir.IntImm(value=up))),
            ir.IntImm(value=factor),
            ir.IntImm(value=down),
        ) if 16 <= up <= 30 and max(map(abs, x.limits)) < 1 << (30 - up):
            # An addition moves its terms far up before it rescales them. Two products of words then do.
            whole, fraction = divmod(factor, 1 << (31 - up))
            high = x * whole + ((x * fraction + (1 << (30 - up))) >> (31 - up))
            return (high + (1 << (down - 1)) + (high >> 31)) >> down if down else high
        case "rescale_twice", ir.Expr() as x, ir.Expr() as multiplier, ir.Expr() as shift:
            # A tie has the sign of `x`, so all that the shift adds is ready before the product is.
            (least, most), reach = limits_of(shift), max(map(abs, x.limits))
            if least > 0 and (reach * limits_of(multiplier)[1] >> 31) + (1 << most - 1) < _MOST:
                is_halved = ir.constant_of(multiplier) == _HALF and reach < _MOST
                high = (x + 1) >> 1 if is_halved else fraction_product(x, multiplier, _HALF)
                return (high + ((1 << (shift - 1)) + (x >> 31))) >> shift
    return None


def with_saturating_cast(element: ir.Expr) -> ir.Expr:
    """A last clamp and cast to int8 as one operation."""
    if not (isinstance(element, ir.Call) and element.op == "cast" and element.dtype == ir.INT8):
        return element
    match element.args[0]:
        case ir.Call(
            op="min", args=(ir.Call(op="max", args=(x, ir.IntImm(value=low))), ir.IntImm(value=127))
        ):
            if x.dtype == ir.INT32 and low >= -128:
                return saturated_byte(x if low == -128 else ir.maximum(x, low))
    return element


def _replaces(op: str) -> Callable[[Callable[..., ir.Expr]], Callable[..., ir.Expr]]:
    def register(definition: Callable[..., ir.Expr]) -> Callable[..., ir.Expr]:
        _IN_WORDS[op] = ir.intrinsic(f"{op}_in_words", limits=ir.get_operation(op).limits)(definition)
        return _IN_WORDS[op]

    return register


def _half_of_step(shift: ir.Expr) -> ir.Expr:
    return ((1 << shift.cast(ir.UINT32)) >> 1).cast(ir.INT32)


def _nudge(shift: ir.Expr) -> ir.Expr:
    """The product itself is rounded only in lanes that no shift rounds later."""
    return ((shift - 1) >> 31) & _HALF


def _shift_ties_up(x: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return (x >> shift) + (((x << 1) >> shift) & 1)


@_replaces("rounding_shift")
def _rounding_shift(x: ir.Expr, shift: ir.Expr) -> ir.Expr:
    magnitude = (ir.call("abs", x) + _half_of_step(shift)).cast(ir.UINT32) >> shift.cast(ir.UINT32)
    return with_sign_of(magnitude.cast(ir.INT32), x)


@_replaces("doubling_high_multiply")
def _doubling_high_multiply(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    product = fraction_product(a, b, _HALF)
    # Only the square of the least number wraps, and no other product lands there.
    return ir.select(product.eq(-_MOST - 1), _MOST, product)


@_replaces("rescale_twice")
def _rescale_twice(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return _rounding_shift(fraction_product(x, multiplier, _HALF), shift)


@_replaces("rescale_twice_up")
def _rescale_twice_up(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return _shift_ties_up(fraction_product(x, multiplier, _HALF), shift)


@_replaces("rescale_once")
def _rescale_once(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return _shift_ties_up(fraction_product(x, multiplier, _nudge(shift)), shift)


@_replaces("rescale_even")
def _rescale_even(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr:
    high, low = fraction_product(x, multiplier, _nudge(shift)), (x * multiplier + _nudge(shift)) & _MOST
    beyond_tie = low | ((high & ((1 << shift) - 1)) ^ _half_of_step(shift))
    rounded = _shift_ties_up(high, shift)
    return ir.select(beyond_tie.eq(0), rounded & -2, rounded)


def divided_by_multiplying(part: Node) -> ir.Expr | None:
    """A division of int32 by a constant, which no vector unit has, as a product with its reciprocal.

    With `2**shift < divisor <= 2**(shift + 1)`, the reciprocal has 32 bits, and exceeds the true one by so
    little that only whole quotients show it. The product rounds down, so negative ones then need one more.
    """
    match part:
        case ir.Call(op="div", dtype=ir.INT32, args=(x, ir.IntImm(value=divisor))) if divisor > 1:
            shift = (divisor - 1).bit_length() - 1
            reciprocal = (1 << (32 + shift)) // divisor + 1
            return ((high_product(x, reciprocal - (1 << 32), 0) + x) >> shift) - (x >> 31)
    return None
