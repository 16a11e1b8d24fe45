"""Conversions between element types."""

from typing import Literal

import graven_ir as ir
from graven_datatype import find_format
from graven_graph import Value, ops
from graven_onnx.narrow_integers import in_bytes, is_narrow, is_unstorable, narrowed
from graven_onnx.operators.precision import widen
from graven_onnx.registry import operator
from graven_runtime import DataType, dtype

RoundMode = Literal["up", "down", "nearest"]
"""It concerns only float8e8m0."""

_POWERS_OF_TWO = dtype("float8_e8m0fnu")
_FRACTION = (1 << 52) - 1
_CARRIES: dict[RoundMode, int] = {"up": _FRACTION, "down": 0, "nearest": 1 << 51}
"""What is added to the bits of a double before its fraction is cleared."""


@operator("Cast", since=6)
def cast(x: Value, *, to: DataType, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    if x.dtype == to:
        return x
    x = in_bytes(x) if is_unstorable(x) else x
    if is_narrow(to):
        return narrowed(x, to)
    if to == _POWERS_OF_TWO:
        x = _power_of_two(x, round_mode)
    if saturate and to.bits == 8 and (format := find_format(to)):
        x = ops.clip(ops.cast(x, ir.FLOAT32) if ir.is_integral(x.dtype) else widen(x), *format.finite_range)
    return ops.cast(x, to)


def _power_of_two(x: Value, round_mode: RoundMode) -> Value:
    """The magnitude, rounded. In doubles, since the least of these powers is a subnormal float32."""
    magnitude = ops.apply("abs", ops.cast(x, ir.FLOAT64))
    bits = (ops.bitcast(magnitude, ir.INT64) + _CARRIES[round_mode]) & ~_FRACTION
    return ops.where(ops.apply("isnan", magnitude), magnitude, ops.bitcast(bits, ir.FLOAT64))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Value, *, to: DataType) -> Value:
    return x.ne(0) if to.is_bool and x.dtype.is_integer and x.dtype.bits == 8 else ops.bitcast(x, to)
