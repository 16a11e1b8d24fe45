import numpy as np

from graven_graph import Constant, Graph, ops, shared_weights
from graven_graph.passes import PIPELINE, tie_weights
from testkit.graphs.rewrites import constant

X = ops.placeholder("x", (4, 12), "float32")


def stored_matrices(graph):
    return {each.data.tobytes() for each in graph.values() if isinstance(each, Constant) and each.size > 100}


def test_an_autoencoder_and_a_gather_read_one_matrix():
    matrix = ops.cast(constant(12, 20, of="int8"), "float32") * constant(20)
    rows = ops.take(matrix, ops.cast(X[:, 0], "int32"))
    original = Graph((X,), (ops.maximum(X @ matrix, 0) @ ops.transpose(matrix), rows))
    tied = tie_weights(original)
    assert (len(stored_matrices(original)), len(stored_matrices(tied))) == (2, 1)
    inputs = [np.random.default_rng(0).integers(0, 12, X.shape)]
    for result, wanted in zip(tied.evaluate(inputs), original.evaluate(inputs), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_layers_of_one_orientation_keep_their_kernels():
    graph = Graph((X,), (X @ constant(12, 12) @ constant(12, 12),))
    assert tie_weights(graph) is graph


def test_equal_checksums_are_not_taken_for_equal_weights():
    matrix = constant(12, 12)
    assert not shared_weights(Graph((X,), (X @ matrix @ ops.flip(matrix, 0),)))


def test_scales_are_not_folded_into_shared_weights():
    graph = Graph((X,), tuple((X + seed) @ constant(12, 20) * constant(20, seed=seed) for seed in (1, 2)))
    for graph_pass in PIPELINE:
        graph = graph_pass(graph)
    assert len(stored_matrices(graph)) == 1
