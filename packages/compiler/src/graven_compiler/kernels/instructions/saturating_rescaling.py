"""Fixed-point rescaling, bit for bit, for vector units with a doubling high multiply and rounding shifts."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_compiler.kernels.instructions.lane_rescaling import with_saturating_cast
from graven_compiler.kernels.machine import LimitsOf
from graven_node import Node


@ir.intrinsic("high_multiply")
def high_multiply(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The product of two fractions, rounded down and saturated."""
    return ir.minimum((a.cast(ir.INT64) * b.cast(ir.INT64)) >> 31, 2**31 - 1).cast(ir.INT32)


@ir.intrinsic("scale_down")
def scale_down(x: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """`x * 2**exponent`, ties upwards, for an exponent from -31 to 0."""
    return ((((x.cast(ir.INT64) << 1) >> (-exponent).cast(ir.INT64)) + 1) >> 1).cast(ir.INT32)


@ir.intrinsic("saturating_add")
def saturating_add(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ir.clamp(a.cast(ir.INT64) + b.cast(ir.INT64), *ir.type_limits(ir.INT32)).cast(ir.INT32)


@ir.intrinsic("lower_negative")
def lower_negative(x: ir.Expr) -> ir.Expr:
    """Takes one from a negative number. It is the high half of a multiply-add by one."""
    return saturating_add(x, x >> 31)


@ir.intrinsic("saturate_byte", limits=lambda _: ir.type_limits(ir.INT8))
def saturate_byte(x: ir.Expr) -> ir.Expr:
    """Clamps to the range of int8, with no register spent on the bounds."""
    return ir.clamp(x, *ir.type_limits(ir.INT8))


def rescale_by_rounding_shifts(element: ir.Expr, limits_of: LimitsOf) -> ir.Expr:
    """The limits of each shift decide how many instructions it takes."""
    return ir.rewrite(ir.rewrite(element, partial(_expanded, limits_of)), _with_byte_clamp)


def rescale_and_saturate(element: ir.Expr, limits_of: LimitsOf) -> ir.Expr:
    """The same for a unit that saturates as it narrows."""
    return with_saturating_cast(ir.rewrite(element, partial(_expanded, limits_of)))


def _expanded(limits_of: LimitsOf, part: Node) -> ir.Expr | None:
    if not isinstance(part, ir.Call) or part.dtype != ir.INT32:
        return None
    match part.op, part.args:
        case "rounding_shift", (x, shift):
            return _shift_away(x, shift, limits_of(shift))
        case "rescale_twice", (x, multiplier, shift):
            return _shift_away(ir.doubling_high_multiply(x, multiplier), shift, limits_of(shift))
        case "rescale_twice_up", (x, multiplier, shift):
            return _shift_up(ir.doubling_high_multiply(x, multiplier), shift, limits_of(shift))
        case "rescale_once", (x, multiplier, shift):
            return _rescale_once(x, multiplier, shift, limits_of(shift))
        case "rescale_even", (x, multiplier, shift):
            return _rescale_once(x, multiplier, shift, limits_of(shift)) & ~_is_tie(x, multiplier, shift)
    return None


def _with_byte_clamp(part: Node) -> ir.Expr | None:
    if not isinstance(part, ir.Call) or part.dtype != ir.INT32:
        return None
    match part.op, part.args:
        case "min", (ir.Call(op="max", args=(x, ir.IntImm(value=low))), ir.IntImm(value=high)):
            centre = low + 128
            return saturate_byte(x - centre) + centre if high - low == 255 and _fits(x, centre) else None
    return None


def _fits(x: ir.Expr, centre: int) -> bool:
    return ir.fits((x.limits[0] - centre, x.limits[1] - centre), ir.INT32)


def _shift_up(x: ir.Expr, shift: ir.Expr, limits: ir.Limits) -> ir.Expr:
    return x if limits == (0, 0) else scale_down(x, -shift)


def _shift_away(x: ir.Expr, shift: ir.Expr, limits: ir.Limits) -> ir.Expr:
    """Ties go away from zero if negative numbers lose one first, in the lanes that shift at all."""
    if limits == (0, 0):
        return x
    lowered = lower_negative(x) if limits[0] > 0 else saturating_add(x, (x & -shift) >> 31)
    return scale_down(lowered, -shift)


def _rescale_once(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr, limits: ir.Limits) -> ir.Expr:
    """The shift does the rounding, except in lanes that do not shift."""
    shifted = scale_down(high_multiply(x, multiplier), -shift)
    unshifted = ir.doubling_high_multiply(x, multiplier)
    if limits[0] > 0 or limits[1] == 0:
        return shifted if limits[0] > 0 else unshifted
    return shifted ^ ((shifted ^ unshifted) & ((shift - 1) >> 31))


def _is_tie(x: ir.Expr, multiplier: ir.Expr, shift: ir.Expr) -> ir.Expr:
    """One if the product has exactly `30 + shift` trailing zeros, and otherwise zero.

    Then moving `x` up by the bits that the multiplier leaves gives the one number with no magnitude.
    """
    lowest_bit = multiplier & -multiplier
    factor = ((lowest_bit >> shift) << 1) | (((lowest_bit << 1) >> shift) & 1)
    return (ir.call("abs", x * factor) >> 31) & 1
