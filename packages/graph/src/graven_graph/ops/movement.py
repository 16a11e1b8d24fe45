"""Operations that rearrange elements. Negative axes count from the end, as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph.canonical import canonical
from graven_graph.errors import require
from graven_graph.ops.elementwise import as_value, cast, constant
from graven_graph.primitives import (
    Broadcast,
    Concat,
    Gather,
    Pad,
    Repeat,
    Reshape,
    Scatter,
    Slice,
    Transpose,
    UncheckedScatter,
    with_extent,
)
from graven_graph.value import Array, Operand, Value
from graven_runtime import DataTypeLike

Key: TypeAlias = int | slice | EllipsisType | None


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return int(axis) % rank


def axes_of(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """The axes in ascending order; all of them for None."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({axis_of(axis, rank) for axis in listed}))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    """One extent may be -1, for whatever is left."""
    to = tuple(map(int, shape))
    known = -1 * math.prod(to)
    if to.count(-1) == 1 and known:
        to = with_extent(to, to.index(-1), x.size // known)
    return canonical(Reshape(x, to))


def expand_dims(x: Value, axes: int | Sequence[int]) -> Value:
    """Adds axes of extent 1, at these positions of the result."""
    rank = x.rank + (len(axes) if isinstance(axes, Sequence) else 1)
    added, extents = axes_of(axes, rank), iter(x.shape)
    require(len(added) == rank - x.rank, f"the axes {axes} repeat")
    return reshape(x, [1 if axis in added else next(extents) for axis in range(rank)])


def squeeze(x: Value, axes: int | Iterable[int] | None = None) -> Value:
    """Removes these axes of extent 1, or all such axes."""
    removed = axes_of(
        [axis for axis in range(x.rank) if x.shape[axis] == 1] if axes is None else axes, x.rank
    )
    require(
        all(x.shape[axis] == 1 for axis in removed), f"cannot remove the axes {list(removed)} of {x.type}"
    )
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in removed])


def transpose(x: Value, axes: Iterable[int] | None = None) -> Value:
    order = reversed(range(x.rank)) if axes is None else axes
    return canonical(Transpose(x, tuple(axis_of(axis, x.rank) for axis in order)))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != axis_of(source, x.rank)]
    order.insert(axis_of(destination, x.rank), source)
    return transpose(x, order)


def broadcast_to(x: Value, shape: Iterable[int]) -> Value:
    to = tuple(map(int, shape))
    return canonical(Broadcast(reshape(x, (1,) * (len(to) - x.rank) + x.shape), to))


def full(shape: Iterable[int], number: float, of: DataTypeLike) -> Value:
    return broadcast_to(constant(number, of), shape)


def subscript(x: Value, key: Key | tuple[Key, ...]) -> Value:
    """`x[key]` with integers, slices, `None` and one ellipsis."""
    keys = list(key) if isinstance(key, tuple) else [key]
    missing = x.rank - sum(each is not None and each is not ... for each in keys)
    require(missing >= 0, f"too many indices for {x.type}")
    gap = keys.index(...) if ... in keys else len(keys)
    keys[gap : gap + 1] = [slice(None)] * missing
    ranges: list[range] = []
    shape = []
    for each in keys:
        if each is None or each is ...:
            shape.append(1)
            continue
        extent = x.shape[len(ranges)]
        if isinstance(each, slice):
            require(each.step != 0, "a slice's step cannot be zero")
            ranges.append(range(extent)[each])
            shape.append(len(ranges[-1]))
        else:
            require(-extent <= each < extent, f"the index {each} is outside an axis of {extent} elements")
            ranges.append(range(each % extent, each % extent + 1))
    starts = tuple(int(picked.start) for picked in ranges)
    steps = tuple(int(picked.step) if len(picked) > 1 else 1 for picked in ranges)
    return reshape(canonical(Slice(x, starts, steps, tuple(map(len, ranges)))), shape)


def slice_axis(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    return subscript(x, (*[slice(None)] * axis_of(axis, x.rank), slice(start, stop, step)))


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, None, None, -1)


def split(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    fits = sum(sizes) == x.shape[axis_of(axis, x.rank)] and min(sizes, default=0) >= 0
    require(fits, f"cannot split axis {axis} of {x.type} into {list(sizes)}")
    ends = np.cumsum(sizes).tolist()
    return [slice_axis(x, axis, end - size, end) for end, size in zip(ends, sizes, strict=True)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    require(len(parts) > 0, "there is nothing to concatenate")
    return canonical(Concat(tuple(parts), axis_of(axis, parts[0].rank)))


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([expand_dims(part, axis) for part in parts], axis)


def tile(x: Value, repeats: Sequence[int]) -> Value:
    require(len(repeats) == x.rank, f"{x.type} needs {x.rank} repeat counts")
    for axis, count in enumerate(repeats):
        repeated = broadcast_to(expand_dims(x, axis), with_extent(x.shape, axis, count, x.shape[axis]))
        x = reshape(repeated, with_extent(x.shape, axis, count * x.shape[axis]))
    return x


def repeat(x: Value, axis: int, times: int, extent: int) -> Value:
    """Each element so many times in a row, and the last as often as it takes to reach `extent`."""
    return canonical(Repeat(x, axis_of(axis, x.rank), min(times, max(extent, 1)), extent))


def pad(x: Value, before: Sequence[int], after: Sequence[int], fill: Operand = 0) -> Value:
    """Pads each axis with a number or a tensor of one element. A negative amount crops."""
    require(len(before) == len(after) == x.rank, f"{x.type} needs {x.rank} amounts of padding on each side")
    grown = [tuple(max(int(amount), 0) for amount in side) for side in (before, after)]
    x = canonical(Pad(x, reshape(as_value(fill, x.dtype), ()), *grown))
    crops = zip(before, after, x.shape, strict=True)
    return x[tuple(slice(max(-first, 0), max(extent + min(last, 0), 0)) for first, last, extent in crops)]


def take(x: Value, indices: Value | Array, axis: int = 0, *, checked: bool = True) -> Value:
    """NumPy's `take`, without negative indices. Turn `checked` off only where none can be out of range."""
    indices = indices if isinstance(indices, Value) else constant(indices, ir.INT64)
    axis = axis_of(axis, x.rank)
    require(x.shape[axis] or not indices.size, f"cannot take elements from the empty axis {axis} of {x.type}")
    return canonical(Gather(x, indices, axis, checked))


def lookup(table: Value, x: Value) -> Value:
    """Maps 8-bit integers through 256 entries, which are in order of value from the least."""
    require(x.dtype.bits == 8 and table.shape == (256,), "a lookup takes 8-bit values and 256 entries")
    return take(table, cast(x, ir.INT32) - ir.type_limits(x.dtype)[0], checked=False)


def scatter(x: Value, indices: Value, updates: Value, op: str | None = None) -> Value:
    """Replaces the rows `indices` of the first axis, or combines them by `add`, `mul`, `min` or `max`."""
    return x if indices.size == 0 else canonical(Scatter(x, indices, updates, op))


def overwrite(x: Value, places: Value, updates: Value, axis: int = 0) -> Value:
    """Replaces some positions of an axis, whose places must all lie inside it."""
    lines, length, rest = math.prod(x.shape[:axis]), x.shape[axis], x.shape[axis + 1 :]
    if lines > 1:
        places = reshape(
            constant(np.arange(lines)[:, None] * length, ir.INT32) + cast(places, ir.INT32), (-1,)
        )
    rows, new_rows = reshape(x, (lines * length, *rest)), reshape(updates, (places.size, *rest))
    return reshape(canonical(UncheckedScatter(rows, places, new_rows, None)), x.shape)
