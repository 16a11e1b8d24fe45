"""Resizes images. Where each pixel comes from is worked out at import."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, ops, require
from graven_runtime import DataType
from graven_tflite.limits import MAX_RESIZED_EXTENT
from graven_tflite.registry import REAL, operator
from graven_tflite.requantization import from_real
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_ONE = 1024
"""Signed integers are interpolated with coordinates in these parts of a pixel."""
_MOST_DRIFT = 1 / 16
"""How far, in pixels, the runtimes' coordinates may be off and still count as rounded."""


def _axes(x: Tensor, size: Tensor, align_corners: bool) -> list[tuple[int, int, tuple[int, int]]]:
    """For the height and the width: the axis, its new extent, and the old and the new span."""
    require(x.rank == 4 and size.value.size == 2, "it takes an image and two extents")
    require(min(*size.integers, *x.shape[1:3]) > 0, "an image is empty")
    require(max(size.integers) <= MAX_RESIZED_EXTENT, f"an extent is past the limit of {MAX_RESIZED_EXTENT}")
    axes = []
    for axis, extent in enumerate(size.integers, start=1):
        corner = int(align_corners and extent > 1)
        axes.append((axis, extent, (x.shape[axis] - corner, extent - corner)))
    return axes


def _counting(extent: int) -> Array:
    return ops.constant_value(ops.arange(extent, ir.INT64))


def _coordinates(extent: int, spans: tuple[int, int], offset: float) -> Array:
    return (_counting(extent).astype(np.float32) + np.float32(offset)) * (
        np.float32(spans[0]) / np.float32(spans[1])
    )


def _pixels(x: Value, indices: Array, axis: int) -> Value:
    return ops.take(x, np.clip(indices, 0, x.shape[axis] - 1).astype(np.int64), axis)


@operator("RESIZE_NEAREST_NEIGHBOR", keeps_scale=True)
def resize_nearest(
    _: Call, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    result = x.value
    for axis, extent, spans in _axes(x, size, align_corners):
        source = _coordinates(extent, spans, half_pixel_centers / 2).astype(np.float64)
        result = _pixels(result, np.floor(source + align_corners / 2), axis)
    return result


@operator("RESIZE_BILINEAR", types=REAL)
def resize_bilinear(
    call: Call, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    axes = _axes(x, size, align_corners)
    offset = half_pixel_centers / 2
    exact = [_coordinates(extent, spans, offset) - offset for _, extent, spans in axes]
    if x.needs_rescaling_for(call.output):
        return from_real(_blend(x.real, exact, 1, ir.FLOAT32), call.output)
    if x.dtype.is_int:
        wide = ir.INT32 if x.dtype == ir.INT8 else ir.INT64
        sources = [_fixed_coordinates(extent, spans, half_pixel_centers) for _, extent, spans in axes]
        # The runtimes round the distance between two pixels, and its error adds up along the axis.
        sources = [
            fixed if np.abs(fixed / _ONE - real).max() <= _MOST_DRIFT else np.rint(real * _ONE).astype(int)
            for fixed, real in zip(sources, exact, strict=True)
        ]
        total, half = _blend(x.value, sources, _ONE, wide), _ONE**2 // 2
        return ops.cast(ops.where(total > 0, total + half, total - half) / _ONE**2, x.dtype)
    total = _blend(x.value, exact, 1, ir.FLOAT32)
    return total if x.is_float else ops.cast(total + 0.5, x.dtype)


def _fixed_coordinates(extent: int, spans: tuple[int, int], is_centered: bool) -> Array:
    step = (spans[0] * _ONE + spans[1] // 2) // spans[1]
    return np.asarray(_counting(extent) * step + is_centered * (step // 2 - _ONE // 2))


def _blend(x: Value, coordinates: Sequence[Array], one: int, result: DataType) -> Value:
    """The weighted sum of the four pixels around each point, whose coordinates count `one` to a pixel."""

    def sides(source: Array) -> list[tuple[Array, Array]]:
        lower = np.maximum(source // one, 0)
        fraction = source - lower * one
        return [(lower, one - fraction), (-(-source // one), fraction)]

    terms = [
        ops.cast(_pixels(_pixels(x, rows, 1), columns, 2), result)
        * vertical[:, None, None]
        * horizontal[:, None]
        for columns, horizontal in sides(coordinates[1])
        for rows, vertical in sides(coordinates[0])
    ]
    return sum(terms[1:], terms[0])
