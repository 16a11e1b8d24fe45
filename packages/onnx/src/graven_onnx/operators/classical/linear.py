"""Linear models."""

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.items import Floats, Labels
from graven_onnx.operators.classical.scores import TRANSFORMS, Classes, Transform, as_rows, both_sides
from graven_onnx.registry import ML, operator


def linear_scores(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    """`count` columns. The coefficients of each follow one another."""
    rows = ops.cast(as_rows(x), ir.FLOAT32)
    require(len(coefficients) == count * rows.shape[1], f"its coefficients do not fit {x.type}")
    require(len(intercepts) in (0, 1, count), f"it has {len(intercepts)} intercepts for {count} scores")
    weights = ops.constant(np.reshape(coefficients, (count, rows.shape[1])).T, ir.FLOAT32)
    return rows @ weights + np.array(intercepts or 0)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Value:
    return TRANSFORMS[post_transform](linear_scores(x, coefficients, intercepts, targets))


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    classes: Classes,
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: bool = False,
    post_transform: Transform = "NONE",
) -> tuple[Value | Labels, Value]:
    """`multi_class` only records how the model was trained."""
    if classes.count == 2 and len(coefficients) == as_rows(x).shape[1]:
        scores = both_sides(linear_scores(x, coefficients, intercepts, 1))
    else:
        scores = linear_scores(x, coefficients, intercepts, classes.count)
    return classes.at(ops.arg_reduce("max", scores, 1, keepdims=False)), TRANSFORMS[post_transform](scores)
