"""Conversions between element types."""

from typing import Literal

import graven_ir as ir
from graven_datatype import find_format
from graven_graph import Value, ops
from graven_graph.frontend import require_supported
from graven_onnx.operators.precision import widen
from graven_onnx.registry import operator
from graven_runtime import DataType

RoundMode = Literal["up", "down", "nearest"]
"""It concerns only float8e8m0, which is refused as a type."""


@operator("Cast", since=6)
def cast(x: Value, *, to: DataType, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    require_supported(to.bits >= 8 or x.dtype == to, f"it cannot cast to {to}, which is narrower than a byte")
    if saturate and to.bits == 8 and (format := find_format(to)) and x.dtype != to:
        x = ops.clip(ops.cast(x, ir.FLOAT32) if ir.is_integral(x.dtype) else widen(x), *format.finite_range)
    return ops.cast(x, to)


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    return cast(x, to=like.dtype, saturate=saturate)


@operator("BitCast")
def bit_cast(x: Value, *, to: DataType) -> Value:
    return x.ne(0) if to.is_bool and x.dtype.is_integer and x.dtype.bits == 8 else ops.bitcast(x, to)
