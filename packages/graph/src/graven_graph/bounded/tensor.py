"""A tensor with lengths that only a run knows, held in one of the largest size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.bounded.lengths import (
    Extent,
    Length,
    are_same,
    chosen,
    combined,
    compared,
    formula_of,
    least_of,
    limited,
    most_of,
    value_of,
)
from graven_graph.canonical import canonical, number_of
from graven_graph.errors import UnsupportedError, require
from graven_graph.primitives import Ramp, with_extent
from graven_graph.value import Operand, Value
from graven_runtime import DataType

PADDING_MATTERS = "the length of its input depends on the data, and the padding would change its result"


@dataclass(frozen=True, eq=False)
class Bounded:
    """The corner of `padded` that `extents` span. The rest is padding, and may hold anything."""

    padded: Value
    extents: tuple[Extent, ...]

    @property
    def dtype(self) -> DataType:
        return self.padded.dtype

    @property
    def rank(self) -> int:
        return self.padded.rank


Tensor: TypeAlias = Value | Bounded


def padded_of(x: Tensor) -> Value:
    return x.padded if isinstance(x, Bounded) else x


def extents_of(x: Tensor) -> tuple[Extent, ...]:
    return x.extents if isinstance(x, Bounded) else x.shape


def open_axes(extents: Iterable[Extent]) -> list[int]:
    """Those whose length depends on the data."""
    return [axis for axis, extent in enumerate(extents) if isinstance(extent, Length)]


def spliced(extents: Sequence[Extent], axis: int, *others: Extent) -> tuple[Extent, ...]:
    """The extents with one replaced by any number of others."""
    return (*extents[:axis], *others, *extents[axis + 1 :])


def tensor(padded: Value, extents: Sequence[Extent]) -> Tensor:
    """That corner, with no more padding than its lengths can need. A plain value, if they are all fixed."""
    require(len(extents) == padded.rank, f"{padded.type} does not have the extents {list(extents)}")
    pairs = zip(extents, padded.shape, strict=True)
    extents = [_not_negative(each) if bound or isinstance(each, int) else 0 for each, bound in pairs]
    pairs = zip(extents, padded.shape, strict=True)
    padded = resized(padded, [each if isinstance(each, int) else min(most_of(each), n) for each, n in pairs])
    return Bounded(padded, tuple(extents)) if open_axes(extents) else padded


def _not_negative(extent: Extent) -> Extent:
    """The same length. A run in which it is negative fails."""
    if isinstance(extent, int) or least_of(extent) >= 0:
        return extent
    return Length(guarded(extent.value, extent.value >= 0), ir.maximum(formula_of(extent), 0))


def resized(x: Value, shape: Sequence[int]) -> Value:
    """Cropped, or padded with zeros, at the end of each axis."""
    growth = [new - old for new, old in zip(shape, x.shape, strict=True)]
    return ops.pad(x, [0] * x.rank, growth) if any(growth) else x


def guarded(x: Value, condition: Value) -> Value:
    """The same tensor. Unless the condition holds, the run fails as for an index out of range."""
    require(number_of(condition) != 0, "its sizes can never match")
    return x if number_of(condition) else ops.take(x[None], ops.cast(~condition, ir.INT32))


def ramp(start: Extent, count: int, axis: int = 0, rank: int = 1) -> Value:
    """`start`, `start + 1` and so on, along one axis."""
    return ops.reshape(canonical(Ramp(value_of(start), count)), with_extent((1,) * rank, axis, count))


def filled(x: Tensor, fill: Operand, axes: Iterable[int] | None = None) -> Value:
    """The padded tensor, with this number past the lengths of these axes, or of all."""
    padded, extents = padded_of(x), extents_of(x)
    for axis in ops.axes_of(axes, x.rank):
        if isinstance(extents[axis], Length):
            padded = ops.where(ramp(0 - extents[axis], padded.shape[axis], axis, x.rank) < 0, padded, fill)
    return padded


def full(extents: Sequence[Extent], element: Value) -> Tensor:
    return tensor(ops.broadcast_to(element, [max(most_of(each), 0) for each in extents]), extents)


def arange(start: Extent, stop: Extent, step: int, of: DataType) -> Tensor:
    require(step != 0, "its step is zero")
    length = limited(range_length(start, stop, step))
    return tensor(ops.cast(stepped(start, step, most_of(length)), of), [length])


def range_length(start: Extent, stop: Extent, step: int) -> Extent:
    return (combined("max", stop - start if step > 0 else start - stop, 0) + (abs(step) - 1)) // abs(step)


def stepped(start: Extent, step: int, count: int) -> Value:
    """`start`, `start + step` and so on."""
    return (
        ramp(start, count) if step == 1 else (ramp(start, count) - value_of(start)) * step + value_of(start)
    )


def common_extent(extents: Sequence[Extent], *, broadcasts: bool = False) -> tuple[Extent, Value]:
    """The extent that several must share, and whether they do. With `broadcasts`, any may be 1 instead."""
    distinct: list[Extent] = []
    for extent in sorted(extents, key=lambda each: isinstance(each, Length)):
        if not (broadcasts and extent == 1) and not any(are_same(extent, each) for each in distinct):
            distinct.append(extent)
    require(len(distinct) - len(open_axes(distinct)) < 2, f"the extents {list(extents)} do not match")
    shared, fits = distinct[0] if distinct else 1, ops.as_value(True, ir.BOOL)
    for other in distinct[1:] if broadcasts else ():
        shared = chosen("eq", shared, 1, other, shared)
    for extent in distinct if len(distinct) > 1 else ():
        fits &= compared("eq", extent, shared) | (compared("eq", extent, 1) & broadcasts)
    return shared, fits


def broadcast(operands: Sequence[Tensor]) -> tuple[list[Value], list[Extent]]:
    """Padded tensors that broadcast as the operands do, and the extents of the result.

    Lengths from different counts are compared by the run, which fails unless they are equal or one is 1.
    """
    rank = max(x.rank for x in operands)
    shapes = [(1,) * (rank - x.rank) + extents_of(x) for x in operands]
    values = [ops.reshape(padded_of(x), (1,) * (rank - x.rank) + padded_of(x).shape) for x in operands]
    result = []
    for axis, extents in enumerate(zip(*shapes, strict=True)):
        shared, fits = common_extent(extents, broadcasts=True)
        result.append(shared)
        bounds = [x.shape[axis] for x, own in zip(values, extents, strict=True) if are_same(own, shared)]
        for at in open_axes(extents):
            x = values[at]
            if not are_same(extents[at], shared):
                x = resized(x, with_extent(x.shape, axis, min(bounds, default=most_of(shared))))
                x = guarded(ops.where(compared("eq", extents[at], 1), ops.slice_axis(x, axis, 0, 1), x), fits)
            values[at] = resized(x, with_extent(x.shape, axis, min(bounds, default=most_of(shared))))
    return values, result


def elementwise(function: Callable[..., Value], *operands: Tensor) -> Tensor:
    values, extents = broadcast(operands)
    return tensor(function(*values), extents)


def broadcast_with(x: Tensor, extents: Sequence[Extent]) -> Tensor:
    """Repeated as it would be beside a tensor of these extents."""
    (padded, other), shared = broadcast([x, full(extents, ops.constant(0, x.dtype))])
    return tensor(ops.broadcast_to(padded, np.broadcast_shapes(padded.shape, other.shape)), shared)


def require_fixed(x: Tensor, axes: Iterable[int]) -> None:
    """For an operator that mixes the elements along these axes."""
    if not set(open_axes(extents_of(x))).isdisjoint(ops.axes_of(axes, x.rank)):
        raise UnsupportedError(PADDING_MATTERS)


def with_lengths_of(x: Tensor, result: Value) -> Tensor:
    """The result of an operator that kept each open axis of `x` in its place."""
    own = extents_of(x)
    extents: list[Extent] = list(result.shape)
    for axis in open_axes(own):
        extents[axis] = own[axis]
    return tensor(result, extents)


def reduced(
    function: Callable[[Value], Value], x: Tensor, axes: Iterable[int], keepdims: bool, neutral: float | None
) -> Tensor:
    """A reduction. Padding along its axes becomes `neutral`, and without such a number it is refused."""
    listed = ops.axes_of(axes, x.rank)
    if neutral is None:
        require_fixed(x, listed)
    result = function(filled(x, neutral or 0, listed))
    extents = [1 if axis in listed else extent for axis, extent in enumerate(extents_of(x))]
    return tensor(result, [each for axis, each in enumerate(extents) if keepdims or axis not in listed])
