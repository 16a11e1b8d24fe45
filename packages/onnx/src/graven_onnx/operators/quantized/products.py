"""Convolutions and matrix products of 8-bit integers."""

from dataclasses import replace

import numpy as np

from graven_graph import Value, ops, quantized, require
from graven_graph.quantized import Quantized
from graven_onnx.items import Ints
from graven_onnx.operators.convolutions import conv_sweeps, outputs_first, transposed_geometry
from graven_onnx.operators.windows import Kernel, channels_first, channels_last
from graven_onnx.registry import integer_rule, operator


def _or_zero(zero_point: Value | None, x: Value) -> Value:
    return ops.constant(0, x.dtype) if zero_point is None else zero_point


@operator("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, *, group: int = 1, kernel: Kernel
) -> Value:
    operands = channels_last(x), _or_zero(x_zero, x), channels_last(w), _or_zero(w_zero, w)
    return channels_first(quantized.centered_conv(*operands, conv_sweeps(x, w, kernel), group))


def per_row(parameter: Value, a: Value) -> Value:
    return parameter[:, None] if parameter.rank == 1 and parameter.size > 1 and a.rank > 1 else parameter


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    return quantized.centered_matmul(a, per_row(_or_zero(a_zero, a), a), b, _or_zero(b_zero, b))


def with_channels_last(x: Quantized) -> Quantized:
    return quantized.transpose(x, [0, *range(2, x.stored.rank), 1])


def with_channels_first(x: Quantized) -> Quantized:
    return quantized.transpose(x, [0, -1, *range(1, x.stored.rank - 1)])


def _finished(y: Quantized | None, bias: Quantized | Value | None) -> Quantized | Value | None:
    """A convolution with its bias, and with the channels first."""
    if y is None:
        return None
    stored, channels = bias.stored if isinstance(bias, Quantized) else bias, y.stored.shape[-1]
    require(stored is None or stored.shape == (channels,), f"the bias does not have {channels} elements")
    total = quantized.with_bias(y, bias)
    return with_channels_first(total) if isinstance(total, Quantized) else channels_first(total)


@integer_rule("Conv")
def conv(
    x: Quantized, w: Quantized, b: Quantized | Value | None = None, *, group: int = 1, kernel: Kernel
) -> Quantized | Value | None:
    sweeps, w = conv_sweeps(x.stored, w.stored, kernel), quantized.with_room_for(b, x, w, 0)
    return _finished(quantized.conv(with_channels_last(x), with_channels_last(w), sweeps, groups=group), b)


@integer_rule("ConvTranspose")
def conv_transpose(
    x: Quantized,
    w: Quantized,
    b: Quantized | Value | None = None,
    *,
    group: int = 1,
    kernel: Kernel,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Quantized | Value | None:
    geometry = transposed_geometry(x.stored, w.stored, kernel, output_padding, output_shape)
    if not w.varies_only_along(1):
        return None
    stored = outputs_first(w.stored, group)
    scale, zero_point = (
        np.concatenate([each.swapaxes(0, 1)] * group) if each.ndim else each
        for each in (w.scale, w.zero_point)
    )
    weights = quantized.with_room_for(b, x, replace(w, stored=stored, scale=scale, zero_point=zero_point), 0)
    return _finished(quantized.conv_transpose(with_channels_last(x), weights, *geometry, groups=group), b)


@integer_rule("MatMul")
def matmul(a: Quantized, b: Quantized) -> Quantized | None:
    return quantized.matmul(a, b)


@integer_rule("Gemm")
def gemm(
    a: Quantized,
    b: Quantized,
    c: Quantized | Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Quantized | Value | None:
    if not (a.stored.rank == b.stored.rank == 2 and beta == 1):
        return None
    b = quantized.with_room_for(c, a, b, 0 if trans_b else 1)
    y = quantized.matmul(quantized.transpose(a) if trans_a else a, quantized.transpose(b) if trans_b else b)
    y = y and quantized.scaled(y, alpha)
    return y and quantized.with_bias(y, c)
