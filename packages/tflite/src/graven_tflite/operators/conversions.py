"""Changes of element type."""

from __future__ import annotations

from graven_graph import Value, is_updatable, ops
from graven_tflite.registry import operator
from graven_tflite.requantization import from_real, scaled, to_output
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("QUANTIZE", types=("float32", "int8", "uint8", "int16", "int32"))
def quantize(call: Call, x: Tensor) -> Value:
    output = call.output
    if x.is_float:
        return from_real(x.value, output)
    if x.scale == output.scale and not is_updatable():
        return to_output(x.centered, output)
    return to_output(scaled(x.centered, x.scale / output.scale, x.reach), output)


@operator("DEQUANTIZE", types=("float16", "int2", "int4", "uint4", "int8", "uint8", "int16"))
def dequantize(call: Call, x: Tensor) -> Value:
    state, variables = call.output.declaration, call.translation.variables
    if not (state.is_variable and x.value.is_constant):
        return x.real
    # A float16 model's LSTM gets its first state this way. LiteRT dequantises a constant only once.
    if state not in variables:
        variables.declare(state, state.name, x.real)
    return variables.read(state)


@operator("CAST")
def cast(call: Call, x: Tensor) -> Value:
    return ops.cast(x.value, call.output.dtype)


@operator("DENSIFY", keeps_scale=True)
def densify(_: Call, x: Tensor) -> Value:
    """A sparse constant is made dense as it is read."""
    return x.value
