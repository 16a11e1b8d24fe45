"""The frame of a pass: one walk that rebuilds each value after its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import TypeAlias

from graven_graph.canonical import canonical
from graven_graph.graph import Graph, State
from graven_graph.value import Value, named
from graven_node import Node, map_children, replace

Pass: TypeAlias = Callable[[Graph], Graph]
Rule: TypeAlias = Callable[[Value, Value], Value | None]
"""Takes a value with rewritten operands, and the value that it was. Gives a replacement, or None."""


def graph_pass(make_rule: Callable[[Graph], Rule]) -> Pass:
    """Makes a pass of a function that studies a graph and returns a rule. It reaches nested graphs too."""

    @wraps(make_rule)
    def run(graph: Graph) -> Graph:
        rule = make_rule(graph)
        done: dict[Node, Value] = {}
        for old in graph.values():
            with named(old.name):
                new = map_children(
                    old, lambda child: run(child) if isinstance(child, Graph) else done.get(child, child)
                )
                new = new if new is old else canonical(new)
                replacement = rule(new, old)
            done[old] = new if replacement is None else replacement
        states = tuple(State(state.current, state.initial, done[state.next]) for state in graph.states)
        return replace(graph, outputs=tuple(done[output] for output in graph.outputs), states=states)

    return run


def substituted(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """The graph with its results computed from the replacements."""

    @graph_pass
    def substitute(_: Graph) -> Rule:
        return lambda _, old: replacements.get(old)

    return substitute(graph)
