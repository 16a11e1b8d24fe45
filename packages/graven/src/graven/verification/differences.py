"""How far the C's values of a tensor lie from a reference's, and how far they may."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from graven.errors import VerificationError
from graven.running.ports import Array
from graven_runtime import dtype

_FLOAT_SHARES = {"float64": 1e-4, "float32": 1e-4, "float16": 5e-3}
_NARROWER_FLOAT_SHARE = 0.05


class ShapeMismatch(VerificationError):
    """The two sides differ before any value is compared."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Of one tensor. The two errors are those of the step that is worst for what it is allowed."""

    name: str
    largest_error: float
    allowed_error: float
    quantization_step: float | None
    """If the tensor is quantised or dequantised: one step, in the unit of the two errors."""
    values: int
    differing_values: int
    """Those, in all steps, whose error is more than allowed."""
    first_step: int | None
    """The first step with such a value, counted from 0."""
    distinct_results: int
    """How many different tensors the reference gave. Few mean that the inputs prove little."""


@dataclass(frozen=True)
class Tolerance:
    """Of one tensor. By default, integers are exact and floats nearly."""

    element: str
    is_label: bool = False
    quantization_step: float | None = None
    allowed_steps: int = 0
    share: float | None = None
    """Of the tensor's largest magnitude in any step. It replaces the other rules, except for labels."""

    @property
    def is_float_rounding(self) -> bool:
        """Whether it allows for the rounding of float arithmetic, and for nothing else."""
        is_special = self.is_label or self.quantization_step is not None or self.share is not None
        return dtype(self.element).is_float and not is_special

    def allowed_errors(self, expected: Array) -> Array:
        """One for each row."""
        of, largest = dtype(self.element), largest_magnitudes(expected)
        if of.is_bool or self.is_label:
            return np.zeros(len(expected))
        if self.share is not None:
            allowed = np.full(len(expected), self.share * largest.max())
            return np.ceil(allowed) if of.is_integer else allowed
        if of.is_integer:
            return np.full(len(expected), float(self.allowed_steps))
        # Where terms cancel, a step's result is small and its rounding errors are not.
        rounding = np.maximum(largest, np.median(largest)) * float_share(self.element)
        if (step := self.quantization_step) is None:
            return np.asarray(rounding)
        return np.asarray(self.allowed_steps * step + np.minimum(rounding, step / 4))


@dataclass(frozen=True, eq=False)
class Comparison:
    """The two sides of one tensor, with a row for each step. A NaN equals a NaN, an infinity only itself."""

    name: str
    tolerance: Tolerance
    found: Array
    expected: Array
    allowed: Array

    @classmethod
    def of(cls, name: str, tolerance: Tolerance, found: Array, expected: Array) -> Comparison:
        return cls(name, tolerance, found, expected, tolerance.allowed_errors(expected))

    @cached_property
    def differing(self) -> Array:
        """How many values of each step are further off than is allowed."""
        rows = zip(self.found, self.expected, self.allowed, strict=True)
        return np.array([np.count_nonzero(errors(ours, theirs) > allowed) for ours, theirs, allowed in rows])

    @property
    def agrees(self) -> bool:
        return not self.differing.any()

    def difference(self) -> Difference:
        largest = largest_errors(self.found, self.expected)
        with np.errstate(all="ignore"):
            worst = np.lexsort((largest, np.nan_to_num(largest / self.allowed)))[-1]
        return Difference(
            name=self.name,
            largest_error=float(largest[worst]),
            allowed_error=float(self.allowed[worst]),
            quantization_step=self.tolerance.quantization_step,
            values=self.found.size,
            differing_values=int(self.differing.sum()),
            first_step=None if self.agrees else int(np.flatnonzero(self.differing)[0]),
            distinct_results=len({row.tobytes() for row in self.expected}),
        )


def as_rows(steps: Sequence[Array], element: str) -> Array:
    """A row for each step. The floats that NumPy lacks may come as words, and leave as float32."""
    rows = np.stack([np.ravel(array) for array in steps])
    if not hasattr(ml_dtypes, element):
        return rows
    return (rows.view(getattr(ml_dtypes, element)) if rows.dtype.kind == "u" else rows).astype(np.float32)


def check_shapes(name: str, shape: Sequence[int], expected: Sequence[Array]) -> None:
    for theirs in expected:
        if theirs.size != math.prod(shape):
            shapes = f"{list(shape)} in Graven, and {list(theirs.shape)} in the reference"
            raise ShapeMismatch(f"{name!r} has the shape {shapes}")


def errors(ours: Array, theirs: Array) -> Array:
    with np.errstate(all="ignore"):
        distances = np.abs(ours.astype(np.float64) - theirs.astype(np.float64))
    if ours.dtype.kind in "iu" and theirs.dtype.kind in "iu":
        distances = np.maximum(distances, 1)  # Wide integers that differ may be the same float64.
    distances[np.isnan(distances)] = np.inf
    distances[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
    return np.asarray(distances)


def largest_errors(ours: Array, theirs: Array) -> Array:
    """Of each row."""
    return np.array([errors(*rows).max(initial=0) for rows in zip(ours, theirs, strict=True)])


def largest_magnitudes(rows: Array) -> Array:
    """Of the finite values of each row."""
    magnitudes = np.abs(rows if rows.dtype.kind == "f" else rows.astype(np.float64))
    return np.asarray(magnitudes.max(axis=1, initial=0, where=np.isfinite(magnitudes)), np.float64)


def float_share(element: str) -> float:
    """The error that rounding may cause in floats of this type, as a share of the largest."""
    return _FLOAT_SHARES.get(element, _NARROWER_FLOAT_SHARE)
