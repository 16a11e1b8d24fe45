"""Stores and multiplies a banded matrix, such as a mel filter bank, as its bands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv
from graven_graph.value import Value
from graven_graph.weight_sharing import readers_of_shared_weights

_FEWEST_WEIGHTS = 512


class _Price(NamedTuple):
    """What bands cost, beside a dense product."""

    per_weight: int
    """How many products of a dense tile take as long as one in a band."""
    per_band: int
    """Its bounds, its loop and its sum, counted as so many more weights."""


_USUAL = _Price(6, 2)
_BESIDE_BYTE_VECTORS = _Price(16, 10)
"""A vector unit sums 16 or more products of bytes in one instruction, while a band widens each first."""


def multiply_by_bands(graph: Graph, *, races_vectors: bool = False) -> Graph:
    """With `races_vectors`, a layer of bytes stays dense unless its bands beat a vector unit's tiles."""

    @graph_pass
    def use_bands(body: Graph) -> Rule:
        sharers = readers_of_shared_weights(body)

        def rule(value: Value, old: Value) -> Value | None:
            if old in sharers or not (isinstance(value, Conv) and value.is_pointwise):
                return None
            has_fast_tiles = races_vectors and value.source.dtype.bits == 8
            price = _BESIDE_BYTE_VECTORS if has_fast_tiles else _USUAL
            return _as_bands(value, price) if value.weights.is_constant else None

        return rule

    return use_bands(graph)


def _as_bands(conv: Conv, price: _Price) -> Value | None:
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
    if is_pruned or price.per_weight * (widths.sum() + price.per_band * outputs) > matrix.size:
        return None
    return ops.banded_product(conv.source, matrix, conv.dtype)
