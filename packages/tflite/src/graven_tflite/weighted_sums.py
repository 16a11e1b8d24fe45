"""What convolutions and matrix products share, in float, hybrid and integer form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

import graven_ir as ir
from graven_graph import (
    Array,
    Sweep,
    Value,
    integer_conv,
    is_updatable,
    ops,
    require,
    rescale_long,
)
from graven_runtime import DataType
from graven_tflite.requantization import after_left_shift, fits_int32, scaled
from graven_tflite.tensors import Tensor

_ROOM_FOR_ZERO_POINT = 2**16


def sweep(padding: str, extent: int, taps: int, stride: int, dilation: int = 1) -> Sweep:
    if padding == "SAME":
        return Sweep(taps, stride, dilation, *ops.same_padding(extent, taps, stride, dilation))
    span = (taps - 1) * dilation + 1
    require(span <= extent, f"its window of {span} is longer than the {extent} positions of its input")
    return Sweep(taps, stride, dilation)


@dataclass(frozen=True)
class Accumulator:
    """How a layer sums: in the narrowest type that cannot overflow, rounded as the runtime's own type is."""

    in_runtime: DataType
    largest: Array | int = 0
    """Bounds the magnitude of an integer sum, for all channels or for each.

    A dead channel has a bias of 2**30, and only a live one is ever shifted left.
    """

    @property
    def dtype(self) -> DataType:
        if self.in_runtime.is_float:
            return self.in_runtime
        return ir.INT32 if fits_int32(self.largest) else ir.INT64

    def scaled(self, total: Value, real: ArrayLike) -> Value:
        """The sums times a real number, rounded as the runtime rounds sums of its type."""
        if self.in_runtime != ir.INT64:
            return scaled(total, real, self.largest)
        # For sums of 64 bits, the runtimes keep 15 bits of the factor.
        fits = fits_int32(after_left_shift(self.largest, real) + _ROOM_FOR_ZERO_POINT)
        return rescale_long(total if fits else ops.cast(total, ir.INT64), real)


def accumulator_for(
    x: Tensor, weights: Tensor, bias: Tensor | None, *, outputs_axis: int = 0, bias_type: str = "float32"
) -> Accumulator:
    """The runtimes sum 16-bit inputs in 64 bits, unless the weights are narrower and the bias is int32.

    `bias_type` is the option `quantized_bias_type`, which speaks for a bias that is left out.
    """
    if x.is_float:
        return Accumulator(ir.FLOAT32)
    require(weights.is_quantized, f"integer inputs need quantised weights, not {weights.dtype}")
    asks_for_int32 = (bias.dtype == ir.INT32 if bias else bias_type == "int32") and weights.dtype != ir.INT16
    in_runtime = ir.INT64 if x.dtype == ir.INT16 and not asks_for_int32 else ir.INT32
    offset: Array | int = 0
    if bias and bias.dtype.is_integer and bias.value.is_constant:
        offset = np.abs(bias.array.astype(np.float64)).ravel() if bias.value.size else 0
    elif bias and in_runtime == ir.INT64:
        offset = 2**31  # A computed bias may need all 64 bits.
    depth = weights.value.size // max(weights.shape[outputs_axis], 1)
    largest = x.reach * weights.reach * depth + offset
    if not fits_int32(largest) and weights.value.is_constant and not is_updatable():
        largest = x.reach * _largest_filter(weights, outputs_axis) + offset
    return Accumulator(in_runtime, largest)


def _largest_filter(weights: Tensor, outputs_axis: int) -> int:
    """The largest sum of magnitudes among the weights of one output."""
    magnitudes = np.abs(weights.array - weights.along_axis(weights.quantization.zero_points.astype(np.int32)))
    others = tuple(axis for axis in range(weights.rank) if axis != outputs_axis)
    return int(magnitudes.sum(others, np.int64).max(initial=0))


def channel_scales(weights: Tensor, axis: int = 0) -> Array:
    """The weights' one scale, or one for each output channel, in double precision."""
    quantization = weights.quantization
    require(
        quantization.scales.size == 1 or quantization.axis == axis,
        f"the weights have scales along axis {quantization.axis}, which is not that of the outputs",
    )
    return quantization.scales.astype(np.float64)


def _offsets(bias: Tensor | None, channels: int, of: DataType) -> Value | None:
    if bias is None or not bias.value.size:
        return None
    require(bias.value.size == channels, f"the bias {bias.value.type} does not fit {channels} channels")
    require(of.is_float or bias.dtype.is_integer, f"integer inputs do not go with a {bias.dtype} bias")
    return ops.reshape(bias.real if of.is_float else ops.cast(bias.value, of), [channels])


def add_bias(total: Value, bias: Tensor | None) -> Value:
    offsets = _offsets(bias, total.shape[-1], total.dtype)
    return total if offsets is None else total + offsets


def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    sweeps: Sequence[Sweep],
    result: DataType,
    *,
    groups: int = 1,
    outputs_axis: int = 0,
) -> Value:
    """The sums, with the bias. Swapping `outputs_axis` to the front gives the weights of `ops.conv`."""
    order = [outputs_axis, 1, 2, 3 - outputs_axis]
    if x.is_float:
        return add_bias(
            ops.conv(x.value, ops.transpose(weights.real_weights, order), sweeps, groups=groups), bias
        )
    channel_scales(weights, outputs_axis)
    offsets = _offsets(bias, weights.shape[outputs_axis], result)
    taps, zero_points = ops.transpose(weights.value, order), weights.quantization.zero_points
    return integer_conv(
        x.value, x.zero_point, taps, zero_points, offsets, sweeps, groups=groups, result=result
    )


@dataclass(frozen=True)
class Dense:
    """`x`, cut into rows, times weights [units, depth]. Results have the shape [1, 1, rows, units]."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None = None
    bias_type: str = "float32"

    def __post_init__(self) -> None:
        is_matrix = self.weights.rank == 2 and self.weights.shape[1]
        require(is_matrix, f"the weights {self.weights.value.type} are not a matrix")

    @cached_property
    def _accumulator(self) -> Accumulator:
        return accumulator_for(self.x, self.weights, self.bias, bias_type=self.bias_type)

    def sums(self) -> Value:
        (units, depth), pointwise = self.weights.shape, [Sweep()] * 2
        rows = ops.reshape(self.x.value, (1, 1, self.x.value.size // depth, depth))
        if self.x.is_float:
            filters = ops.reshape(self.weights.real_weights, (units, 1, 1, depth))
            return add_bias(ops.conv(rows, filters, pointwise), self.bias)
        weights = replace(self.weights, value=ops.reshape(self.weights.value, (units, 1, 1, depth)))
        return convolve(replace(self.x, value=rows), weights, self.bias, pointwise, self._accumulator.dtype)

    def scaled(self, real: ArrayLike) -> Value:
        return self._accumulator.scaled(self.sums(), real)
