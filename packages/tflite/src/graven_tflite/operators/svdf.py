"""SVDF: a filter over the features, then one over the time for which each feature is remembered."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, centered, ops, require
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

    def by_unit(values: Value, rows: int) -> Value:
        return ops.reshape(values, (rows, filters // rank, rank * memory))

    if x.is_float:
        products = by_unit(history, batch) * by_unit(time_weights.real_weights, 1)
        return activate(
            add_bias(ops.reduce("add", products, -1, keepdims=False), bias), fused_activation_function
        )
    largest = state.reach * time_weights.reach * rank * memory
    accumulator = ir.INT32 if fits_int32(largest) else ir.INT64
    remembered = ops.cast(centered(by_unit(history, batch), state.zero_point), accumulator)
    products = remembered * ops.cast(by_unit(time_weights.centered, 1), accumulator)
    total = add_bias(ops.reduce("add", products, -1, keepdims=False), bias)
    steps = scaled(total, state.scale * time_weights.scale / call.output.scale, largest)
    return to_output(steps, call.output, fused_activation_function)
