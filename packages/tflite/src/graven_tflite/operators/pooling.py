"""Pooling over the height and width of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_graph import Sweep, Value, is_updatable, ops, require, saturate, zero_point_of
from graven_tflite.registry import FLOAT, REAL, operator
from graven_tflite.requantization import (
    activate,
    activation_bounds,
    activation_range,
    fits_int32,
    on_scale_of,
    scaled,
)
from graven_tflite.tensors import Declared, Tensor
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import sweep


@operator("AVERAGE_POOL_2D", "MAX_POOL_2D", types=REAL)
@operator("L2_POOL_2D", types=FLOAT)
def pool_2d(
    call: Call,
    x: Tensor,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: str,
) -> Value:
    require(x.rank == 4, "its input must have 4 axes")
    sweeps = [
        sweep(padding, x.shape[1], filter_height, stride_h),
        sweep(padding, x.shape[2], filter_width, stride_w),
    ]
    if call.operator == "MAX_POOL_2D":
        pooled = on_scale_of(call.output, replace(x, value=ops.window("max", x.value, sweeps)))
    elif call.operator == "L2_POOL_2D":
        pooled = ops.apply("sqrt", _float_average(x.value * x.value, sweeps))
    else:
        pooled = _float_average(x.value, sweeps) if x.is_float else _integer_average(x, sweeps, call.output)
    if x.is_float:
        return activate(pooled, fused_activation_function)
    bounds = activation_bounds(call.output, fused_activation_function)
    lets_all_through = activation_range(call.output, fused_activation_function) == ir.type_limits(x.dtype)
    if pooled.dtype == x.dtype and (bounds == (None, None) if is_updatable() else lets_all_through):
        return pooled
    return saturate(pooled, x.dtype, *bounds)


def _float_average(x: Value, sweeps: Sequence[Sweep]) -> Value:
    return ops.window("add", x, sweeps) / ops.window_sizes(sweeps, x.shape[1:3], x.dtype)


def _integer_average(x: Tensor, sweeps: Sequence[Sweep], output: Declared) -> Value:
    """On the output's scale, with its zero point, and not yet saturated."""
    largest = math.prod(min(each.taps, extent) for each, extent in zip(sweeps, x.shape[1:3], strict=True))
    largest <<= x.dtype.bits
    total = ops.window("add", x.value if fits_int32(largest) else ops.cast(x.value, ir.INT64), sweeps)
    count = ops.window_sizes(sweeps, x.shape[1:3], total.dtype)
    if x.needs_rescaling_for(output):
        ratios = x.scale / output.scale / np.maximum(ops.constant_value(count), 1)
        centered = total - count * ops.learned(x.zero_point, total.dtype)
        return scaled(centered, ratios, largest) + zero_point_of(output.dtype, output.zero_point)
    # Ties go away from zero.
    return ops.where(total > 0, total + (count >> 1), total - (count >> 1)) / count
