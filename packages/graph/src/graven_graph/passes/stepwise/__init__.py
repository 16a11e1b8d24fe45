"""Runs recurrent layers, and the layers around them, step by step in one loop, so that no sequence is stored.

`clusters` decides which values join each loop, and `merging` writes that loop.
"""

from __future__ import annotations

from graven_graph.canonical import canonical
from graven_graph.compounds import Compound
from graven_graph.graph import Graph, State
from graven_graph.passes.dead_positions import skip_dead_positions
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.passes.splices import splice_padded_signals
from graven_graph.passes.stepwise.clusters import Cluster, in_order_of_building, is_sequential
from graven_graph.passes.stepwise.merging import merged_loop
from graven_graph.value import Value, named
from graven_node import map_children, post_order, replace

__all__ = ["run_step_by_step"]


def run_step_by_step(graph: Graph) -> Graph:
    """Importers give each layer all the steps of a sequence at once, which is faster but must be stored."""
    if not any(isinstance(part, Value) and is_sequential(part) for part in post_order(graph)):
        return graph
    # These two see less once the steps are in a loop.
    return _merged(_with_merged_bodies(splice_padded_signals(skip_dead_positions(graph))))


@graph_pass
def _with_merged_bodies(_: Graph) -> Rule:
    def rule(value: Value, _: Value) -> Value | None:
        if not isinstance(value, Compound):
            return None
        return map_children(value, lambda child: _merged(child) if isinstance(child, Graph) else child)

    return rule


def _merged(graph: Graph) -> Graph:
    done: dict[Value, Value] = {}
    for part in in_order_of_building(graph):
        if isinstance(part, Cluster):
            done.update(merged_loop(part, done))
            continue
        with named(part.name):
            new = map_children(part, lambda child: done.get(child, child))
            done[part] = new if new is part else canonical(new)
    states = tuple(State(state.current, state.initial, done[state.next]) for state in graph.states)
    return replace(graph, outputs=tuple(done[output] for output in graph.outputs), states=states)
