"""Matrix products."""

from __future__ import annotations

from dataclasses import replace

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import REAL, operator
from graven_tflite.requantization import activate, scaled_in_double, to_output
from graven_tflite.tensors import Tensor, require_symmetric
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import Accumulator, Dense, channel_scales


@operator("FULLY_CONNECTED", types=REAL)
def fully_connected(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: str = "NONE",
    weights_format: str = "DEFAULT",
    keep_num_dims: bool = False,
    quantized_bias_type: str = "float32",
    quant_spec: bytes = b"",
) -> Value:
    require(not quant_spec, "its option quant_spec, which changes its arithmetic, is not supported")
    require(weights_format == "DEFAULT", "its weights are shuffled; convert with the default format")
    layer, output = Dense(x, weights, bias, quantized_bias_type), call.output
    if x.is_float:
        result = activate(layer.sums(), fused_activation_function)
    else:
        ratio = x.scale * channel_scales(weights) / output.scale
        # LiteRT's kernel for int16 weights is the one that still rounds in fixed point.
        in_double = call.follows_litert and weights.dtype != ir.INT16
        steps = scaled_in_double(layer.sums(), ratio, output) if in_double else layer.scaled(ratio)
        result = to_output(steps, output, fused_activation_function)
    return ops.reshape(result, (*x.shape[:-1], result.shape[-1]) if keep_num_dims else result.shape[2:])


@operator("BATCH_MATMUL", types=("float32", "int8", "int16"))
def batch_matmul(call: Call, a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    require(min(a.rank, b.rank) >= 2, "its inputs must have at least 2 axes")

    def turned(matrices: Value, is_turned: bool) -> Value:
        return ops.move_axis(matrices, -1, -2) if is_turned else matrices

    if a.is_float:
        return turned(a.value, adj_x) @ turned(b.real_weights, adj_y)
    ratio = a.scale * b.scale / call.output.scale
    left = turned(a.value, adj_x)
    if b.rank == 2 and b.value.is_constant and left.shape[-1] == b.shape[adj_y]:
        steps = Dense(replace(a, value=left), replace(b, value=turned(b.value, not adj_y))).scaled(ratio)
        return ops.reshape(to_output(steps, call.output), (*left.shape[:-1], steps.shape[-1]))
    require_symmetric(a, b)
    factors = [turned(ops.cast(x.centered, ir.INT16), adjoint) for x, adjoint in ((a, adj_x), (b, adj_y))]
    largest = a.reach * b.reach * left.shape[-1]
    accumulator = Accumulator(ir.INT64 if a.dtype == ir.INT16 else ir.INT32, largest)
    return to_output(accumulator.scaled(ops.matmul(*factors, result=accumulator.dtype), ratio), call.output)
