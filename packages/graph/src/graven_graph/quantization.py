"""Quantised arithmetic, written out as integer operations that the importers share.

A quantised layer ends as `saturate(rescale(sum + bias) + zero_point)`, which a pass makes one operation.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import graven_ir as ir
from graven_graph import ops
from graven_graph.errors import require
from graven_graph.primitives import Constant, Sweep
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Operand, Value
from graven_node import Node, node
from graven_runtime import DataType


class Rounding(Enum):
    """How an integer is multiplied by a real number. The values name operations of the loop IR."""

    TWICE = "rescale_twice"
    ONCE = "rescale_once"
    EVEN = "rescale_even"
    TWICE_UP = "rescale_twice_up"

    @property
    def requantize(self) -> str:
        """The operation that also adds a zero point, clips and narrows."""
        return self.value.replace("rescale", "requantize")


RESCALINGS = {rounding.value: rounding for rounding in Rounding} | {"rescale_long": Rounding.ONCE}
REQUANTIZATIONS = {rounding.requantize: rounding for rounding in Rounding}
"""The rounding of each such operation, by its name."""


@node("graph.Quantization", value=True)
class Quantization(Node):
    """`real = (stored - zero_point) * scale`, for the whole tensor or for each index of `axis`."""

    scales: NDArray[Any]
    zero_points: NDArray[Any]
    axis: int = 0


def fixed_point(real: ArrayLike) -> tuple[Array, Array]:
    """`(multiplier, exponent)` with `real = multiplier * 2**(exponent - 31)` and a multiplier of 31 bits."""
    reals = np.asarray(real, np.float64)
    require(
        np.all((reals >= 0) & (reals < 2.0**30)), "a ratio of scales is negative, not a number or too large"
    )
    fraction, exponent = np.frexp(reals)
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carries = multiplier == 2**31
    multiplier, exponent = np.where(carries, 2**30, multiplier), exponent + carries
    vanishes = exponent < -31
    multiplier, exponent = np.where(vanishes, 0, multiplier), np.where(vanishes, 0, exponent)
    return multiplier.astype(np.int32), exponent.astype(np.int32)


def rescale(x: Value, real: ArrayLike, rounding: Rounding, *, shrinks: bool = False) -> Value:
    """An int32 tensor times a real number, or an array of them that broadcasts against it.

    `shrinks` says that any calibration gives numbers below 1, so that updatable code needs no left shift.
    """
    return rescale_by(x, *fixed_point(real), rounding, shrinks=shrinks)


def rescale_by(
    x: Value, multiplier: ArrayLike, exponent: ArrayLike, rounding: Rounding, *, shrinks: bool = False
) -> Value:
    """The same, for numbers in the form that `fixed_point` gives."""
    left, right = _shifts(np.asarray(exponent), ir.INT32)
    shifted = x if shrinks and not left.data.any() else x << left
    return ops.apply(rounding.value, shifted, _multiplier(multiplier), right)


def _shifts(exponent: Array, left_type: DataType) -> tuple[Constant, Constant]:
    left = ops.table("left_shift", np.maximum(exponent, 0), left_type, limits=(0, 31))
    return left, ops.table("shift", np.maximum(-exponent, 0), ir.INT32, limits=(0, 31))


def _multiplier(numbers: ArrayLike) -> Constant:
    return ops.table("multiplier", numbers, ir.INT32, limits=(0, 2**31 - 1))


def rescale_long(x: Value, real: ArrayLike) -> Value:
    """Sums times real numbers that are rounded to 15 bits, as int32. Ties go upwards.

    The sums are int64, or int32 if the products fit that too.
    """
    multiplier, exponent = fixed_point(real)
    require(np.all(exponent < 15), "a ratio of scales is too large")
    short = np.minimum((multiplier.astype(np.int64) + (1 << 15)) >> 16, 2**15 - 1)
    left, right = _shifts(exponent, x.dtype)
    op = "rescale_long" if x.dtype == ir.INT64 else Rounding.ONCE.value
    return ops.apply(op, x << left, _multiplier(short << 16), right)


def zero_point_of(stored: DataType, numbers: ArrayLike) -> Constant:
    """The zero point of a tensor of this type, as int32."""
    return ops.learned(numbers, ir.INT32, limits=ir.type_limits(stored) if stored.is_integer else ())


def centered(x: Value, zero_point: Operand) -> Value:
    """The stored integers as int32, minus their zero point."""
    offset = (
        ops.cast(zero_point, ir.INT32)
        if isinstance(zero_point, Value)
        else zero_point_of(x.dtype, zero_point)
    )
    return ops.cast(x, ir.INT32) - offset


def saturate(
    x: Value, to: DataType, low: int | None = None, high: int | None = None, *, is_relu: bool = False
) -> Value:
    """Narrows integers to a type, clipping them to its range or to the part of it from `low` to `high`.

    `is_relu` says that `low` is the zero point after any calibration. Updatable code applies any other `low`
    after narrowing, so that one which is the zero point by chance does not get a ReLU's shorter code.
    """
    if is_updatable() and low is not None and not is_relu:
        return ops.clip(saturate(x, to, None, high), ops.learned(low, to), None)
    limits = ir.type_limits(to)
    ends = (
        limit if given is None else ops.learned(given, x.dtype, limits=limits)
        for given, limit in zip((low, high), limits, strict=True)
    )
    return ops.cast(ops.clip(x, *ends), to)


def as_signed(x: Value) -> Value:
    """A uint8 or uint16 tensor minus half its range. It cancels `as_unsigned`, so layers stay signed."""
    return ops.bitcast(x ^ _half_range(x), f"int{x.dtype.bits}")


def signed_form(x: Value, zero_point: Any) -> tuple[Value, Any]:
    """A uint8 or uint16 tensor as a signed one, with the zero point that keeps its meaning. Others stay."""
    return (
        (as_signed(x), zero_point - _half_range(x)) if x.dtype in (ir.UINT8, ir.UINT16) else (x, zero_point)
    )


def as_unsigned(x: Value) -> Value:
    """An int8 or int16 tensor plus half its range, as an unsigned one."""
    return ops.bitcast(x, f"uint{x.dtype.bits}") ^ _half_range(x)


def _half_range(x: Value) -> int:
    return 1 << (x.dtype.bits - 1)


def integer_conv(
    x: Value,
    zero_point: int,
    weights: Value,
    weight_zero_points: ArrayLike,
    bias: Value | None,
    sweeps: Sequence[Sweep],
    *,
    groups: int = 1,
    result: DataType = ir.INT32,
) -> Value:
    """`conv(x - zero_point, weights - weight_zero_points) + bias`, with no zero point left in the sum.

    Unsigned 8-bit operands become signed, so that the int8 kernels serve them too.
    """
    x, zero_point = signed_form(x, zero_point)
    offsets = np.reshape(weight_zero_points, (-1, *[1] * (weights.rank - 1))).astype(np.int16)
    if offsets.any() or weights.dtype == ir.UINT8:
        may_outgrow_bytes = is_updatable() and weights.dtype.bits >= 8
        weights = ops.cast(weights, ir.INT16) - ops.learned(offsets)
        if weights.is_constant and not may_outgrow_bytes and ir.fits(_range_of(weights), ir.INT8):
            weights = ops.cast(weights, ir.INT8)
    total = ops.conv(x, weights, sweeps, groups=groups, fill=zero_point, result=result)
    offset = ops.constant(0, result) if bias is None else ops.cast(bias, result)
    if zero_point or is_updatable():
        sums = ops.reduce("add", ops.cast(weights, result), range(1, weights.rank), keepdims=False)
        offset = offset - sums * ops.learned(zero_point, result)
    return total + offset


def _range_of(constant: Value) -> ir.Limits:
    data = ops.constant_value(constant)
    return int(data.min(initial=0)), int(data.max(initial=0))
