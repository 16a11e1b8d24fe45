"""Keeps a state that each run shifts along in a ring buffer, so that only what is new is written.

For a window of four rows and a hop of one, `d` takes the place of the row that has just left:

    shifted   | a b c d |        ring   | c d a b |   order 2 3 0 1

A reduction gathers the rows in their order as it reads them. Attention takes them as they lie, and puts its
scores in order instead. Any other reader would need a copy, so its state stays as it is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph, State
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.positions import Dependence, dependence_of
from graven_graph.primitives import Map, MatMul, Reduce, Reshape, Shift, Transpose
from graven_graph.value import Value
from graven_node import replace
from graven_runtime import DataType

Readers: TypeAlias = Mapping[Value, list[Value | None]]
"""None stands for an output or a state."""

_SUMMED_AXES = (2, 1)
"""Of the operands of a matrix product."""
_SHRINKAGE = 4
"""A tensor that is this many times smaller than the ring is put in order."""


class _Route(NamedTuple):
    """How a value reads the rows of a ring as they lie."""

    window: Shift
    position: int
    """Of the operand that has them. Any other operand is read in order."""
    dependence: Dependence[Value] | None
    """Along the axis of its own that follows them. None for a matrix product that sums over them."""


def place_type(length: int) -> DataType:
    return ir.UINT16 if length <= 1 << 16 else ir.INT32


def turning_places(length: int, hop: int, positions: Sequence[int]) -> State:
    """A state whose next value has the places of some positions in a ring that gains `hop` in each run."""
    of = place_type(length)
    places = ops.placeholder("ring_places", (len(positions),), of)
    # The bounds keep every access inside the ring, even in a workspace that was never reset.
    moved = ops.clip(ops.cast(places, ir.INT32), None if of == ir.UINT16 else 0, length - 1) + hop
    return State(places, ops.constant(np.asarray(positions), of), _wrapped(moved, length))


def _wrapped(places: Value, length: int) -> Value:
    return ops.cast(ops.where(places < length, places, places - length), place_type(length))


def keep_states_in_rings(graph: Graph) -> Graph:
    readers: dict[Value, list[Value | None]] = defaultdict(list)
    for value in graph.values():
        for operand in dict.fromkeys(value.operands):
            readers[operand].append(value)
    for result in graph.results:
        readers[result].append(None)
    rings = _Rings()
    for state in graph.states:
        rings.consider(state, readers)
    if not rings.shifted:
        return graph

    @graph_pass
    def read_from_rings(_: Graph) -> Rule:
        return rings.rewritten

    others = tuple(state for state in graph.states if storage_of(state.next) not in rings.shifted)
    graph = read_from_rings(replace(graph, states=others))
    return replace(graph, states=(*graph.states, *rings.states))


class _Rings:
    def __init__(self) -> None:
        self.shifted: dict[Value, State] = {}
        self.states: list[State] = []
        self._routes: dict[Value, _Route] = {}
        self._as_they_lie: dict[Value, Value] = {}
        self._order = cache(self._new_order)

    def consider(self, state: State, readers: Readers) -> None:
        window = storage_of(state.next)
        if not (isinstance(window, Shift) and storage_of(window.source) is state.current):
            return
        if any(
            len(readers[each]) > 1
            for each in (state.current, window.source, state.next)
            if each is not window
        ):
            return
        own = list(readers[window])
        own.remove(None if state.next is window else state.next)
        routes = {} if _is_only_reduced(own, readers) else _routes(window, own, readers)
        if routes is not None and routes.keys().isdisjoint(self._routes):
            self.shifted[window] = state
            self._routes |= routes

    def rewritten(self, value: Value, old: Value) -> Value | None:
        if old in self.shifted and isinstance(value, Shift):
            return self._ring(value, old)
        if old not in self._routes:
            return None
        window, position, dependence = self._routes[old]
        length, operands = window.shape[window.axis], list(value.operands)
        operands[position] = self._as_they_lie[old.operands[position]]
        if dependence is None:
            other, rows = 1 - position, self._order(length, length - window.hop)
            operands[other] = ops.take(operands[other], rows, _SUMMED_AXES[other], checked=False)
            return replace(value, left=operands[0], right=operands[1])
        turned = dependence.part(range(length), lambda at, _: operands[at], operands.__getitem__)
        self._as_they_lie[old] = turned
        return ops.take(turned, self._order(length, window.hop), dependence.axis, checked=False)

    def _ring(self, window: Shift, old: Value) -> Value:
        """For a reduction, each position's elements lie together. Products keep the model's layout."""
        state, axis, length = self.shifted[old], window.axis, window.shape[window.axis]
        place = axis if any(route.window is old for route in self._routes.values()) else 0
        first = np.moveaxis(state.initial.data.reshape(window.shape), axis, place)
        ring, order = (
            ops.placeholder(state.current.name, first.shape, window.dtype),
            self._order(length, window.hop),
        )
        written = ops.overwrite(
            ring, order[length - window.hop :], ops.move_axis(window.newest, axis, place), place
        )
        self.states.append(State(ring, replace(state.initial, data=np.ascontiguousarray(first)), written))
        if place == axis:
            self._as_they_lie[old] = written
        return ops.move_axis(ops.take(written, order, place, checked=False), place, axis)

    def _new_order(self, length: int, hop: int) -> Value:
        """The place of each position or, given the length less the hop, the position at each place."""
        first = turning_places(length, hop, [0])
        self.states.append(first)
        positions = ops.constant(np.arange(length), place_type(length))
        return _wrapped(ops.cast(first.next, ir.INT32) + ops.cast(positions, ir.INT32), length)


def _is_only_reduced(own: list[Value | None], readers: Readers) -> bool:
    while len(own) == 1 and isinstance(own[0], Map | Transpose | Reshape):
        own = readers[own[0]]
    return len(own) == 1 and isinstance(own[0], Reduce)


def _routes(window: Shift, own: list[Value | None], readers: Readers) -> dict[Value, _Route] | None:
    """The ways from a ring to small tensors, or to products that sum over it. None if one is missing."""
    routes: dict[Value, _Route] = {}
    pending: list[tuple[Value, int, Value | None]] = [(window, window.axis, reader) for reader in own]
    while pending:
        source, axis, reader = pending.pop()
        if reader is None or reader in routes or reader.operands.count(source) > 1:
            return None
        position = reader.operands.index(source)
        if isinstance(reader, MatMul) and axis == _SUMMED_AXES[position]:
            routes[reader] = _Route(window, position, None)
            continue
        dependence = _in_step(reader, position, axis)
        if dependence is None:
            return None
        routes[reader] = _Route(window, position, dependence)
        if reader.size * _SHRINKAGE > window.size:
            pending += [(reader, dependence.axis, each) for each in readers[reader]]
    return routes or None


def _in_step(reader: Value, position: int, axis: int) -> Dependence[Value] | None:
    """Of the reader's axis that follows this operand's index by index, and no other operand."""
    length = reader.operands[position].shape[axis]
    for own in (each for each, extent in enumerate(reader.shape) if extent == length):
        dependence = dependence_of(reader, own)
        if dependence and dependence.axes == {position: axis} and dependence.moves_nothing:
            return dependence
    return None
