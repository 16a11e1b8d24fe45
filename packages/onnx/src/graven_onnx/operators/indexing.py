"""Operators whose indices come from data. An index outside its axis makes the run fail."""

import math
from typing import Literal, TypeAlias

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_graph.frontend import addressed_rows
from graven_onnx.items import known
from graven_onnx.operators.positions import flat_positions, from_start, positions
from graven_onnx.operators.precision import widen
from graven_onnx.registry import operator

Combiner: TypeAlias = Literal["none", "add", "mul", "min", "max", "mean"]


def _checked_now(indices: Value, extent: int) -> Value:
    """Refuses constant indices that would fail every run."""
    if indices.is_constant and indices.size:
        data = known(indices, "list of indices")
        require(data.min() >= 0 and data.max() < extent, "a constant index is out of range")
    return indices


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    extent = x.shape[ops.axis_of(axis, x.rank)]
    return ops.take(x, _checked_now(from_start(indices, extent), extent), axis)


def _element_positions(x: Value, indices: Value, axis: int) -> Value:
    axis = ops.axis_of(axis, x.rank)
    others = [other for other in range(x.rank) if other != axis]
    fits = indices.rank == x.rank and all(indices.shape[other] <= x.shape[other] for other in others)
    require(fits, f"the indices {indices.type} do not fit {x.type}")
    coordinates = [indices if each == axis else positions(indices.shape, each) for each in range(x.rank)]
    return _checked_now(flat_positions(coordinates, x.shape), x.size)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.take(ops.reshape(x, [x.size]), _element_positions(x, indices, axis))


def _rows(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    table, rows = addressed_rows(x, indices, batch_dims, counts_back=True)
    return table, _checked_now(rows, table.shape[0])


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.take(*_rows(x, indices, batch_dims))


def scatter_rows(table: Value, rows: Value, updates: Value, reduction: Combiner = "none") -> Value:
    require(
        updates.shape == (*rows.shape, *table.shape[1:]), f"the updates {updates.type} do not fit the indices"
    )
    if reduction == "mean":
        return _scattered_mean(table, rows, updates)
    listed = ops.reshape(updates, (rows.size, *table.shape[1:]))
    op = {"add": "max", "mul": "min"}.get(reduction, reduction) if table.dtype.is_bool else reduction
    accumulates = op in ("add", "mul")
    wide, listed = (widen(each) if accumulates else each for each in (table, listed))
    result = ops.scatter(wide, ops.reshape(rows, [rows.size]), listed, None if op == "none" else op)
    return ops.cast(result, table.dtype)


def _scattered_mean(table: Value, rows: Value, updates: Value) -> Value:
    require(not table.dtype.is_bool, "booleans have no mean")
    wide = ir.INT64 if table.dtype.is_integer and table.dtype != ir.UINT64 else widen(table).dtype
    column = [1] * (table.rank - 1)
    counts = scatter_rows(
        ops.full([table.shape[0], *column], 1, wide), rows, ops.full([*rows.shape, *column], 1, wide), "add"
    )
    x, u = ops.cast(table, wide), ops.cast(updates, wide)
    if not wide.is_integer:
        return ops.cast(scatter_rows(x, rows, u, "add") / counts, table.dtype)
    # Quotients and remainders are summed apart, so that no sum overflows.
    shares = ops.take(counts, rows)
    whole = scatter_rows(x // counts, rows, u // shares, "add")
    return ops.cast(whole + scatter_rows(x % counts, rows, u % shares, "add") // counts, table.dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Combiner = "none"
) -> Value:
    flat = scatter_rows(ops.reshape(x, [x.size]), _element_positions(x, indices, axis), updates, reduction)
    return ops.reshape(flat, x.shape)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Combiner = "none") -> Value:
    return ops.reshape(scatter_rows(*_rows(x, indices), updates, reduction), x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = ops.axis_of(axis, cache.rank)
    outer, length = update.shape[: axis + 1], cache.shape[axis]
    require(
        axis > 0 and outer[:-1] == cache.shape[:axis], f"the update {update.type} does not fit {cache.type}"
    )
    slots = positions(outer, axis, ir.INT64)
    if write_indices is not None:
        slots += ops.reshape(write_indices, (outer[0], *[1] * axis))
    slots = slots % length if mode == "circular" else ops.where(slots < 0, length, slots)
    rows = flat_positions([*(positions(outer, each) for each in range(axis)), slots], cache.shape[: axis + 1])
    table = ops.reshape(cache, (math.prod(cache.shape[: axis + 1]), *cache.shape[axis + 1 :]))
    return ops.reshape(scatter_rows(table, rows, update), cache.shape)


@operator("ReverseSequence")
def reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    require(x.rank >= 2 and batch_axis != time_axis, "it needs a batch axis and a time axis")
    require(lengths.shape == (x.shape[batch_axis],), f"the lengths {lengths.type} do not fit {x.type}")
    outer, lengths = x.shape[:2], ops.expand_dims(lengths, time_axis)
    step = positions(outer, time_axis, lengths.dtype)
    source, batch = ops.where(step < lengths, lengths - 1 - step, step), positions(outer, batch_axis)
    rows = flat_positions([batch, source] if time_axis else [source, batch], outer)
    return ops.take(ops.reshape(x, (math.prod(outer), *x.shape[2:])), rows)


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    diagonal = positions(x.shape, -1, ir.INT64) - positions(x.shape, -2, ir.INT64)
    offset = 0 if k is None else ops.reshape(k, ())
    return ops.where(diagonal >= offset if upper else diagonal <= offset, x, 0)
