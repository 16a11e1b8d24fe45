"""Convolutions, pooling and matrix products, on any number of spatial axes with the channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import graven_ir as ir
from graven_graph.canonical import canonical
from graven_graph.errors import GraphError, require
from graven_graph.ops.elementwise import cast, constant, constant_value, learned
from graven_graph.ops.movement import (
    broadcast_to,
    move_axis,
    pad,
    reshape,
    slice_axis,
)
from graven_graph.primitives import BandedProduct, Conv, MatMul, Sweep, Window
from graven_graph.value import Array, Value
from graven_runtime import DataType

_MOST_PLANES = 256


def accumulator_of(of: DataType) -> DataType:
    """The type in which products of this type are summed unless the caller names one."""
    return (ir.INT32 if of.is_integer else ir.FLOAT32) if of.bits < 32 and not of.is_custom else of


def same_padding(extent: int, taps: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """The padding before and after that gives `ceil(extent / stride)` positions; the odd one goes after."""
    require(stride > 0, "a stride must be positive")
    total = max((-(-extent // stride) - 1) * stride + (taps - 1) * dilation + 1 - extent, 0)
    return total // 2, total - total // 2


def conv(
    x: Value,
    weights: Value,
    sweeps: Sequence[Sweep],
    *,
    groups: int = 1,
    fill: int = 0,
    result: DataType | None = None,
) -> Value:
    """Convolves [batch, *space, channels] with [outputs, *taps, channels of a group].

    The result has the accumulator's type. Padding reads `fill`.
    """
    require(x.rank == weights.rank == len(sweeps) + 2, f"the weights {weights.type} do not fit {x.type}")
    result = accumulator_of(x.dtype) if result is None else result
    if len(sweeps) == 2:
        return canonical(Conv(x, sweeps[0], sweeps[1], weights, groups, fill, result))
    if len(sweeps) < 2:
        return conv(
            x[:, None], weights[:, None], [Sweep(), *sweeps], groups=groups, fill=fill, result=result
        )[:, 0]
    # The first spatial axis joins the batch, and its taps are summed one by one.
    depth, count = sweeps[0], sweeps[0].count(x.shape[1])
    require(depth.taps <= _MOST_PLANES, f"a kernel is {depth.taps} deep; the limit is {_MOST_PLANES}")
    untouched = [0] * len(sweeps)
    border = learned(fill, x.dtype) if x.dtype.is_integer else fill
    padded = pad(x, [0, depth.before, *untouched], [0, depth.after, *untouched], border)
    total: Value | None = None
    for tap in range(depth.taps):
        planes = slice_axis(padded, 1, tap * depth.dilation, None, depth.stride)[:, :count]
        batch = reshape(planes, (x.shape[0] * count, *x.shape[2:]))
        term = conv(batch, weights[:, tap], sweeps[1:], groups=groups, fill=fill, result=result)
        total = term if total is None else total + term
    assert total is not None
    return reshape(total, (x.shape[0], count, *total.shape[1:]))


def window(op: str, x: Value, sweeps: Sequence[Sweep], *, result: DataType | None = None) -> Value:
    """Combines each window of [batch, *space, channels] by `add`, `min` or `max`. Padding takes no part."""
    require(x.rank == len(sweeps) + 2, f"a window of {len(sweeps)} axes does not fit {x.type}")
    result = result or (accumulator_of(x.dtype) if op == "add" else x.dtype)
    if len(sweeps) == 2:
        return canonical(Window(x, sweeps[0], sweeps[1], op, result))
    if len(sweeps) < 2:
        return window(op, x[:, None], [Sweep(), *sweeps], result=result)[:, 0]
    batch, depth = x.shape[:2]
    planes = window(op, reshape(x, (batch * depth, *x.shape[2:])), sweeps[1:], result=result)
    pooled = window(
        op, reshape(planes, (batch, depth, math.prod(planes.shape[1:]))), sweeps[:1], result=result
    )
    return reshape(pooled, (batch, pooled.shape[1], *planes.shape[1:]))


def taps_inside(sweep: Sweep, extent: int) -> Array:
    """For each position of a window, how many of its taps do not read padding."""
    starts = np.arange(sweep.count(extent)) * sweep.stride - sweep.before
    first = np.maximum(-(starts // sweep.dilation), 0)
    return np.asarray(
        np.maximum(np.minimum((extent - 1 - starts) // sweep.dilation + 1, sweep.taps) - first, 0)
    )


def window_sizes(sweeps: Sequence[Sweep], extents: Sequence[int], of: DataType) -> Value:
    """How many elements each window holds, shaped to broadcast against the result of `window`."""
    sizes = np.ones((), np.int64)
    for sweep, extent in zip(sweeps, extents, strict=True):
        inside = taps_inside(sweep, extent)
        sizes = sizes[..., None] * (inside[:1] if len(set(inside.tolist())) == 1 else inside)
    return constant(sizes[None, ..., None], of)


def matmul(left: Value, right: Value, *, result: DataType | None = None) -> Value:
    """NumPy's `matmul`. Floats keep their type; integers give the accumulator's unless `result` is set."""
    require(left.rank and right.rank, "a matrix product does not take scalars")
    if right.rank == 1:
        return matmul(left, right[:, None], result=result)[..., 0]
    if left.rank == 1:
        return matmul(left[None], right, result=result)[..., 0, :]
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        batch = None
    if batch is None or right.shape[-2] != depth:
        raise GraphError(f"cannot multiply the matrices {left.type} and {right.type}")
    if left.is_constant and not right.is_constant and math.prod(left.shape[:-2]) == 1:
        return move_axis(matmul(move_axis(right, -1, -2), move_axis(left, -1, -2), result=result), -1, -2)
    accumulator, count = result or accumulator_of(left.dtype), math.prod(batch)
    if right.is_constant and math.prod(right.shape[:-2]) == 1:
        weights = reshape(move_axis(right, -1, -2), (columns, 1, 1, depth))
        product = conv(reshape(left, (1, 1, count * rows, depth)), weights, [Sweep()] * 2, result=accumulator)
    else:
        a, b = (reshape(broadcast_to(x, batch + x.shape[-2:]), (count, *x.shape[-2:])) for x in (left, right))
        product = canonical(MatMul(a, b, accumulator))
    product = reshape(product, (*batch, rows, columns))
    return cast(product, left.dtype) if result is None and not left.dtype.is_integer else product


def bands_of(matrix: Array) -> tuple[Array, Array]:
    """For each row, the start and the width of the run that holds all its elements that are not zero."""
    is_used = matrix != 0
    starts = is_used.argmax(1)
    return starts, np.where(is_used.any(1), matrix.shape[1] - is_used[:, ::-1].argmax(1) - starts, 0)


def banded_product(x: Value, weights: Value, result: DataType) -> Value:
    """The last axis times the transpose of a constant matrix, of which only the bands are stored."""
    matrix = constant_value(weights)
    starts, widths = bands_of(matrix)
    bands = [row[start : start + width] for row, start, width in zip(matrix, starts, widths, strict=True)]
    stored = constant(np.concatenate(bands), weights.dtype, name=weights.name)
    # An image keeps its rows, and anything else gets one for each vector. Streams advance along them.
    is_image = x.rank == 4 and x.shape[0] == 1 < x.shape[1]
    pixels = x if is_image else reshape(x, (1, math.prod(x.shape[:-1]), 1, x.shape[-1]))
    product = BandedProduct(pixels, stored, tuple(starts.tolist()), tuple(widths.tolist()), result)
    return reshape(canonical(product), (*x.shape[:-1], len(matrix)))
