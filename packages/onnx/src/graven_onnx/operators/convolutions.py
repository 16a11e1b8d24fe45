"""Convolutions."""

import math

import numpy as np

from graven_graph import Sweep, Value, ops, require
from graven_onnx.items import Ints
from graven_onnx.limits import require_small
from graven_onnx.operators.precision import in_float32
from graven_onnx.operators.windows import Kernel, channels_first, channels_last, per_axis
from graven_onnx.registry import operator


def conv_sweeps(x: Value, w: Value, kernel: Kernel) -> list[Sweep]:
    sweeps = kernel.sweeps(x.shape[2:], w.shape[2:])
    require(all(map(Sweep.count, sweeps, x.shape[2:])), f"the kernel is larger than the input {x.type}")
    return sweeps


def _with_bias(y: Value, bias: Value | None) -> Value:
    require(bias is None or bias.shape == y.shape[-1:], f"the bias does not have {y.shape[-1]} elements")
    return channels_first(y if bias is None else y + bias)


@operator("Conv")
@in_float32
def conv(x: Value, w: Value, b: Value | None = None, *, group: int = 1, kernel: Kernel) -> Value:
    return _with_bias(
        ops.conv(channels_last(x), channels_last(w), conv_sweeps(x, w, kernel), groups=group), b
    )


@operator("ConvTranspose")
@in_float32
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    kernel: Kernel,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Value:
    sweeps, extents = transposed_geometry(x, w, kernel, output_padding, output_shape)
    y = ops.conv_transpose(channels_last(x), outputs_first(w, group), sweeps, extents, groups=group)
    return _with_bias(y, b)


def transposed_geometry(
    x: Value, w: Value, kernel: Kernel, output_padding: Ints | None, output_shape: Ints | None
) -> tuple[list[Sweep], list[int]]:
    """The sweeps of a transposed convolution, and the spatial shape of its output."""
    given = kernel.sweeps(x.shape[2:], w.shape[2:])
    extra = per_axis(output_padding, len(given), 0, "output_padding")
    wanted = per_axis(output_shape and output_shape[-len(given) :], len(given), 0, "output_shape")
    sweeps, extents = [], []
    for sweep, extent, added, target in zip(given, x.shape[2:], extra, wanted, strict=True):
        whole = (extent - 1) * sweep.stride + sweep.reach + 1 + added
        before, length = sweep.before, whole - sweep.before - sweep.after
        if output_shape or "SAME" in kernel.auto_pad:
            length = target if output_shape else min(extent * sweep.stride, whole)
            before = max(whole - length + (kernel.auto_pad != "SAME_UPPER"), 0) // 2
        require(length > 0, "the padding leaves no output")
        sweeps.append(Sweep(sweep.taps, sweep.stride, sweep.dilation, before))
        extents.append(length)
    return sweeps, extents


def outputs_first(w: Value, group: int) -> Value:
    """From [inputs, outputs of a group, *taps] to [outputs, *taps, inputs of a group]."""
    require(group > 0 and w.shape[0] % group == 0, f"{w.type} cannot be split into {group} groups")
    inputs, taps = w.shape[0] // group, w.shape[2:]
    grouped = ops.move_axis(ops.reshape(w, (group, inputs, *w.shape[1:])), 1, -1)
    return ops.reshape(grouped, (group * w.shape[1], *taps, inputs))


@operator("Col2Im")
@in_float32
def col2im(x: Value, image_shape: Ints, block_shape: Ints, *, kernel: Kernel) -> Value:
    """A transposed convolution whose weights put each row of a block at its own tap."""
    sweeps, taps = kernel.sweeps(image_shape, block_shape), math.prod(block_shape)
    require(x.rank == 3 and x.shape[1] % taps == 0, f"{x.type} does not hold blocks of {taps} elements")
    channels = x.shape[1] // taps
    require_small(channels * taps * taps, "its kernel")
    blocks = channels_last(ops.reshape(x, (*x.shape[:2], *map(Sweep.count, sweeps, image_shape))))
    weights = np.tile(np.eye(taps), (channels, 1)).reshape(channels, *block_shape, taps)
    image = ops.conv_transpose(blocks, ops.constant(weights, x.dtype), sweeps, image_shape, groups=channels)
    return channels_first(ops.cast(image, x.dtype))
