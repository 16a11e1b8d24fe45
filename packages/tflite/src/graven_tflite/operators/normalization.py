"""Division by the norm along the last axis."""

from __future__ import annotations

import math

from graven_graph import Value, ops, require, saturate
from graven_tflite.fixed_point import inverse_square_root
from graven_tflite.registry import operator
from graven_tflite.requantization import fits_int32, from_real, scaled_by
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("L2_NORMALIZATION", types=("float32", "int8", "uint8"))
def l2_normalization(call: Call, x: Tensor, *, fused_activation_function: str = "NONE") -> Value:
    require(fused_activation_function == "NONE", "no runtime applies a fused activation here")
    if x.is_float:
        return _normalized(x.value)
    is_usual = call.output.has_quantization(1 / 128, 128 if x.dtype.is_uint else 0)
    if not (is_usual and fits_int32(math.prod(x.shape[-1:]) * x.reach**2)):
        return from_real(_normalized(x.real), call.output)
    fraction, shift = inverse_square_root(ops.reduce("add", x.centered * x.centered, -1))
    before = 7 if x.dtype.is_uint else 0
    return saturate(
        scaled_by(x.centered << before, fraction, 7 - before - shift) + call.output.zero_point, x.dtype
    )


def _normalized(x: Value) -> Value:
    return x / ops.maximum(ops.apply("sqrt", ops.reduce("add", x * x, -1)), 1e-6)
