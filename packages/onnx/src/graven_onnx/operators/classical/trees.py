"""Tree ensembles: TreeEnsemble, and the regressor and classifier that it replaces."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, identity_of, ops, require
from graven_onnx.items import Floats, Ints, Labels
from graven_onnx.operators.classical.forests import Mode, StoredTrees, Vote, build_forest
from graven_onnx.operators.classical.scores import TRANSFORMS, Classes, Transform, as_rows, both_sides
from graven_onnx.registry import ML, operator

Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]
PlacedVote: TypeAlias = tuple[int, int, int, float]
"""A tree, a node, a target and a weight."""

_OPS: dict[Aggregate, str] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order of the numbers that TreeEnsemble gives them."""


def _totals(x: Value, trees: StoredTrees, count: int, aggregate: Aggregate = "SUM") -> Value:
    """In float64 for such features, and otherwise in float32. A target that gets no vote is zero."""
    rows, op = as_rows(x if x.dtype == ir.FLOAT64 else ops.cast(x, ir.FLOAT32)), _OPS[aggregate]
    totals = ops.trees(rows, build_forest(trees, op, rows.dtype), op, count)
    if op != "add":
        return ops.where(totals.eq(identity_of(op, totals.dtype)), 0, totals)
    return totals / len(trees.roots) if aggregate == "AVERAGE" else totals


def _numbers(tensor: Value | None, listed: Floats = ()) -> Array:
    """Of an attribute that may come in either form."""
    return np.array(listed if tensor is None else ops.constant_value(tensor), np.float64).ravel()


@operator("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Ints,
    nodes_modes: Ints,
    nodes_featureids: Ints,
    nodes_splits: Value,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Value | None = None,
    membership_values: Value | None = None,
    leaf_targetids: Ints,
    leaf_weights: Value,
    n_targets: int | None = None,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
) -> Value:
    def children(numbers: Ints, are_leaves: Ints) -> list[int]:
        require(len(numbers) == len(are_leaves), "its lists of nodes differ in length")
        return [~number if is_leaf else number for number, is_leaf in zip(numbers, are_leaves, strict=True)]

    require(set(nodes_modes) <= set(Mode), "a node has an unknown mode")
    require(min([*tree_roots, *nodes_truenodeids, *nodes_falsenodeids], default=0) >= 0, "a node is negative")
    weights = _numbers(leaf_weights).tolist()
    require(len(weights) == len(leaf_targetids), "its lists of leaves differ in length")
    trees = StoredTrees(
        roots=tree_roots,
        modes=nodes_modes,
        features=nodes_featureids,
        values=_numbers(nodes_splits),
        missing_is_true=nodes_missing_value_tracks_true or [0] * len(nodes_modes),
        if_true=children(nodes_truenodeids, nodes_trueleafs),
        if_false=children(nodes_falsenodeids, nodes_falseleafs),
        members=_member_sets(nodes_modes, _numbers(membership_values)),
        leaves=[[vote] for vote in zip(leaf_targetids, weights, strict=True)],
    )
    count = max(leaf_targetids) + 1 if n_targets is None else n_targets
    totals = _totals(x, trees, count, list(_OPS)[aggregate_function])
    return ops.cast(list(TRANSFORMS.values())[post_transform](totals), x.dtype)


def _member_sets(modes: Ints, values: Array) -> dict[int, Array]:
    """Each set ends with a NaN."""
    nodes = [node for node, mode in enumerate(modes) if mode == Mode.BRANCH_MEMBER]
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    require(len(sets) >= len(nodes), "it has more tests of membership than sets")
    return {node: members[~np.isnan(members)] for node, members in zip(nodes, sets, strict=False)}


@dataclass(frozen=True)
class Nodes:
    """The attributes that the older operators share. Their lists hold branches and leaves alike."""

    nodes_treeids: Ints = ()
    nodes_nodeids: Ints = ()
    nodes_modes: Sequence[str] = ()
    nodes_featureids: Ints = ()
    nodes_values: Floats = ()
    nodes_values_as_tensor: Value | None = None
    nodes_truenodeids: Ints = ()
    nodes_falsenodeids: Ints = ()
    nodes_missing_value_tracks_true: Ints = ()
    nodes_hitrates: Floats = ()
    nodes_hitrates_as_tensor: Value | None = None
    base_values: Floats = ()
    base_values_as_tensor: Value | None = None

    @property
    def base(self) -> Array:
        return _numbers(self.base_values_as_tensor, self.base_values)

    def with_votes(self, votes: Iterable[PlacedVote]) -> StoredTrees:
        lists = self.nodes_treeids, self.nodes_nodeids, self.nodes_truenodeids, self.nodes_falsenodeids
        require(
            all(len(each) == len(self.nodes_modes) for each in lists), "its lists of nodes differ in length"
        )
        modes = {mode.name: mode for mode in Mode if mode != Mode.BRANCH_MEMBER} | {"LEAF": Mode.BRANCH_LEQ}
        require(modes.keys() >= set(self.nodes_modes), "a node has an unknown mode")
        places = list(zip(self.nodes_treeids, self.nodes_nodeids, strict=True))
        links = {place: ~at if self.nodes_modes[at] == "LEAF" else at for at, place in enumerate(places)}
        require(len(links) == len(places), "a tree has two nodes of one number")
        absent = len(places)

        def children(numbers: Ints) -> list[int]:
            listed = zip(places, numbers, strict=True)
            return [
                links[place] if links[place] < 0 else links.get((place[0], number), absent)
                for place, number in listed
            ]

        if_true, if_false = children(self.nodes_truenodeids), children(self.nodes_falsenodeids)
        inner = {side[at] for at in links.values() if at >= 0 for side in (if_true, if_false)}
        roots = dict.fromkeys(self.nodes_treeids, absent)
        roots.update((tree, link) for (tree, _), link in reversed(links.items()) if link not in inner)
        require(absent not in roots.values(), "a tree has a cycle")
        leaves: dict[int, list[Vote]] = defaultdict(list)
        for tree, node, target, weight in votes:
            leaves[links.get((tree, node), absent)].append((target, weight))
        require(absent not in leaves, "a weight belongs to a node that is not there")
        return StoredTrees(
            roots=list(roots.values()),
            modes=[modes[name] for name in self.nodes_modes],
            features=self.nodes_featureids,
            values=_numbers(self.nodes_values_as_tensor, self.nodes_values),
            missing_is_true=self.nodes_missing_value_tracks_true or [0] * len(places),
            if_true=if_true,
            if_false=if_false,
            members={},
            leaves=[leaves.get(~at, ()) for at in range(len(places))],
        )


def _placed_votes(trees: Ints, nodes: Ints, targets: Ints, weights: Array) -> list[PlacedVote]:
    require(len(trees) == len(nodes) == len(targets) == len(weights), "its lists of weights differ in length")
    return list(zip(trees, nodes, targets, weights.tolist(), strict=True))


def _with_base(totals: Value, base: Array) -> Value:
    require(base.size in (0, 1, totals.shape[1]), f"it has {base.size} base values for {totals.type}")
    return totals + base if base.any() else totals


@operator("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Value,
    *,
    nodes: Nodes,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    target_weights: Floats = (),
    target_weights_as_tensor: Value | None = None,
    n_targets: int | None = None,
    aggregate_function: Aggregate = "SUM",
    post_transform: Transform = "NONE",
) -> Value:
    weights = _numbers(target_weights_as_tensor, target_weights)
    trees = nodes.with_votes(_placed_votes(target_treeids, target_nodeids, target_ids, weights))
    count = max(target_ids, default=0) + 1 if n_targets is None else n_targets
    scores = _with_base(_totals(x, trees, count, aggregate_function), nodes.base)
    return TRANSFORMS[post_transform](ops.cast(scores, ir.FLOAT32))


@operator("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Value,
    *,
    nodes: Nodes,
    classes: Classes,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Value | None = None,
    post_transform: Transform = "NONE",
) -> tuple[Value | Labels, Value]:
    weights, base = _numbers(class_weights_as_tensor, class_weights), nodes.base
    placed = _placed_votes(class_treeids, class_nodeids, class_ids, weights)
    trees = nodes.with_votes(placed)
    require(all(0 <= each < classes.count for each in set(class_ids)), "a weight belongs to no class")
    if classes.count == 2 and len(set(class_ids)) == 1:
        # Exporters give two classes one score: the second class's probability, or its margin.
        is_probability = weights.min() >= 0 and post_transform in ("NONE", "PROBIT")
        own_base = base[class_ids[0] :][:1] if base.size > 1 else base
        votes = [[(0, weight) for _, weight in leaf] for leaf in trees.leaves]
        second = _with_base(_totals(x, replace(trees, leaves=votes), 1), own_base)
        half = _ranks(ops.constant(0.5 if is_probability else 0, second.dtype))
        best = ops.cast(_ranks(second)[:, 0] > half, ir.INT32)
        scores = ops.concat([1 - second, second], 1) if is_probability else both_sides(second)
    elif base.size or weights.min(initial=1) > 0 or _always_votes(nodes, placed, classes.count):
        scores = _with_base(_totals(x, trees, classes.count), base)
        best = ops.arg_reduce("max", _ranks(scores), 1, keepdims=False)
    else:
        scores, best = _among_voted_classes(x, trees, classes.count)
    return classes.at(best), TRANSFORMS[post_transform](ops.cast(scores, ir.FLOAT32))


def _ranks(scores: Value) -> Value:
    """Integers in the order of the scores, so that choosing a label needs no float routines either."""
    of = ir.INT32 if scores.dtype == ir.FLOAT32 else ir.INT64
    return ops.apply("ordered_bits", ops.bitcast(scores, of))


def _always_votes(nodes: Nodes, placed: Sequence[PlacedVote], count: int) -> bool:
    """Whether each class has a tree that votes for it in every leaf."""
    kinds = zip(nodes.nodes_treeids, nodes.nodes_modes, strict=True)
    leaves = Counter(tree for tree, mode in kinds if mode == "LEAF")
    voting = Counter((tree, target) for tree, _, target in {vote[:3] for vote in placed})
    return len({target for (tree, target), number in voting.items() if number >= leaves[tree]}) == count


def _among_voted_classes(x: Value, trees: StoredTrees, count: int) -> tuple[Value, Value]:
    """The scores and the best class, which is never one without a vote. Further targets count the votes."""
    counted = [[*leaf, *((count + target, 1.0) for target, _ in leaf)] for leaf in trees.leaves]
    scores, votes = ops.split(_totals(x, replace(trees, leaves=counted), 2 * count), [count, count], 1)
    ranks = _ranks(scores)
    voted = ops.where(_ranks(votes) > 0, ranks, ir.type_limits(ranks.dtype)[0])
    return scores, ops.arg_reduce("max", voted, 1, keepdims=False)
