"""Runs a tensor graph as compiled C, and compares that with its NumPy evaluation."""

import numpy as np

from graven import Artifact
from graven_compiler import compile_graph
from graven_graph import Graph
from graven_target import Target


def harness_for(graph, target="portable", *, options=None, build=None):
    return Artifact(compile_graph(graph, "model", target, options), Target.parse(target)).harness(build)


def side_by_side(graphs):
    """One graph that computes several independent ones, so that one build serves them all."""
    inputs = tuple(each for graph in graphs for each in graph.inputs)
    return Graph(inputs, tuple(each for graph in graphs for each in graph.outputs))


def assert_runs_as_evaluated(graph, steps, target="portable", *, options=None, build=None):
    """Every output of every step is equal, with inputs and outputs at odd addresses."""
    results = harness_for(graph, target, options=options, build=build).run(steps, odd_addresses=True)
    memory = {}
    for inputs, result in zip(steps, results, strict=True):
        assert result.status == 0
        for value, actual, expected in zip(
            graph.outputs, result.outputs, graph.evaluate(inputs, memory), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, repr(value), strict=True)
