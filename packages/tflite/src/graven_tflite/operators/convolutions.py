"""Convolutions. Images are batch, height, width, channels."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, centered, ops, require, signed_form
from graven_tflite.registry import FLOAT, REAL, operator
from graven_tflite.requantization import activate, to_output
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import accumulator_for, add_bias, channel_scales, convolve, sweep


@operator("CONV_2D", "DEPTHWISE_CONV_2D", types=REAL)
def conv_2d(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    quantized_bias_type: str = "float32",
) -> Value:
    require(x.rank == weights.rank == 4, "its input and weights must have 4 axes")
    sweeps = [
        sweep(padding, x.shape[1], weights.shape[1], stride_h, dilation_h_factor),
        sweep(padding, x.shape[2], weights.shape[2], stride_w, dilation_w_factor),
    ]
    outputs_axis = 3 if call.operator == "DEPTHWISE_CONV_2D" else 0
    groups = x.shape[3] // max(weights.shape[3 - outputs_axis], 1)
    accumulator = accumulator_for(x, weights, bias, outputs_axis=outputs_axis, bias_type=quantized_bias_type)
    total = convolve(x, weights, bias, sweeps, accumulator.dtype, groups=groups, outputs_axis=outputs_axis)
    if x.is_float:
        return activate(total, fused_activation_function)
    ratios = x.scale * channel_scales(weights, outputs_axis) / call.output.scale
    return to_output(accumulator.scaled(total, ratios), call.output, fused_activation_function)


@operator("TRANSPOSE_CONV", types=REAL)
def transpose_conv(
    call: Call,
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str,
    quantized_bias_type: str = "float32",
) -> Value:
    extents = (shape.integers if shape.value.is_constant else call.output.shape)[1:-1]
    require(x.rank == weights.rank == len(extents) + 2 == 4, "its input, weights and output must have 4 axes")
    axes = zip(extents, weights.shape[1:3], (stride_h, stride_w), strict=True)
    sweeps = [sweep(padding, *axis) for axis in axes]
    if x.is_float:
        total = ops.conv_transpose(x.value, weights.real_weights, sweeps, extents)
        return activate(add_bias(total, bias), fused_activation_function)
    # TFLM's kernel does not read this option, and sums in 64 bits.
    bias_type = quantized_bias_type if call.follows_litert else "int64"
    accumulator = accumulator_for(x, weights, bias, bias_type=bias_type)
    taps, offsets = weights.value, weights.along_axis(weights.quantization.zero_points)
    if offsets.any():
        taps = ops.cast(centered(taps, offsets), ir.INT16)
    pixels, zero_point = signed_form(x.value, x.zero_point)
    total = ops.conv_transpose(pixels, taps, sweeps, extents, zero_point=zero_point, result=accumulator.dtype)
    steps = accumulator.scaled(add_bias(total, bias), x.scale * channel_scales(weights) / call.output.scale)
    return to_output(steps, call.output, fused_activation_function)


@operator("CONV_3D", types=FLOAT)
def conv_3d(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
) -> Value:
    require(x.rank == weights.rank == 5, "its input and weights must have 5 axes")
    strides, dilations = (
        (stride_d, stride_h, stride_w),
        (dilation_d_factor, dilation_h_factor, dilation_w_factor),
    )
    axes = zip(x.shape[1:4], weights.shape[:3], strides, dilations, strict=True)
    sweeps = [sweep(padding, *axis) for axis in axes]
    total = ops.conv(x.value, ops.move_axis(weights.real_weights, -1, 0), sweeps)
    return activate(add_bias(total, bias), fused_activation_function)
