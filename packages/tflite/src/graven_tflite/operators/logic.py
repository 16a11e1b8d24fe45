"""Comparisons, and operations on truth values and bits."""

from __future__ import annotations

from graven_graph import Value, ops
from graven_tflite.registry import NUMBERS, operator
from graven_tflite.requantization import on_scale_of, scaled
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_COMPARISONS = {
    "EQUAL": "eq",
    "NOT_EQUAL": "ne",
    "LESS": "lt",
    "LESS_EQUAL": "le",
    "GREATER": "gt",
    "GREATER_EQUAL": "ge",
}


@operator(*_COMPARISONS, types=(*NUMBERS, "bool"))
def compare(call: Call, a: Tensor, b: Tensor) -> Value:
    op = _COMPARISONS[call.operator]
    if not (a.needs_rescaling_for(b) or b.needs_rescaling_for(a)):
        return ops.apply(op, a.value, b.value)
    # The runtimes compare in units of 1/256, which would merge the neighbouring values of a finer input.
    finest = min((x.scale for x in (a, b) if not x.value.is_constant), default=min(a.scale, b.scale))
    unit = 1 / 256 if finest >= 1 / 256 else finest / 16
    return ops.apply(op, *(scaled(x.centered << 8, x.scale / unit / 256, x.reach << 8) for x in (a, b)))


@operator("LOGICAL_AND", "LOGICAL_OR", types=("bool",))
def connective(call: Call, a: Tensor, b: Tensor) -> Value:
    return a.value & b.value if call.operator == "LOGICAL_AND" else a.value | b.value


@operator("LOGICAL_NOT", types=("bool",))
def logical_not(_: Call, x: Tensor) -> Value:
    return ~x.value


@operator("BITWISE_XOR", types=("int8", "uint8", "int16", "uint16", "int32", "uint32"))
def bitwise_xor(_: Call, a: Tensor, b: Tensor) -> Value:
    return a.value ^ b.value


@operator("RIGHT_SHIFT", types=("int8", "uint8", "int16", "uint16", "int32", "uint32"))
def right_shift(_: Call, a: Tensor, b: Tensor) -> Value:
    return a.value >> ops.clip(b.value, 0, a.dtype.bits - 1)


@operator("SELECT", "SELECT_V2")
def select(call: Call, condition: Tensor, x: Tensor, otherwise: Tensor) -> Value:
    # The first version lines a vector of conditions up with the first axis.
    trailing = x.rank - condition.rank if call.operator == "SELECT" else 0
    chosen = ops.reshape(condition.value, condition.shape + (1,) * trailing)
    return ops.where(chosen, on_scale_of(call.output, x), on_scale_of(call.output, otherwise))
