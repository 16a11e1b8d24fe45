"""Elementwise arithmetic on several tensors, which broadcast."""

from __future__ import annotations

from functools import reduce

import graven_ir as ir
from graven_graph import Value, fixed_point, is_updatable, ops
from graven_tflite import fixed_point as fixed
from graven_tflite.linear_sums import as_linear_sum
from graven_tflite.registry import FLOAT, NUMBERS, operator
from graven_tflite.requantization import (
    activate,
    activation_range,
    from_real,
    on_scale_of,
    scaled,
    scaled_by,
    to_output,
)
from graven_tflite.tensors import Tensor, require_symmetric
from graven_tflite.translation import Call

_HEADROOM = 20
_FEWEST_FOR_A_SEARCH = 32
"""A search takes milliseconds. It pays even for a recurrent cell, whose additions wait for each other."""


def _on_one_scale(headroom: int, *terms: Tensor) -> tuple[list[Value], float]:
    """The terms as int32 with a common scale, and that scale."""
    unit = 2 * max(term.scale for term in terms)
    return [
        scaled(term.centered << headroom, term.scale / unit, shrinks=True) for term in terms
    ], unit / 2**headroom


@operator("ADD", "SUB", types=NUMBERS)
def add_or_subtract(
    call: Call,
    a: Tensor,
    b: Tensor,
    *,
    fused_activation_function: str = "NONE",
    pot_scale_int16: bool = False,
) -> Value:
    op, output = call.operator.lower(), call.output
    if not a.is_quantized:
        return activate(ops.apply(op, a.value, b.value), fused_activation_function)
    if a.dtype == ir.INT16 and pot_scale_int16 and call.follows_litert and (terms := _shifted(call, a, b)):
        return to_output(ops.apply(op, *terms), output, fused_activation_function)

    headroom = 15 if a.dtype == ir.INT16 else _HEADROOM

    def exact(left: Tensor, right: Tensor) -> Value:
        terms, scale = _on_one_scale(headroom, left, right)
        largest = max(a.reach, b.reach) << headroom
        return scaled(ops.apply(op, *terms), scale / output.scale, largest, shrinks=True)

    total = exact(a, b)
    are_bytes = a.dtype.bits == b.dtype.bits == output.dtype.bits == 8
    if are_bytes and total.size >= _FEWEST_FOR_A_SEARCH and not is_updatable():
        ratios = a.scale / output.scale, b.scale / output.scale * (1 if op == "add" else -1)
        low, high = (each - output.zero_point for each in activation_range(output, fused_activation_function))
        cheaper = as_linear_sum(exact, (a, b), ratios, (low, high))
        total = total if cheaper is None else cheaper
    return to_output(total, output, fused_activation_function)


def _shifted(call: Call, *terms: Tensor) -> list[Value]:
    """The terms on the output's scale, if shifting right is all that it takes."""
    *exponents, common = (fixed.power_of_two(each.scale) for each in (*terms, call.output))
    shifts = [common - own for own in exponents if common is not None and own is not None and own <= common]
    pairs = zip(terms, shifts, strict=True) if len(shifts) == len(terms) else ()
    return [fixed.shift_right(term.centered, shift) for term, shift in pairs]


@operator("ADD_N", types=("float32", "int8", "int32"))
def add_n(call: Call, x: Tensor, *others: Tensor) -> Value:
    if not x.is_quantized:
        return reduce(Value.__add__, (other.value for other in others), x.value)
    # Each term comes to at most half of `reach << headroom`.
    largest = sum(term.reach for term in (x, *others))
    headroom = min(_HEADROOM, 32 - largest.bit_length())
    terms, scale = _on_one_scale(headroom, x, *others)
    total = scaled(reduce(Value.__add__, terms), scale / call.output.scale, largest << (headroom - 1))
    return to_output(total, call.output)


@operator("MUL", types=NUMBERS)
def multiply(call: Call, a: Tensor, b: Tensor, *, fused_activation_function: str = "NONE") -> Value:
    if not a.is_quantized:
        return activate(a.value * b.value, fused_activation_function)
    require_symmetric(a, b)
    product = scaled(a.centered * b.centered, a.scale * b.scale / call.output.scale, a.reach * b.reach)
    return to_output(product, call.output, fused_activation_function)


@operator("DIV", types=NUMBERS)
def divide(call: Call, a: Tensor, b: Tensor, *, fused_activation_function: str = "NONE") -> Value:
    if not a.is_quantized:
        return activate(a.value / b.value, fused_activation_function)
    multiplier, exponent = map(ops.learned, fixed_point(a.scale / (b.scale * call.output.scale)))
    dividend = ops.where(b.centered < 0, -a.centered, a.centered)
    inverse, shift = fixed.reciprocal(ops.apply("abs", b.centered), 31)
    headroom = ops.apply("clz", dividend ^ (dividend >> 31)) - 1
    # The quotient has 29 bits or more before this shift, so it saturates every output without a left one.
    power = ops.minimum(exponent - shift - headroom, 0)
    quotient = scaled_by(fixed.times(dividend << headroom, inverse), multiplier, power)
    # Asked to shift by more than 31 bits, the runtimes round a zero up.
    quotient = ops.where(dividend.eq(0) & (power < -31), 1, quotient)
    return to_output(quotient, call.output, fused_activation_function)


@operator("SQUARED_DIFFERENCE", types=NUMBERS)
def squared_difference(call: Call, a: Tensor, b: Tensor) -> Value:
    if not a.is_quantized:
        difference = a.value - b.value
        return difference * difference
    require_symmetric(a, b)
    headroom = 0 if a.dtype == ir.INT16 else 7
    (first, second), scale = _on_one_scale(headroom, a, b)
    difference, largest = first - second, max(a.reach, b.reach) << headroom
    return to_output(scaled(difference * difference, scale**2 / call.output.scale, largest**2), call.output)


@operator("MAXIMUM", "MINIMUM", types=NUMBERS)
def extreme(call: Call, a: Tensor, b: Tensor) -> Value:
    return ops.apply(call.operator[:3].lower(), on_scale_of(call.output, b), on_scale_of(call.output, a))


@operator("FLOOR_DIV", "FLOOR_MOD", types=NUMBERS)
def floored(call: Call, a: Tensor, b: Tensor) -> Value:
    is_quotient = call.operator == "FLOOR_DIV"
    if not (a.is_float or a.is_quantized):
        return a.value // b.value if is_quotient else a.value % b.value
    remainder = _floor_remainder(a.real, b.real)
    # A quotient just below a whole number can round up to it; the remainder is exact.
    result = ops.apply("round", (a.real - remainder) / b.real) if is_quotient else remainder
    return result if a.is_float else from_real(result, call.output)


def _floor_remainder(a: Value, b: Value) -> Value:
    remainder = ops.apply("rem", a, b)
    return ops.where(remainder.ne(0) & (remainder < 0).ne(b < 0), remainder + b, remainder)


@operator("POW", "ATAN2", types=FLOAT)
def real_function(call: Call, a: Tensor, b: Tensor) -> Value:
    return ops.apply(call.operator.lower(), a.value, b.value)
