"""Activation functions."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_graph import Value, centered, fixed_point, frontend, is_updatable, ops, require, saturate
from graven_tflite import fixed_point as fixed
from graven_tflite.exponentials import precise_logistic, precise_tanh
from graven_tflite.registry import REAL, operator
from graven_tflite.requantization import (
    activate,
    activation_range,
    scaled,
    scaled_by,
    to_output,
)
from graven_tflite.tables import logistic_16, tabulated, tanh_16, through_reals
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", types=REAL)
def relu(call: Call, x: Tensor) -> Value:
    kind, output = call.operator, call.output
    if x.is_float:
        return activate(x.value, kind)
    if not (x.needs_rescaling_for(output) or (is_updatable() and x.is_quantized and output.is_quantized)):
        return ops.clip(x.value, *activation_range(x, kind))
    ratio = x.scale / output.scale
    return tabulated(
        x.value, lambda q: to_output(scaled(centered(q, x.zero_point), ratio, x.reach), output, kind)
    )


@operator("LEAKY_RELU", types=REAL)
def leaky_relu(call: Call, x: Tensor, *, alpha: float = 0.0) -> Value:
    if x.is_float:
        return ops.where(x.value > 0, x.value, x.value * alpha)
    multiplier, exponent = map(int, fixed_point(x.scale * abs(alpha) / call.output.scale))

    def stored(q: Value) -> Value:
        n = centered(q, x.zero_point)
        factor = ops.learned(-multiplier if alpha < 0 else multiplier, ir.INT32)
        below = scaled_by(n, factor, ops.learned(exponent, ir.INT32))
        above = scaled(n, x.scale / call.output.scale, x.reach)
        return to_output(ops.where(n < 0, below, above), call.output)

    return tabulated(x.value, stored)


@operator("PRELU", types=REAL)
def prelu(call: Call, x: Tensor, alpha: Tensor) -> Value:
    if x.is_float:
        return ops.where(x.value >= 0, x.value, x.value * alpha.value)
    output = call.output
    above = scaled(x.centered, x.scale / output.scale, x.reach)
    below = scaled(x.centered * alpha.centered, x.scale * alpha.scale / output.scale, x.reach * alpha.reach)
    return to_output(ops.where(x.centered < 0, below, above), output)


@operator("ELU", types=("float32", "int8"))
def elu(call: Call, x: Tensor) -> Value:
    return through_reals(x, call.output, lambda r: ops.where(r < 0, ops.apply("expm1", r), r))


@operator("GELU", types=REAL)
def gelu(call: Call, x: Tensor, *, approximate: bool = False) -> Value:
    return through_reals(x, call.output, partial(frontend.gelu, by_tanh=approximate))


@operator("HARD_SWISH", types=("float32", "int8", "uint8"))
def hard_swish(call: Call, x: Tensor) -> Value:
    def of_real(r: Value) -> Value:
        return r * ops.clip(r + 3, 0, 6) / 6

    if x.is_float:
        return of_real(x.value)
    fine_scale = x.scale / 128
    to_gate, gate_exponent = _short_multiplier(fine_scale / (3 / 32768))
    to_result, result_exponent = _short_multiplier(fine_scale / call.output.scale)
    if result_exponent > 0 or gate_exponent >= 16:
        # The scales are too far apart for the runtimes' 16-bit arithmetic.
        return through_reals(x, call.output, of_real)

    def stored(q: Value) -> Value:
        fine = ops.cast(centered(q, x.zero_point) << 7, ir.INT16)
        if gate_exponent > 0:
            gate = fixed.shift_left(fixed.times(fixed.shift_left(fine, gate_exponent - 1), to_gate), 1)
        else:
            gate = fixed.shift_right(fixed.times(fine, to_gate), -gate_exponent)
        product = ((fixed.widen(gate) + 32768) >> 1) * fixed.widen(fixed.times(fine, to_result)) / 32768
        return to_output(fixed.shift_right(product, -result_exponent), call.output)

    return tabulated(x.value, stored)


def _short_multiplier(real: float) -> tuple[int, int]:
    multiplier, exponent = map(int, fixed_point(real))
    return min((multiplier + (1 << 15)) >> 16, 32767), exponent


@operator("LOGISTIC", "TANH", types=REAL)
def s_curve(call: Call, x: Tensor) -> Value:
    is_tanh = call.operator == "TANH"
    if x.dtype == ir.INT16:
        if not call.output.has_quantization(2**-15, 0):
            return (precise_tanh if is_tanh else precise_logistic)(x, call.output)
        return (tanh_16 if is_tanh else logistic_16)(_in_table_units(x))
    usual = (2**-7, 0) if is_tanh else (2**-8, -128)
    if x.dtype != ir.INT8 or call.follows_litert or not call.output.has_quantization(*usual):
        return through_reals(x, call.output, partial(ops.apply, "tanh" if is_tanh else "sigmoid"))
    integer_bits = 4
    factor = min(x.scale * 2 ** (31 - integer_bits), 2**30 - 1)
    radius = (15 << 31 - integer_bits) >> max(int(fixed_point(factor)[1]), 0)

    def stored(q: Value) -> Value:
        n = centered(q, x.zero_point)
        if is_tanh:
            curve = fixed.shift_right(fixed.tanh(scaled(n, factor), integer_bits), 24)
        else:
            curve = fixed.shift_right(fixed.logistic(scaled(n, factor), integer_bits), 23) - 128
        return saturate(ops.where(n <= -radius, -128, ops.where(n >= radius, 127, curve)), x.dtype)

    return tabulated(x.value, stored)


def _in_table_units(x: Tensor) -> Value:
    multiplier, shift = (2.0**-12 if fixed.power_of_two(x.scale) == -12 else x.scale) * 3 * 4096, 0
    require(multiplier < 2**15, "its input's scale is too large")
    while multiplier <= 32767 / 2 and shift < 30:
        multiplier, shift = multiplier * 2, shift + 1
    factor, half, amount = (ops.learned(each, ir.INT32) for each in (int(multiplier), 1 << shift >> 1, shift))
    return (x.centered * factor + half) >> amount
