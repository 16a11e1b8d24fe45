import numpy as np
import pytest

from graven_graph import Concat, Graph, Scatter, Shift, State, fuse, ops
from graven_graph.passes import keep_states_in_rings, update_states_in_place
from testkit.graphs.rewrites import constant


def filter_over_time(read, shape=(3, 5), axis=1, hop=1):
    """A state of that shape, stored flat and not uniform at first, which gains `hop` positions in a run."""
    x = ops.placeholder("x", (*shape[:axis], hop, *shape[axis + 1 :]), "int32")
    state = ops.placeholder("history", (int(np.prod(shape)),), "int32")
    window = ops.concat([ops.slice_axis(ops.reshape(state, shape), axis, hop, None), x], axis)
    states = (State(state, constant(state.size, of="int32"), ops.reshape(window, state.shape)),)
    return Graph((x,), read(window, state), states=states)


def weighted_sum(window, _):
    return (ops.reduce("add", window * constant(*window.shape, of="int32"), range(window.rank)),)


@pytest.mark.parametrize(("shape", "axis", "hop"), [((3, 5), 1, 1), ((5, 3), 0, 2), ((2, 4, 3), 1, 3)])
def test_a_shifted_state_becomes_a_ring(shape, axis, hop):
    shifted = filter_over_time(weighted_sum, shape, axis, hop)
    assert_becomes_a_ring(shifted)


@pytest.mark.parametrize("hop", [1, 3])
def test_attention_reads_a_ring_as_it_lies(hop):
    def attended(window, _):
        scores = constant(2, 1, 8, of="int32") @ ops.transpose(window, (0, 2, 1))
        return ((scores + constant(7, of="int32")) % 11 @ window,)

    in_ring = assert_becomes_a_ring(filter_over_time(attended, (2, 7, 8), 1, hop))
    assert (
        max(layer.root.size for layer in fuse(in_ring.results) if not isinstance(layer.root, Scatter)) <= 16
    )


def test_scores_that_go_straight_into_the_values_are_put_in_order_once():
    """Linear attention, with keys and values in one ring and in two."""

    def attended(keys, values):
        return (constant(2, 1, 8, of="int32") @ ops.transpose(keys, (0, 2, 1)) @ values,)

    assert_becomes_a_ring(filter_over_time(lambda window, _: attended(window, window), (2, 7, 8)))
    keys, values = (filter_over_time(lambda window, _: (window,), (2, 7, 8)) for _ in range(2))
    outputs = attended(*keys.outputs, *values.outputs)
    assert_becomes_a_ring(Graph(keys.inputs + values.inputs, outputs, states=keys.states + values.states))


def assert_becomes_a_ring(shifted):
    in_ring = keep_states_in_rings(update_states_in_place(shifted))
    assert not any(isinstance(value, Concat | Shift) for value in in_ring.values())
    random, memories = np.random.default_rng(0), ({}, {})
    for _ in range(12):
        inputs = [random.integers(-99, 99, each.shape) for each in shifted.inputs]
        np.testing.assert_array_equal(*map(Graph.evaluate, (in_ring, shifted), [inputs] * 2, memories))
    return in_ring


@pytest.mark.parametrize(
    "read",
    [
        lambda window, _: (window,),
        lambda window, _: (window + 1,),
        lambda window, state: (*weighted_sum(window, state), state + 1),
        lambda window, state: (*weighted_sum(window, state), window + 1),
    ],
)
def test_a_state_that_is_needed_in_order_is_left_alone(read):
    graph = update_states_in_place(filter_over_time(read))
    assert keep_states_in_rings(graph) is graph
