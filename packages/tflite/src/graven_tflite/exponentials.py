"""Softmax and the S-curves in integers, for the scales and lengths that the runtimes' kernels get wrong.

Floats would be shorter, but their `exp` and their sums differ between machines, and so would the results.
"""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops
from graven_tflite.fixed_point import widen
from graven_tflite.requantization import scaled, to_output
from graven_tflite.tensors import Declared, Tensor

_FRACTION_BITS = 30
_ONE = 1 << _FRACTION_BITS


def below_largest(x: Value) -> Value:
    """How far each integer lies below the largest of its row."""
    # The mask changes nothing, but tells the compiler the range.
    return (widen(ops.reduce("max", x, -1)) - widen(x)) & ((1 << x.dtype.bits) - 1)


def precise_softmax(x: Tensor, beta: float, output: Declared) -> Value:
    powers = _decay(below_largest(x.value if beta >= 0 else ~x.value), abs(beta) * x.scale)
    return _quotient(powers, ops.reduce("add", powers, -1), output)


def precise_logistic(x: Tensor, output: Declared) -> Value:
    power = _decay(ops.apply("abs", x.centered), x.scale)
    return _quotient(ops.where(x.centered < 0, power, _ONE), _ONE + power, output)


def precise_tanh(x: Tensor, output: Declared) -> Value:
    power = _decay(ops.apply("abs", x.centered), 2 * x.scale)
    return _quotient(ops.where(x.centered < 0, power - _ONE, _ONE - power), _ONE + power, output)


def _decay(count: Value, step: float) -> Value:
    """`exp(-step * count)` as int64, in units of `1 / _ONE`: a factor for each of the count's two bytes."""

    def factor(byte: Value, rate: float) -> Value:
        table = ops.table("decay", np.rint(_ONE * np.exp(-rate * np.arange(256))), ir.INT32)
        return ops.cast(ops.take(table, byte & 255, checked=False), ir.INT64)

    return (factor(count >> 8, 256 * step) * factor(count, step) + _ONE // 2) >> _FRACTION_BITS


def _quotient(part: Value, whole: Value, output: Declared) -> Value:
    """Stores `part / whole`, whose magnitude is at most 1."""
    # The reciprocal costs a softmax one division for each row.
    share = widen(part * (_ONE * _ONE / whole) >> _FRACTION_BITS)
    return to_output(scaled(share, 1 / (_ONE * output.scale), _ONE), output)
