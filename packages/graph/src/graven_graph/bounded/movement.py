"""Operations that rearrange bounded tensors. They take plain values too."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import graven_ir as ir
from graven_graph import ops
from graven_graph.bounded.lengths import (
    FAR,
    Extent,
    Length,
    are_same,
    chosen,
    combined,
    compared,
    limited,
    most_of,
    product,
    value_of,
)
from graven_graph.bounded.tensor import (
    Tensor,
    common_extent,
    extents_of,
    filled,
    full,
    guarded,
    open_axes,
    padded_of,
    ramp,
    range_length,
    require_fixed,
    resized,
    spliced,
    stepped,
    tensor,
)
from graven_graph.canonical import canonical
from graven_graph.errors import UnsupportedError, require
from graven_graph.primitives import PartialGather, TruePositions, with_extent
from graven_graph.value import Operand, Value


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = list(reversed(range(x.rank))) if axes is None else axes
    return tensor(ops.transpose(padded_of(x), order), [extents_of(x)[axis] for axis in order])


def expand_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    padded, own = ops.expand_dims(padded_of(x), axes), iter(extents_of(x))
    added = ops.axes_of(axes, padded.rank)
    return tensor(padded, [1 if axis in added else next(own) for axis in range(padded.rank)])


def squeeze(x: Tensor, axes: Iterable[int] | None) -> Tensor:
    own = extents_of(x)
    if axes is None and open_axes(own):
        raise UnsupportedError("the rank of its result depends on the data; name the axes to remove")
    removed = ops.axes_of([at for at in range(x.rank) if own[at] == 1] if axes is None else axes, x.rank)
    return reshape(x, [extent for axis, extent in enumerate(own) if axis not in removed])


def reshape(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """One extent may be -1, for whatever is left. A run in which the sizes differ fails."""
    own, shape = extents_of(x), _completed(shape, extents_of(x))
    if not open_axes([*own, *shape]):
        return ops.reshape(padded_of(x), map(most_of, shape))
    padded = guarded(padded_of(x), compared("eq", product(own), product(shape)))
    bounds = [max(most_of(each), 0) for each in shape]
    old, new = ([axis for axis, each in enumerate(extents) if each != 1] for extents in (own, shape))
    if len(old) == len(new) and all(are_same(own[a], shape[b]) for a, b in zip(old, new, strict=True)):
        for a, b in zip(old, new, strict=True):
            bounds[b] = padded.shape[a]
        return tensor(ops.reshape(padded, bounds), shape)
    if not (padded.size and math.prod(bounds)):
        return full(shape, ops.constant(0, x.dtype))
    runs = _runs(own)
    if runs is None or runs != _runs(shape):
        return tensor(_repacked(padded, own, shape, bounds), shape)
    rows = resized(ops.reshape(padded, (runs, -1)), (runs, math.prod(bounds) // runs))
    return tensor(ops.reshape(rows, bounds), shape)


def _completed(shape: Sequence[Extent], own: Sequence[Extent]) -> Sequence[Extent]:
    if -1 not in shape:
        return shape
    dividend, divisor = list(own), []
    for extent in (each for each in shape if each != -1):
        twin = next((each for each in dividend if isinstance(each, Length) and are_same(each, extent)), None)
        if twin is None:
            divisor.append(extent)
        else:
            dividend.remove(twin)
    require(shape.count(-1) == 1 and 0 not in divisor, f"cannot reshape {list(own)} to {list(shape)}")
    return spliced(shape, shape.index(-1), product(dividend) // product(divisor))


def _runs(extents: Sequence[Extent]) -> int | None:
    """How many stretches of elements, each followed by padding, lie in memory. None for several open axes."""
    first, *others = open_axes(extents) or [0]
    return None if others else most_of(product(extents[:first]))


def _repacked(padded: Value, old: Sequence[Extent], new: Sequence[Extent], bounds: Sequence[int]) -> Value:
    """A reshape after which the padding lies elsewhere: each element is fetched by its flat position."""
    flat: Value = ops.constant(0, ir.INT32)
    for axis, extent in enumerate(new):
        flat = flat * value_of(extent) + ramp(0, bounds[axis], axis, len(new))
    position: Value = ops.constant(0, ir.INT32)
    for axis in reversed(range(len(old))):
        position += flat % value_of(old[axis]) * math.prod(padded.shape[axis + 1 :])
        flat //= value_of(old[axis])
    return ops.take(ops.reshape(padded, [padded.size]), ops.clip(position, 0, padded.size - 1), checked=False)


def slice_axis(x: Tensor, axis: int, start: Extent | None, stop: Extent | None, step: int = 1) -> Tensor:
    """As a slice in Python."""
    axis, padded, own = ops.axis_of(axis, x.rank), padded_of(x), extents_of(x)
    extent, step = own[axis], max(min(step, FAR), -FAR)
    if not (isinstance(extent, Length) or isinstance(start, Length) or isinstance(stop, Length)):
        result = ops.slice_axis(padded, axis, start, stop, step)
        return tensor(result, spliced(own, axis, result.shape[axis]))
    require(step != 0, "a slice's step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(index: Extent | None, default: Extent) -> Extent:
        if index is None:
            return default
        index = max(min(index, FAR), -FAR) if isinstance(index, int) else index
        return combined("min", combined("max", chosen("lt", index, 0, index + extent, index), low), high)

    first, last = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
    length = range_length(first, last, step)
    length = length if isinstance(extent, Length) else limited(length)
    if step > 0 and not isinstance(start, Length) and (start or 0) >= 0:
        return tensor(ops.slice_axis(padded, axis, start, None, step), spliced(own, axis, length))
    bound = padded.shape[axis]
    positions = stepped(first, step, min(most_of(length), bound))
    result = ops.take(padded, ops.clip(positions, 0, bound - 1), axis, checked=False)
    return tensor(result, spliced(own, axis, length))


def split(x: Tensor, sizes: Sequence[Extent], axis: int) -> list[Tensor]:
    """A run in which the sizes do not add up fails."""
    own, axis = extents_of(x), ops.axis_of(axis, x.rank)
    _, fits = common_extent([own[axis], sum(sizes)])
    x, parts = tensor(guarded(padded_of(x), fits), own), []
    start: Extent = 0
    for size in sizes:
        part = slice_axis(x, axis, start, start + size)
        parts.append(tensor(padded_of(part), spliced(own, axis, size)))
        start += size
    return parts


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """The padding of each part moves to the end of the result."""
    require(len({part.rank for part in parts}) == 1, "the parts differ in rank")
    axis, values, extents = ops.axis_of(axis, parts[0].rank), list(map(padded_of, parts)), []
    for other, column in enumerate(zip(*map(extents_of, parts), strict=True)):
        if other == axis:
            extents.append(limited(sum(column)))
            continue
        shared, fits = common_extent(column)
        bound = shared if isinstance(shared, int) else min(x.shape[other] for x in values)
        values = [guarded(resized(x, with_extent(x.shape, other, bound)), fits) for x in values]
        extents.append(shared)
    joined, lengths = ops.concat(values, axis), [extents_of(part)[axis] for part in parts]
    if open_axes(lengths[:-1]):
        is_real = ops.concat(
            [ramp(0 - n, x.shape[axis]) < 0 for n, x in zip(lengths, values, strict=True)], 0
        )
        rows = canonical(TruePositions(is_real, min(is_real.size, most_of(extents[axis]))))
        joined = ops.take(joined, rows, axis, checked=False)
    return tensor(joined, extents)


def pad(x: Tensor, before: Sequence[Extent], after: Sequence[Extent], fill: Operand) -> Tensor:
    """A negative amount crops."""
    require(len(before) == len(after) == x.rank, f"it needs {x.rank} amounts of padding on each side")
    if open_axes(before):
        raise UnsupportedError("its padding at the start of an axis depends on the data")
    extents = [a + n + b for a, n, b in zip(before, extents_of(x), after, strict=True)]
    fill = ops.reshape(ops.as_value(fill, x.dtype), ())
    padded, starts = filled(x, fill), list(map(most_of, before))
    ends = [max(most_of(n), 0) - a - bound for n, a, bound in zip(extents, starts, padded.shape, strict=True)]
    return tensor(ops.pad(padded, starts, ends, fill), extents)


def inside(indices: Value, extent: Extent, *, counts_back: bool) -> Value:
    """Indices from the start of an axis, and -1 for those outside it. Negative ones may count back."""
    require(indices.dtype.is_integer, f"indices must be integers, not {indices.dtype}")
    indices = indices if indices.dtype in (ir.INT32, ir.INT64) else ops.cast(indices, ir.INT64)
    length = ops.cast(value_of(extent), indices.dtype)
    if counts_back:
        indices = ops.where(indices < 0, indices + length, indices)
    return ops.where((indices >= 0) & (indices < length), indices, -1)


def take(x: Tensor, indices: Tensor, axis: int = 0, *, counts_back: bool = False) -> Tensor:
    """NumPy's `take`. An index outside the axis's length fails the run, and the indices' padding does not."""
    axis, source, own, listed = ops.axis_of(axis, x.rank), padded_of(x), extents_of(x), extents_of(indices)
    rows = inside(padded_of(indices), own[axis], counts_back=counts_back)
    source = resized(source, with_extent(source.shape, axis, max(source.shape[axis], 1)))
    if open_axes(listed) and _runs(listed) == 1:
        flat = PartialGather(source, ops.reshape(rows, [rows.size]), axis, True, value_of(product(listed)))
        result = ops.reshape(canonical(flat), with_extent(source.shape, axis, *rows.shape))
    else:
        result = ops.take(source, filled(tensor(rows, listed), 0), axis)
    return tensor(result, spliced(own, axis, *listed))


def addressed_rows(
    x: Tensor, indices: Tensor, batch_axes: int = 0, *, counts_back: bool = False
) -> tuple[Tensor, Tensor]:
    """For ND gathers and scatters: `x` with the indexed axes merged, and the row that each tuple picks."""
    own, listed, source = extents_of(x), extents_of(indices), padded_of(x)
    require_fixed(indices, [-1])
    depth = batch_axes + most_of(listed[-1])
    fits = 0 <= batch_axes < indices.rank and 0 < depth <= x.rank
    require(fits, f"the indices {list(listed)} do not fit {list(own)}")
    tuples = padded_of(indices)
    given = [ramp(0, tuples.shape[axis], axis, tuples.rank - 1) for axis in range(batch_axes)]
    given += [tuples[..., position] for position in range(depth - batch_axes)]
    coordinates = [
        inside(at, extent, counts_back=counts_back) for at, extent in zip(given, own, strict=False)
    ]
    rows = coordinates[0] if depth == 1 else ops.flat_positions(coordinates, source.shape[:depth])
    table = ops.reshape(source, (math.prod(source.shape[:depth]), *source.shape[depth:]))
    return tensor(table, (table.shape[0], *own[depth:])), tensor(
        ops.broadcast_to(rows, tuples.shape[:-1]), listed[:-1]
    )


def element_tuples(indices: Tensor, axis: int) -> Tensor:
    """For gathers and scatters of single elements: the tuples that indices along one axis stand for."""
    padded, axis = padded_of(indices), ops.axis_of(axis, indices.rank)
    coordinates = [
        padded if other == axis else ops.cast(ramp(0, bound, other, padded.rank), padded.dtype)
        for other, bound in enumerate(padded.shape)
    ]
    tuples = ops.stack([ops.broadcast_to(each, padded.shape) for each in coordinates], -1)
    return tensor(tuples, (*extents_of(indices), padded.rank))


def scatter(x: Tensor, indices: Tensor, updates: Tensor, op: str | None, *, counts_back: bool) -> Tensor:
    """Replaces what tuples of indices pick, or combines it by `op`. Padding goes to a spare row."""
    table, rows = addressed_rows(x, indices, counts_back=counts_back)
    expected, (count, *inner) = (*extents_of(rows), *extents_of(table)[1:]), padded_of(table).shape
    require(updates.rank == len(expected), f"the updates {list(extents_of(updates))} do not fit the indices")
    values, targets = padded_of(updates), filled(rows, count)
    for pair in zip(expected, extents_of(updates), strict=True):
        values = guarded(values, common_extent(pair)[1])
    values = ops.reshape(resized(values, (*targets.shape, *inner)), (targets.size, *inner))
    spacious = resized(padded_of(table), (count + 1, *inner))
    result = ops.scatter(spacious, ops.reshape(targets, [targets.size]), values, op)
    return tensor(ops.reshape(result[:count], padded_of(x).shape), extents_of(x))
