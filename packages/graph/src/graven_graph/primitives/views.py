"""Index maps: each element of the result is an element of the source, found by index arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph.errors import require
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import Array, Shape, TensorType, Value
from graven_node import node

Index: TypeAlias = Sequence[ir.Expr]

_MOST_OVERLAP = 8


def flatten(index: Sequence[ir.Expr | int], shape: Shape) -> ir.Expr:
    """The row-major position of an element."""
    position = ir.as_index(0)
    for coordinate, extent in zip(index, shape, strict=True):
        position = position * extent + coordinate
    return position


def unflatten(position: ir.Expr, shape: Shape) -> list[ir.Expr]:
    index = []
    for extent in reversed(shape[1:]):
        index.append(position % extent)
        position = position // extent
    return [position, *reversed(index)] if shape else []


def broadcast_index(index: Index, shape: Shape) -> list[ir.Expr]:
    """The index into an operand of this shape, which repeats along its axes of extent 1."""
    return [ir.as_index(0) if extent == 1 else at for at, extent in zip(index, shape, strict=True)]


def permuted(amounts: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """Amounts for each axis, in the layout where axis `i` is axis `axes[i]`."""
    return tuple(amounts[axes.index(axis)] for axis in range(len(axes)))


@node("graph.View")
class View(Value):
    source: Value

    fusion = Fusion.INLINE
    moves_data = True

    def access(self, position: int) -> Access:
        return Access.ONCE

    def source_index(self, index: Index) -> Index:
        raise NotImplementedError


@node("graph.Reshape")
class Reshape(View):
    to: tuple[int, ...]

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position)

    def keeps_channels(self, position: int) -> bool:
        return self.shape[-1:] == self.source.shape[-1:]

    def infer(self) -> TensorType:
        require(
            math.prod(self.to) == self.source.size, f"cannot reshape {self.source.type} to {list(self.to)}"
        )
        return TensorType(self.to, self.source.dtype)

    def evaluate(self, source: Array) -> Array:
        return source.reshape(self.to)

    def source_index(self, index: Index) -> Index:
        return unflatten(flatten(index, self.to), self.source.shape)


@node("graph.Transpose")
class Transpose(View):
    """Axis `i` of the result is axis `axes[i]` of the source."""

    axes: tuple[int, ...]

    def infer(self) -> TensorType:
        is_permutation = sorted(self.axes) == list(range(self.source.rank))
        require(is_permutation, f"{list(self.axes)} is no permutation of the axes of {self.source.type}")
        return TensorType(tuple(self.source.shape[axis] for axis in self.axes), self.source.dtype)

    def axes_in_step(self, axis: int) -> Mapping[int, int]:
        return {0: self.axes[axis]}

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.axes.index(axis) for axis in range(len(self.axes)))

    def evaluate(self, source: Array) -> Array:
        return source.transpose(self.axes)

    def source_index(self, index: Index) -> Index:
        return [index[axis] for axis in self.inverse]


@node("graph.Slice")
class Slice(View):
    """Along each axis, `counts` elements from `starts`, `steps` apart. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    counts: tuple[int, ...]

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        """Position `n` reads `n * step + start`, the last tap of a window that begins at `n * step`."""
        if self.steps[axis] < 1 or self.counts[axis] < 2 or self.shape[:axis] != self.source.shape[:axis]:
            return None
        return Sweep(taps=self.starts[axis] + 1, stride=self.steps[axis])

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        spans = (permuted(each, axes) for each in (self.starts, self.steps, self.counts))
        return Slice(convert(self.source), *spans)

    def infer(self) -> TensorType:
        require({len(self.starts), len(self.steps), len(self.counts)} == {self.source.rank}, "a slice's rank")
        for picked, extent in zip(self.ranges, self.source.shape, strict=True):
            inside = not picked or (0 <= picked[0] < extent and 0 <= picked[-1] < extent)
            require(inside, f"a slice reaches outside {self.source.type}")
        return TensorType(self.counts, self.source.dtype)

    @property
    def ranges(self) -> list[range]:
        spans = zip(self.starts, self.steps, self.counts, strict=True)
        return [range(start, start + step * count, step) for start, step, count in spans]

    def evaluate(self, source: Array) -> Array:
        from_starts = source[tuple(slice(picked.start, None, picked.step) for picked in self.ranges)]
        return np.asarray(from_starts[tuple(map(slice, self.counts))])

    def source_index(self, index: Index) -> Index:
        return [at * step + start for at, start, step in zip(index, self.starts, self.steps, strict=True)]


@node("graph.Frames")
class Frames(View):
    """The axis becomes two: the positions of a window without padding, and its taps."""

    axis: int
    sweep: Sweep

    def access(self, position: int) -> Access:
        """A map before frames that overlap a little is computed for each of them, and is never stored."""
        return Access.ONCE if self.sweep.taps <= _MOST_OVERLAP * self.sweep.stride else Access.REPEATED

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        if axis < self.axis:
            return self.one_to_one(axis, position)
        return self.sweep if axis == self.axis else None

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        if axis in (self.axis, self.axis + 1):
            return None
        return {0: axis if axis < self.axis else axis - 1}

    def infer(self) -> TensorType:
        shape, sweep = self.source.shape, self.sweep
        fits = 0 <= self.axis < len(shape) and sweep.reach < shape[self.axis]
        require(
            fits and not (sweep.before or sweep.after),
            f"frames of {sweep.taps} do not fit {self.source.type}",
        )
        framed = (*shape[: self.axis], sweep.count(shape[self.axis]), sweep.taps, *shape[self.axis + 1 :])
        return TensorType(framed, self.source.dtype)

    def evaluate(self, source: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(source, self.sweep.reach + 1, self.axis)
        strided = slice(None, None, self.sweep.stride), slice(None, None, self.sweep.dilation)
        return np.moveaxis(windows, -1, self.axis + 1)[(*[slice(None)] * self.axis, *strided)]

    def source_index(self, index: Index) -> Index:
        position = self.sweep.source(index[self.axis], index[self.axis + 1])
        return [*index[: self.axis], position, *index[self.axis + 2 :]]


@node("graph.Broadcast")
class Broadcast(View):
    """Repeats the source, which has the same rank, along its axes of extent 1."""

    to: tuple[int, ...]

    def access(self, position: int) -> Access:
        return Access.REPEATED

    def infer(self) -> TensorType:
        pairs = zip(self.source.shape, self.to, strict=False)
        fits = self.source.rank == len(self.to) and all(old in (1, new) for old, new in pairs)
        require(fits, f"cannot broadcast {self.source.type} to {list(self.to)}")
        return TensorType(self.to, self.source.dtype)

    def evaluate(self, source: Array) -> Array:
        return np.broadcast_to(source, self.to)

    def source_index(self, index: Index) -> Index:
        return broadcast_index(index, self.source.shape)


@node("graph.Repeat")
class Repeat(View):
    """Each element `times` in a row along an axis, as the scales of blocks of weights are.

    The axis has `extent` elements, so the last may come fewer times.
    """

    axis: int
    times: int
    extent: int

    def access(self, position: int) -> Access:
        return Access.REPEATED

    def infer(self) -> TensorType:
        shape, axis = self.source.shape, self.axis
        fits = 0 <= axis < len(shape) and self.times > 0 and -(-self.extent // self.times) == shape[axis]
        require(fits, f"cannot repeat axis {axis} of {self.source.type} {self.times} times to {self.extent}")
        return TensorType((*shape[:axis], self.extent, *shape[axis + 1 :]), self.source.dtype)

    @cached_property
    def constant_bytes(self) -> int | None:
        """Scales are out of all proportion to the weights that they cover, and are known all the same."""
        return self.source.constant_bytes

    def evaluate(self, source: Array) -> Array:
        return np.take(source, np.arange(self.extent) // self.times, self.axis)

    def source_index(self, index: Index) -> Index:
        return [*index[: self.axis], index[self.axis] // self.times, *index[self.axis + 1 :]]
