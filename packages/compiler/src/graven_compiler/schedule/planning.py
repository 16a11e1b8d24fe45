"""What all the schedules of one graph share: its layers in order, and each layer's plans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.selection import Choice, choose_kernel, kernels_for
from graven_compiler.options import Optimize
from graven_compiler.schedule.ordering import order_layers
from graven_compiler.schedule.parallel import worthwhile_tasks
from graven_compiler.schedule.streaming import StreamChooser
from graven_compiler.schedule.updates import with_updates_last
from graven_graph import Conv, Graph, Layer, Value, fuse, named, shared_weights

Peers: TypeAlias = Mapping[Value, list[Conv]]
"""For each convolution that shares its weights with others, all of them."""


class LayerPlanner:
    """Works each thing out once, however many schedules a search for a budget tries.

    `own_goals` has, by their roots, the layers to which a budget of flash gives another goal.
    """

    def __init__(self, goal: Goal, graph: Graph, own_goals: Mapping[Value, Goal], peers: Peers) -> None:
        self.goal, self._own_goals, self._kernels = goal, own_goals, kernels_for(goal)
        self._graph, self.peers = graph, peers
        self._bodies: dict[tuple[Value, ...], tuple[list[Layer], StreamChooser]] = {}
        self._problems: dict[Layer, Problem] = {}
        self._choices: dict[tuple[Layer, int | None], Choice] = {}

    def with_least_scratch(self) -> LayerPlanner:
        """A planner for `--optimize ram`. Layers that need short code to fit in flash keep it."""
        own_goals = {
            root: goal if goal.optimize is Optimize.SIZE else replace(goal, optimize=Optimize.RAM)
            for root, goal in self._own_goals.items()
        }
        return LayerPlanner(replace(self.goal, optimize=Optimize.RAM), self._graph, own_goals, self.peers)

    def body(self, results: tuple[Value, ...]) -> tuple[list[Layer], StreamChooser]:
        """The layers that store the results of a graph or a nested graph, and the ways to stream them."""
        if results not in self._bodies:
            external = set(results)
            layers = with_updates_last(order_layers(fuse(results), external), self._graph.states)
            self._bodies[results] = layers, StreamChooser(layers, external, self.goal.machine, self.choose)
        return self._bodies[results]

    def choose(self, layer: Layer, rows_per_call: int | None) -> Choice:
        if (layer, rows_per_call) not in self._choices:
            if layer not in self._problems:
                self._problems[layer] = Problem.of(layer, self.peers.get(layer.anchor, ()))
            problem = replace(self._problems[layer], rows_per_call=rows_per_call)
            goal = self._own_goals.get(layer.root, self.goal)
            problem = replace(problem, tasks=worthwhile_tasks(problem, goal))
            with named(layer.name):
                self._choices[layer, rows_per_call] = choose_kernel(problem, goal, self._kernels)
        return self._choices[layer, rows_per_call]


def peers_in(*graphs: Graph) -> Peers:
    peers: dict[Value, list[Conv]] = {}
    for group in shared_weights(*graphs):
        convs = [reading.reader for reading in group if isinstance(reading.reader, Conv)]
        if len(convs) > 1:
            peers |= dict.fromkeys(convs, convs)
    return peers
