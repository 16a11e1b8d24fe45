"""Primitives that move elements: concatenate, gather and scatter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np

from graven_datatype import evaluate_operation
from graven_graph.errors import GraphError, IndexOutOfRangeError, require
from graven_graph.primitives.views import Slice, permuted
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import CALL_WORK, Array, Shape, TensorType, Value
from graven_node import node


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    require(0 <= axis < len(shape), f"the shape {list(shape)} has no axis {axis}")
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _check_range(indices: Array, extent: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= extent):
        raise IndexOutOfRangeError(f"an index is outside an axis of {extent} elements")


@node("graph.Concat")
class Concat(Value):
    parts: tuple[Value, ...]
    axis: int

    moves_data = True

    def access(self, position: int) -> Access:
        return Access.ONCE

    def splits_along(self, axis: int) -> bool:
        return self.one_to_one(axis, 0) is not None

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position)

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return None if axis == self.axis else dict.fromkeys(range(len(self.parts)), axis)

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        return type(self)(tuple(map(convert, self.parts)), axes[self.axis])

    def infer(self) -> TensorType:
        if len({(with_extent(part.shape, self.axis), part.dtype) for part in self.parts}) != 1:
            listed = ", ".join(str(part.type) for part in self.parts)
            raise GraphError(f"cannot join {listed or 'nothing'} along axis {self.axis}")
        total = sum(part.shape[self.axis] for part in self.parts)
        return TensorType(with_extent(self.parts[0].shape, self.axis, total), self.parts[0].dtype)

    @cached_property
    def starts(self) -> list[int]:
        """Where each part begins along the axis."""
        return [0, *accumulate(part.shape[self.axis] for part in self.parts[:-1])]

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@node("graph.Splice")
class Splice(Concat):
    """A concatenation that is never stored: its reader selects each element from among the parts."""

    fusion = Fusion.INLINE


@node("graph.Shift")
class Shift(Value):
    """The source without its first positions along the axis, and with as many `newest` ones after it.

    An element only moves towards the start, so the result may overwrite the source as a map's may.
    """

    source: Value
    newest: Value
    axis: int

    moves_data = True

    def access(self, position: int) -> Access:
        return Access.IN_STEP if position == 0 else Access.ONCE

    def infer(self) -> TensorType:
        are_alike = len({(with_extent(each.shape, self.axis), each.dtype) for each in self.operands}) == 1
        require(
            are_alike and self.hop <= self.source.shape[self.axis],
            f"cannot shift {self.newest.type} into {self.source.type} along axis {self.axis}",
        )
        return self.source.type

    @property
    def hop(self) -> int:
        return self.newest.shape[self.axis]

    @property
    def kept(self) -> Slice:
        """The part of the source that stays."""
        starts = with_extent((0,) * self.rank, self.axis, self.hop)
        counts = with_extent(self.shape, self.axis, self.shape[self.axis] - self.hop)
        return Slice(self.source, starts, (1,) * self.rank, counts)

    def evaluate(self, source: Array, newest: Array) -> Array:
        return np.concatenate([self.kept.evaluate(source), newest], self.axis)


@node("graph.Pad")
class Pad(Value):
    """Surrounds the source with `fill`, a tensor of rank 0."""

    source: Value
    fill: Value
    before: tuple[int, ...]
    after: tuple[int, ...]

    moves_data = True

    def access(self, position: int) -> Access:
        return Access.ONCE

    def splits_along(self, axis: int) -> bool:
        return self.one_to_one(axis, 0) is not None

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position)

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        return Pad(convert(self.source), self.fill, permuted(self.before, axes), permuted(self.after, axes))

    def infer(self) -> TensorType:
        require(len(self.before) == len(self.after) == self.source.rank, "padding needs two amounts per axis")
        require(min(self.before + self.after, default=0) >= 0, "padding cannot be negative")
        require(self.fill.type == TensorType((), self.source.dtype), f"cannot pad with {self.fill.type}")
        extents = map(sum, zip(self.before, self.source.shape, self.after, strict=True))
        return TensorType(tuple(extents), self.source.dtype)

    def evaluate(self, source: Array, fill: Array) -> Array:
        return np.pad(source, list(zip(self.before, self.after, strict=True)), constant_values=fill)


@node("graph.Gather")
class Gather(Value):
    """NumPy's `take`. An index outside the axis fails the run; `checked` is off where none can be."""

    source: Value
    indices: Value
    axis: int
    checked: bool

    evaluates_words = True

    @property
    def fusion(self) -> Fusion:
        return Fusion.ALONE if self.checked else Fusion.INLINE

    @property
    def is_elementwise(self) -> bool:
        return self.is_lookup

    @property
    def weight_axes(self) -> Mapping[str, int]:
        return {"source": self.axis} if self.source.rank > 1 else {}

    def access(self, position: int) -> Access:
        if position == 0 and self.checked and 2 * self.indices.size <= self.source.shape[self.axis]:
            return Access.SPARSE
        if position == 0 or self.indices.size < self.size:
            return Access.REPEATED
        return Access.IN_STEP if self.is_lookup else Access.ONCE

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        is_followed = position == 1 if self.is_lookup else position == 0 and self.axis > axis
        return self.one_to_one(axis, position) if is_followed else None

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        if axis < self.axis:
            return {0: axis}
        rank = self.indices.rank
        return {1: axis - self.axis} if axis < self.axis + rank else {0: axis - rank + 1}

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value | None:
        if self.indices.rank != 1 or self.source.rank != len(axes):
            return None
        return Gather(convert(self.source), self.indices, axes[self.axis], self.checked)

    def keeps_channels(self, position: int) -> bool:
        return position == 1 and self.is_lookup and self.indices is not self.source

    def infer(self) -> TensorType:
        require(self.indices.dtype.is_integer, f"indices must be integers, not {self.indices.dtype}")
        return TensorType(with_extent(self.source.shape, self.axis, *self.indices.shape), self.source.dtype)

    @property
    def is_lookup(self) -> bool:
        """Whether it maps each index through a table, which makes it as good as elementwise."""
        return not self.checked and self.source.rank == 1

    @property
    def can_fail(self) -> bool:
        return self.checked

    def evaluate(self, source: Array, indices: Array) -> Array:
        _check_range(indices, source.shape[self.axis])
        return np.asarray(np.take(source, indices.astype(np.int64), self.axis))


@node("graph.Scatter")
class Scatter(Value):
    """The source with row `indices[i]` replaced by `updates[i]`, or combined with it by `op`, in order.

    An index outside the first axis fails the run.
    """

    source: Value
    indices: Value
    updates: Value
    op: str | None

    evaluates_words = True
    can_fail = True

    def access(self, position: int) -> Access:
        return Access.IN_STEP if position == 0 else Access.ONCE

    def infer(self) -> TensorType:
        require(
            self.indices.rank == 1 and self.indices.dtype.is_integer, "indices must be a list of integers"
        )
        expected = TensorType(with_extent(self.source.shape, 0, self.indices.size), self.source.dtype)
        require(self.updates.type == expected, f"the updates are {self.updates.type}, not {expected}")
        return self.source.type

    @property
    def work(self) -> int:
        return super().work + self.indices.size * CALL_WORK

    def evaluate(self, source: Array, indices: Array, updates: Array) -> Array:
        _check_range(indices, len(source))
        result = source.copy()
        for row, update in zip(indices, updates, strict=True):
            pair, types = [result[row], update], [self.dtype] * 2
            result[row] = update if self.op is None else evaluate_operation(self.op, pair, types, self.dtype)
        return result


@node("graph.UncheckedScatter")
class UncheckedScatter(Scatter):
    """A scatter none of whose indices can be out of range. As it cannot fail, it may overwrite a state."""

    can_fail = False
