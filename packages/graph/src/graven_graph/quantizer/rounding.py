"""Rounds a layer's weights so that its results, and not each weight, move the least.

Weights are rounded one column at a time, and each error is made up for by the columns that are still free
and whose inputs go with its own, as in GPTQ. With the inputs' covariance `L @ L.T`, the variance that the
errors `d` add to a result is the sum over `k` of `(d[k:] @ L[k:, k]) ** 2`. Going from the last column to
the first, each term has one unknown left, which is chosen to bring it nearest to zero.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graven_graph.value import Array

_BLOCK = 32
"""The errors of so many columns are passed on in one matrix product."""


class Rounder:
    """For the inputs with this covariance, which is positive definite and [groups, columns, columns]."""

    def __init__(self, covariance: Array) -> None:
        # The columns with the largest inputs are rounded first, while most others can still make up for them.
        self._order = order = np.argsort(np.einsum("gii->gi", covariance), stable=True)
        self._groups = groups = np.arange(len(covariance))[:, None]
        self._lower = np.linalg.cholesky(covariance[groups[..., None], order[:, :, None], order[:, None]])
        self._diagonal = np.einsum("gii->gi", self._lower).copy()
        self._lower /= self._diagonal[:, None]

    def round(self, weights: Array, scales: Array, nearest: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The weights in units of their scales, and for each row the variance that their rounding adds.

        Both arrays are [groups, rows, columns]. `nearest` rounds numbers to those that can be stored.
        """
        lower, groups, order = self._lower, self._groups, self._order
        exact, units = (each.swapaxes(1, 2)[groups, order] for each in (weights, scales))
        steps, errors = np.empty_like(exact), np.empty_like(exact)
        variance = np.zeros(weights.shape[:2])
        for end in range(weights.shape[2], 0, -_BLOCK):
            start = max(end - _BLOCK, 0)
            aims = exact[:, start:end] + lower[:, end:, start:end].swapaxes(1, 2) @ errors[:, end:]
            for column in reversed(range(start, end)):
                later = slice(column + 1, end)
                aim = aims[:, column - start] + (lower[:, None, later, column] @ errors[:, later])[:, 0]
                steps[:, column] = nearest(aim / units[:, column])
                rounded = steps[:, column] * units[:, column]
                errors[:, column] = exact[:, column] - rounded
                variance += np.square((aim - rounded) * self._diagonal[:, column, None])
        return steps[groups, np.argsort(order)].swapaxes(1, 2), variance
