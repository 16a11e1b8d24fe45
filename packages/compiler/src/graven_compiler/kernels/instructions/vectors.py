"""Vector instructions, mostly on 32-bit integers, each with its portable definition."""

from __future__ import annotations

import graven_ir as ir


def _part(word: ir.Expr, index: int, bits: int) -> ir.Expr:
    return (word << (32 - bits * (index + 1))) >> (32 - bits)


@ir.intrinsic("dot_halves")
def dot_halves(inputs: ir.Expr, weights: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the products of the two int16 in each word."""
    return sum((_part(inputs, index, 16) * _part(weights, index, 16) for index in range(2)), total)


@ir.intrinsic("dot_bytes")
def dot_bytes(inputs: ir.Expr, weights: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the products of the four int8 in each word."""
    return sum((_part(inputs, index, 8) * _part(weights, index, 8) for index in range(4)), total)


@ir.intrinsic("dot_unsigned_bytes")
def dot_unsigned_bytes(inputs: ir.Expr, weights: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the products of four uint8 inputs and four int8 weights. Nothing saturates."""
    return sum(((_part(inputs, index, 8) & 255) * _part(weights, index, 8) for index in range(4)), total)


@ir.intrinsic("widening_multiply_add", result=lambda *types: types[-1])
def widening_multiply_add(inputs: ir.Expr, weights: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds the product of two int16 to each word."""
    return total + inputs.cast(ir.INT32) * weights.cast(ir.INT32)


@ir.intrinsic("dot_byte_pairs", result=lambda *types: types[-1])
def dot_byte_pairs(inputs: ir.Expr, weights: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds to each word the products of the two int8 in an int16."""
    inputs, weights = inputs.cast(ir.INT32), weights.cast(ir.INT32)
    return sum((_part(inputs, index, 8) * _part(weights, index, 8) for index in range(2)), total)


@ir.intrinsic("fraction_product")
def fraction_product(a: ir.Expr, b: ir.Expr, nudge: ir.Expr) -> ir.Expr:
    """Bits 31 to 62 of `a * b + nudge`. The nudge is never negative."""
    return ((a.cast(ir.INT64) * b.cast(ir.INT64) + nudge.cast(ir.INT64)) >> 31).cast(ir.INT32)


@ir.intrinsic("high_product", limits=lambda _: (-(1 << 30), 1 << 30))
def high_product(a: ir.Expr, b: ir.Expr, nudge: ir.Expr) -> ir.Expr:
    """Bits 32 to 63 of `a * b + nudge`."""
    return ((a.cast(ir.INT64) * b.cast(ir.INT64) + nudge.cast(ir.INT64)) >> 32).cast(ir.INT32)


@ir.intrinsic("saturated_byte", result=lambda words: ir.INT8.with_lanes(words.lanes))
def saturated_byte(x: ir.Expr) -> ir.Expr:
    return ir.clamp(x, -128, 127).cast(ir.INT8)


@ir.intrinsic("with_sign_of")
def with_sign_of(magnitude: ir.Expr, x: ir.Expr) -> ir.Expr:
    """The magnitude, which must be zero where `x` is, negated where `x` is negative."""
    return ir.select(x < 0, -magnitude, magnitude)


def _interleaved(a: ir.Expr, b: ir.Expr, first: int) -> ir.Expr:
    return ir.vector([ir.lane(each, first + lane) for lane in range(a.dtype.lanes // 2) for each in (a, b)])


@ir.intrinsic("interleave_low", lanewise=False)
def interleave_low(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The first halves of two vectors of any type, with their lanes in turns."""
    return _interleaved(a, b, 0)


@ir.intrinsic("interleave_high", lanewise=False)
def interleave_high(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _interleaved(a, b, a.dtype.lanes // 2)
