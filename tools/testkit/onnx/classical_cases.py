"""Nodes of `ai.onnx.ml` with the attributes that exporters seldom write, among them seeded random trees."""

from itertools import count, product

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
THRESHOLDS = np.array([-np.inf, -3e38, -2.5, -1, -1e-45, -0.0, 0, 1e-45, 0.1, 1, 2, 3e38, np.inf], np.float32)
NANS = np.array([0x7FC00000, 0xFFC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0xFF800001], np.uint32)
"""Of each sign, with the usual, the greatest and the least payload."""


def one_node(op, x, outputs="y", opset=3, **attributes):
    """A model, with its input."""
    node = make_node(op, ["x"], list(outputs), domain="ai.onnx.ml", **attributes)
    declared = make_tensor_value_info("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    graph = make_graph([node], op, [declared], [onnx.ValueInfoProto(name=name) for name in outputs])
    opsets = [make_opsetid("", 18), make_opsetid("ai.onnx.ml", opset)]
    return make_model(graph, ir_version=10, opset_imports=opsets), x


def edge_features(shape, of=np.float32):
    """On each threshold, next to it on either side, and NaN."""
    with np.errstate(all="ignore"):
        on, nans = THRESHOLDS.astype(of), NANS.view(np.float32).astype(of)
        pool = [on, on, np.nextafter(on, of(np.inf)), np.nextafter(on, of(-np.inf)), nans]
    return np.random.default_rng(0).choice(np.concatenate(pool), shape)


def random_trees(seed, trees, features, modes, missing=(0, 1)):
    """The branches as (tree, number, mode, feature, value, missing, true, false), and the leaves' places."""
    random, branches, leaves = np.random.default_rng(seed), [], []

    def grow(tree, numbers, depth):
        number = next(numbers)
        if depth == 4 or (depth and random.random() < 0.2):
            leaves.append((tree, number))
            return number
        test = (
            random.choice(modes),
            random.integers(features),
            random.choice(THRESHOLDS),
            random.choice(missing),
        )
        children = [grow(tree, numbers, depth + 1) for _ in range(2)]
        branches.append((tree, number, *(each.item() for each in test), *children))
        return number

    for tree in range(trees):
        grow(tree, count(), 0)
    return sorted(branches), leaves


def listed_trees(prefix, x, targets, *, trees=9, weights=(-1, 1), votes=2, missing=(0, 1), seed=0):
    """The attributes of the older operators. Each leaf votes for a few of the targets."""
    branches, leaves = random_trees(seed, trees, x.shape[-1], MODES[:-1], missing)
    nodes = sorted([*branches, *((*leaf, "LEAF", 0, 0.0, 0, 0, 0) for leaf in leaves)])
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    attributes = {f"nodes_{name}": column for name, *column in zip(names.split(), *nodes, strict=True)}
    random = np.random.default_rng(seed)
    cast = [
        (*leaf, target, random.uniform(*weights))
        for leaf in leaves
        for target in random.permutation(targets)[:votes].tolist()
    ]
    names = "treeids", "nodeids", "ids", "weights"
    return attributes | {f"{prefix}_{name}": column for name, *column in zip(names, *cast, strict=True)}


def regressor(x, targets=3, options=None, **attributes):
    listed = listed_trees("target", x, targets, **options or {})
    return one_node("TreeEnsembleRegressor", x, n_targets=targets, **listed, **attributes)


def classifier(x, classes, voted, options=None, **attributes):
    listed = listed_trees("class", x, voted, **options or {})
    return one_node("TreeEnsembleClassifier", x, "yz", classlabels_int64s=classes, **listed, **attributes)


def ensemble(x, modes=MODES, targets=3, weights=(-1, 1), members=(-1, 0, 1, 2, 5), **attributes):
    """TreeEnsemble, whose branches and leaves are in lists of their own."""
    branches, leaves = random_trees(1, 9, x.shape[1], modes)
    random = np.random.default_rng(1)
    places = {each[:2]: at for nodes in (branches, leaves) for at, each in enumerate(nodes)}
    trees, _, kinds, features, values, missing, true, false = zip(*branches, strict=True)
    for side, numbers in (("true", true), ("false", false)):
        children = list(zip(trees, numbers, strict=True))
        attributes[f"nodes_{side}nodeids"] = [places[child] for child in children]
        attributes[f"nodes_{side}leafs"] = [int(child in leaves) for child in children]
    sets = [[*random.choice(members, 3, False), np.nan] for _ in range(kinds.count(MODES[-1]))]
    if sets:
        attributes["membership_values"] = from_array(np.array(sets, np.float32).astype(x.dtype).ravel())
    return one_node(
        "TreeEnsemble",
        x,
        opset=5,
        n_targets=targets,
        tree_roots=[places[tree, 0] for tree in range(9)],
        nodes_modes=from_array(np.array(list(map(MODES.index, kinds)), np.uint8)),
        nodes_featureids=features,
        nodes_splits=from_array(np.array(values, x.dtype)),
        nodes_missing_value_tracks_true=missing,
        leaf_targetids=random.integers(targets, size=len(leaves)).tolist(),
        leaf_weights=from_array(random.uniform(*weights, len(leaves)).astype(x.dtype)),
        **attributes,
    )


def walks():
    """By name, cases that take the kernels along different paths."""
    x, wide = edge_features((40, 3)), edge_features((40, 50))
    for aggregate in AGGREGATES:
        yield aggregate, regressor(x, 12, aggregate_function=aggregate)
    yield "base values", regressor(x, 2, aggregate_function="AVERAGE", base_values=[1.0, -2.0])
    for missing, (name, rows) in product([(0,), (1,), (0, 1)], {"few": x, "many": wide}.items()):
        yield f"NaN {missing} among {name} features", regressor(rows, 1, {"missing": missing})
    yield "one tree", regressor(x, 2, {"trees": 1})
    yield "few leaves", regressor(x, 2, {"trees": 20, "weights": (1, 1)})
    yield "one row", regressor(x[:1])
    yield "more rows than a block", regressor(edge_features((450, 3)), 2)
    yield "doubles", regressor(edge_features((40, 3), np.float64))
    yield "integers", classifier(np.random.default_rng(0).integers(-3, 4, (40, 3)), [0, 1, 2], 3)
    whole = np.random.default_rng(0).integers(-2, 7, (40, 50))  # onnxruntime truncates a set's feature.
    yield "sets", ensemble(whole[:, :3].astype(np.float32))
    yield "sets of doubles", ensemble(whole.astype(np.float64))
    yield "many doubles", ensemble(edge_features((40, 50), np.float64), MODES[:-1])
    yield (
        "classes without votes",
        classifier(x, [5, 1, 9, 2], 4, {"trees": 2, "weights": (-1, 0), "votes": 1}),
    )


def _scores():
    x, small = edge_features((40, 3)), {"weights": (0.001, 0.1), "votes": 3}
    for transform in TRANSFORMS:
        options = small if transform == "PROBIT" else {"trees": 3, "votes": 1}
        yield f"regressor {transform}", regressor(x, 3, options, post_transform=transform)
        yield f"classifier {transform}", classifier(x, [5, 1, 9], 3, options, post_transform=transform)
    for number, aggregate in enumerate(AGGREGATES):
        numbers = {"aggregate_function": number, "post_transform": (0, 4, 3, 0)[number]}
        yield f"ensemble {aggregate}", ensemble(x, MODES[:-1], 2, (0.001, 0.1), **numbers)
    yield "base of each class", classifier(x, [5, 1, 9], 3, base_values=[0.5, -1.0, 0.0])
    yield "one probability", classifier(x, [8, 3], 1, {"weights": (0, 0.11)})
    yield "one margin", classifier(x, [8, 3], 1, base_values=[0.25])
    yield "one logit", classifier(x, [8, 3], 1, post_transform="LOGISTIC")


def _others():
    random = np.random.default_rng(0)
    x, numbers = random.normal(size=(9, 3)).astype(np.float32), np.arange(-4, 14).reshape(9, 2)
    edges = edge_features((20, 3))

    def floats(size):
        return random.normal(size=size).tolist()

    for transform in TRANSFORMS[:-1]:
        linear = {"coefficients": floats(9), "intercepts": floats(3), "post_transform": transform}
        yield (
            f"linear {transform}",
            one_node("LinearClassifier", x, "yz", classlabels_ints=[3, 1, 2], **linear),
        )
    one_score = {
        "coefficients": floats(3),
        "intercepts": [0.5],
        "classlabels_ints": [4, 7],
        "post_transform": "LOGISTIC",
    }
    yield "linear with one score", one_node("LinearClassifier", x, "yz", **one_score)
    primal = {"coefficients": floats(9), "rho": [0.5], "kernel_params": [0.0] * 3}
    yield "svm without vectors", one_node("SVMClassifier", x, "yz", classlabels_ints=[3, 1, 2], **primal)
    yield "svr without vectors", one_node("SVMRegressor", x, **primal | {"coefficients": floats(3)})
    far = {"support_vectors": (x[:4] + 3000).ravel().tolist(), "coefficients": floats(4), "rho": [0.1]}
    rbf = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 3.0], "n_supports": 4}
    yield "features far from zero", one_node("SVMRegressor", x + 3000, **far, **rbf)
    yield (
        "impute NaN",
        one_node("Imputer", edges, imputed_value_floats=floats(3), replaced_value_float=np.nan),
    )
    yield "impute a number", one_node("Imputer", numbers, imputed_value_int64s=[9], replaced_value_int64=-1)
    yield "one-hot", one_node("OneHotEncoder", numbers, cats_int64s=[7, -2, 900, 0])
    yield "one-hot of floats", one_node("OneHotEncoder", x * 2, cats_int64s=[0, 1, -1])
    yield "cut columns", one_node("FeatureVectorizer", numbers, inputdimensions=[1])
    yield "padded columns", one_node("FeatureVectorizer", x, inputdimensions=[5])
    for name, keys in {"dense": [3, 1, 4, 0], "sparse": [12, -(2**62), -4, 2**62, 5, 6, 1]}.items():
        table = {"keys_int64s": keys, "values_floats": floats(len(keys)), "default_float": 0.5}
        yield f"{name} keys", one_node("LabelEncoder", numbers, **table)
    table = {"keys_floats": [1, np.nan, 0, -2.5, np.inf], "values_int64s": [1, 2, 3, 4, 5]}
    yield "float keys", one_node("LabelEncoder", edges, opset=4, **table)
    table = {"keys_tensor": from_array(np.array([3, 9])), "values_tensor": from_array(np.array([0.1, 0.2]))}
    default = from_array(np.array([7.0]))
    yield "tensors", one_node("LabelEncoder", numbers, opset=4, default_tensor=default, **table)
    yield (
        "to strings",
        one_node("LabelEncoder", numbers, keys_int64s=[1, 2, 3], values_strings=["a", "b", "a"]),
    )
    yield "categories", one_node("CategoryMapper", numbers, cats_int64s=[5, 0], cats_strings=["a", "b"])
    yield (
        "classes",
        one_node("LabelEncoder", numbers, opset=1, classes_strings=["a", "b"], default_string="c"),
    )


def cases():
    """By name, a model and its input."""
    return dict([*walks(), *_scores(), *_others()])
