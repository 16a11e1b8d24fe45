"""Rewrites the update of a state so that it can overwrite that state, and no copy of it is needed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graven_graph import ops
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph, State, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass, substituted
from graven_graph.primitives import Concat, Constant, Scatter, Shift, Slice, UncheckedScatter
from graven_graph.value import Value, named
from graven_node import replace

_FEWEST_HOPS = 8
"""A state grows by its newest positions only if that adds little to it."""


def update_states_in_place(graph: Graph, *, keeps_shapes: bool = False) -> Graph:
    if not graph.states:
        return graph
    graph = graph if keeps_shapes else _with_newest_positions(graph)
    currents = {storage_of(state.next): state.current for state in graph.states}

    def rule(value: Value, old: Value) -> Value | None:
        if old not in currents:
            return None
        if isinstance(value, Scatter) and value.can_fail and storage_of(value.source) is currents[old]:
            return _checked_first(value)
        if isinstance(value, Concat) and len(value.parts) == 2:
            kept, newest = value.parts
            if (
                isinstance(kept, Slice)
                and storage_of(kept.source) is currents[old]
                and _drops_first(kept, value)
            ):
                return Shift(kept.source, newest, value.axis)
        return None

    @graph_pass
    def update(_: Graph) -> Rule:
        return rule

    return update(graph)


def _checked_first(scatter: Scatter) -> Value:
    """A run that fails leaves the state as it was, so every index is checked before any row is written."""
    indices = scatter.indices
    zeros = ops.take(ops.full(scatter.shape[:1], 0, indices.dtype), indices)
    return UncheckedScatter(scatter.source, indices + zeros, scatter.updates, scatter.op)


def _drops_first(kept: Slice, join: Concat) -> bool:
    """Whether the slice is of a tensor like the join, without as many first positions as the join appends."""
    hop = join.parts[1].shape[join.axis]
    ranges = [range(hop if axis == join.axis else 0, stop) for axis, stop in enumerate(join.shape)]
    return kept.source.shape == join.shape and kept.ranges == ranges


def _with_newest_positions(graph: Graph) -> Graph:
    """Where a run appends to a state and then drops its start, the state holds the longer tensor."""
    uses = count_uses(graph.values(), graph.results)
    states, replacements = [], {}
    for state in graph.states:
        join = _appended_to(state, uses)
        if join is None:
            states.append(state)
            continue
        past, axis = join.parts[0], join.axis
        hop = join.shape[axis] - past.shape[axis]
        longer = ops.placeholder(state.current.name, join.shape, join.dtype)
        # The first positions are dropped before anything reads them.
        first = np.take(state.initial.data.reshape(past.shape), np.arange(-hop, past.shape[axis]), axis)
        with named(join.name):
            replacements[past] = ops.slice_axis(longer, axis, hop, None)
        states.append(State(longer, Constant(first, join.dtype, name=state.initial.name), join))
    return substituted(replace(graph, states=tuple(states)), replacements) if replacements else graph


def _appended_to(state: State, uses: Mapping[Value, int]) -> Concat | None:
    kept = storage_of(state.next)
    if not (isinstance(kept, Slice) and isinstance(join := kept.source, Concat) and len(join.parts) == 2):
        return None
    past, newest = join.parts
    is_only_reader = storage_of(past) is state.current and uses[past] == uses[state.current] == 1
    is_long = past.shape[join.axis] >= _FEWEST_HOPS * newest.shape[join.axis]
    return join if is_only_reader and is_long and _drops_first(kept, join) else None
