"""Keeps a state that each run shifts along in a ring buffer, so that only what is new is written.

For a window of four rows and a hop of one, `d` takes the place of the row that has just left:

    shifted   | a b c d |        ring   | c d a b |   order 2 3 0 1

The readers gather the rows in their order. The place of the oldest row is a small state of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph, State
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Concat, Map, Reduce, Reshape, Slice, Transpose, UncheckedScatter
from graven_graph.value import Value, named
from graven_node import replace

_LONGEST = 1 << 15


class _Shift(NamedTuple):
    """`window` is the kept rows of a state and then the new ones. The state's next value is the window."""

    state: State
    window: Concat

    @property
    def length(self) -> int:
        return self.window.shape[self.window.axis]

    @property
    def hop(self) -> int:
        return self.window.parts[1].shape[self.window.axis]


def keep_states_in_rings(graph: Graph) -> Graph:
    readers: dict[Value, list[Value | None]] = defaultdict(list)
    for value in graph.values():
        for operand in dict.fromkeys(value.operands):
            readers[operand].append(value)
    for result in graph.results:
        readers[result].append(None)
    shifts: dict[Value, _Shift] = {
        shift.window: shift for state in graph.states if (shift := _shift_of(state, readers))
    }
    if not shifts:
        return graph
    orders: dict[tuple[int, int], tuple[State, Value]] = {}
    rings: list[State] = []

    def rule(value: Value, old: Value) -> Value | None:
        if old not in shifts:
            return None
        shift, axis = shifts[old], shifts[old].window.axis
        with named(old.name):
            if (shift.length, shift.hop) not in orders:
                orders[shift.length, shift.hop] = _order(shift.length, shift.hop)
            _, order = orders[shift.length, shift.hop]
            rings.append(_ring(shift, ops.move_axis(value.operands[1], axis, 0), order))
            return ops.move_axis(ops.take(rings[-1].next, order, checked=False), 0, axis)

    @graph_pass
    def read_from_rings(_: Graph) -> Rule:
        return rule

    others = tuple(state for state in graph.states if storage_of(state.next) not in shifts)
    graph = read_from_rings(replace(graph, states=others))
    return replace(graph, states=(*graph.states, *rings, *(place for place, _ in orders.values())))


def _shift_of(state: State, readers: Mapping[Value, list[Value | None]]) -> _Shift | None:
    """None unless one reduction reads the window. It gathers the rows for free, where others need a copy.

    Among the readers, None stands for an output or a state.
    """
    window = storage_of(state.next)
    if not (isinstance(window, Concat) and len(window.parts) == 2):
        return None
    shift, kept = _Shift(state, window), window.parts[0]
    if not (isinstance(kept, Slice) and storage_of(kept.source) is state.current):
        return None
    ranges = [range(shift.hop * (axis == window.axis), stop) for axis, stop in enumerate(window.shape)]
    if kept.source.shape != window.shape or kept.ranges != ranges or shift.length > _LONGEST:
        return None
    if any(
        len(readers[each]) > 1
        for each in (state.current, kept.source, kept, state.next)
        if each is not window
    ):
        return None
    others = list(readers[window])
    others.remove(None if state.next is window else state.next)
    while len(others) == 1 and isinstance(others[0], Map | Transpose | Reshape):
        others = readers[others[0]]
    return shift if len(others) == 1 and isinstance(others[0], Reduce) else None


def _order(length: int, hop: int) -> tuple[State, Value]:
    """The state that holds the place of the oldest row, and this run's places of all the rows."""

    def wrapped(place: Value) -> Value:
        return ops.where(place < length, place, place - length)

    oldest = ops.placeholder("ring_position", (1,), ir.UINT16)
    # The bound keeps every access inside the ring, even in a workspace that was never reset.
    moved = wrapped(ops.minimum(ops.cast(oldest, ir.INT32), length - 1) + hop)
    order = ops.cast(
        wrapped(moved + ops.cast(ops.constant(np.arange(length), ir.UINT16), ir.INT32)), ir.UINT16
    )
    return State(oldest, ops.constant([0], ir.UINT16), order[:1]), order


def _ring(shift: _Shift, new_rows: Value, order: Value) -> State:
    state, axis = shift.state, shift.window.axis
    first = np.moveaxis(state.initial.data.reshape(shift.window.shape), axis, 0)
    ring = ops.placeholder(state.current.name, first.shape, state.current.dtype)
    written = UncheckedScatter(ring, order[shift.length - shift.hop :], new_rows, None)
    return State(ring, replace(state.initial, data=np.ascontiguousarray(first)), written)
