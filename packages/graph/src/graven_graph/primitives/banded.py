"""The product with a constant matrix that is zero outside one run of inputs for each output."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np

from graven_graph.errors import require
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import CALL_WORK, Array, TensorType, Value
from graven_node import node
from graven_runtime import DataType


@node("graph.BandedProduct")
class BandedProduct(Value):
    """Along the last axis, output `j` weighs the `widths[j]` inputs from `starts[j]`, all cast to `result`.

    `weights` lists those of each band in turn. A kernel may widen a band with zeros, and so spread a NaN.
    """

    source: Value
    weights: Value
    starts: tuple[int, ...]
    widths: tuple[int, ...]
    result: DataType

    fusion = Fusion.ANCHOR
    declares_result = True
    is_sum = True

    def access(self, position: int) -> Access:
        return Access.STORED if position == 0 else Access.REPEATED

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return {0: axis} if self.splits_along(axis) else None

    def splits_along(self, axis: int) -> bool:
        return axis < self.rank - 1

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position) if position == 0 and self.splits_along(axis) else None

    def infer(self) -> TensorType:
        require(self.source.rank == 4, f"a banded product takes an image, not {self.source.type}")
        require(len(self.starts) == len(self.widths), "each band needs a start and a width")
        bands = zip(self.starts, self.widths, strict=True)
        are_inside = all(0 <= start <= start + width <= self.source.shape[-1] for start, width in bands)
        require(are_inside, f"a band reaches outside {self.source.type}")
        require(self.weights.shape == (sum(self.widths),), f"{self.weights.type} does not fill the bands")
        return TensorType((*self.source.shape[:-1], len(self.starts)), self.result)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each band begins among the weights."""
        return [0, *accumulate(self.widths[:-1])]

    @property
    def macs(self) -> int:
        return self.size // max(self.shape[-1], 1) * self.weights.size

    @property
    def work(self) -> int:
        return super().work + self.macs + len(self.starts) * CALL_WORK

    def evaluate(self, source: Array, weights: Array) -> Array:
        wide = np.int64 if self.result.is_integer else np.float64
        totals = [
            source[..., start : start + width].astype(wide) @ weights[offset : offset + width].astype(wide)
            for start, width, offset in zip(self.starts, self.widths, self.offsets, strict=True)
        ]
        return np.stack(totals, -1).astype(self.result.numpy)
