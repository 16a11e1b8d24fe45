"""SVDF: a filter over the features, then one over the time for which each feature is remembered."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import operator
from graven_tflite.requantization import activate, fits_int32, scaled, to_output
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import Dense, add_bias


@operator("SVDF", types=("float32", "int8"))
def svdf(
    call: Call,
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    rank: int,
    fused_activation_function: str = "NONE",
) -> Value:
    require(x.rank == time_weights.rank == 2 and rank > 0, "it takes matrices and a positive rank")
    batch, (filters, memory) = x.shape[0], time_weights.shape
    layer = Dense(x, feature_weights)
    if x.is_float:
        features = layer.sums()
    else:
        features = to_output(layer.scaled(x.scale * feature_weights.scale / state.scale), state)
    earlier = ops.reshape(state.value, (batch, filters, memory))[..., 1:]
    history = ops.concat([earlier, ops.reshape(features, (batch, filters, 1))], -1)
    call.assign(state, history)

    def filtered(weights: Value) -> Value:
        """Time comes first, where a ring buffer has it, so that neighbouring filters are summed together."""
        remembered = ops.cast(ops.move_axis(history, -1, 0), weights.dtype)
        by_filter = ops.reduce("add", remembered * ops.transpose(weights)[:, None], 0)
        return by_unit(by_filter, batch)

    def by_unit(sums: Value, rows: int) -> Value:
        return ops.reduce("add", ops.reshape(sums, (rows, filters // rank, rank)), -1, keepdims=False)

    if x.is_float:
        return activate(add_bias(filtered(time_weights.real_weights), bias), fused_activation_function)
    largest = state.reach * time_weights.reach * rank * memory
    weights = ops.cast(time_weights.centered, ir.INT32 if fits_int32(largest) else ir.INT64)
    offsets = by_unit(ops.reduce("add", weights, -1), 1) * -state.zero_point
    total = filtered(weights) + add_bias(offsets, bias)
    steps = scaled(total, state.scale * time_weights.scale / call.output.scale, largest)
    return to_output(steps, call.output, fused_activation_function)
