"""Operators that combine or order elements along axes."""

from __future__ import annotations

import math

import graven_ir as ir
from graven_graph import Rounding, Value, fixed_point, is_updatable, ops, require, rescale_by
from graven_tflite.registry import NUMBERS, operator
from graven_tflite.requantization import fits_int32, scaled, scaled_in_int64, to_output
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_BEYOND_INT8 = 256
"""So many steps from its zero point, an int8 output is saturated."""
_COMBINERS = {
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
    "REDUCE_PROD": "mul",
}


@operator("REDUCE_MAX", "REDUCE_MIN", types=NUMBERS, keeps_scale=True)
@operator("REDUCE_ANY", "REDUCE_ALL", types=("bool",))
@operator("REDUCE_PROD", types=("float32", "int32", "int64"))
def reduce(call: Call, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Value:
    return ops.reduce(_COMBINERS[call.operator], x.value, axes.integers, keepdims=keep_dims)


@operator("SUM", "MEAN", types=NUMBERS)
def sum_or_mean(call: Call, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Value:
    listed = ops.axes_of(axes.integers, x.rank)
    count = math.prod(x.shape[axis] for axis in listed)
    divisor = max(count, 1) if call.operator == "MEAN" else 1
    if not x.is_quantized:
        if divisor == 1:
            return ops.reduce("add", x.value, listed, keepdims=keep_dims)
        return ops.mean(x.value, listed, keepdims=keep_dims)
    # The division joins the multiplier, which is left with fewer than its usual 31 bits.
    multiplier, exponent = map(int, fixed_point(x.scale / call.output.scale))
    shift = min(divisor.bit_length() - 1, 31 + exponent)
    multiplier, exponent = (multiplier << shift) // divisor, exponent - shift
    accumulator = ir.INT32 if fits_int32(count * x.reach << max(exponent, 0)) else ir.INT64
    total = ops.reduce("add", ops.cast(x.value, accumulator), listed, keepdims=keep_dims)
    total -= ops.learned(x.zero_point, accumulator) * count
    if accumulator == ir.INT64:
        return to_output(scaled_in_int64(total, multiplier, exponent), call.output)
    return to_output(rescale_by(total, multiplier, exponent, Rounding.TWICE), call.output)


@operator("ARG_MAX", "ARG_MIN", types=(*NUMBERS, "bool"))
def arg_reduce(call: Call, x: Tensor, axis: Tensor) -> Value:
    best = ops.arg_reduce(call.operator[-3:].lower(), x.value, axis.integer, keepdims=False)
    return ops.cast(best, call.output.dtype)


@operator("CUMSUM", types=("float32", "int8", "int32", "int64"))
def cumsum(call: Call, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Value:
    along, step = ops.axis_of(axis.integer, x.rank), -1 if reverse else 1
    terms = ops.slice_axis(x.centered if x.is_quantized else x.value, along, None, None, step)
    sums = ops.scan("add", terms, along)
    if exclusive:
        shift = [int(each == along) for each in range(x.rank)]
        sums = ops.pad(sums, shift, [-amount for amount in shift])
    sums = ops.slice_axis(sums, along, None, None, step)
    if not x.is_quantized:
        return sums
    # With spare bits below the sum, as in TFLM, the first of the two roundings hardly ever shows.
    ratio, largest = x.scale / call.output.scale, x.shape[along] * x.reach
    if largest * ratio > _BEYOND_INT8 or is_updatable():
        largest = min(math.ceil(_BEYOND_INT8 / ratio), largest)
        sums = ops.clip(sums, *(ops.learned(end, ir.INT32) for end in (-largest, largest)))
    headroom = min(max(31 - largest.bit_length(), 0), 19)
    shifted = sums << ops.learned(headroom, ir.INT32)
    return to_output(scaled(shifted, ratio / 2**headroom, largest << headroom), call.output)


@operator("TOPK_V2", types=NUMBERS, keeps_scale=True)
def top_k(call: Call, x: Tensor, k: Tensor) -> list[Value]:
    require(x.rank and 0 <= k.integer <= x.shape[-1], f"{x.value.type} has no {k.integer} largest elements")
    best = ops.argsort(x.value, descending=True, count=k.integer)
    row_starts = ops.reshape(ops.arange(math.prod(x.shape[:-1])), (*x.shape[:-1], 1)) * x.shape[-1]
    values = ops.take(ops.reshape(x.value, [x.value.size]), best + row_starts, checked=False)
    require(len(call.outputs) == 2, "it has two outputs")
    return [values, ops.cast(best, call.outputs[1].dtype)]
