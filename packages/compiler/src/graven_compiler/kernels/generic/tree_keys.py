"""Keys: unsigned integers that compare as the floats do that they are made from, with all NaNs at one end.

`ir.ordered_bits` puts floats in order, with `2**fraction_bits - 1` NaNs beyond each infinity:

    least integer | NaNs | -inf ... -0 | +0 ... +inf | NaNs | greatest integer

Adding that count wraps the upper NaNs around to the low end, and subtracting it wraps the lower ones to the
high end. So a missing value takes its side of a branch with no test of its own. The same addition moves the
least integer to zero.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import graven_ir as ir
from graven_graph import Array, Forest, Value


class Keys:
    """The keys of one row. Each feature has one column, or two if the branches disagree on where NaNs go."""

    def __init__(self, forest: Forest, source: Value) -> None:
        self._forest, is_double = forest, source.dtype == ir.FLOAT64
        self.dtype, self.signed = (ir.UINT64, ir.INT64) if is_double else (ir.UINT32, ir.INT32)
        middle, nans = 1 << (self.dtype.bits - 1), (1 << int(np.finfo(source.dtype.numpy).nmant)) - 1
        self._offsets = middle - nans, middle + nans
        """For NaNs that go high, and low."""
        self._sides: list[bool] = np.unique(forest.missing_is_low).tolist() or [False]
        self.count = source.shape[1] * len(self._sides)

    @property
    def columns(self) -> Array:
        """The column that each branch reads."""
        forest = self._forest
        return forest.features if len(self._sides) == 1 else 2 * forest.features + forest.missing_is_low

    @property
    def thresholds(self) -> Array:
        """The greatest key that goes low, at each branch. Both zeros are at most a threshold of -0."""
        forest, signed = self._forest, self.signed.numpy
        bits = np.where(forest.thresholds == 0, 0, forest.thresholds.view(signed))
        ordered = ir.evaluate_operation("ordered_bits", [bits], [self.signed], self.signed)
        offsets = np.array(self._offsets, self.dtype.numpy)[forest.missing_is_low.astype(int)]
        return np.asarray(ordered.view(offsets.dtype) + offsets)

    def of_feature(self, feature: ir.Expr, number: ir.Expr) -> list[tuple[ir.Expr, ir.Expr]]:
        """Each column of a feature, with the key of this number in it."""
        ordered, first = self._ordered(number), feature * len(self._sides)
        return [(first + column, ordered + self._offsets[side]) for column, side in enumerate(self._sides)]

    def in_column(self, number_of: Callable[[ir.Expr], ir.Expr], column: ir.Expr) -> ir.Expr:
        """One key, given the row's numbers by feature."""
        if len(self._sides) == 1:
            return self._ordered(number_of(column)) + self._offsets[self._sides[0]]
        high, low = self._offsets
        return self._ordered(number_of(column >> 1)) + (column & 1).cast(self.dtype) * (low - high) + high

    def _ordered(self, number: ir.Expr) -> ir.Expr:
        return ir.ordered_bits(ir.bitcast(number, self.signed)).cast(self.dtype)
