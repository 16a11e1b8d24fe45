"""How an operator's result becomes its output: scaling, the zero point and the fused activation."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

import graven_ir as ir
from graven_graph import (
    Array,
    Operand,
    Rounding,
    Value,
    as_unsigned,
    fixed_point,
    is_updatable,
    ops,
    require,
    rescale,
    saturate,
    zero_point_of,
)
from graven_tflite.fixed_point import shift_right, times
from graven_tflite.tables import tabulated
from graven_tflite.tensors import Declared, Tensor

_STORED_TYPES = (ir.INT8, ir.UINT8, ir.INT16, ir.INT32)
_SATURATED = 2**31 - 2**16
"""The largest magnitude that leaves room in an int32 for a zero point."""
_BOUNDS: dict[str, tuple[float | None, float | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def float32(number: float) -> float:
    """Rounds as the runtimes' single-precision arithmetic does."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def _bounds(activation: str) -> tuple[float | None, float | None]:
    require(activation in _BOUNDS, f"the fused activation {activation} is not supported")
    return _BOUNDS[activation]


def activate(x: Value, activation: str) -> Value:
    """A fused activation on numbers that are not quantised."""
    return (
        ops.apply("tanh", x)
        if activation == "TANH" and x.dtype.is_float
        else ops.clip(x, *_bounds(activation))
    )


def activation_range(output: Declared, activation: str) -> tuple[int, int]:
    """The least and the greatest stored number that the activation lets through."""
    least, most = ir.type_limits(output.dtype)

    def stored(real: float) -> int:
        steps = min(float32(abs(real) / output.scale), 2.0**31)
        return min(max(output.zero_point + int(math.copysign(int(steps + 0.5), real)), least), most)

    low, high = _bounds(activation)
    return least if low is None else stored(low), most if high is None else stored(high)


def activation_bounds(output: Declared, activation: str) -> tuple[int | None, int | None]:
    """`activation_range`, with None where the activation has no bound."""
    (low, high), (least, most) = _bounds(activation), activation_range(output, activation)
    return None if low is None else least, None if high is None else most


def to_output(centered: Value, output: Declared, activation: str = "NONE") -> Value:
    """Stores int32 numbers that have the output's scale already."""
    require(output.dtype in _STORED_TYPES, f"it cannot give {output.dtype} here")
    # The next layer undoes `as_unsigned`, which leaves a chain of int8 layers for the tuned kernels.
    to, offset = (ir.INT8, 128) if output.dtype == ir.UINT8 else (output.dtype, 0)
    bounds = (None if bound is None else bound - offset for bound in activation_bounds(output, activation))
    steps = centered + zero_point_of(to, output.zero_point - offset)
    stored = saturate(steps, to, *bounds, is_relu=_bounds(activation)[0] == 0)
    return as_unsigned(stored) if offset else stored


def from_real(x: Value, output: Declared) -> Value:
    """Stores float numbers, rounded to the nearest step."""
    require(output.dtype.is_integer and 8 <= output.dtype.bits <= 32, f"it cannot give {output.dtype}")
    steps = ops.apply("round", x / output.along_axis(output.quantization.scales))
    # The cast to int16 saturates, which leaves room for the zero point.
    bounded = ops.cast(steps, ir.INT16) if output.dtype.bits == 8 else ops.clip(steps, -(2.0**30), 2.0**30)
    whole = ops.cast(bounded, ir.INT32)
    zero_points = zero_point_of(output.dtype, output.along_axis(output.quantization.zero_points))
    return saturate(whole + zero_points, output.dtype)


def requantized(output: Declared, x: Tensor) -> Value:
    """The numbers that `x` stands for, with the scale and zero point of `output`, as QUANTIZE rounds them."""
    if not x.needs_rescaling_for(output):
        return x.value
    return to_output(scaled(x.centered, x.scale / output.scale, x.reach), output)


def on_scale_of(output: Declared, x: Tensor) -> Value:
    """The same for an operator that moves elements."""
    if x.dtype.bits != 8 or not x.needs_rescaling_for(output):
        return requantized(output, x)
    # In single precision, as LiteRT's CONCATENATION.
    ratio = float32(x.scale * float32(1 / output.scale))

    def stored(q: Value) -> Value:
        steps = ops.apply("round", ops.cast(q, ir.FLOAT32) * ratio - float32(x.zero_point * ratio))
        return to_output(ops.cast(ops.clip(steps, -_SATURATED, _SATURATED), ir.INT32), output)

    return tabulated(x.value, stored)


def scaled(x: Value, real: ArrayLike, largest: Array | int = 0, *, shrinks: bool = False) -> Value:
    """Integers times a real number, rounded twice, as int32.

    A factor of 1 or more shifts `x` left first. `largest` bounds its magnitude, where that could overflow.
    `shrinks` is as for `rescale`.
    """
    if x.dtype == ir.INT32 and fits_int32(after_left_shift(largest, real)):
        return rescale(x, real, Rounding.TWICE, shrinks=shrinks)
    return scaled_in_int64(x, *fixed_point(real))


def after_left_shift(magnitudes: Array | int, real: ArrayLike) -> Array:
    """What a rescaling by each real number makes of them before it multiplies."""
    return np.asarray(magnitudes * 2.0 ** np.maximum(fixed_point(real)[1], 0))


def fits_int32(magnitudes: Array | int) -> bool:
    return bool(np.all(magnitudes < 2**31))


def scaled_in_int64(x: Value, multiplier: ArrayLike, exponent: ArrayLike) -> Value:
    """`x * multiplier * 2**(exponent - 31)`, saturated. It has the bits of `scaled` where int32 will do."""
    factor = ops.cast(ops.table("multiplier", multiplier, ir.INT32), ir.INT64)
    left, right = (np.maximum(sign * np.asarray(exponent, np.int64), 0) for sign in (1, -1))
    shifted = ops.cast(x, ir.INT64)
    if left.any() or is_updatable():
        limit = ops.learned(1 << (62 - left))
        shifted = ops.maximum(ops.minimum(shifted, limit), -limit) << ops.learned(left)
    # The whole product has up to 93 bits, so the low 31 bits of `shifted` are multiplied on their own.
    high, low = shifted >> 31, shifted & (2**31 - 1)
    product = high * factor + ((low * factor + 2**30) >> 31)
    rounded = ops.apply("rounding_shift", product, ops.learned(right))
    return ops.cast(ops.clip(rounded, -_SATURATED, _SATURATED), ir.INT32)


def scaled_by(x: Value, multiplier: Operand, exponent: Value | int) -> Value:
    """An int32 times `multiplier * 2**(exponent - 31)`, rounded twice."""
    power = ops.as_value(exponent, ir.INT32)
    return shift_right(times(x << ops.maximum(power, 0), multiplier), ops.maximum(-power, 0))


def scaled_in_double(total: Value, real: Array, output: Declared) -> Value:
    """`round(total * real)` in double precision, ties away from zero; in integers where that is equal."""

    def in_double(x: Value) -> Value:
        nearest = ops.apply("round", ops.cast(x, "float64") * real)
        return ops.cast(ops.clip(nearest, -(2.0**30), 2.0**30), ir.INT32)

    if total.dtype != ir.INT32 or is_updatable() or not np.all((real > 2.0**-22) & (real < 1)):
        return in_double(total)
    if output.dtype.bits > 8:
        is_exact = (
            output.dtype.bits == 16 and np.all(real < 0.25) and not any(map(_meets_a_tie, np.unique(real)))
        )
        return _scaled_exactly(total, real) if is_exact else in_double(total)
    # Both forms only rise, so they are equal if they are so around each step between two outputs.
    least, most = ir.type_limits(output.dtype)
    steps = (np.arange(least, most)[:, None] - output.zero_point + 0.5) / real
    around = ops.constant(np.round(steps) + np.array([-1, 0, 1])[:, None, None], ir.INT32)
    is_equal = ops.constant_value(in_double(around).eq(rescale(around, real, Rounding.ONCE))).all()
    return rescale(total, real, Rounding.ONCE) if is_equal else in_double(total)


def _meets_a_tie(real: float) -> bool:
    """Whether an integer times this factor gives a double halfway between two 16-bit results.

    Only there can the double's own rounding, or the rule for ties, change the result.
    """
    ties = np.arange(2**16) + 0.5
    return bool(np.any(np.rint(ties / real) * real == ties))


def _scaled_exactly(total: Value, real: Array) -> Value:
    """The integer nearest to an int32 times doubles below 1/4, whose 53 bits are multiplied in two parts."""
    fraction, exponent = np.frexp(real)
    digits, wide = (fraction * 2.0**53).astype(np.int64), ops.cast(total, ir.INT64)
    high, low = (
        ops.cast(ops.table("multiplier", part, ir.INT32), ir.INT64) for part in divmod(digits, 2**22)
    )
    half_product = ops.cast((wide * high + (wide * low >> 22)) >> 32, ir.INT32)
    return ((half_product >> ops.table("shift", -exponent - 2, ir.INT32)) + 1) >> 1
