"""Stores and multiplies a banded matrix, such as a mel filter bank, as its bands."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv
from graven_graph.value import Value
from graven_graph.weight_sharing import readers_of_shared_weights

_FEWEST_WEIGHTS = 512
_LEAST_SAVING = 6
"""A product in a band takes several times the instructions of one in a tile, so most must be zeros."""
_COST_OF_BAND = 2
"""In weights: its bounds, and its loop."""


@graph_pass
def multiply_by_bands(graph: Graph) -> Rule:
    sharers = readers_of_shared_weights(graph)

    def rule(value: Value, old: Value) -> Value | None:
        if not (isinstance(value, Conv) and value.is_pointwise and value.weights.is_constant):
            return None
        return None if old in sharers else _as_bands(value)

    return rule


def _as_bands(conv: Conv) -> Value | None:
    weights, (outputs, *_, inputs) = conv.weights, conv.weights.shape
    is_plain = weights.dtype in (ir.FLOAT32, ir.FLOAT64) or (
        weights.dtype.is_integer and weights.dtype.bits >= 8
    )
    if weights.size < _FEWEST_WEIGHTS or not is_plain or conv.size == 0:
        return None
    # One row shows that nearly any matrix is dense, without decoding or reading the others.
    if 2 * np.count_nonzero(ops.constant_value(weights[outputs // 2])) > inputs:
        return None
    matrix = ops.reshape(weights, (outputs, inputs))
    _, widths = ops.bands_of(ops.constant_value(matrix))
    # A matrix whose outputs are mostly unused is pruned, not banded.
    is_pruned = 2 * np.count_nonzero(widths) < outputs
    if is_pruned or _LEAST_SAVING * (widths.sum() + _COST_OF_BAND * outputs) > matrix.size:
        return None
    return ops.banded_product(conv.source, matrix, conv.dtype)
