"""Operators that describe tensors, or make them from a description."""

from __future__ import annotations

import math

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import operator
from graven_tflite.requantization import on_scale_of
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("SHAPE")
def shape(call: Call, x: Tensor) -> Value:
    return ops.cast(ops.constant(x.shape, ir.INT64), call.output.dtype)


@operator("RANK")
def rank(_: Call, x: Tensor) -> Value:
    return ops.constant(x.rank, ir.INT32)


@operator("BROADCAST_ARGS", types=("int32", "int64"))
def broadcast_args(_: Call, a: Tensor, b: Tensor) -> Value:
    require(a.rank == b.rank == 1, "shapes must be vectors")
    first, second = (ops.pad(x.value, [max(a.shape[0], b.shape[0]) - x.shape[0]], [0], 1) for x in (a, b))
    return ops.where(first.eq(1), second, first)


@operator("FILL", keeps_scale=True)
def fill(_: Call, shape: Tensor, x: Tensor) -> Value:
    return ops.broadcast_to(ops.reshape(x.value, ()), shape.integers)


@operator("ZEROS_LIKE")
def zeros_like(call: Call, x: Tensor) -> Value:
    return ops.broadcast_to(ops.cast(call.output.zero, x.dtype), x.shape)


@operator("RANGE", types=("float32", "int32", "int64"))
def arange(_: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Value:
    require(start.value.size == limit.value.size == delta.value.size == 1, "it takes three numbers")
    first, step = start.array.item(), delta.array.item()
    count = (limit.array.item() - first) / step if step else -1
    require(0 <= count < 2**31, "it never reaches its limit")
    counting = ops.cast(ops.arange(math.ceil(count)), start.dtype)
    return counting * ops.reshape(delta.value, ()) + ops.reshape(start.value, ())


@operator("ONE_HOT", types=("int32", "int64"))
def one_hot(call: Call, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Value:
    is_hot = indices.value[..., None].eq(ops.cast(ops.arange(depth.integer), indices.dtype))
    hot, cold = (ops.reshape(on_scale_of(call.output, each), ()) for each in (on, off))
    return ops.move_axis(ops.where(is_hot, hot, cold), -1, axis)
