"""Operators that prepare numeric features."""

import math
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.items import Floats, Ints
from graven_onnx.registry import ML, operator


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Floats, scale: Floats) -> Value:
    real = x if x.dtype == ir.FLOAT64 else ops.cast(x, ir.FLOAT32)
    return ops.cast((real - np.array(offset)) * np.array(scale), ir.FLOAT32)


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


@operator("Imputer", domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    imputed = imputed_value_int64s if x.dtype.is_integer else imputed_value_floats
    replaced = replaced_value_int64 if x.dtype.is_integer else replaced_value_float
    require(x.rank and len(imputed) in (1, x.shape[-1]), f"it has {len(imputed)} values for {x.type}")
    return ops.where(ops.apply("isnan", x) if math.isnan(replaced) else x.eq(replaced), np.array(imputed), x)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return ops.take(x[None] if x.rank == 1 else x, ops.reshape(indices, [indices.size]), -1)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*parts: Value, inputdimensions: Ints) -> Value:
    """Each input is cut, or padded with zeros, to its number of columns."""
    fits = len(parts) == len(inputdimensions) and min(inputdimensions) >= 0
    require(fits, f"its {len(parts)} inputs cannot have the widths {list(inputdimensions)}")
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        rows = ops.reshape(ops.cast(part, ir.FLOAT32), (part.shape[0] if part.rank > 1 else 1, -1))
        columns.append(ops.pad(rows, (0, 0), (0, width - rows.shape[1])))
    return ops.concat(columns, 1)
