"""Operators that read an image at positions that come from data."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Sweep, Value, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.operators.convolutions import conv, conv_sweeps
from graven_onnx.operators.positions import positions
from graven_onnx.operators.precision import in_float32
from graven_onnx.operators.resize import cubic_weight
from graven_onnx.operators.windows import Kernel, channels_first, channels_last
from graven_onnx.registry import operator

Taps: TypeAlias = Sequence[tuple[Value, Value]]
"""Along one axis, whole coordinates (as floats) with their weights."""

_MOST_TERMS = 256


def _linear(at: Value) -> Taps:
    left = ops.apply("floor", at)
    return [(left, 1 - (at - left)), (left + 1, at - left)]


def _cubic(at: Value) -> Taps:
    taps = [ops.apply("floor", at) + offset for offset in range(-1, 3)]
    return [(tap, cubic_weight(ops.apply("abs", at - tap))) for tap in taps]


def _zero_outside(taps: Taps, extent: int) -> Taps:
    return [(tap, ops.where((tap >= 0) & (tap < extent), weight, 0)) for tap, weight in taps]


def _sampled(
    image: Value, batch: Value, axes: Sequence[Taps], combine: Callable[[Value, Value], Value] = Value.__add__
) -> Value:
    """Combines the weighted pixels of [batch, *space, channels]. A tap outside it reads the nearest edge."""
    require_supported(math.prod(map(len, axes)) <= _MOST_TERMS, "it has too many spatial axes")
    pixels, terms = ops.reshape(image, (math.prod(image.shape[:-1]), image.shape[-1])), []
    for corner in itertools.product(*axes):
        row = batch
        for (tap, _), extent in zip(corner, image.shape[1:-1], strict=True):
            row = row * extent + ops.clip(ops.cast(tap, ir.INT32), 0, extent - 1)
        weight = reduce(Value.__mul__, [weight for _, weight in corner])
        terms.append(ops.take(pixels, row, checked=False) * weight[..., None])
    return reduce(combine, terms)


def _reflected(at: Value, low: float, high: float) -> Value:
    if high == low:
        return at * 0
    phase = ops.apply("rem", ops.apply("abs", at - low), 2 * (high - low))
    return high - ops.apply("abs", phase - (high - low))


@operator("GridSample")
@in_float32
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    fits = grid.rank == x.rank >= 3 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    require(fits, f"the grid {grid.type} does not fit {x.type}")
    image = channels_last(ops.cast(x, grid.dtype) if ir.is_integral(x.dtype) else x)
    axes = []
    for axis, extent in enumerate(x.shape[2:]):
        low, high = (0, extent - 1) if align_corners else (-0.5, extent - 0.5)
        at = (ops.cast(grid[..., -1 - axis], image.dtype) + 1) * ((high - low) / 2) + low
        if padding_mode == "reflection" and "cubic" not in mode:
            at = _reflected(at, low, high)
        if mode == "nearest":
            taps: Taps = [(ops.apply("rint", at), ops.constant(1, at.dtype))]
        else:
            taps = _cubic(at) if "cubic" in mode else _linear(at)
        if padding_mode == "reflection":
            taps = [(_reflected(tap, low, high), weight) for tap, weight in taps]
        axes.append(_zero_outside(taps, extent) if padding_mode == "zeros" else taps)
    return ops.cast(channels_first(_sampled(image, positions(grid.shape[:-1], 0), axes)), x.dtype)


@dataclass(frozen=True)
class RoiOptions:
    mode: Literal["avg", "max"] = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0


@operator("RoiAlign")
def roi_align_before_half_pixels(x: Value, rois: Value, batch: Value, *, options: RoiOptions) -> Value:
    return roi_align(x, rois, batch, coordinate_transformation_mode="output_half_pixel", options=options)


@operator("RoiAlign", since=16)
@in_float32
def roi_align(
    x: Value,
    rois: Value,
    batch: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    options: RoiOptions,
) -> Value:
    samples, centred = options.sampling_ratio, coordinate_transformation_mode == "half_pixel"
    require_supported(samples > 0, "its number of samples depends on the data; set sampling_ratio")
    require(x.rank == 4 and rois.shape == (batch.size, 4), f"the regions {rois.type} do not fit {x.type}")
    shape = (batch.size, options.output_height, samples, options.output_width, samples)
    corners = ops.reshape(rois * options.spatial_scale - 0.5 * centred, (batch.size, 1, 1, 1, 1, 4))
    axes = []
    for axis, column, extent in ((1, 1, x.shape[2]), (3, 0, x.shape[3])):
        start, size = corners[..., column], corners[..., column + 2] - corners[..., column]
        fractions = (
            positions(shape, axis, x.dtype) + (positions(shape, axis + 1, x.dtype) + 0.5) / samples
        ) / shape[axis]
        at = start + (size if centred else ops.clip(size, 1, None)) * fractions
        inside = (at >= -1) & (at <= extent)
        axes.append([(tap, ops.where(inside, w, 0)) for tap, w in _linear(ops.clip(at, 0, extent - 1))])
    images = ops.take(ops.arange(x.shape[0]), ops.reshape(batch, (batch.size, 1, 1, 1, 1)))
    if options.mode == "max":
        return channels_first(
            ops.reduce("max", _sampled(channels_last(x), images, axes, ops.maximum), (2, 4), keepdims=False)
        )
    return channels_first(ops.mean(_sampled(channels_last(x), images, axes), (2, 4), keepdims=False))


@operator("DeformConv")
@in_float32
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    b: Value | None,
    mask: Value | None,
    *,
    group: int = 1,
    kernel: Kernel,
    offset_group: int = 1,
) -> Value:
    """Samples what each tap reads, which leaves a pointwise convolution."""
    sweeps, (batch, channels, *extents) = conv_sweeps(x, w, kernel), x.shape
    require(offset_group > 0 and channels % offset_group == 0, f"{x.type} has no {offset_group} groups")
    counts, images = list(map(Sweep.count, sweeps, extents)), batch * offset_group
    shape = (images, *w.shape[2:], *counts)
    shifts, axes = ops.reshape(offset, (*shape[: -len(sweeps)], len(sweeps), *counts)), []
    for axis, (sweep, extent) in enumerate(zip(sweeps, extents, strict=True)):
        tap, place = (positions(shape, 1 + axis + each, x.dtype) for each in (0, len(sweeps)))
        shift = ops.take(shifts, np.array(axis), 1 + len(sweeps))
        axes.append(
            _zero_outside(
                _linear(shift + (place * sweep.stride + tap * sweep.dilation - sweep.before)), extent
            )
        )
    image = channels_last(ops.reshape(x, (images, channels // offset_group, *extents)))
    read = _sampled(image, positions(shape, 0), axes)
    read = read if mask is None else read * ops.reshape(mask, (*shape, 1))
    columns = ops.reshape(channels_first(read), (batch, channels * math.prod(w.shape[2:]), *counts))
    return conv(
        columns, ops.reshape(w, (w.shape[0], -1, *[1] * len(sweeps))), b, group=group, kernel=Kernel()
    )
