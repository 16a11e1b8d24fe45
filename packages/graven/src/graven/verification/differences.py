"""How far the C's values of a tensor lie from the reference's, and how far they may."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from graven.errors import VerificationError
from graven.running.ports import Array
from graven_runtime import dtype

APPROXIMATE_SHARE = 0.05
_FLOAT_SHARES = {"float64": 1e-4, "float32": 1e-4, "float16": 5e-3}


class ShapeMismatch(VerificationError):
    """The two sides differ before any value is compared."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Of one tensor. The two errors are those of the step that is worst for what it is allowed."""

    name: str
    largest_error: float
    allowed_error: float
    values: int
    differing_values: int
    """Those, in all steps, whose error is more than allowed."""
    first_step: int | None
    """The first step with such a value, counted from 0."""
    distinct_results: int
    """How many different tensors the reference gave. Few mean that the inputs prove little."""


@dataclass(frozen=True)
class Tolerance:
    share: float | None = None
    """Of the tensor's largest magnitude in any step. By default, integers are exact and floats nearly."""

    def allowed_errors(self, element: str, expected: Sequence[Array]) -> Array:
        """One for each step."""
        magnitudes = np.abs(_rows(expected, element).astype(np.float64))
        largest = magnitudes.max(axis=1, initial=0, where=np.isfinite(magnitudes))
        of = dtype(element)
        if of.is_bool or (of.is_integer and self.share is None):
            return np.zeros(len(expected))
        if self.share is not None:
            allowed = np.full(len(expected), self.share * largest.max())
            return np.ceil(allowed) if of.is_integer else allowed
        # Where terms cancel, a step's result is small and its rounding errors are not.
        return np.asarray(
            np.maximum(largest, np.median(largest)) * _FLOAT_SHARES.get(element, APPROXIMATE_SHARE)
        )


def compare(
    name: str, element: str, found: Sequence[Array], expected: Sequence[Array], tolerance: Tolerance
) -> Difference:
    """A NaN equals a NaN, and an infinity only itself."""
    for theirs in expected:
        if theirs.size != found[0].size:
            shapes = f"{list(found[0].shape)} in Graven, and {list(theirs.shape)} in the reference"
            raise ShapeMismatch(f"{name!r} has the shape {shapes}")
    ours, theirs = _rows(found, element), _rows(expected, element)
    with np.errstate(all="ignore"):
        errors = np.abs(ours.astype(np.float64) - theirs.astype(np.float64))
        if dtype(element).is_integer:
            errors = np.maximum(errors, 1)  # Wide integers that differ may be the same float64.
        errors[np.isnan(errors)] = np.inf
        errors[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        largest, allowed = errors.max(axis=1, initial=0), tolerance.allowed_errors(element, expected)
        worst = np.lexsort((largest, np.nan_to_num(largest / allowed)))[-1]
    differing = (errors > allowed[:, np.newaxis]).sum(axis=1)
    return Difference(
        name=name,
        largest_error=float(largest[worst]),
        allowed_error=float(allowed[worst]),
        values=errors.size,
        differing_values=int(differing.sum()),
        first_step=int(np.flatnonzero(differing)[0]) if differing.any() else None,
        distinct_results=len({row.tobytes() for row in theirs}),
    )


def _rows(steps: Sequence[Array], element: str) -> Array:
    """A row for each step. The floats that NumPy lacks come as words, and leave as float32."""
    rows = np.stack([np.ravel(array) for array in steps])
    return rows.view(getattr(ml_dtypes, element)).astype(np.float32) if hasattr(ml_dtypes, element) else rows
