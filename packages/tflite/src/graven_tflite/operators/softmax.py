"""Softmax and its logarithm, along the last axis."""

from __future__ import annotations

import math

import numpy as np

import graven_ir as ir
from graven_graph import Value, fixed_point, ops, require, saturate
from graven_tflite import fixed_point as fixed
from graven_tflite.exponentials import below_largest, precise_softmax
from graven_tflite.registry import REAL, operator
from graven_tflite.requantization import scaled, to_output
from graven_tflite.tables import RealFunction, interpolated
from graven_tflite.tensors import Declared, Tensor
from graven_tflite.translation import Call

_DIFFERENCE_BITS = 5
_SUM_BITS = 12
_LONGEST_SAFE_16 = 256
"""The int16 kernel takes each exponential as at least `exp(-10)`. In a longer row that can add over 1%."""
_LONGEST_16 = 2**16
"""In a longer row its sum can pass int32."""
_MOST_ERROR_16 = 64
"""How many steps it may be off in a long row, and still count as an approximation."""


@operator("SOFTMAX", types=REAL)
def softmax(call: Call, x: Tensor, *, beta: float = 0.0) -> Value:
    if x.is_float:
        return ops.softmax(x.value * beta)
    to = call.output.dtype
    require(to.is_integer and 8 <= to.bits <= 16, f"it cannot give {to}")
    usual = (2**-15, 0) if x.dtype == ir.INT16 else (2**-to.bits, ir.type_limits(to)[0])
    length = math.prod(x.shape[-1:])
    if (x.dtype == ir.INT16 and length > _LONGEST_16) or not call.output.has_quantization(*usual):
        return precise_softmax(x, beta, call.output)
    if x.dtype == ir.INT16:
        estimate = _softmax_16(x, beta, np.float64 if call.follows_litert else np.float32)
        if length <= _LONGEST_SAFE_16:
            return estimate
        precise = precise_softmax(x, beta, call.output)
        error = ops.reduce("max", ops.apply("abs", fixed.widen(estimate) - fixed.widen(precise)), -1)
        return ops.where(error > _MOST_ERROR_16, precise, estimate)
    powers, total, excess = _exponentials(below_largest(x.value), beta * x.scale)
    fraction, shift = fixed.reciprocal(total, _SUM_BITS)
    shares = fixed.shift_right(fixed.times(powers, fraction), shift + excess + (31 - to.bits))
    return saturate(shares + ir.type_limits(to)[0], to)


@operator("LOG_SOFTMAX", types=("float32", "int8", "uint8"))
def log_softmax(call: Call, x: Tensor) -> Value:
    if x.is_float:
        return ops.log_softmax(x.value)
    least, most = ir.type_limits(x.dtype)
    below, (factor, radius) = below_largest(x.value), _difference_scale(x.scale)
    _, total, excess = _exponentials(below, x.scale)
    log_total = fixed.log(total, _SUM_BITS, _DIFFERENCE_BITS)
    log_total += excess * round(math.log(2) * 2 ** (31 - _DIFFERENCE_BITS))
    if not call.output.has_quantization(1 / 16, most):
        return _on_any_scale(below, x.scale, log_total, call.output)
    multiplier, exponent = map(int, fixed_point(factor))
    require(multiplier, "its input's scale is too small")
    # Below this, subtracting the logarithm would overflow.
    floor = ops.maximum(
        scaled(log_total + -(2**31), 2 ** (31 - exponent) / multiplier), ops.learned(-radius - 1, ir.INT32)
    )
    sixteenths = fixed.shift_right(scaled(-below, factor) - log_total, 31 - _DIFFERENCE_BITS - 4)
    return saturate(ops.where(-below > floor, sixteenths + most, least), x.dtype)


def _on_any_scale(below: Value, step: float, log_total: Value, output: Declared) -> Value:
    """Stores `-step * below - log_total`. The two terms meet in 256ths of the output's step."""
    unit = output.scale / 256
    terms = scaled(below, step / unit, 255), scaled(log_total, 2 ** (_DIFFERENCE_BITS - 31) / unit, 2**31 - 1)
    # Any output has saturated long before this bound, which keeps the sum within int32.
    first, second = (ops.minimum(term, 2**29) for term in terms)
    return to_output(fixed.shift_right(-first - second, 8), output)


def _difference_scale(step: float) -> tuple[float, int]:
    """The factor that makes a difference of inputs a fixed-point number, and the largest that then fits."""
    factor = min(step * 2 ** (31 - _DIFFERENCE_BITS), 2**30 - 1)
    largest = ((1 << _DIFFERENCE_BITS) - 1) << (31 - _DIFFERENCE_BITS)
    return factor, largest >> max(int(fixed_point(factor)[1]), 0)


def _exponentials(below: Value, step: float) -> tuple[Value, Value, Value]:
    """`exp(-step * below)` from a table, its sums, and by how many bits they were shifted to fit int32."""
    (factor, radius), differences = _difference_scale(step), ops.constant(-np.arange(256), ir.INT32)
    exact = fixed.exp_of_negative(scaled(differences, factor), _DIFFERENCE_BITS)
    table = ops.table("exponentials", ops.constant_value(ops.where(differences >= -radius, exact, 0)))
    powers = ops.take(table, below, checked=False)
    terms = fixed.shift_right(powers, _SUM_BITS)
    if math.prod(below.shape[-1:]) < 2**_SUM_BITS:
        return powers, ops.reduce("add", terms, -1), ops.constant(0, ir.INT32)
    total = ops.reduce("add", ops.cast(terms, ir.INT64), -1)
    excess = 32 - ops.apply("clz", fixed.widen(total >> 31))
    return powers, fixed.widen(total >> ops.cast(excess, ir.INT64)), excess


def _softmax_16(x: Tensor, beta: float, precision: type[np.floating]) -> Value:
    """Both the exponential, on [-10, 0], and `1 / (1 + x)`, on [0, 1], are interpolated."""

    def fraction(of: Value, function: RealFunction, span: float, zero_point: int) -> Value:
        source, result = (span / 65535, zero_point), (2 / 65535, 0)
        return fixed.widen(interpolated(fixed.to_int16(of), function, source, result, precision))

    exponents = scaled(-below_largest(x.value), x.scale * beta / (10 / 65535), 65535) + 32767
    powers = fraction(exponents, lambda r: ops.apply("exp", r), 10, 32767)
    total = ops.reduce("add", powers, -1)
    headroom = ops.apply("clz", total)
    excess = (((total << (headroom - 1) >> 13) + 1) >> 1) - 3 * 2**15
    inverse = fraction(excess, lambda r: 1 / (1 + r), 1, -32768)
    return saturate(((powers * inverse >> (30 - headroom)) + 1) >> 1, ir.INT16, 0)
