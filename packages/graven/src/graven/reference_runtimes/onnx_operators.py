"""Operators for ONNX's evaluator, where its own work in float32 whatever they are given, or are missing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from graven_graph import Array

_FIRST_OPSET_OF_ITS_DEQUANTIZE = 19


def replacements(model: onnx.ModelProto) -> list[type[OpRun]]:
    operators: list[type[OpRun]] = [Erf, LayerNormalization]
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    if opset < _FIRST_OPSET_OF_ITS_DEQUANTIZE:
        operators.append(DequantizeLinear)
    return operators


class Erf(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape),)


class LayerNormalization(OpRun):
    def _run(
        self, x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, **_: Any
    ) -> tuple[Array, Array, Array]:
        wide, axes = x if x.dtype == np.float64 else x.astype(np.float32), tuple(range(x.ndim)[axis:])
        mean = wide.mean(axes, keepdims=True)
        inverse_deviation = 1 / np.sqrt(wide.var(axes, keepdims=True) + epsilon)
        y = ((wide - mean) * inverse_deviation).astype(x.dtype) * scale
        return y if bias is None else y + bias, mean, inverse_deviation


class DequantizeLinear(OpRun):
    def _run(
        self, x: Array, scale: Array, zero_point: Array | None = None, *, axis: int, **_: Any
    ) -> tuple[Array]:
        shape = [-1 if each == axis % x.ndim else 1 for each in range(x.ndim)]
        offset = 0 if zero_point is None else zero_point.reshape(shape)
        return (np.asarray((x.astype(scale.dtype) - offset) * scale.reshape(shape), scale.dtype),)
