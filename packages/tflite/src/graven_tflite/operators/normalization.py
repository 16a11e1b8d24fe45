"""Division by the norm along the last axis."""

from __future__ import annotations

import math

import graven_ir as ir
from graven_graph import Value, ops, require, saturate
from graven_tflite.fixed_point import inverse_square_root
from graven_tflite.registry import operator
from graven_tflite.requantization import fits_int32, from_real, scaled_by
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_LEAST_NORM = 1e-6


@operator("L2_NORMALIZATION", types=("float32", "int8", "uint8"))
def l2_normalization(call: Call, x: Tensor, *, fused_activation_function: str = "NONE") -> Value:
    require(fused_activation_function == "NONE", "no runtime applies a fused activation here")
    if x.is_float:
        return x.value / ops.maximum(ops.l2_norm(x.value, -1), _LEAST_NORM)
    is_usual = call.output.has_quantization(1 / 128, 128 if x.dtype.is_uint else 0)
    if not (is_usual and fits_int32(math.prod(x.shape[-1:]) * x.reach**2)):
        # A sum of integers is the same in any order, and all machines round a root and a quotient alike.
        squares = ops.reduce("add", ops.cast(x.centered * x.centered, ir.INT64), -1)
        norm = ops.apply("sqrt", ops.cast(ops.maximum(squares, 1), ir.FLOAT32))
        return from_real(ops.cast(x.centered, ir.FLOAT32) / norm, call.output)
    fraction, shift = inverse_square_root(ops.reduce("add", x.centered * x.centered, -1))
    before = 7 if x.dtype.is_uint else 0
    return saturate(
        scaled_by(x.centered << before, fraction, 7 - before - shift) + call.output.zero_point, x.dtype
    )
