"""Folds scales and offsets per channel, such as batch normalisation, into the convolution before them."""

from __future__ import annotations

import numpy as np

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Constant, Conv, Map
from graven_graph.value import Value
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_node import replace


@graph_pass
def fold_channel_scales(graph: Graph) -> Rule:
    uses = count_uses(graph.values(), graph.results)
    # Values that are a convolution plus an optional bias, and that only one value reads.
    affine: dict[Value, tuple[Conv, Value | None]] = {}
    sharers, sharing = readers_of_shared_weights(graph), set[Conv]()

    def rule(value: Value, old: Value) -> Value | None:
        if isinstance(value, Conv) and old in sharers:
            sharing.add(value)
        form = (value, None) if isinstance(value, Conv) else _extended(value, affine, sharing)
        if form is None:
            return None
        conv, bias = form
        result = conv if bias is None else conv + bias
        if uses[old] == 1:
            affine[result] = form
        return result

    return rule


def _extended(
    value: Value, affine: dict[Value, tuple[Conv, Value | None]], sharing: set[Conv]
) -> tuple[Conv, Value | None] | None:
    if not (isinstance(value, Map) and value.op in ("add", "sub", "mul", "div")):
        return None
    commutes = value.op in ("add", "mul") and value.args[1] in affine
    operand, amount = value.args[::-1] if commutes else value.args
    if operand not in affine or operand.shape != value.shape or not _is_finite_per_channel(amount):
        return None
    conv, bias = affine[operand]
    if value.op in ("add", "sub"):
        offset = amount if value.op == "add" else -amount
        total = offset if bias is None else bias + offset
        return (conv, total) if _is_finite_per_channel(total) else None
    has_floats = (
        isinstance(conv.weights, Constant) and conv.weights.dtype == conv.dtype and conv.dtype.is_float
    )
    if not has_floats or conv in sharing:
        return None
    weights = _scaled(value.op, conv.weights, ops.reshape(amount, (-1, 1, 1, 1)))
    new_bias = None if bias is None else _scaled(value.op, bias, amount)
    if weights is None or (bias is not None and new_bias is None):
        return None
    scaled = canonical(replace(conv, weights=weights))
    return (scaled, new_bias) if isinstance(scaled, Conv) else None


def _scaled(op: str, constant: Value, amount: Value) -> Value | None:
    """None if the type cannot hold the result."""
    result = ops.apply(op, constant, amount)
    return None if ops.leaves_range(result, constant, amount) else result


def _is_finite_per_channel(value: Value) -> bool:
    is_plain = value.dtype.is_float or value.dtype.is_integer
    if not (isinstance(value, Constant) and is_plain and value.rank == 4 and value.size == value.shape[3]):
        return False
    return bool(np.isfinite(value.data).all())
