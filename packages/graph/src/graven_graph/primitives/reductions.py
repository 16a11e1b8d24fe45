"""Primitives that run along an axis: reduce, scan and sort."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

import graven_ir as ir
from graven_graph.errors import require
from graven_graph.primitives.indexing import with_extent
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import Array, TensorType, Value
from graven_node import node
from graven_runtime import DataType

COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
"""How elements can be combined. Any NaN gives NaN. On booleans, `min` and `max` are `all` and `any`."""


def identity_of(op: str, of: DataType) -> float:
    """The result of combining no elements."""
    require(op in COMBINERS, f"elements cannot be combined by {op!r}")
    low, high = ir.type_limits(of) if ir.is_integral(of) else (-math.inf, math.inf)
    return {"add": 0, "mul": 1, "min": high, "max": low}[op]


@node("graph.Reduce")
class Reduce(Value):
    """Combines the elements along `axes`, which stay with extent 1. Floats may be summed in any order."""

    op: str
    source: Value
    axes: tuple[int, ...]

    fusion = Fusion.ANCHOR

    @property
    def is_sum(self) -> bool:
        return self.op == "add"

    def access(self, position: int) -> Access:
        return Access.ONCE

    def splits_along(self, axis: int) -> bool:
        return True

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position)

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return None if axis in self.axes else {0: axis}

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        return Reduce(self.op, convert(self.source), tuple(axes[axis] for axis in self.axes))

    def keeps_channels(self, position: int) -> bool:
        return self.shape[-1:] == self.source.shape[-1:]

    def infer(self) -> TensorType:
        identity_of(self.op, self.source.dtype)
        shape = self.source.shape
        for axis in self.axes:
            shape = with_extent(shape, axis, 1)
        return TensorType(shape, self.source.dtype)

    def evaluate(self, source: Array) -> Array:
        initial = identity_of(self.op, self.dtype)
        return np.asarray(
            COMBINERS[self.op].reduce(source, self.axes, source.dtype, keepdims=True, initial=initial)
        )


@node("graph.ArgReduce")
class ArgReduce(Value):
    """The position, as int32, of the first least (`min`) or greatest (`max`) element along the axis."""

    op: str
    source: Value
    axis: int

    fusion = Fusion.ANCHOR

    def access(self, position: int) -> Access:
        return Access.ONCE

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return None if axis == self.axis else {0: axis}

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        return ArgReduce(self.op, convert(self.source), axes[self.axis])

    def infer(self) -> TensorType:
        shape = with_extent(self.source.shape, self.axis, 1)
        require(self.op in ("min", "max") and self.source.shape[self.axis], f"there is no arg{self.op} here")
        return TensorType(shape, ir.INT32)

    def evaluate(self, source: Array) -> Array:
        # A NaN compares false with everything: it stays if it comes first and is passed over otherwise.
        best = (np.fmin if self.op == "min" else np.fmax).reduce(source, self.axis, keepdims=True)
        first = np.take(source, [0], self.axis)
        positions = np.argmax(source == best, self.axis, keepdims=True)
        return np.asarray(np.where(first == first, positions, 0), np.int32)


@node("graph.Scan")
class Scan(Value):
    """Each element combined with all those before it along the axis."""

    op: str
    source: Value
    axis: int

    @property
    def is_sum(self) -> bool:
        return self.op == "add"

    def access(self, position: int) -> Access:
        return Access.ONCE

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return None if axis == self.axis else {0: axis}

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value:
        return Scan(self.op, convert(self.source), axes[self.axis])

    def infer(self) -> TensorType:
        identity_of(self.op, self.source.dtype)
        with_extent(self.source.shape, self.axis)
        return self.source.type

    def evaluate(self, source: Array) -> Array:
        return COMBINERS[self.op].accumulate(source, self.axis, source.dtype)


@node("graph.Sort")
class Sort(Value):
    """The positions, as int32, that sort the axis. Equal elements keep their order; NaN is the greatest."""

    source: Value
    axis: int
    descending: bool

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return None if axis == self.axis else {0: axis}

    def infer(self) -> TensorType:
        with_extent(self.source.shape, self.axis)
        return TensorType(self.source.shape, ir.INT32)

    def evaluate(self, source: Array) -> Array:
        if self.descending:
            backwards = np.argsort(np.flip(source, self.axis), self.axis, stable=True)
            order = source.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(source, self.axis, stable=True)
        return np.take(order, np.arange(self.shape[self.axis]), self.axis).astype(np.int32)


@node("graph.PartialSort")
class PartialSort(Sort):
    """Only the first `count` of those positions, which a kernel can select without sorting the others."""

    count: int

    def infer(self) -> TensorType:
        shape = with_extent(self.source.shape, self.axis, self.count)
        fits = 0 <= self.count <= self.source.shape[self.axis]
        require(fits, f"axis {self.axis} of {self.source.type} has no {self.count} elements")
        return TensorType(shape, ir.INT32)
