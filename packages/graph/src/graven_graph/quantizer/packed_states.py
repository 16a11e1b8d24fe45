"""Splits a state that only packs several tensors together, so that each can have a grid of its own.

Exporters stack an LSTM's output and its cell, although the cell may be hundreds of times larger.
"""

from __future__ import annotations

import numpy as np

import graven_node
from graven_graph import ops
from graven_graph.graph import Graph, State
from graven_graph.primitives import Concat, Reshape, Slice, Transpose
from graven_graph.quantizer.ends import with_inputs
from graven_graph.value import Array, Value


def split_packed_states(graph: Graph) -> Graph:
    for position in reversed(range(len(graph.states))):
        graph = _split(graph, position) or graph
    return graph


def _split(graph: Graph, position: int) -> Graph | None:
    """None unless the graph reads the state only as the whole parts that it was joined from."""
    state = graph.states[position]
    parts = _places(state.next, np.arange(state.current.size).reshape(state.current.shape))
    if len(parts) < 2:
        return None
    states = {}
    for number, (part, places) in enumerate(parts):
        current = ops.placeholder(f"{state.current.name}_{number}", part.shape, part.dtype)
        initial = ops.constant(state.initial.data.ravel()[places], part.dtype, name=state.initial.name)
        states[places.tobytes()] = State(current, initial, part)
    read: dict[Value, Array] = {state.current: np.arange(state.current.size).reshape(state.current.shape)}
    replacements: dict[Value, Value] = {}
    for value in graph.values():
        if isinstance(value, Reshape | Transpose | Slice) and value.source in read:
            places = value.evaluate(read[value.source])
            if found := states.get(places.tobytes()):
                replacements[value] = ops.reshape(found.current, value.shape)
            else:
                read[value] = places
    others = graph.states[:position] + graph.states[position + 1 :]
    split = with_inputs(
        graven_node.replace(graph, states=(*others, *states.values())), graph.inputs, replacements
    )
    return None if state.current in split.values() else split


def _places(packed: Value, places: Array) -> list[tuple[Value, Array]]:
    """The tensors that are joined, and where in the state each of their elements goes."""
    parts, pending = [], [(packed, places)]
    while pending:
        value, places = pending.pop()
        if isinstance(value, Reshape):
            pending.append((value.source, places.reshape(value.source.shape)))
        elif isinstance(value, Transpose) and _is_joined(value):
            pending.append((value.source, places.transpose(value.inverse)))
        elif isinstance(value, Concat):
            pending += zip(value.parts, np.split(places, value.starts[1:], value.axis), strict=True)
        else:
            parts.append((value, places))
    return parts


def _is_joined(value: Value) -> bool:
    while isinstance(value, Reshape | Transpose):
        value = value.source
    return isinstance(value, Concat)
