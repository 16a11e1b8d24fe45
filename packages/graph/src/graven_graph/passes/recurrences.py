"""Trades time against memory in loops, such as those of recurrent layers."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.compounds import Loop
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.layouts import choose_layouts
from graven_graph.passes.rewriting import Rule, graph_pass, substituted
from graven_graph.passes.tying import as_matrix_product
from graven_graph.primitives import Conv, Gather, Input, Map, Reshape, with_extent
from graven_graph.value import Value, named
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_node import post_order, replace

_FEWEST_TRIPS = 4
_MOST_PIXELS = 3
"""With more, a convolution's own tile shares out the decoding of each weight."""


@graph_pass
def project_step_by_step(graph: Graph) -> Rule:
    """Moves a dense layer into the loop that reads one row of its result in each iteration.

    Importers project all the steps of a sequence in one product, which is faster but must be stored.
    """
    uses = count_uses(graph.values(), graph.results)

    def rule(value: Value, old: Value) -> Value | None:
        if not (isinstance(value, Loop) and isinstance(old, Loop) and value.trips > 1):
            return None
        loop = value
        for position, captured in enumerate(old.captured):
            if uses[captured] == 1:
                loop = _with_projection(loop, position)
        return loop

    return rule


def _with_projection(loop: Loop, position: int) -> Loop:
    """The loop computes its row of one captured value, and captures the dense layer's source instead."""
    body, trips, whole = loop.body, loop.trips, loop.captured[position]
    counter, stand_in = body.inputs[0], body.inputs[1 + len(loop.carried) + position]
    readers = [value for value in body.values() if stand_in in value.operands]
    if whole.shape[:1] != (trips,) or stand_in in body.outputs or not _is_row_read(readers, counter):
        return loop
    parts = list(post_order([whole], lambda part: _operands_by_row(part, trips)))
    leaves = [part for part in parts if not _operands_by_row(part, trips)]
    if len(leaves) != 1 or not isinstance(conv := leaves[0], Conv) or not _is_dense_by_row(conv, trips):
        return loop
    source = ops.reshape(conv.source, (trips, 1, 1, -1, conv.source.shape[3]))
    stand_ins = {source: Input(source.type, name=source.name)}

    def inside(outer: Value) -> Value:
        return outer if outer.is_constant else stand_ins.setdefault(outer, Input(outer.type, name=outer.name))

    rows: dict[Value, Value] = {}
    for part in parts:
        with named(part.name):
            if part is conv:
                row = ops.take(stand_ins[source], counter, checked=False)
                rows[part] = canonical(replace(conv, source=row, weights=inside(conv.weights)))
            elif isinstance(part, Map):
                shape = with_extent(part.shape, _time_axis(part), part.shape[_time_axis(part)] // trips)
                args = (ops.reshape(rows[arg], shape) if arg in rows else inside(arg) for arg in part.args)
                rows[part] = canonical(replace(part, args=tuple(args)))
            else:
                rows[part] = rows[part.operands[0]]
    outputs = substituted(body, {each: ops.reshape(rows[whole], each.shape) for each in readers}).outputs
    # The source takes the place of the projection, so that the positions of the others still hold.
    (_, own), *others = stand_ins.items()
    inputs = [own if each is stand_in else each for each in body.inputs] + [each for _, each in others]
    captured = [source if each is whole else each for each in loop.captured] + [outer for outer, _ in others]
    return replace(loop, captured=tuple(captured), body=Graph(tuple(inputs), outputs))


def _is_row_read(readers: list[Value], counter: Value) -> bool:
    return all(isinstance(each, Gather) and each.indices is counter and each.axis == 0 for each in readers)


def _is_dense_by_row(conv: Conv, trips: int) -> bool:
    return conv.is_pointwise and conv.size > 0 and conv.size // conv.shape[3] % trips == 0


def _time_axis(value: Value) -> int:
    """The first that is longer than one."""
    return next(axis for axis, extent in enumerate(value.shape) if extent != 1)


def _operands_by_row(value: Value, trips: int) -> list[Value]:
    """Those of whose elements each iteration needs only its own share. None if the value mixes the steps."""
    if isinstance(value, Reshape):
        return [value.source]
    if not isinstance(value, Map) or value.shape[_time_axis(value)] % trips:
        return []
    varying = [arg for arg in value.args if arg.shape[_time_axis(value)] != 1]
    return varying if all(arg.shape == value.shape for arg in varying) else []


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
