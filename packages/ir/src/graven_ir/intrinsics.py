"""Operations that neural networks need and that many machines have an instruction for."""

from __future__ import annotations

from collections.abc import Callable

from graven_ir.datatypes import FLOAT32, INT32, INT64, Limits, type_limits
from graven_ir.expressions import Call, Expr, IntImm
from graven_ir.interning import const
from graven_ir.simplifier import bitcast, call, clamp, intrinsic, maximum, minimum, select

_LARGEST_SCALED = 2**31 - 2**16
"""It leaves room in an int32 for a zero point."""


def _shrinks(operation: Call) -> Limits:
    low, high = operation.args[0].limits
    return min(low, 0), max(high, 0)


def _rescaled_limits(operation: Call) -> Limits:
    """With a constant factor, each end is scaled and then rounded outwards."""
    (low, high), (_, multiplier, shift) = _shrinks(operation), operation.args
    if not (isinstance(multiplier, IntImm) and isinstance(shift, IntImm) and shift.value >= 0):
        return low, high
    amount = 31 + shift.value
    return low * multiplier.value >> amount, -(-high * multiplier.value >> amount)


@intrinsic("multiply_add")
def multiply_add(a: Expr, b: Expr, total: Expr) -> Expr:
    """`a * b + total`. A target may round floats once instead of twice."""
    return total + a * b


@intrinsic("sigmoid")
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


@intrinsic("hypot")
def hypot(a: Expr, b: Expr) -> Expr:
    """`sqrt(a * a + b * b)`, whose squares neither overflow nor vanish where the result fits."""
    first, second = call("abs", a), call("abs", b)
    if a.dtype.scalar != FLOAT32:
        larger, smaller = maximum(first, second), minimum(first, second)
        ratio = select(first.eq(second), 1, smaller / larger)
        return select(call("isnan", b), b, larger * call("sqrt", ratio * ratio + 1))
    # The top three bits of the exponent give a power of two within 2**16 of the larger operand.
    # Scaling by it is exact, so the result has the bits of the plain formula wherever that is right.
    exponent = bitcast(first + second, INT32.with_lanes(a.dtype.lanes)) & 0x70000000
    scale, inverse = (bitcast(bits, a.dtype) for bits in (exponent + 0x08000000, 0x77000000 - exponent))
    a, b = a * inverse, b * inverse
    return call("sqrt", a * a + b * b) * scale


@intrinsic("ordered_bits")
def ordered_bits(bits: Expr) -> Expr:
    """A float's bits, given as a signed integer, changed so that they compare as the floats do.

    All but the sign of a negative number are flipped. So -0 is below +0, and NaNs lie beyond both infinities.
    """
    signs = (bits >> (bits.dtype.bits - 1)).cast(f"uint{bits.dtype.bits}")
    return bits ^ (signs >> 1).cast(bits.dtype)


@intrinsic("doubling_high_multiply")
def doubling_high_multiply(a: Expr, b: Expr) -> Expr:
    """The product of two int32 or int16 fractions, ties upwards, saturated."""
    bits = a.dtype.bits
    wide = INT64 if bits > 16 else INT32
    rounded = (a.cast(wide) * b.cast(wide) + (1 << (bits - 2))) >> (bits - 1)
    return minimum(rounded, type_limits(a.dtype)[1]).cast(a.dtype)


@intrinsic("rounding_shift", limits=_shrinks)
def rounding_shift(x: Expr, amount: Expr) -> Expr:
    """`x / 2**amount`, ties away from zero."""
    mask = (1 << amount) - 1
    threshold = (mask >> 1) + (x < 0).cast(x.dtype)
    return (x >> amount) + ((x & mask) > threshold).cast(x.dtype)


# The ways in which runtimes compute `x * multiplier / 2**(31 + shift)`.
# All take int32, with 0 <= multiplier < 2**31 and 0 <= shift <= 31.


@intrinsic("rescale_twice", limits=_rescaled_limits)
def rescale_twice(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Rounds after the multiplication (ties upwards) and again after the shift (ties away from zero)."""
    high = (x.cast(INT64) * multiplier.cast(INT64) + (1 << 30)) >> 31
    return rounding_shift(high.cast(INT32), shift)


@intrinsic("rescale_twice_up", limits=_rescaled_limits)
def rescale_twice_up(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Rounds twice, with ties upwards both times. It differs from `rescale_twice` only below zero."""
    high = ((x.cast(INT64) * multiplier.cast(INT64) + (1 << 30)) >> 31).cast(INT32)
    return (high >> shift) + (((high << 1) >> shift) & 1)


@intrinsic("rescale_once", limits=_rescaled_limits)
def rescale_once(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Rounds once, ties upwards."""
    halves = (x.cast(INT64) * multiplier.cast(INT64)) >> (shift + 30).cast(INT64)
    return ((halves + 1) >> 1).cast(INT32)


@intrinsic("rescale_even", limits=_rescaled_limits)
def rescale_even(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Rounds once, ties to even."""
    product, amount = x.cast(INT64) * multiplier.cast(INT64), (shift + 31).cast(INT64)
    half = const(1, INT64) << (amount - 1)
    floor_is_even = ((product >> amount) & 1).eq(0)
    nudged = product + half - select(floor_is_even, const(1, INT64), 0)
    return (nudged >> amount).cast(INT32)


@intrinsic("rescale_long", result=lambda *_: INT32, limits=lambda _: (-_LARGEST_SCALED, _LARGEST_SCALED))
def rescale_long(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """`rescale_once` of an int64, saturated. The multiplier's low 16 bits must be zero."""
    halves = (x * (multiplier >> 16).cast(INT64)) >> (shift + 14).cast(INT64)
    return clamp((halves + 1) >> 1, -_LARGEST_SCALED, _LARGEST_SCALED).cast(INT32)


def _register_requantize(rounding: str, rescale: Callable[..., Expr]) -> None:
    @intrinsic(f"requantize_{rounding}", result=lambda *types: types[-1])
    def requantize(
        x: Expr, left_shift: Expr, multiplier: Expr, shift: Expr, zero_point: Expr, low: Expr, high: Expr
    ) -> Expr:
        """An int32 or int64 sum as a stored number, which has the type of `low` and `high`."""
        shifted = x << left_shift.cast(x.dtype)
        scaled = (rescale_long if x.dtype.bits == 64 else rescale)(shifted, multiplier, shift)
        return clamp(scaled + zero_point, low.cast(INT32), high.cast(INT32)).cast(low.dtype)


_register_requantize("twice", rescale_twice)
_register_requantize("twice_up", rescale_twice_up)
_register_requantize("once", rescale_once)
_register_requantize("even", rescale_even)
