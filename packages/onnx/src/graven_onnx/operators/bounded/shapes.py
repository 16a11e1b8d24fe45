"""Operators that read or change a length, or that take one among their bounds, sizes and shapes."""

from itertools import pairwise
from typing import Literal, TypeAlias

import graven_ir as ir
from graven_graph import Value, bounded, ops, require
from graven_graph.bounded import FAR, PADDING_MATTERS, Extent, Tensor, extents_of, padded_of
from graven_graph.frontend import NotKnownError, require_supported
from graven_onnx.items import Ints, known
from graven_onnx.operators.selection import as_int64
from graven_onnx.registry import bounded_rule

Extents: TypeAlias = Value | Ints
"""An input, or in early opsets an attribute."""
Combiner: TypeAlias = Literal["none", "add", "mul", "min", "max"]


def _extents(given: Extents, name: str) -> list[Extent]:
    if not isinstance(given, Value):
        return list(given)
    if given.is_constant:
        return list(known(given, f"input {name!r}").ravel().tolist())
    extents = bounded.extents_in(given)
    if extents is None:
        raise NotKnownError(f"input {name!r}", given)
    return extents


@bounded_rule("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Value:
    return bounded.as_vector(extents_of(x)[start:end], ir.INT64)


@bounded_rule("Size")
def size_of(x: Tensor) -> Value:
    return ops.cast(bounded.value_of(bounded.product(extents_of(x))), ir.INT64)


@bounded_rule("Reshape")
def reshape(x: Tensor, shape: Extents, *, allowzero: bool = False) -> Tensor:
    own, extents = extents_of(x), _extents(shape, "shape")
    require(allowzero or 0 not in extents[x.rank :], f"{extents} copies an axis that its input lacks")
    return bounded.reshape(x, [each if each or allowzero else own[at] for at, each in enumerate(extents)])


@bounded_rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"a tensor of rank {x.rank} has no axis {axis}")
    return bounded.reshape(x, [bounded.product(extents_of(x)[:axis]), bounded.product(extents_of(x)[axis:])])


@bounded_rule("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return bounded.squeeze(x, axes or None)


@bounded_rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return bounded.expand_dims(x, axes)


@bounded_rule("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return bounded.transpose(x, perm or None)


@bounded_rule("ConstantOfShape")
def constant_of_shape(shape: Extents, *, value: Value | None = None) -> Tensor:
    element = ops.constant(0, ir.FLOAT32) if value is None else ops.reshape(value, ())
    return bounded.full(_extents(shape, "shape"), element)


@bounded_rule("Expand")
def expand(x: Tensor, shape: Extents) -> Tensor:
    return bounded.broadcast_with(x, _extents(shape, "shape"))


@bounded_rule("Tile")
def tile(x: Tensor, repeats: Extents) -> Tensor:
    counts, own = _extents(repeats, "repeats"), extents_of(x)
    require(len(counts) == x.rank, f"it needs {x.rank} repeat counts")
    spread = bounded.expand_dims(x, range(0, 2 * x.rank, 2))
    copies = bounded.broadcast_with(spread, [extent for count in counts for extent in (count, 1)])
    return bounded.reshape(copies, [count * extent for count, extent in zip(counts, own, strict=True)])


@bounded_rule("Range")
def range_of(start: Value, limit: Value, delta: Value) -> Tensor:
    (first,), (last,) = _extents(start, "start"), _extents(limit, "limit")
    return bounded.arange(first, last, known(delta, "input 'delta'").item(), start.dtype)


@bounded_rule("Slice")
def slice_of(
    x: Tensor, starts: Extents, ends: Extents, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    firsts, lasts = _extents(starts, "starts"), _extents(ends, "ends")
    axes, steps = axes or range(len(firsts)), steps or [1] * len(firsts)
    require(
        len(firsts) == len(lasts) == len(ops.axes_of(axes, x.rank)) == len(steps), "its lists do not match"
    )
    for axis, first, last, step in zip(axes, firsts, lasts, steps, strict=True):
        if step < 0:
            # Unlike in Python, a backward slice that starts before the axis keeps the first element.
            first = max(min(first, FAR), -FAR) if isinstance(first, int) else first
            first = bounded.combined("max", first, 0 - extents_of(x)[axis])
        x = bounded.slice_axis(x, axis, first, last, step)
    return x


@bounded_rule("Split")
def split(
    x: Tensor,
    split: Extents | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    extent = extents_of(x)[ops.axis_of(axis, x.rank)]
    step = (extent + (output_count - 1)) // output_count
    ends = [bounded.combined("min", step * part, extent) for part in range(output_count)] + [extent]
    sizes = [end - start for start, end in pairwise(ends)] if split is None else _extents(split, "split")
    require(len(sizes) == (num_outputs or output_count) == output_count, "its outputs are miscounted")
    return tuple(bounded.split(x, sizes, axis))


@bounded_rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return bounded.concat([part for part in parts if 0 not in extents_of(part)] or parts, axis)


@bounded_rule("Pad")
def pad(
    x: Tensor, pads: Extents, value: Value | float = 0, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    require_supported(mode == "constant", PADDING_MATTERS)
    amounts = _extents(pads, "pads")
    listed = [ops.axis_of(axis, x.rank) for axis in (range(x.rank) if axes is None else axes)]
    require(len(amounts) == 2 * len(listed), f"pads needs {2 * len(listed)} numbers, not {amounts}")
    sides = (dict(zip(listed, amounts[start:], strict=False)) for start in (0, len(listed)))
    before, after = ([side.get(axis, 0) for axis in range(x.rank)] for side in sides)
    return bounded.pad(x, before, after, 0 if isinstance(value, Value) and not value.size else value)


@bounded_rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return bounded.take(x, indices, axis, counts_back=True)


@bounded_rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return bounded.take(*bounded.addressed_rows(x, indices, batch_dims, counts_back=True))


@bounded_rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gather_nd(x, _element_tuples(x, indices, axis))


@bounded_rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Combiner = "none") -> Tensor:
    op = {"add": "max", "mul": "min"}.get(reduction, reduction) if x.dtype.is_bool else reduction
    return bounded.scatter(x, indices, updates, None if op == "none" else op, counts_back=True)


@bounded_rule("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Combiner = "none"
) -> Tensor:
    return scatter_nd(x, _element_tuples(x, indices, axis), updates, reduction=reduction)


def _element_tuples(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    require(indices.rank == x.rank, f"the indices {padded_of(indices).type} do not fit {padded_of(x).type}")
    return bounded.element_tuples(indices, axis)


@bounded_rule("TopK")
def top_k(
    x: Tensor, k: Value | int, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    (count,) = [k] if isinstance(k, int) else _extents(k, "k")
    order = bounded.argsort(x, axis, count, descending=largest)
    return gather_elements(x, order, axis=axis), as_int64(order)
