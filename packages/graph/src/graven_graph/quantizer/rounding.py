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


def round_weights(
    weights: Array, scales: Array, covariance: Array, nearest: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The weights in units of their scales, and for each row the variance that their rounding adds.

    `weights` is [groups, rows, columns], `scales` broadcasts against it, and `covariance` is positive
    definite and [groups, columns, columns]. `nearest` rounds numbers to those that can be stored.
    """
    # The columns with the largest inputs are rounded first, while most others can still make up for them.
    order = np.argsort(np.einsum("gii->gi", covariance), stable=True)
    groups = np.arange(len(weights))[:, None]
    lower = np.linalg.cholesky(covariance[groups[..., None], order[:, :, None], order[:, None]])
    diagonal = np.einsum("gii->gi", lower).copy()
    lower /= diagonal[:, None]
    exact, units = (
        np.broadcast_to(each, weights.shape).swapaxes(1, 2)[groups, order] for each in (weights, scales)
    )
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
            variance += np.square((aim - rounded) * diagonal[:, column, None])
    return steps[groups, np.argsort(order)].swapaxes(1, 2), variance
