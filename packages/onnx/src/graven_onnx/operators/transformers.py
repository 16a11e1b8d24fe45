"""The fused operators of an encoder that onnxruntime has optimised, and their quantised forms."""

import math
from dataclasses import dataclass
from typing import Literal

import graven_ir as ir
from graven_graph import GraphError, Value, ops, require
from graven_graph.frontend import require_supported
from graven_graph.quantized import Quantized
from graven_onnx.items import Ints
from graven_onnx.operators.activations import gelu, swish
from graven_onnx.operators.normalization import layer_normalization
from graven_onnx.operators.positions import positions
from graven_onnx.operators.precision import in_float32, widen
from graven_onnx.operators.quantized.conversions import dequantize
from graven_onnx.operators.quantized.dynamic import matmul_integer_to_float
from graven_onnx.registry import MICROSOFT, operator


@operator("BiasGelu", domain=MICROSOFT)
@in_float32
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(x + bias)


@operator("FastGelu", domain=MICROSOFT)
@in_float32
def fast_gelu(x: Value, bias: Value | None) -> Value:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value, skip: Value, gamma: Value, beta: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = (widen(x) if bias is None else widen(x) + widen(bias)) + widen(skip)
    y, *statistics = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return ops.cast(y, x.dtype), *statistics, ops.cast(total, x.dtype)


def _embedded(
    ids: Value,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    epsilon: float,
) -> tuple[Value, ...]:
    """Takes each token's rows of the three tables. Also gives the number of tokens in each sequence."""
    require(ids.rank == 2, f"{ids.type} is no batch of sequences")
    total = widen(words) + widen(places)
    total = total if segments is None else total + widen(segments)
    lengths = (
        ops.full(ids.shape[:1], 0, ir.INT32)
        if mask is None
        else ops.reduce("add", ops.cast(mask.eq(1), ir.INT32), 1, keepdims=False)
    )
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    return ops.cast(y, words.dtype), lengths, ops.cast(total, words.dtype)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    place_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Value, ...]:
    place_ids = positions(ids.shape, 1) if place_ids is None else place_ids
    segment_rows = None if segments is None or segment_ids is None else ops.take(segments, segment_ids)
    return _embedded(
        ids, ops.take(words, ids), ops.take(places, place_ids), segment_rows, gamma, beta, mask, epsilon
    )


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """`parameters` are the scales of the five tensors from `words` to `beta`, and then their zero points."""
    require(len(parameters) == 10, "it needs five scales and five zero points")

    def real(stored: Value, position: int) -> Value:
        scale, zero_point = parameters[position::5]
        if scale is None:
            raise GraphError("a scale is missing")
        result = dequantize(stored, scale, zero_point)
        return result.real if isinstance(result, Quantized) else result

    rows = real(ops.take(words, ids), 0), real(ops.take(places, positions(ids.shape, 1)), 1)
    segment_rows = (
        None if segments is None or segment_ids is None else real(ops.take(segments, segment_ids), 2)
    )
    return _embedded(ids, *rows, segment_rows, real(gamma, 3), real(beta, 4), mask, epsilon)


@dataclass(frozen=True)
class Heads:
    mask_filter_value: float = -10000.0
    num_heads: int = 0
    qkv_hidden_sizes: Ints = ()
    scale: float = 0.0
    unidirectional: bool = False

    def attend(self, projected: Value, mask: Value | None) -> Value:
        """`projected` holds the queries, keys and values side by side."""
        require(projected.rank == 3 and self.num_heads > 0, f"{projected.type} has no {self.num_heads} heads")
        batch, length, width = projected.shape
        parts = ops.split(projected, self.qkv_hidden_sizes or [width // 3] * 3, 2)
        require(len(parts) == 3 and projected.size, "it needs queries, keys and values")
        q, k, v = (
            ops.move_axis(ops.reshape(part, (batch, length, self.num_heads, -1)), 2, 1) for part in parts
        )
        scores = q @ ops.move_axis(k, 3, 2) * (self.scale or q.shape[3] ** -0.5)
        key = positions(scores.shape, 3)
        if mask is not None:
            is_known_form = mask.shape in ((batch,), (batch, length), (batch, length, length))
            require_supported(is_known_form, f"a mask of shape {list(mask.shape)} is not supported")
            amounts = ops.reshape(mask, (batch, 1, -1, length if mask.rank > 1 else 1))
            hidden = key >= amounts if mask.rank == 1 else amounts <= 0
            scores += ops.cast(hidden, scores.dtype) * self.mask_filter_value
        if self.unidirectional:
            scores = ops.where(key > positions(scores.shape, 2), -math.inf, scores)
        return ops.reshape(ops.move_axis(ops.softmax(scores) @ v, 1, 2), (batch, length, -1))


@operator("Attention", domain=MICROSOFT)
@in_float32
def attention(x: Value, weights: Value, bias: Value | None, mask: Value | None, *, heads: Heads) -> Value:
    return heads.attend(x @ weights if bias is None else x @ weights + bias, mask)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    *,
    heads: Heads,
) -> Value:
    return heads.attend(
        matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias), mask
    )
