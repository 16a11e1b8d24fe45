"""Stores float weights in a narrow datatype. The kernels that read them decode them."""

from __future__ import annotations

from collections.abc import Collection

import graven_ir as ir
from graven_datatype import find_format, is_emulated
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.emulation import numbers_of
from graven_graph.errors import FormatRangeError, require
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.passes.weight_encoding import (
    INTEGER_WEIGHT_TYPES,
    SCALE_TYPE,
    encode_weights,
    require_signed,
)
from graven_graph.primitives import Constant, with_extent
from graven_graph.value import Value, topological_order
from graven_node import replace
from graven_runtime import DataType


def store_weights_in(graph: Graph, of: DataType, *, keep: Collection[str] = ()) -> Graph:
    """Narrows the constant operands of convolutions and matrix products, and embedding tables.

    Biases and other constants stay, as do weights that are narrower already and the layers named in `keep`.
    """
    require(
        of in (*INTEGER_WEIGHT_TYPES, ir.FLOAT32) or (of.lanes == 1 and find_format(of)),
        f"cannot store weights in {of}: that takes int8, int4 or a registered format",
    )
    require_signed(of)
    narrowed: dict[tuple[Value, int], Value] = {}

    def narrow(weights: Value, channel_axis: int, reader: Value) -> Value:
        if (weights, channel_axis) not in narrowed:
            try:
                narrowed[weights, channel_axis] = _narrowed(weights, channel_axis, of)
            except FormatRangeError as error:
                raise FormatRangeError(
                    f"the weights of the layer {reader.name!r} do not fit: {error}; "
                    "keep that layer in float32 (--keep-float) or choose another format"
                ) from None
        return narrowed[weights, channel_axis]

    def rule(value: Value, _: Value) -> Value | None:
        axes = {} if value.name in keep else value.weight_axes
        fields = {name: axis for name, axis in axes.items() if _is_worth_narrowing(getattr(value, name), of)}
        changes = {name: narrow(getattr(value, name), axis, value) for name, axis in fields.items()}
        return canonical(replace(value, **changes)) if changes else None

    @graph_pass
    def narrow_weights(_: Graph) -> Rule:
        return rule

    return graph if of == ir.FLOAT32 else narrow_weights(graph)


def _is_worth_narrowing(weights: Value, of: DataType) -> bool:
    if not (weights.is_constant and weights.size and (weights.dtype.is_float or is_emulated(weights.dtype))):
        return False
    stored = max(topological_order([weights]), key=lambda each: each.size * isinstance(each, Constant))
    return stored.dtype != of and stored.size * stored.dtype.bits >= weights.size * of.bits


def _narrowed(weights: Value, axis: int, of: DataType) -> Value:
    numbers = numbers_of(ops.constant_value(weights), weights.dtype).swapaxes(0, axis)
    data, scales = encode_weights(numbers.reshape(len(numbers), -1), of)
    stored = Constant(data.reshape(numbers.shape).swapaxes(0, axis), of, name=weights.name)
    decoded = ops.cast(stored, ir.FLOAT32)
    if scales is not None:
        shape = with_extent((1,) * weights.rank, axis, len(numbers))
        decoded *= ops.cast(
            Constant(scales.reshape(shape), SCALE_TYPE, name=f"{weights.name}_scale"), ir.FLOAT32
        )
    return ops.cast(decoded, weights.dtype)
