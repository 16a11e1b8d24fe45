"""Decision trees, walked through tables. Features are compared as integers, which needs no float unit."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.combining import combine, identity
from graven_compiler.kernels.generic.tree_keys import Keys
from graven_compiler.kernels.instructions.words import append_comparison
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.options import Optimize
from graven_graph import Array, Forest, Trees, identity_of, ops
from graven_node import replace

KeyOf: TypeAlias = Callable[[ir.Expr], ir.Expr]
"""Gives the key in a column of the row that is being walked."""

_BLOCK_BYTES = 12 << 10
"""Of the keys and totals of a block of rows, which share the first-level cache with a group of trees."""
_RECORD_WORDS = 4
_FEWEST_BRANCHES_PER_VOTE = 4


class _Nodes(NamedTuple):
    """The branches, and before them that many `leaves`, each of which leads to itself."""

    leaves: int
    columns: Array
    thresholds: Array
    low: Array
    high: Array

    @staticmethod
    def of(forest: Forest, keys: Keys, *, with_leaves: bool) -> _Nodes:
        leaves = forest.weights.size if with_leaves else 0
        tests = (np.pad(each, (leaves, 0)) for each in (keys.columns, keys.thresholds))
        children = (np.concatenate([np.arange(-leaves, 0), each]) for each in (forest.low, forest.high))
        return _Nodes(leaves, *tests, *children)


class TreeByTree(Plan):
    """One walk at a time, through tables of the narrowest types: 9 bytes for a branch, in most forests."""

    lanes = 1
    """The trees in a group, which are walked together."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._anchor = anchor = problem.layer.anchor_as(Trees)
        self._keys = keys = Keys(anchor.forest, anchor.source)
        kept_keys = keys.count if _repays_keeping_keys(anchor) else 0
        self._block = 1
        """The rows that each group of trees takes in turn, while it is in the cache."""
        if self.lanes > 1 and goal.optimize is Optimize.SPEED:
            row_bytes = (kept_keys + anchor.count) * anchor.dtype.bytes
            self._block = max(min(_BLOCK_BYTES // row_bytes, anchor.shape[0]), 1)
        self._totals = Scratch("totals", anchor.dtype, self._block * anchor.count)
        self._kept = Scratch("keys", keys.dtype, self._block * kept_keys)
        self.scratch = [self._totals, self._kept] if kept_keys else [self._totals]

    def write(self, job: Job) -> None:
        builder, anchor = job.builder, self._anchor
        forest, totals = self._in_whole_groups(), job.reserve(self._totals)
        walk, vote = self._walker(job, forest), _Votes(job, forest, anchor)
        with job.tasks.loop(anchor.shape[0], "first", step=self._block) as first:
            rows = builder.let("rows", ir.minimum(anchor.shape[0] - first, self._block))
            with builder.loop(rows * anchor.count) as position:
                builder.store(totals, position, identity(anchor.op, anchor.dtype))
            if self._kept.count:
                self._keep_keys(job, first, rows)
            with (
                builder.loop(forest.roots.size // self.lanes, "group") as group,
                builder.loop(rows, "row") as row,
            ):
                own_totals = builder.pointer("row_totals", totals, row * anchor.count)
                for leaf in walk(group, self._keys_of_row(job, first, row)):
                    vote.cast(leaf, own_totals)
            with builder.loop(rows, "row") as row, builder.loop(anchor.count, "target") as target:
                job.finish_element([first + row, target], totals[row * anchor.count + target])

    def _in_whole_groups(self) -> Forest:
        """The last group is filled with trees of one leaf, whose vote changes nothing."""
        forest = self._anchor.forest
        if not (missing := -forest.roots.size % self.lanes):
            return forest

        def extended(array: Array, value: float, count: int = 1) -> Array:
            return np.pad(array, (0, count), constant_values=value)

        return replace(
            forest,
            roots=extended(forest.roots, ~forest.weights.size, missing),
            targets=extended(forest.targets, 0),
            weights=extended(forest.weights, identity_of(self._anchor.op, self._anchor.dtype)),
            continues=extended(forest.continues, False),
        )

    def _keep_keys(self, job: Job, first: ir.Expr, rows: ir.Expr) -> None:
        builder, source, kept = job.builder, job.tensor(self._anchor.source), job.reserve(self._kept)
        unrolled = 1 if job.goal.optimize is Optimize.SIZE else 4
        with builder.loop(rows, "row") as row:
            for start, length in pieces(builder, source.shape[1], unrolled, "feature"):
                for feature in (start + step for step in range(length)):
                    for column, key in self._keys.of_feature(feature, source[first + row, feature]):
                        builder.store(kept, row * self._keys.count + column, key)

    def _keys_of_row(self, job: Job, first: ir.Expr, row: ir.Expr) -> KeyOf:
        if self._kept.count:
            return job.builder.pointer("row_keys", job.reserve(self._kept), row * self._keys.count).load
        source = job.tensor(self._anchor.source)
        return partial(self._keys.in_column, lambda feature: source[first + row, feature])

    def _walker(self, job: Job, forest: Forest) -> Callable[[ir.Expr, KeyOf], list[ir.Expr]]:
        """A function that writes the walks of one group, and gives the first vote of each one's leaf."""
        builder, roots = job.builder, _positions(job, "roots", forest.roots)
        if not forest.branches:
            return lambda tree, _: [~roots(tree)]
        # Where leaves are few enough to be nodes too, only every second step need ask whether it has one.
        has_few_leaves = forest.weights.size * _FEWEST_BRANCHES_PER_VOTE <= forest.branches
        steps = 2 if has_few_leaves and job.goal.optimize is not Optimize.SIZE else 1
        nodes = _Nodes.of(forest, self._keys, with_leaves=steps > 1)
        columns = _positions(job, "columns", nodes.columns, nodes.leaves)
        thresholds = _table(job, "thresholds", nodes.thresholds, nodes.leaves)
        children = _positions(job, "children", np.stack([nodes.high, nodes.low], 1).ravel(), 2 * nodes.leaves)

        def walk(tree: ir.Expr, key_of: KeyOf) -> list[ir.Expr]:
            node = builder.variable("node", roots(tree), (-forest.weights.size, forest.branches - 1))
            with builder.repeat_while(node >= 0, test_last=bool(forest.roots.min() >= 0)):
                for _ in range(steps):
                    side = append_comparison(node, thresholds[node], key_of(columns(node)))
                    builder.assign(node, children(side))
            return [~node]

        return walk


class InterleavedTrees(TreeByTree):
    """Several walks in step and without jumps, for processors that overlap loads and mispredict dearly.

    A node is a record, and is known by its offset in words:

        ... | 0, 0, -8, -8 | 0, 0, -4, -4 | threshold, column, low, high | ...
                 vote 1         vote 0                branch 0
    """

    lanes = 8

    def _walker(self, job: Job, forest: Forest) -> Callable[[ir.Expr, KeyOf], list[ir.Expr]]:
        builder, keys = job.builder, self._keys
        every, word = _Nodes.of(forest, keys, with_leaves=True), keys.signed.numpy
        fields = (
            every.thresholds.view(word),
            every.columns,
            every.low * _RECORD_WORDS,
            every.high * _RECORD_WORDS,
        )
        records = _table(
            job, "records", np.stack(fields, 1, dtype=word).ravel(), every.leaves * _RECORD_WORDS
        )
        roots = _table(job, "roots", forest.roots * _RECORD_WORDS)

        def walk(group: ir.Expr, key_of: KeyOf) -> list[ir.Expr]:
            nodes = [builder.variable("node", roots[group * self.lanes + lane]) for lane in range(self.lanes)]
            signs: ir.Expr = nodes[0]
            for node in nodes[1:]:
                signs &= node
            with builder.repeat_while(signs >= 0, test_last=True):
                for node in nodes:
                    record = builder.pointer("record", records, node)
                    is_high = key_of(record[1].cast(ir.INT32)) > record[0].cast(keys.dtype)
                    builder.assign(node, record[2 + is_high.cast(ir.INT32)].cast(ir.INT32))
            return [~(node >> 2) for node in nodes]

        return walk


class _Votes:
    """The leaves' tables. Those that would say the same of every vote are left out."""

    def __init__(self, job: Job, forest: Forest, anchor: Trees) -> None:
        self._builder, self._op = job.builder, anchor.op
        self._weights = _table(job, "votes", forest.weights)
        self._targets = _positions(job, "targets", forest.targets) if forest.targets.any() else None
        following = np.where(forest.continues, np.arange(forest.weights.size) + 1, 0)
        self._following = _positions(job, "following", following) if following.any() else None
        """The leaf's next vote, or 0. Counting up instead costs more to set up than most leaves take."""

    def cast(self, first: ir.Expr, totals: ir.Buffer) -> None:
        """Combines the votes of one leaf with the totals."""
        builder = self._builder
        if self._following is None:
            self._combine(builder.let("vote", first), totals)
            return
        vote = builder.variable("vote", first)
        with builder.repeat_while(vote.ne(0), test_last=True):
            self._combine(vote, totals)
            builder.assign(vote, self._following(vote))

    def _combine(self, vote: ir.Expr, totals: ir.Buffer) -> None:
        target = self._targets(vote) if self._targets else 0
        self._builder.store(totals, target, combine(self._op, totals[target], self._weights[vote]))


def _repays_keeping_keys(anchor: Trees) -> bool:
    """Whether to convert a whole row ahead of the walks, and not each feature when a branch reads it."""
    trees = anchor.forest.roots.size
    steps = trees * math.log2(1 + anchor.forest.branches / max(trees, 1))
    return steps >= 2 * anchor.source.shape[1]


def _table(job: Job, role: str, data: Array, origin: int = 0) -> ir.Buffer:
    """Its index 0 is the element at `origin`."""
    whole = job.tensor(ops.table(role, data)).buffer
    return job.builder.pointer(f"{role}_origin", whole, origin) if origin else whole


def _positions(job: Job, role: str, numbers: Array, origin: int = 0) -> Callable[[ir.Expr], ir.Expr]:
    """A table of integers in the narrowest type that holds them, read as int32."""
    limits = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    narrowest = next(of for of in (ir.UINT8, ir.INT8, ir.UINT16, ir.INT16, ir.INT32) if ir.fits(limits, of))
    table = _table(job, role, numbers.astype(narrowest.numpy), origin)
    return lambda index: table[index].cast(ir.INT32)


def _is_for_host(problem: Problem, goal: Goal) -> bool:
    anchor = problem.anchor
    is_many = isinstance(anchor, Trees) and anchor.forest.roots.size >= InterleavedTrees.lanes // 2
    return is_many and not problem.is_empty and goal.machine.has_ample_memory


KERNELS = (
    Kernel("generic.interleaved_trees", _is_for_host, InterleavedTrees, is_large=True),
    Kernel("generic.trees", lambda problem, _: isinstance(problem.anchor, Trees), TreeByTree),
)
