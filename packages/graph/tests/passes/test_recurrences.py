import numpy as np

from graven_graph import Graph, Loop, MatMul, ops, print_graph
from graven_graph.passes import decode_weights_once
from testkit.graphs.rewrites import constant

STEPS, BATCH, DEPTH, CELLS = 6, 2, 3, 40
X = ops.placeholder("x", (STEPS, BATCH, DEPTH), "float32")


def recurrent(projected, weights):
    def step(time, hidden):
        hidden = ops.clip(ops.take(projected, time, checked=False) + hidden @ weights, -9, 9)
        return [ops.constant(True), hidden, hidden]

    return Graph((X,), tuple(ops.loop(step, [ops.full((BATCH, CELLS), 0, "float32")], STEPS)))


def loop_of(graph):
    return next(value for value in graph.values() if isinstance(value, Loop))


def assert_computes_the_same(rewritten, original):
    inputs = [np.random.default_rng(0).integers(-2, 3, X.shape)]
    for result, wanted in zip(rewritten.evaluate(inputs), original.evaluate(inputs), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_narrow_weights_are_decoded_ahead_of_the_loop_if_they_fit():
    weights = ops.cast(constant(CELLS, CELLS, of="int8"), "float32") * 0.5
    original = recurrent(X @ constant(DEPTH, CELLS), weights)
    decoded = decode_weights_once(original, weights.type.bytes)
    loop = loop_of(decoded)
    assert [type(value) for value in loop.body.values() if value.macs] == [MatMul]
    assert (loop.captured[-1].type.bytes, loop.captured[-1].constant_bytes) == (4 * CELLS**2, CELLS**2)
    assert_computes_the_same(decoded, original)
    assert print_graph(decode_weights_once(original, weights.type.bytes - 1)) == print_graph(original)
