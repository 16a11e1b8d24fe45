"""Dynamic and weight-only quantisation: integer weights, and activations that are floats between layers."""

from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.operators.precision import in_float32
from graven_onnx.operators.quantized.conversions import quantize
from graven_onnx.operators.quantized.products import matmul_integer
from graven_onnx.operators.recurrent import Recurrence, Weights, run_lstm
from graven_onnx.registry import MICROSOFT, operator


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    low = ops.clip(ops.reduce("min", x, keepdims=False), None, 0)
    high = ops.clip(ops.reduce("max", x, keepdims=False), 0, None)
    # Both sides are halved, so that the widest range does not overflow.
    scale = ops.where(high.eq(low), 1, (high * 0.5 - low * 0.5) / 127.5)
    zero_point = ops.cast(ops.apply("rint", -low / scale), ir.UINT8)
    return quantize(x, scale, zero_point), scale, zero_point


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    require(a.dtype.bits == b.dtype.bits == 8, f"it takes 8-bit integers, not {a.dtype} and {b.dtype}")
    sums = ops.cast(matmul_integer(a, b, a_zero, b_zero), ir.FLOAT32)
    y = ops.cast(sums * (ops.widened(a_scale) * ops.widened(b_scale)), b_scale.dtype)
    return y if bias is None else y + bias


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    a, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    input_forget: bool = False,
    options: Recurrence,
) -> tuple[Value, ...]:
    def weights(stored: Value, scale: Value, zero: Value) -> Weights:
        def product(x: Value, direction: int, gates: slice) -> Value:
            sums = dynamic_quantize_matmul(x, stored[direction], scale[direction], zero[direction], None)
            return sums[..., gates]

        return Weights(ops.transpose(stored, [0, 2, 1]).shape, product)

    operands = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    return run_lstm(x, *operands, b, lengths, h, c, peepholes, input_forget, options)


@operator("MatMulNBits", domain=MICROSOFT)
@in_float32
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    g_idx: Value | None,
    bias: Value | None,
    *,
    accuracy_level: int = 0,
    bits: Literal[4, 8] = 4,
    block_size: int,
    k: int,
    n: int,
) -> Value:
    """`accuracy_level` only allows a runtime to be less exact than this."""
    require_supported(g_idx is None, "its input 'g_idx' is not supported")
    require(block_size > 0 and n > 0, "its sizes must be positive")
    blocks = -(-k // block_size)
    steps = ops.cast(ops.reshape(_centered_fields(b, bits, n), (n, blocks * block_size))[:, :k], a.dtype)
    if zero_points is not None:
        is_packed = zero_points.dtype == ir.UINT8
        offsets = (
            _centered_fields(zero_points, bits, n)[:, :blocks] if is_packed else zero_points - 2 ** (bits - 1)
        )
        steps -= ops.repeat(ops.cast(ops.reshape(offsets, (n, blocks)), a.dtype), 1, block_size, k)
    weights = steps * ops.repeat(ops.reshape(scales, (n, blocks)), 1, block_size, k)
    return a @ ops.transpose(weights) if bias is None else a @ ops.transpose(weights) + bias


def _centered_fields(packed: Value, bits: int, rows: int) -> Value:
    """The unsigned fields of each row, low bits first, minus the middle of their range."""
    require_supported(packed.is_constant and packed.dtype == ir.UINT8, "its weights must be constant bytes")
    data = ops.constant_value(packed).reshape(rows, -1)
    fields = np.stack([(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1)
    return ops.learned(
        (fields - 2 ** (bits - 1)).view(np.int8).reshape(rows, -1), f"int{bits}", name=packed.name
    )
