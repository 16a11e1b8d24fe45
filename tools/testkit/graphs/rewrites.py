"""Checks one graph pass against the graph that it should give."""

import numpy as np

from graven_graph import Graph, ops, print_graph


def constant(*shape, of="float32", seed=0):
    """Small integers, none of them zero, so that floats compute with them exactly."""
    random = np.random.default_rng([seed, *shape])
    return ops.constant(random.integers(1, 9, shape) * random.choice([-1, 1], shape), of)


def assert_rewrites(graph_pass, x, before, after):
    """The pass turns `before` into `after`, and all three compute the same. Each is a value or a tuple."""
    original, expected = (
        Graph((x,), each if isinstance(each, tuple) else (each,)) for each in (before, after)
    )
    rewritten = graph_pass(original)
    assert print_graph(rewritten) == print_graph(expected), print_graph(rewritten)
    inputs = [np.random.default_rng(0).integers(-128, 128, x.shape)]
    for graph in (rewritten, expected):
        for result, wanted in zip(graph.evaluate(inputs), original.evaluate(inputs), strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


def assert_leaves_alone(graph_pass, x, outputs):
    assert_rewrites(graph_pass, x, outputs, outputs)
