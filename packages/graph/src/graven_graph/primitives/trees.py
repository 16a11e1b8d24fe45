"""Ensembles of decision trees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import graven_ir as ir
from graven_graph.errors import require
from graven_graph.primitives.reductions import COMBINERS, identity_of
from graven_graph.traits import Fusion
from graven_graph.value import CALL_WORK, Array, TensorType, Value
from graven_node import Node, node


@node("graph.Forest")
class Forest(Node):
    """Decision trees as arrays, with one entry for each tree, each branch or each vote.

    A branch goes to its `low` child if its feature is at most its threshold, and otherwise to its `high` one.
    A NaN goes as `missing_is_low` says. A root or child `n` is an earlier branch or, if negative, the leaf
    whose first vote is `~n`. So every walk ends, and trees may share subtrees and leaves.
    """

    roots: NDArray[Any]

    features: NDArray[Any]
    thresholds: NDArray[Any]
    missing_is_low: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]

    targets: NDArray[Any]
    weights: NDArray[Any]
    continues: NDArray[Any]
    """Whether the next vote belongs to the same leaf."""

    def __post_init__(self) -> None:
        of_branches = self.features, self.thresholds, self.missing_is_low, self.low, self.high
        for arrays in ((self.roots,), of_branches, (self.targets, self.weights, self.continues)):
            require(
                all(each.shape == (arrays[0].size,) for each in arrays), "a forest's lists do not pair up"
            )
        numbers = self.roots, self.features, self.low, self.high, self.targets
        require(all(each.dtype == np.int32 for each in numbers), "a forest's positions must be int32")
        require(self.missing_is_low.dtype == self.continues.dtype == bool, "a forest's flags must be bool")
        require(self.weights.size and not self.continues[-1], "a forest must end with a whole leaf")
        require(not np.isnan(self.thresholds).any(), "a forest's threshold is NaN")
        own = np.arange(self.branches)
        for children, limit in ((self.roots, self.branches), (self.low, own), (self.high, own)):
            is_known = (children < limit) & (~children < self.weights.size)
            require(is_known.all(), "a child in a forest is neither an earlier branch nor a leaf")

    @property
    def branches(self) -> int:
        return self.features.size

    def __str__(self) -> str:
        return f"<{self.roots.size} trees, {self.branches} branches, {self.weights.size} votes>"

    def leaves(self, rows: Array) -> Array:
        """For each row and tree, the first vote of the leaf that it reaches."""
        reached = np.tile(self.roots, (len(rows), 1))
        while (walking := np.nonzero(reached >= 0))[0].size:
            at = reached[walking]
            feature = rows[walking[0], self.features[at]]
            is_low = np.where(np.isnan(feature), self.missing_is_low[at], feature <= self.thresholds[at])
            reached[walking] = np.where(is_low, self.low[at], self.high[at])
        return ~reached


@node("graph.Trees")
class Trees(Value):
    """For each row of features, `count` totals, in which `op` combines the votes of the leaves it reaches.

    Votes are combined in the order of the trees, so a sum has the same bits on every machine.
    """

    source: Value
    forest: Forest
    op: str
    count: int

    fusion = Fusion.ANCHOR
    can_retype = False  # A rounded feature would cross thresholds.

    def infer(self) -> TensorType:
        source, forest = self.source, self.forest
        identity_of(self.op, source.dtype)
        is_matrix = source.rank == 2 and source.dtype in (ir.FLOAT32, ir.FLOAT64)
        require(is_matrix, f"trees take rows of float32 or float64, not {source.type}")
        has_own_type = forest.thresholds.dtype == forest.weights.dtype == source.dtype.numpy
        require(has_own_type, f"the thresholds and weights of the trees are not {source.dtype}")
        for kind, used, extent in (
            ("feature", forest.features, source.shape[1]),
            ("target", forest.targets, self.count),
        ):
            outside = used[(used < 0) | (used >= extent)]
            require(not outside.size, f"a tree names the {kind} {outside[:1].sum()}, but there are {extent}")
        return TensorType((source.shape[0], self.count), source.dtype)

    @property
    def work(self) -> int:
        return super().work + self.forest.roots.size * (CALL_WORK + self.shape[0] * 8)

    def evaluate(self, source: Array) -> Array:
        forest, totals = self.forest, np.full(self.shape, identity_of(self.op, self.dtype), source.dtype)
        for votes in forest.leaves(source).T:
            rows = np.arange(len(source))
            while rows.size:
                COMBINERS[self.op].at(totals, (rows, forest.targets[votes]), forest.weights[votes])
                rows, votes = rows[forest.continues[votes]], votes[forest.continues[votes]] + 1
        return totals
