"""Builds a `Forest`, whose only test is `x <= threshold`, from trees with any of ONNX's tests."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from graven_graph import Array, Forest, identity_of, require
from graven_runtime import DataType

Vote: TypeAlias = tuple[int, float]
"""A target and a weight."""


class Mode(IntEnum):
    """A branch's test, by the number that TreeEnsemble gives it."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass(frozen=True, kw_only=True)
class StoredTrees:
    """Trees as a file has them. A root or child `n` indexes the lists or, if negative, is the leaf `~n`."""

    roots: Sequence[int]
    modes: Sequence[int]
    features: Sequence[int]
    values: Array
    missing_is_true: Sequence[int]
    if_true: Sequence[int]
    if_false: Sequence[int]
    members: Mapping[int, Array]
    """By entry, the set that BRANCH_MEMBER tests."""
    leaves: Sequence[Sequence[Vote]]

    def __post_init__(self) -> None:
        lists = self.modes, self.features, self.missing_is_true, self.if_true, self.if_false
        require(
            len({len(each) for each in (*lists, self.values)}) == 1, "its lists of nodes differ in length"
        )
        require(self.roots, "it has no trees")
        linked = [*self.roots, *self.if_true, *self.if_false]
        is_known = -len(self.leaves) <= min(linked) and max(linked) < len(self.modes)
        require(is_known, "a tree leads to a node that is not there")


def build_forest(trees: StoredTrees, op: str, of: DataType) -> Forest:
    """For features of this type, and votes that `op` combines."""
    return _Builder(trees, op, of).forest()


def _bounds(values: Array, of: DataType) -> tuple[list[float], list[float]]:
    """The greatest numbers of the type that are below each value, and at most it. NaN where none is."""
    with np.errstate(over="ignore"):
        nearest = values.astype(of.numpy)
        previous = np.where(nearest == -np.inf, np.nan, np.nextafter(nearest, -np.inf))
    below, at_most = (np.where(fits, nearest, previous) for fits in (nearest < values, nearest <= values))
    return below.tolist(), at_most.tolist()


class _Builder:
    """Works from the leaves up, and stores equal leaves and equal subtrees once."""

    def __init__(self, trees: StoredTrees, op: str, of: DataType) -> None:
        self._trees, self._of = trees, of
        self._neutral = identity_of(op, of)
        self._below, self._at_most = _bounds(trees.values, of)
        self._branches: dict[tuple[int, float, bool, int, int], int] = {}
        self._leaves: dict[tuple[Vote, ...], int] = {}
        self._votes: list[tuple[int, float, bool]] = []
        self._built: dict[int, int] = {}
        """By a root or child of the file's, the forest's."""

    def forest(self) -> Forest:
        roots = np.array([self._tree(root) for root in self._trees.roots], np.int32)
        real = self._of.numpy
        branches = _columns(list(self._branches), (np.int32, real, bool, np.int32, np.int32))
        return Forest(roots, *branches, *_columns(self._votes, (np.int32, real, bool)))

    def _tree(self, root: int) -> int:
        trees, built = self._trees, self._built
        path, on_path = [root], {root}
        while path:
            node = path[-1]
            children = () if node < 0 else (trees.if_true[node], trees.if_false[node])
            if waiting := [child for child in children if child not in built]:
                require(waiting[0] not in on_path, "a tree has a cycle")
                path.append(waiting[0])
                on_path.add(waiting[0])
                continue
            built[node] = self._test(node) if children else self._leaf(trees.leaves[~node])
            on_path.remove(path.pop())
        return built[root]

    def _leaf(self, given: Sequence[Vote]) -> int:
        votes = tuple(vote for vote in given if vote[1] != self._neutral) or ((0, self._neutral),)
        if votes not in self._leaves:
            self._leaves[votes] = ~len(self._votes)
            self._votes += [(*vote, number < len(votes)) for number, vote in enumerate(votes, 1)]
        return self._leaves[votes]

    def _test(self, node: int) -> int:
        """Every test cuts the numbers into ranges, each of which leads to one of the two children."""
        trees, mode = self._trees, self._trees.modes[node]
        true, false = self._built[trees.if_true[node]], self._built[trees.if_false[node]]
        below, at_most = self._below[node], self._at_most[node]
        missing = true if trees.missing_is_true[node] or mode == Mode.BRANCH_NEQ else false
        match mode:
            case Mode.BRANCH_MEMBER:
                edges = zip(*_bounds(np.unique(trees.members[node]), self._of), strict=True)
                cuts = [edge for pair in edges for edge in pair]
                children = [false, *[true, false] * (len(cuts) // 2)]
            case Mode.BRANCH_EQ:
                cuts, children = [below, at_most], [false, true, false]
            case Mode.BRANCH_NEQ:
                cuts, children = [below, at_most], [true, false, true]
            case _ if math.isnan(at_most):
                cuts, children = [], [false]
            case Mode.BRANCH_LEQ | Mode.BRANCH_LT:
                cuts, children = [at_most if mode == Mode.BRANCH_LEQ else below], [true, false]
            case _:
                cuts, children = [at_most if mode == Mode.BRANCH_GT else below], [false, true]
        while cuts and math.isnan(cuts[0]):  # No number lies in that range.
            del cuts[0], children[0]
        if missing not in (children[0], children[-1]):
            cuts, children = [*cuts, math.inf], [*children, missing]
        return self._search(trees.features[node], cuts, children, missing != children[-1])

    def _search(self, feature: int, cuts: list[float], children: list[int], missing_is_low: bool) -> int:
        """A binary search for the range. Each but the last ends with its cut."""
        if not cuts:
            return children[0]
        middle = len(cuts) // 2
        low = self._search(feature, cuts[:middle], children[: middle + 1], missing_is_low)
        high = self._search(feature, cuts[middle + 1 :], children[middle + 1 :], missing_is_low)
        if low == high:
            return low
        branch = feature, cuts[middle], missing_is_low, low, high
        return self._branches.setdefault(branch, len(self._branches))


def _columns(rows: Sequence[tuple[float, ...]], types: Sequence[type | np.dtype]) -> list[Array]:
    return [np.array([row[column] for row in rows], of) for column, of in enumerate(types)]
