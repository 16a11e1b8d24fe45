"""Slices, gathers and scatters. An index that comes from data is checked when the model runs."""

from __future__ import annotations

import math
from dataclasses import replace

import graven_ir as ir
from graven_graph import MAX_RANK, Value, ops, require
from graven_graph.frontend import addressed_rows
from graven_tflite.registry import NUMBERS, operator
from graven_tflite.requantization import on_scale_of, scaled, to_output
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


def _elements(vector: Tensor) -> list[Tensor]:
    """Each number on its own: some may be constant although the whole is not."""
    is_listing = vector.rank == 1 and vector.dtype in (ir.INT32, ir.INT64)
    require(is_listing, f"tensor {vector.name!r} must be a vector of int32 or int64")
    require(vector.shape[0] <= 2 * MAX_RANK, f"tensor {vector.name!r} lists too many axes")
    return [replace(vector, value=vector.value[index]) for index in range(vector.shape[0])]


@operator("SLICE", keeps_scale=True)
def slice_(_: Call, x: Tensor, begin: Tensor, size: Tensor) -> Value:
    require(begin.shape == size.shape == (x.rank,), f"{x.value.type} needs a start and a size for each axis")
    result = x.value
    for axis, (start, count, extent) in enumerate(zip(_elements(begin), size.integers, x.shape, strict=True)):
        if start.value.is_constant or count == -1:
            stop = extent if count == -1 else start.integer + count
            require(0 <= start.integer <= stop <= extent, f"it reaches outside axis {axis} of {x.value.type}")
            result = ops.slice_axis(result, axis, start.integer, stop)
        else:
            require(count <= extent, f"it reaches outside axis {axis} of {x.value.type}")
            result = ops.take(result, ops.arange(count) + ops.flat_positions([start.value], [extent]), axis)
    return result


@operator("STRIDED_SLICE", keeps_scale=True)
def strided_slice(
    _: Call,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    require(begin.shape == end.shape == strides.shape, "its starts, ends and strides differ in number")
    entries = list(zip(_elements(begin), _elements(end), strides.integers, strict=True))
    result, axis = x.value, 0
    for bit, (start, stop, step) in enumerate(entries):
        if ellipsis_mask >> bit & 1:
            axis = result.rank - sum(not new_axis_mask >> later & 1 for later in range(bit + 1, len(entries)))
        elif new_axis_mask >> bit & 1:
            result, axis = ops.expand_dims(result, axis), axis + 1
        elif shrink_axis_mask >> bit & 1:
            extent = result.shape[ops.axis_of(axis, result.rank)]
            index = ops.constant(0, ir.INT32) if begin_mask >> bit & 1 else start.value
            result = ops.take(result, ops.where(index < 0, index + extent, index), axis)
        else:
            first = None if begin_mask >> bit & 1 else start.integer
            last = None if end_mask >> bit & 1 else stop.integer
            if offset and last is not None:
                last = _counted_from(first, last, step, result.shape[ops.axis_of(axis, result.rank)])
            result, axis = ops.slice_axis(result, axis, first, last, step), axis + 1
    return result


def _counted_from(start: int | None, distance: int, step: int, extent: int) -> int | None:
    """The end of a slice that is given as a distance from its start. None is past the first element."""
    require(step, "a stride is zero")
    end = range(extent)[start::step].start + distance
    return None if end < 0 and step < 0 else end


@operator("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(call: Call, x: Tensor, update: Tensor, starts: Tensor) -> Value:
    fits = update.rank == x.rank and all(map(int.__le__, update.shape, x.shape))
    require(fits and starts.shape == (x.rank,), f"cannot write {update.value.type} into {x.value.type}")
    original, spread = (on_scale_of(call.output, each) for each in (x, update))
    if not spread.size:
        return original
    # The operator's definition moves each start so that the update fits.
    firsts = {
        axis: ops.cast(ops.clip(start.value, 0, x.shape[axis] - update.shape[axis]), ir.INT32)
        for axis, start in enumerate(_elements(starts))
        if update.shape[axis] < x.shape[axis]
    }
    if len(firsts) == 1:
        ((axis, first),) = firsts.items()
        return ops.overwrite(original, ops.arange(update.shape[axis]) + first, spread, axis)
    is_inside: Value = ops.constant(True)
    for axis, first in firsts.items():
        count, extent = update.shape[axis], x.shape[axis]
        index = ops.arange(extent) - first
        spread = ops.take(spread, ops.clip(index, 0, count - 1), axis, checked=False)
        is_inside &= ops.reshape((index >= 0) & (index < count), (extent, *[1] * (x.rank - 1 - axis)))
    return ops.where(is_inside, spread, original)


@operator("GATHER", keeps_scale=True)
def gather(_: Call, x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, shared = ops.axis_of(axis, x.rank), batch_dims + indices.rank * (batch_dims < 0)
    if not shared:
        return ops.take(x.value, indices.value, axis)
    fits = 0 < shared <= axis and x.shape[:shared] == indices.shape[:shared]
    require(fits, f"{x.value.type} and {indices.value.type} do not share {shared} batch axes")
    rows, own = math.prod(x.shape[:axis]), indices.shape[shared:]
    between = x.shape[shared:axis]
    row = ops.reshape(ops.arange(rows), x.shape[:axis] + (1,) * len(own))
    index = ops.reshape(indices.value, x.shape[:shared] + (1,) * len(between) + own)
    table = ops.reshape(x.value, (rows * x.shape[axis], *x.shape[axis + 1 :]))
    return ops.take(table, ops.flat_positions([row, index], (rows, x.shape[axis])))


@operator("GATHER_ND", keeps_scale=True)
def gather_nd(_: Call, x: Tensor, indices: Tensor) -> Value:
    return ops.take(*addressed_rows(x.value, indices.value))


@operator("SCATTER_ND", types=NUMBERS)
def scatter_nd(call: Call, indices: Tensor, x: Tensor, shape: Tensor) -> Value:
    terms = x.centered if x.is_quantized else x.value
    zeros = ops.full(shape.integers, 0, terms.dtype)
    table, rows = addressed_rows(zeros, indices.value)
    updates = ops.reshape(terms, (rows.size, *table.shape[1:]))
    sums = ops.scatter(table, ops.reshape(rows, [rows.size]), updates, "add")
    if x.is_quantized:
        sums = to_output(scaled(sums, x.scale / call.output.scale, rows.size * x.reach), call.output)
    return ops.reshape(sums, zeros.shape)


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call, indices: Tensor, x: Tensor) -> Value:
    if call.output.is_float:
        return ops.take(x.real_weights, indices.value)
    rows = ops.take(ops.cast(x.value, call.output.dtype), indices.value)
    return on_scale_of(call.output, replace(x, value=rows))
