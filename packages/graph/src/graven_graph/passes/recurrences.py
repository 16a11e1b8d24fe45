"""Spends memory to speed up loops, such as those of recurrent layers."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import ops
from graven_graph.compounds import Loop
from graven_graph.graph import Graph
from graven_graph.passes.layouts import choose_layouts
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.passes.tying import as_matrix_product
from graven_graph.primitives import Conv, Input, Map
from graven_graph.value import Value, named
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_node import replace

_FEWEST_TRIPS = 4
_MOST_PIXELS = 3
"""With more, a convolution's own tile shares out the decoding of each weight."""


def decode_weights_once(graph: Graph, most_bytes: int) -> Graph:
    """Turns the narrow weights of a loop's float dense layers into float32 once, ahead of the loop.

    Each loop takes at most `most_bytes` for them.
    """
    sharers = readers_of_shared_weights(graph)

    def rule(value: Value, old: Value) -> Value | None:
        if not (isinstance(value, Loop) and isinstance(old, Loop) and value.counted_trips >= _FEWEST_TRIPS):
            return None
        if not sharers.isdisjoint(old.body.values()):
            return None
        room, decoded, products = most_bytes, dict[Value, Input](), dict[Value, Input]()
        for part in value.body.values():
            if isinstance(part, Conv) and _decodes_for_few_pixels(part) and part.weights.type.bytes <= room:
                room -= part.weights.type.bytes
                with named(part.name):
                    matrix = ops.transpose(ops.reshape(part.weights, (1, part.shape[3], -1)), (0, 2, 1))
                    products[part] = decoded.setdefault(matrix, Input(matrix.type))
        if not products:
            return None

        @graph_pass
        def multiply_decoded(_: Graph) -> Rule:
            return lambda new, part: as_matrix_product(new, products[part]) if part in products else None

        body = multiply_decoded(replace(value.body, inputs=(*value.body.inputs, *decoded.values())))
        return replace(value, captured=(*value.captured, *decoded), body=choose_layouts(body))

    @graph_pass
    def decode(_: Graph) -> Rule:
        return rule

    return decode(graph)


def _decodes_for_few_pixels(conv: Conv) -> bool:
    is_narrow = isinstance(conv.weights, Map) and conv.weights.is_constant
    are_floats = conv.dtype == conv.source.dtype == conv.weights.dtype == ir.FLOAT32
    return is_narrow and are_floats and conv.is_pointwise and 0 < conv.size <= _MOST_PIXELS * conv.shape[3]
