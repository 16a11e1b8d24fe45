"""From a model's raw scores to its labels and probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.items import Ints, Labels
from graven_onnx.registry import ML, operator

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

_ZERO_WIDTH = 1e-7
_WINITZKI = 0.147


def _softmax_of_nonzero(scores: Value) -> Value:
    """A score of zero keeps a probability of zero."""
    return ops.softmax(ops.where(ops.apply("abs", scores) <= _ZERO_WIDTH, -math.inf, scores))


def _probit(probabilities: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, which is what ONNX's runtimes compute."""
    centred = 2 * probabilities - 1
    log = ops.apply("log", 4 * probabilities * (1 - probabilities))
    log = ops.where(log < -1, log, ops.apply("log1p", -centred * centred))
    middle, excess = 2 / (math.pi * _WINITZKI) + log / 2, -log / _WINITZKI
    root = ops.apply("sqrt", middle * middle + excess)
    # Two forms of one number, so that neither cancels.
    square = ops.where(middle > 0, excess / (root + middle), root - middle)
    return ops.apply("copysign", ops.apply("sqrt", 2 * square), centred)


TRANSFORMS: dict[Transform, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": partial(ops.apply, "sigmoid"),
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""In the order of the numbers that TreeEnsemble gives them."""


@dataclass(frozen=True)
class Classes:
    """A classifier's attributes that name its classes. The operators spell the integer one in two ways."""

    classlabels_ints: Ints = ()
    classlabels_int64s: Ints = ()
    classlabels_strings: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(self.count, "it names no classes")

    @property
    def count(self) -> int:
        return len(self.classlabels_strings or self.classlabels_ints or self.classlabels_int64s)

    def at(self, positions: Value) -> Value | Labels:
        if self.classlabels_strings:
            return Labels.among(self.classlabels_strings, positions)
        numbers = list(self.classlabels_ints or self.classlabels_int64s)
        if numbers == list(range(self.count)):
            return ops.cast(positions, ir.INT64)
        return ops.take(ops.table("classes", numbers, ir.INT64), positions, checked=False)


def as_rows(x: Value) -> Value:
    """One row of features for each sample."""
    require(x.rank in (1, 2), f"it takes a row of features or a matrix of them, not {x.type}")
    return x[None] if x.rank == 1 else x


def both_sides(margin: Value) -> Value:
    """The scores of two classes, from one column that speaks for the second."""
    return ops.concat([-margin, margin], 1)


@operator("ZipMap", domain=ML)
def zip_map(scores: Value, *, classes: Classes) -> Value:
    """C has no dictionaries, so the scores stay as they are: one column for each key."""
    rows = as_rows(scores)
    require(rows.shape[1] == classes.count, f"it has {classes.count} keys for {scores.type}")
    return rows
