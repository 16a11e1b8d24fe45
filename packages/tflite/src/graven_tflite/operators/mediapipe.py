"""MediaPipe's custom operators. Their options are C structures of 32-bit integers."""

from __future__ import annotations

import math
import struct

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_graph.frontend import require_supported
from graven_tflite.registry import FLOAT, operator
from graven_tflite.requantization import activate
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import add_bias, sweep

_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}


def _options(call: Call, count: int) -> tuple[str, list[int]]:
    """The padding, and the integers after it."""
    require(len(call.custom_options) >= 4 * (1 + count), "its options are cut off")
    padding, *numbers = struct.unpack_from(f"<{1 + count}i", call.custom_options)
    require(padding in _PADDINGS, f"it has the unknown padding {padding}")
    return _PADDINGS[padding], numbers


@operator("Convolution2DTransposeBias", types=FLOAT)
def transposed_convolution(call: Call, x: Tensor, weights: Tensor, bias: Tensor) -> Value:
    padding, (stride_w, stride_h) = _options(call, 2)
    require(x.rank == weights.rank == call.output.rank == 4, "its input, weights and output must have 4 axes")
    # The file gives the output's size. It grows with an input that `--shape` has changed.
    axes = zip(
        call.output.shape[1:3], x.shape[1:3], x.declaration.shape[1:3], (stride_h, stride_w), strict=False
    )
    extents = [size + (extent - declared) * stride for size, extent, declared, stride in axes]
    require(len(extents) == 2, "its input is declared without a height and a width")
    sweeps = [
        sweep(padding, *axis) for axis in zip(extents, weights.shape[1:3], (stride_h, stride_w), strict=True)
    ]
    return add_bias(ops.conv_transpose(x.value, weights.real_weights, sweeps, extents), bias)


def _pool_options(call: Call, x: Tensor) -> tuple[str, int, int, str]:
    """The padding, the height and the width of a window, and the activation."""
    padding, (stride_w, stride_h, width, height, activation) = _options(call, 5)
    require(x.rank == 4 and min(height, width) > 0, "it takes an image, and a window of some size")
    require_supported((stride_h, stride_w) == (height, width), "its strides differ from its window's size")
    return padding, height, width, _ACTIVATIONS.get(activation, str(activation))


@operator("MaxPoolingWithArgmax2D", types=FLOAT)
def max_pool_with_indices(call: Call, x: Tensor) -> list[Value]:
    """An index is the row-major place in its window, as a float, to which MediaPipe adds 0.1."""
    padding, height, width, activation = _pool_options(call, x)
    batch, rows, columns, channels = x.shape
    down, across = sweep(padding, rows, height, height), sweep(padding, columns, width, width)
    rows, columns = down.count(rows), across.count(columns)
    padded = ops.pad(x.value, [0, down.before, across.before, 0], [0, down.after, across.after, 0], -math.inf)
    windows = ops.reshape(
        padded[:, : rows * height, : columns * width], (batch, rows, height, columns, width, channels)
    )
    # XNNPACK goes through a window column by column, and the first of equal elements wins.
    by_column = ops.reshape(ops.transpose(windows, (0, 1, 3, 4, 2, 5)), (batch, rows, columns, -1, channels))
    place = ops.arg_reduce("max", by_column, 3, keepdims=False)
    indices = ops.cast(place % height * width + place // height, ir.FLOAT32) + 0.1
    return [activate(ops.window("max", x.value, [down, across]), activation), indices]


@operator("MaxUnpooling2D", types=FLOAT)
def max_unpool(call: Call, x: Tensor, indices: Tensor) -> Value:
    _, height, width, _ = _pool_options(call, x)
    require(indices.shape == x.shape, f"the indices {indices.value.type} do not fit {x.value.type}")
    batch, rows, columns, channels = x.shape
    places = ops.reshape(ops.arange(height * width), (height, 1, width, 1))
    chosen, pixels = (each[:, :, None, :, None] for each in (ops.cast(indices.value, ir.INT32), x.value))
    return ops.reshape(
        ops.where(chosen.eq(places), pixels, 0), (batch, rows * height, columns * width, channels)
    )
