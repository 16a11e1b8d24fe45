"""Folds channels that never change into the bias of the convolution that reads them.

An all-zero filter gives such a channel. Once folded, nothing reads it, and it is pruned as a dead one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graven_graph import ops
from graven_graph.graph import Graph
from graven_graph.passes.dead_channels import changed_weights, channel_sources, is_dense
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv
from graven_graph.value import Array, Value
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_ir import is_integral
from graven_node import replace

_MOST_ELEMENTS = 1 << 22


class _Steady(NamedTuple):
    """Which channels hold one number everywhere, and those numbers."""

    channels: Array
    levels: Array


@graph_pass
def fold_constant_channels(graph: Graph) -> Rule:
    known: dict[Value, _Steady] = {}
    sharers = readers_of_shared_weights(graph)

    def rule(value: Value, old: Value) -> Value | None:
        if not (value.rank and 0 < value.size <= _MOST_ELEMENTS and is_integral(value.dtype)):
            return None
        if not is_dense(value):
            steady = _passed_on(value, known)
        else:
            conv, offsets = _without_steady_inputs(value, None if old in sharers else known.get(value.source))
            steady = _Steady(np.count_nonzero(ops.constant_value(conv.weights), axis=(1, 2, 3)) == 0, offsets)
            value = conv + offsets
        if steady is not None and steady.channels.any():
            known[value] = steady
        return value

    return rule


def _passed_on(value: Value, known: dict[Value, _Steady]) -> _Steady | None:
    sources, varying = channel_sources(value) or (), [each for each in value.operands if not each.is_constant]
    if not varying or not all(is_integral(operand.dtype) for operand in value.operands):
        return None
    if not all(operand in known and operand in sources for operand in varying):
        return None
    arrays = [
        ops.constant_value(operand)
        if operand.is_constant
        else np.broadcast_to(known[operand].levels, operand.shape)
        for operand in value.operands
    ]
    # Padding shows as a border that differs from the interior.
    result = _levels(value.evaluate(*arrays))
    return _Steady(
        np.all([result.channels, *(known[operand].channels for operand in varying)], axis=0), result.levels
    )


def _without_steady_inputs(conv: Conv, source: _Steady | None) -> tuple[Conv, Array]:
    weights = ops.constant_value(conv.weights)
    if source is not None and weights[..., source.channels].any():
        share = _levels(
            conv.evaluate(np.broadcast_to(source.levels, conv.source.shape), weights * source.channels)
        )
        if share.channels.all():
            others = weights * ~source.channels
            rest = changed_weights(conv.weights, lambda old: ops.constant(others, old.dtype, name=old.name))
            return replace(conv, weights=rest), share.levels
    return conv, np.zeros(conv.shape[3], conv.dtype.numpy)


def _levels(array: Array) -> _Steady:
    pixels = array.reshape(-1, array.shape[-1])
    return _Steady((pixels == pixels[0]).all(axis=0), pixels[0])
