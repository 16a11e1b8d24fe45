"""Elementwise arithmetic, comparison and logic."""

from functools import reduce
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Value, as_fixed, number_of, ops
from graven_onnx.operators.precision import in_float32
from graven_onnx.registry import operator

_SAME_NAME = (
    *("Abs", "Add", "And", "Ceil", "Div", "Floor", "IsNaN", "Mul", "Neg", "Not", "Or", "Sub", "Xor"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
    *("Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Sqrt"),
)
OPERATIONS = {name: name.lower() for name in _SAME_NAME} | {
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Round": "rint",
    "Where": "select",
}


def _register_operation(name: str, op: str) -> None:
    @operator(name)
    def operation(*operands: Value) -> Value:
        return ops.apply(op, *operands)


for _name, _op in OPERATIONS.items():
    _register_operation(_name, _op)


@operator("Erf")
def erf(x: Value) -> Value:
    return ops.cast(ops.apply("erf", ops.cast(x, ir.FLOAT64) if x.dtype.is_integer else x), x.dtype)


@operator("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@operator("Sign")
def sign(x: Value) -> Value:
    return ops.where(x > 0, 1, x if x.dtype.is_uint else ops.where(x < 0, -1, x))


@operator("IsInf")
@in_float32
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    return (x.eq(np.inf) & detect_positive) | (x.eq(-np.inf) & detect_negative)


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    if a.dtype.is_integer:
        return ops.apply("rem" if fmod else "floormod", a, b)
    rest = ops.apply("rem", a, b)
    if fmod:
        return rest
    return ops.where(
        rest.eq(0), ops.apply("copysign", rest, b), ops.where((rest < 0) ^ (b < 0), rest + b, rest)
    )


@operator("Pow")
@in_float32
def power(x: Value, y: Value) -> Value:
    exponent = number_of(as_fixed(y))
    if exponent in (1, 2, 3, 4) and y.size == 1:
        return ops.broadcast_to(
            reduce(Value.__mul__, [x] * int(exponent)), np.broadcast_shapes(x.shape, y.shape)
        )
    if x.dtype.is_integer and y.dtype.is_integer:
        return _integer_power(x, ops.cast(y, ir.INT64))
    real = ir.FLOAT64 if x.dtype.is_integer else x.dtype
    return ops.cast(ops.apply("pow", ops.cast(x, real), ops.cast(y, real)), x.dtype)


def _integer_power(x: Value, y: Value) -> Value:
    """By squaring, since a double cannot hold every int64. Only 0, 1 and -1 have powers past the 63rd."""
    result: Value = ops.constant(1, x.dtype)
    square = x
    for bit in range(6):
        result, square = ops.where((y & (1 << bit)).ne(0), result * square, result), square * square
    is_unit = ops.apply("abs", x).eq(1)
    return ops.where(is_unit | ((y >= 0) & (y < 64)), result, 0)


@operator("BitShift")
def bit_shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    inside = (y >= 0) & (y < x.dtype.bits)
    if direction == "LEFT":
        return ops.where(inside, x << y, 0)
    return ops.where(inside, x >> y, x >> (x.dtype.bits - 1) if x.dtype.is_int else 0)


@operator("Max")
def maximum(*operands: Value) -> Value:
    return reduce(ops.maximum, operands)


@operator("Min")
def minimum(*operands: Value) -> Value:
    return reduce(ops.minimum, operands)


@operator("Sum")
@in_float32
def total(*operands: Value) -> Value:
    return reduce(Value.__add__, operands)


@operator("Mean")
@in_float32
def mean(*operands: Value) -> Value:
    count, whole = len(operands), total(*operands)
    return ops.where(ops.apply("isinf", whole), total(*(each / count for each in operands)), whole / count)
