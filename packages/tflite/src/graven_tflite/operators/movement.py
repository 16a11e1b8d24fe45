"""Operators that rearrange, join, split and pad."""

from __future__ import annotations

from graven_graph import Value, ops, require
from graven_graph.bounded import follows_counts
from graven_tflite.registry import operator
from graven_tflite.requantization import on_scale_of
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("RESHAPE", keeps_scale=True)
def reshape(call: Call, x: Tensor, shape: Tensor | None = None, *, new_shape: tuple[int, ...] = ()) -> Value:
    if shape is not None and shape.rank == 1 and (shape.value.is_constant or follows_counts(shape.value)):
        return ops.reshape(x.value, shape.integers)
    # Old converters wrote [0] for a scalar.
    return ops.reshape(x.value, call.output.shape if new_shape in ((), (0,)) else new_shape)


@operator("SQUEEZE", keeps_scale=True)
def squeeze(_: Call, x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Value:
    return ops.squeeze(x.value, squeeze_dims or None)


@operator("EXPAND_DIMS", keeps_scale=True)
def expand_dims(_: Call, x: Tensor, axis: Tensor) -> Value:
    return ops.expand_dims(x.value, axis.integer)


@operator("TRANSPOSE", keeps_scale=True)
def transpose(_: Call, x: Tensor, order: Tensor) -> Value:
    return ops.transpose(x.value, order.integers)


@operator("REVERSE_V2", keeps_scale=True)
def reverse(_: Call, x: Tensor, axes: Tensor) -> Value:
    listed = ops.axes_of(axes.integers, x.rank)
    return x.value[tuple(slice(None, None, -1 if axis in listed else 1) for axis in range(x.rank))]


@operator("BROADCAST_TO", keeps_scale=True)
def broadcast_to(_: Call, x: Tensor, shape: Tensor) -> Value:
    return ops.broadcast_to(x.value, shape.integers)


@operator("TILE", keeps_scale=True)
def tile(_: Call, x: Tensor, repeats: Tensor) -> Value:
    return ops.tile(x.value, repeats.integers)


@operator("PAD", "PADV2")
def pad(call: Call, x: Tensor, paddings: Tensor, fill: Tensor | None = None) -> Value:
    amounts = paddings.integers
    require(min(amounts, default=0) >= 0, "its padding is negative")
    border = on_scale_of(call.output, fill) if fill else call.output.zero
    return ops.pad(on_scale_of(call.output, x), amounts[::2], amounts[1::2], border)


@operator("MIRROR_PAD", keeps_scale=True)
def mirror_pad(_: Call, x: Tensor, paddings: Tensor, *, mode: str = "REFLECT") -> Value:
    require(paddings.shape == (x.rank, 2), f"{x.value.type} needs two amounts of padding for each axis")
    result, edge, amounts = x.value, int(mode == "REFLECT"), paddings.integers
    for axis, (extent, before, after) in enumerate(zip(x.shape, amounts[::2], amounts[1::2], strict=True)):
        require(0 <= min(before, after) <= max(before, after) <= max(extent - edge, 0), "it pads by too much")
        mirrored = ops.flip(result, axis)
        head = ops.slice_axis(mirrored, axis, extent - edge - before, extent - edge)
        result = ops.concat([head, result, ops.slice_axis(mirrored, axis, edge, edge + after)], axis)
    return result


@operator("CONCATENATION")
def concatenation(
    call: Call, *parts: Tensor, axis: int = 0, fused_activation_function: str = "NONE"
) -> Value:
    require(fused_activation_function == "NONE", "no runtime applies a fused activation here")
    return ops.concat([on_scale_of(call.output, part) for part in parts], axis)


@operator("PACK")
def pack(call: Call, *parts: Tensor, axis: int = 0) -> Value:
    return ops.stack([on_scale_of(call.output, part) for part in parts], axis)


@operator("UNPACK", keeps_scale=True)
def unpack(call: Call, x: Tensor, *, axis: int = 0) -> list[Value]:
    return [ops.squeeze(part, axis) for part in ops.split(x.value, [1] * len(call.outputs), axis)]


@operator("SPLIT", keeps_scale=True)
def split(call: Call, axis: Tensor, x: Tensor) -> list[Value]:
    extent = x.shape[ops.axis_of(axis.integer, x.rank)]
    return ops.split(x.value, [extent // len(call.outputs) for _ in call.outputs], axis.integer)


@operator("SPLIT_V", keeps_scale=True)
def split_v(_: Call, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Value]:
    rest = x.shape[ops.axis_of(axis.integer, x.rank)] - sum(sizes.integers) - 1
    return ops.split(x.value, [rest if size == -1 else size for size in sizes.integers], axis.integer)
