"""Instructions on a word, an int32 in a general register, each with its portable definition."""

from __future__ import annotations

import operator
from functools import reduce

import graven_ir as ir


def _half(word: ir.Expr, index: int) -> ir.Expr:
    return (word >> 16 * index).cast(ir.INT16).cast(ir.INT32)


def _byte(word: ir.Expr, index: int) -> ir.Expr:
    return (word >> 8 * index).cast(ir.INT8).cast(ir.INT32)


@ir.intrinsic("pack_halves")
def pack_halves(low: ir.Expr, high: ir.Expr) -> ir.Expr:
    return (low & 0xFFFF) | (high << 16)


@ir.intrinsic("widen_even_bytes")
def widen_even_bytes(word: ir.Expr) -> ir.Expr:
    return pack_halves(_byte(word, 0), _byte(word, 2))


@ir.intrinsic("widen_odd_bytes")
def widen_odd_bytes(word: ir.Expr) -> ir.Expr:
    return pack_halves(_byte(word, 1), _byte(word, 3))


@ir.intrinsic("add_halves")
def add_halves(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return pack_halves(_half(a, 0) + _half(b, 0), _half(a, 1) + _half(b, 1))


@ir.intrinsic("subtract_halves")
def subtract_halves(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return pack_halves(_half(a, 0) - _half(b, 0), _half(a, 1) - _half(b, 1))


def low_nibble(byte: ir.Expr) -> ir.Expr:
    return byte << 28 >> 28


@ir.intrinsic("widen_nibbles")
def widen_nibbles(byte: ir.Expr) -> ir.Expr:
    """The two signed nibbles of an int8 as halves."""
    return pack_halves(low_nibble(byte), byte >> 4)


@ir.intrinsic("masked_after_nibble_shift")
def masked_after_nibble_shift(word: ir.Expr, mask: ir.Expr) -> ir.Expr:
    """One instruction if the mask is in a register. Compilers prefer two, with the mask as an immediate."""
    return word << 4 & mask


@ir.intrinsic("dual_multiply_add")
def dual_multiply_add(a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the products of the low halves and of the high halves."""
    return total + _half(a, 0) * _half(b, 0) + _half(a, 1) * _half(b, 1)


@ir.intrinsic("high_multiply_add")
def high_multiply_add(a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the high word of the product."""
    return total + ((a.cast(ir.INT64) * b.cast(ir.INT64)) >> 32).cast(ir.INT32)


@ir.intrinsic("rounded_high_multiply_add")
def rounded_high_multiply_add(a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the high word of the product, which is rounded with ties upwards."""
    return total + ((a.cast(ir.INT64) * b.cast(ir.INT64) + (1 << 31)) >> 32).cast(ir.INT32)


def add_high_product(a: ir.Expr, b: ir.Expr, total: ir.Expr, rounded: bool) -> ir.Expr:
    return (rounded_high_multiply_add if rounded else high_multiply_add)(a, b, total)


@ir.intrinsic("shift_into_byte", limits=lambda _: (-128, 127))
def shift_into_byte(x: ir.Expr, shift: ir.Expr) -> ir.Expr:
    """The shift of each saturation is a constant, which is part of its instruction."""
    return ir.clamp(x >> shift, -128, 127)


@ir.intrinsic("shift_into_halfword", limits=lambda _: (-32768, 32767))
def shift_into_halfword(x: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return ir.clamp(x >> shift, -32768, 32767)


@ir.intrinsic("shift_into_positive_halfword", limits=lambda _: (0, 32767))
def shift_into_positive_halfword(x: ir.Expr, shift: ir.Expr) -> ir.Expr:
    return ir.clamp(x >> shift, 0, 32767)


@ir.intrinsic("truncated_word", result=lambda _: ir.INT32)
def truncated_word(x: ir.Expr) -> ir.Expr:
    return x.cast(ir.INT32)


@ir.intrinsic("nearest_word", result=lambda _: ir.INT32)
def nearest_word(x: ir.Expr) -> ir.Expr:
    return ir.call("rint", x).cast(ir.INT32)


@ir.intrinsic("append_comparison", result=lambda bits, *_: bits)
def append_comparison(bits: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Shifts in one more bit: whether the unsigned `a` is at least `b`."""
    return 2 * bits + (a >= b).cast(bits.dtype)


def _bytewise(op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    lanes = [(ir.call(op, _byte(a, index), _byte(b, index)) & 0xFF) << 8 * index for index in range(4)]
    return reduce(operator.or_, lanes)


@ir.intrinsic("greater_bytes")
def greater_bytes(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _bytewise("max", a, b)


@ir.intrinsic("lesser_bytes")
def lesser_bytes(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _bytewise("min", a, b)


@ir.intrinsic("reread", limits=lambda call: call.args[0].limits)
def reread(x: ir.Expr) -> ir.Expr:
    """The number itself. ISO C can spell it so that a compiler does not know its value."""
    return x


def pin(builder: ir.Builder, *values: ir.Var | ir.Buffer, constraint: str = "+r") -> None:
    """Has the compiler put the values in registers here, and forget how they came about. It costs nothing."""
    builder.assembly([""], {f"v{index}": (constraint, value) for index, value in enumerate(values)}, {})


def keep_in_memory(builder: ir.Builder, *values: ir.Var | ir.Buffer) -> None:
    """Has the compiler keep the values on the stack, which leaves their registers to others."""
    builder.assembly([""], {}, {f"v{index}": ("m", value) for index, value in enumerate(values)})
