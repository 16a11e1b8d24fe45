"""Sums of products and sliding windows. Images are always batch, height, width, channels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from graven_graph.errors import require
from graven_graph.primitives.reductions import COMBINERS, identity_of
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.updatability import is_updatable
from graven_graph.value import CALL_WORK, Array, Shape, TensorType, Value
from graven_node import node
from graven_runtime import DataType

_MACS_PER_ELEMENT = 4


@node("graph.Sliding")
class Sliding(Value):
    source: Value
    rows: Sweep
    columns: Sweep

    fusion = Fusion.ANCHOR
    declares_result = True

    def access(self, position: int) -> Access:
        return Access.STORED if position == 0 else Access.REPEATED

    def splits_along(self, axis: int) -> bool:
        return axis in (1, 2)

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return {1: self.rows, 2: self.columns}.get(axis) if position == 0 else None

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return {0: 0} if axis == 0 else None

    def swept_shape(self, channels: int | None = None) -> Shape:
        require(self.source.rank == 4, f"a window slides over 4 axes, not over {self.source.type}")
        batch, height, width, depth = self.source.shape
        return (
            batch,
            self.rows.count(height),
            self.columns.count(width),
            depth if channels is None else channels,
        )

    @property
    def work(self) -> int:
        batch, height, width, depth = self.source.shape
        rows, columns = self.rows, self.columns
        padded = (
            batch * (rows.before + height + rows.after) * (columns.before + width + columns.after) * depth
        )
        return 4 * padded + rows.taps * columns.taps * (self.size + CALL_WORK)

    def taps(self, source: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each tap, what it reads at every position."""
        rows, columns = self.rows, self.columns
        padding = [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
        padded = source
        if any(map(any, padding)):
            padded = np.pad(source, padding, constant_values=np.asarray(fill, source.dtype))
        for y, x in np.ndindex(rows.taps, columns.taps):
            swept = padded[:, y * rows.dilation :: rows.stride, x * columns.dilation :: columns.stride]
            yield y, x, swept[:, : self.shape[1], : self.shape[2]]


@node("graph.Conv")
class Conv(Sliding):
    """A convolution, and any matrix product with constant weights. Both operands are cast to `result`.

    The weights are outputs, rows, columns, inputs of one group. Padding reads `fill`.
    """

    weights: Value
    groups: int
    fill: int
    result: DataType

    is_sum = True

    @property
    def weight_axes(self) -> Mapping[str, int]:
        return {"weights": 0}

    def keeps_channels(self, position: int) -> bool:
        return position == 0 and self.is_depthwise and self.weights.is_constant

    def infer(self) -> TensorType:
        require(self.weights.rank == 4 and self.source.rank == 4, "a convolution takes operands of 4 axes")
        outputs, rows, columns, inputs = self.weights.shape
        fits = self.groups > 0 and inputs * self.groups == self.source.shape[3] and outputs % self.groups == 0
        require(
            fits and (rows, columns) == (self.rows.taps, self.columns.taps),
            f"the weights {self.weights.type} do not fit {self.source.type} in {self.groups} group(s)",
        )
        return TensorType(self.swept_shape(outputs), self.result)

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel reads only the input channel of the same number."""
        return self.groups == self.source.shape[3] == self.shape[3] > 1

    @property
    def has_learned_fill(self) -> bool:
        """Whether `fill` is a zero point that an update may replace."""
        return is_updatable() and self.source.dtype.is_integer

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel is a matrix product of the same pixel of the source."""
        return self.groups == 1 and self.rows == self.columns == Sweep()

    @property
    def macs(self) -> int:
        return self.size * self.weights.size // max(self.shape[3], 1)

    @property
    def work(self) -> int:
        return super().work + self.macs // _MACS_PER_ELEMENT

    def evaluate(self, source: Array, weights: Array) -> Array:
        """The source may have any number of images."""
        wide, shape = _exact_type(source, weights), (len(source), *self.shape[1:])
        if self.is_depthwise:
            total = np.zeros(shape, wide)
            for y, x, read in self.taps(source.astype(wide), self.fill):
                total += read * weights[:, y, x, 0].astype(wide)
            return _narrowed(total, self.result)
        grouped = weights.astype(wide).reshape(self.groups, shape[3] // self.groups, *weights.shape[1:])
        total = np.zeros((self.groups, math.prod(shape[:3]), grouped.shape[1]), wide)
        for y, x, read in self.taps(source, self.fill):
            pixels = read.astype(wide, "C").reshape(total.shape[1], self.groups, weights.shape[3])
            total += pixels.swapaxes(0, 1) @ np.ascontiguousarray(grouped[:, :, y, x]).swapaxes(1, 2)
        return _narrowed(total.swapaxes(0, 1).reshape(shape), self.result)


@node("graph.Window")
class Window(Sliding):
    """Combines the elements of each window, cast to `result`. Padding takes no part."""

    op: str
    result: DataType

    @property
    def is_sum(self) -> bool:
        return self.op == "add"

    def keeps_channels(self, position: int) -> bool:
        return True

    def infer(self) -> TensorType:
        identity_of(self.op, self.result)
        return TensorType(self.swept_shape(), self.result)

    def evaluate(self, source: Array) -> Array:
        identity = identity_of(self.op, self.result)
        total = np.full((len(source), *self.shape[1:]), identity, self.result.numpy)
        for _, _, read in self.taps(source.astype(total.dtype), identity):
            total = COMBINERS[self.op](total, read)
        return total


@node("graph.MatMul")
class MatMul(Value):
    """A batch of products of two computed matrices, [B, M, K] by [B, K, N], both cast to `result`."""

    left: Value
    right: Value
    result: DataType

    fusion = Fusion.ANCHOR
    declares_result = True
    is_sum = True

    @property
    def weight_axes(self) -> Mapping[str, int]:
        return {"left": 1, "right": 2}

    def access(self, position: int) -> Access:
        return Access.REPEATED

    def axes_in_step(self, axis: int) -> Mapping[int, int]:
        return ({0: 0, 1: 0}, {0: 1}, {1: 2})[axis]

    def infer(self) -> TensorType:
        left, right = self.left.shape, self.right.shape
        fits = len(left) == len(right) == 3 and left[::2] == right[:2]
        require(fits, f"cannot multiply the matrices {self.left.type} and {self.right.type}")
        return TensorType((*left[:2], right[2]), self.result)

    @property
    def macs(self) -> int:
        return self.size * self.left.shape[2]

    @property
    def work(self) -> int:
        return super().work + self.macs // _MACS_PER_ELEMENT

    def evaluate(self, left: Array, right: Array) -> Array:
        wide = _exact_type(left, right)
        return _narrowed(left.astype(wide) @ right.astype(wide), self.result)


def _exact_type(*operands: Array) -> type[np.number]:
    # Doubles multiply much faster than integers, and hold sums of 16-bit products exactly.
    wide_integers = any(operand.dtype.kind in "iu" and operand.itemsize > 2 for operand in operands)
    return np.int64 if wide_integers else np.float64


def _narrowed(total: Array, result: DataType) -> Array:
    return (total.astype(np.int64) if result.is_integer else total).astype(result.numpy)
