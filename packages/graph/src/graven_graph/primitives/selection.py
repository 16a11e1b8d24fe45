"""Primitives behind lengths that depend on the data. Each fills a tensor of the largest size."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

import graven_ir as ir
from graven_graph.errors import TooManyRowsError, require
from graven_graph.primitives.indexing import Gather, with_extent
from graven_graph.traits import Access, Fusion
from graven_graph.value import Array, TensorType, Value
from graven_node import node

COUNT = TensorType((), ir.INT32)


@node("graph.Ramp")
class Ramp(Value):
    """`start`, `start + 1` and so on. Unlike a table of positions, it takes no flash."""

    start: Value
    count: int

    fusion = Fusion.INLINE

    def access(self, position: int) -> Access:
        return Access.REPEATED

    def infer(self) -> TensorType:
        require(self.start.type == COUNT, f"a ramp starts at one int32, not at {self.start.type}")
        return TensorType((self.count,), ir.INT32)

    def evaluate(self, start: Array) -> Array:
        return np.asarray(np.arange(self.count, dtype=np.int32) + start)


@node("graph.AtMost")
class AtMost(Value):
    """The count itself. One above `most` fails the run."""

    count: Value
    most: int

    can_fail = True

    def access(self, position: int) -> Access:
        return Access.ONCE

    def infer(self) -> TensorType:
        require(self.count.type == COUNT, f"a count is one int32, not {self.count.type}")
        return COUNT

    def evaluate(self, count: Array) -> Array:
        if count > self.most:
            raise TooManyRowsError(f"there are more than {self.most} rows")
        return count


@node("graph.TruePositions")
class TruePositions(Value):
    """The positions, as int32, of the first `rows` elements of a vector that are true, and then zeros."""

    mask: Value
    rows: int

    def access(self, position: int) -> Access:
        return Access.ONCE

    def infer(self) -> TensorType:
        require(self.mask.rank == 1 and self.mask.dtype.is_bool, f"{self.mask.type} is no vector of booleans")
        return TensorType((self.rows,), ir.INT32)

    def evaluate(self, mask: Array) -> Array:
        found = np.flatnonzero(mask)[: self.rows].astype(np.int32)
        return np.pad(found, (0, self.rows - found.size))


@node("graph.PartialGather")
class PartialGather(Gather):
    """Takes only the first `count` of a list of indices, and gives zeros for the others."""

    count: Value

    def access(self, position: int) -> Access:
        return Access.SPARSE if position == 0 else Access.ONCE

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        """Along the list, `count` would mean something else to a part of it."""
        return None if axis == self.axis else super().axes_in_step(axis)

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value | None:
        if self.source.rank != len(axes):
            return None
        return PartialGather(convert(self.source), self.indices, axes[self.axis], True, self.count)

    def infer(self) -> TensorType:
        fits = self.checked and self.indices.rank == 1 and self.count.type == COUNT
        require(fits, "a partial gather checks a list of indices, up to an int32 count")
        return super().infer()

    def evaluate(self, source: Array, indices: Array, *counts: Array) -> Array:
        taken = super().evaluate(source, indices[: max(int(counts[0]), 0)])
        missing = with_extent((0,) * self.rank, self.axis, indices.size - taken.shape[self.axis])
        return np.pad(taken, [(0, each) for each in missing])
