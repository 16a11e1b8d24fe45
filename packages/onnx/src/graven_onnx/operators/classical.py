"""The `ai.onnx.ml` operators that surround scikit-learn's linear models and small networks."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.items import Floats, Ints
from graven_onnx.registry import operator

ML = "ai.onnx.ml"
Transform = Literal["NONE", "SOFTMAX", "LOGISTIC"]
_TRANSFORMS: dict[Transform, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": partial(ops.apply, "sigmoid"),
}


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Floats, scale: Floats) -> Value:
    return (ops.cast(x, ir.FLOAT32) - np.array(offset)) * np.array(scale)


@operator("Binarizer", domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast(ops.cast(x, ir.FLOAT64) > threshold if x.dtype.is_integer else x > threshold, x.dtype)


@operator("Normalizer", domain=ML)
def normalizer(x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    x = ops.cast(x, ir.FLOAT32)
    if norm != "MAX":
        return ops.normalized(x, -1, 1 if norm == "L1" else 2)
    largest = ops.reduce("max", x, -1)
    return ops.where(largest.eq(0), x, x / largest)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return ops.take(x[None] if x.rank == 1 else x, ops.reshape(indices, [indices.size]), -1)


def _scores(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    require(
        x.rank in (1, 2) and len(coefficients) == count * x.shape[-1], f"its coefficients do not fit {x.type}"
    )
    weights = ops.constant(np.reshape(coefficients, (count, x.shape[-1])).T, ir.FLOAT32)
    return ops.cast(x[None] if x.rank == 1 else x, ir.FLOAT32) @ weights + np.array(intercepts or 0)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: Literal["NONE"] = "NONE",
    targets: int = 1,
) -> Value:
    return _scores(x, coefficients, intercepts, targets)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    classlabels_ints: Ints,
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: bool = False,
    post_transform: Transform = "NONE",
) -> tuple[Value, Value]:
    """`multi_class` only records how the model was trained."""
    require_supported(len(intercepts) != 1, "it has one score for two classes; export one for each")
    scores = _scores(x, coefficients, intercepts, len(classlabels_ints))
    best = ops.arg_reduce("max", scores, 1, keepdims=False)
    return ops.take(ops.constant(classlabels_ints, ir.INT64), best, checked=False), _TRANSFORMS[
        post_transform
    ](scores)
