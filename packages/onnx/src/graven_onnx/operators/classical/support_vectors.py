"""Support vector machines, laid out as libsvm has them."""

from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, ops, require
from graven_onnx.items import Floats, Ints, Labels
from graven_onnx.limits import require_small
from graven_onnx.operators.classical.linear import linear_scores
from graven_onnx.operators.classical.scores import TRANSFORMS, Classes, Transform, as_rows, both_sides
from graven_onnx.registry import ML, operator

_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100
_TOLERANCE = 0.005
"""Divided by the number of classes. The probabilities are what libsvm's iteration has when it gets there."""


@dataclass(frozen=True)
class Kernel:
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    kernel_params: Floats = (0.0, 0.0, 0.0)
    support_vectors: Floats = ()

    def of(self, x: Value, count: int) -> Value:
        """Of each row with each of the `count` support vectors."""
        rows = ops.cast(as_rows(x), ir.FLOAT32)
        require(len(self.support_vectors) == count * rows.shape[1], f"its vectors do not fit {x.type}")
        require(len(self.kernel_params) == 3, "its kernel needs gamma, coef0 and a degree")
        vectors = ops.table("support_vectors", np.reshape(self.support_vectors, (count, -1)), ir.FLOAT32)
        gamma, offset, degree = self.kernel_params
        if self.kernel_type == "RBF":
            # Expanded into a matrix product, the distance would cancel where features are far from zero.
            differences = rows[:, None] - vectors
            return ops.apply("exp", ops.reduce("add", differences * differences, 2, keepdims=False) * -gamma)
        products = rows @ ops.transpose(vectors)
        if self.kernel_type == "LINEAR":
            return products
        scaled = products * gamma + offset
        if self.kernel_type == "SIGMOID":
            return ops.apply("tanh", scaled)
        powers = {1.0: scaled, 2.0: scaled * scaled, 3.0: scaled * scaled * scaled}
        return powers[degree] if degree in powers else ops.apply("pow", scaled, degree)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    kernel: Kernel,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    one_class: bool = False,
    post_transform: Transform = "NONE",
) -> Value:
    score = linear_scores(kernel.of(x, n_supports) if n_supports > 0 else x, coefficients, rho, 1)
    if one_class:
        return ops.where(score > 0, ops.constant(1, ir.FLOAT32), -1)
    return TRANSFORMS[post_transform](score)


class _Pairs:
    """The pairs of classes, each of which has a decision that is positive for its first class."""

    def __init__(self, classes: int) -> None:
        require_small(classes * classes, "its table of pairs of classes")
        self.classes = classes
        self.first, self.second = np.array(list(combinations(range(classes), 2))).T
        self.count = len(self.first)
        self.number: Array = np.zeros((classes, classes), np.int64)
        """By two classes, their pair."""
        self.number[self.first, self.second] = self.number[self.second, self.first] = np.arange(self.count)

    def as_matrix(self, of_first: Value, of_second: Value) -> Value:
        """For each row, what each class scores against each other one. The diagonal is zero."""
        classes = ops.arange(self.classes)
        own, other = classes[:, None], classes[None]
        as_first, as_second = (ops.take(each, self.number, 1) for each in (of_first, of_second))
        return ops.where(own < other, as_first, ops.where(own > other, as_second, 0))


def _decisions(kernels: Value, coefficients: Floats, sizes: Ints, pairs: _Pairs) -> Value:
    """A vector has one coefficient for each class but its own, so each class's vectors make one product."""
    others = pairs.classes - 1
    require(len(coefficients) == others * kernels.shape[1], "its coefficients do not fit its vectors")
    weights = np.reshape(coefficients, (others, -1)).T.astype(np.float32)
    if others == 1:
        return kernels @ ops.constant(weights)
    parts = [
        kernels[:, end - size : end] @ ops.constant(weights[end - size : end])
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]
    sums, first, second = ops.concat(parts, 1), pairs.first, pairs.second
    return ops.take(sums, first * others + second - 1, 1) + ops.take(sums, second * others + first, 1)


def _coupled(wins: Value) -> Value:
    """The probabilities that best fit the pairwise ones, by the second method of Wu, Lin and Weng (2004).

    It minimises `p Q p`, where `p` sums to 1, one class at a time. A row that has converged takes no steps.
    """
    rows, classes, _ = wins.shape
    losses, numbers = ops.transpose(wins, (0, 2, 1)), ops.arange(classes)
    diagonal = ops.reduce("add", losses * losses, 2, keepdims=False)
    q = ops.where(numbers[:, None].eq(numbers), diagonal[..., None], -wins * losses)

    def excess(p: Value, qp: Value) -> Value:
        """At the minimum it is zero for every class."""
        return qp - ops.reduce("add", p * qp, 1)

    def sweep(_: Value, p: Value) -> list[Value]:
        qp = ops.reduce("add", q * p[:, None], 2, keepdims=False)
        is_open = ops.reduce("max", ops.apply("abs", excess(p, qp)), 1) >= _TOLERANCE / classes

        def step(chosen: Value, p: Value, qp: Value) -> list[Value]:
            wanted = ops.take(-excess(p, qp) / diagonal, chosen[None], 1, checked=False)
            change = ops.where(is_open, wanted, 0)
            p = ops.where(numbers.eq(chosen), p + change, p)
            qp = qp + change * ops.take(q, chosen, 1, checked=False)
            return [ops.constant(True), p / (1 + change), qp / (1 + change)]

        goes_on = ops.reduce("max", is_open)
        return [goes_on, ops.loop(step, [p, qp], classes, enter=goes_on)[0]]

    return ops.loop(sweep, [ops.full((rows, classes), 1 / classes, ir.FLOAT32)], _MOST_SWEEPS)[0]


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    classes: Classes,
    kernel: Kernel,
    coefficients: Floats,
    rho: Floats,
    vectors_per_class: Ints = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: Transform = "NONE",
) -> tuple[Value | Labels, Value]:
    """The label is the class that wins the most pairs, which need not be the most probable one."""
    transform = TRANSFORMS[post_transform]
    if not any(vectors_per_class):
        scores = linear_scores(x, coefficients, rho[:1], classes.count)
        return classes.at(ops.arg_reduce("max", scores, 1, keepdims=False)), transform(scores)
    fits = len(vectors_per_class) == classes.count > 1 and min(vectors_per_class) >= 0
    require(fits, f"it needs a number of vectors for each of its {classes.count} classes, and two classes")
    pairs = _Pairs(classes.count)
    fits = len(rho) == pairs.count and len(prob_a) == len(prob_b) and len(prob_a) in (0, pairs.count)
    require(fits, f"its rho, prob_a and prob_b do not fit {pairs.count} pairs of classes")
    kernels = kernel.of(x, sum(vectors_per_class))
    decisions = _decisions(kernels, coefficients, vectors_per_class, pairs) + np.array(rho)
    first_wins = ops.cast(decisions > 0, ir.INT32)
    votes = ops.reduce("add", pairs.as_matrix(first_wins, 1 - first_wins), 2, keepdims=False)
    label = classes.at(ops.arg_reduce("max", votes, 1, keepdims=False))
    if not prob_a:
        return label, transform(both_sides(decisions) if pairs.count == 1 else decisions)
    chances = ops.apply("sigmoid", -(decisions * np.array(prob_a) + np.array(prob_b)))
    chances = ops.clip(chances, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return label, transform(_coupled(pairs.as_matrix(chances, 1 - chances)))
