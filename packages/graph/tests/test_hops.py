"""Every plan for a streamed graph gives the results of the whole graph on the latest window."""

import os

import numpy as np
import pytest

from graven_graph import Graph, Model, Outline, Port, Shift, State, Sweep, named, ops
from graven_graph.hops import (
    Stream,
    Windows,
    better_hop,
    incremental_graph,
    layer_statuses,
    plans,
    stream_inputs,
)
from graven_graph.passes import choose_layouts, turn_sequences
from testkit.graphs.random_sequences import RandomSequence
from testkit.graphs.rewrites import constant

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "60"))


def streamed(graph, hop, axis=1):
    inputs, outputs = (
        tuple(Port(v.name, v.shape, v.dtype) for v in end) for end in (graph.inputs, graph.outputs)
    )
    return stream_inputs(Model(Outline(inputs, outputs, ()), graph, {}), [Stream("x", axis, hop)]).graph


def plans_for(graph, passes=(choose_layouts, turn_sequences)):
    windows = Windows.of(graph)
    whole = windows.opened(graph)
    for graph_pass in passes:
        whole = graph_pass(whole)
    return plans(whole, windows)


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_each_plan_gives_the_results_on_the_window(seed):
    maker = RandomSequence(seed)
    whole, (batch, length, channels) = maker.graph(), maker.x.shape
    hop = maker.pick(1, 1, 2, 2, 3, 4, 6, 12)
    plain = streamed(whole, hop)
    found = plans_for(plain, maker.pick((), (choose_layouts, turn_sequences)))
    graphs = {
        graph: {} for graph in (plain, *map(incremental_graph, dict.fromkeys([*found[:2], *found[-2:]])))
    }
    window = np.zeros(maker.x.shape, np.int32)
    for _ in range(2 * length // hop + 2):
        newest = maker.random.integers(-9, 10, (batch, hop, channels))
        window = np.concatenate([window[:, hop:], newest], 1)
        expected = whole.evaluate([window])
        for graph, memory in graphs.items():
            for got, wanted in zip(graph.evaluate([newest], memory), expected, strict=True):
                np.testing.assert_array_equal(
                    got, wanted[tuple(slice(-extent, None) for extent in got.shape)]
                )


def convolved(x, *sweeps):
    for number, sweep in enumerate(sweeps):
        with named(f"conv{number}"):
            x = ops.conv(x, constant(16, sweep.taps, x.shape[2], seed=number), [sweep])
    return x


def macs(graph):
    return sum(value.macs for value in graph.values())


X = ops.placeholder("x", (1, 64, 16), "float32")
POSITION = 16 * 16 * 3


@pytest.mark.parametrize("hop", [1, 2, 3])
def test_a_dilated_stack_computes_only_the_new_positions(hop):
    y = convolved(X, *(Sweep(3, 1, dilation, 2 * dilation) for dilation in (1, 2, 4, 16)))
    graph = incremental_graph(plans_for(streamed(Graph((X,), (y,)), hop))[0])
    assert macs(graph) == 4 * hop * POSITION
    assert graph.outputs[0].shape == (1, hop, 16)


def test_padded_edges_are_computed_again_and_less_state_takes_more_work():
    y = ops.reduce("add", convolved(X, *[Sweep(3, 1, 1, 1, 1)] * 3), [1])
    found = plans_for(streamed(Graph((X,), (y,)), 1))
    work = [macs(incremental_graph(plan)) // POSITION for plan in found]
    assert (work[0], work[-1]) == (3 + 5 + 7, 3 * 64)
    assert work == sorted(work)
    for plan in found:
        assert plan.state_bytes == sum(state.current.type.bytes for state in incremental_graph(plan).states)


@pytest.mark.parametrize(("hop", "positions", "better"), [(4, 1, None), (8, 2, None), (6, 2, 4), (1, 1, 4)])
def test_strides_decide_the_positions_of_an_output_and_the_better_hop(hop, positions, better):
    graph = streamed(Graph((X,), (convolved(X, Sweep(3, 2), Sweep(3, 2), Sweep(3)),)), hop)
    plan = plans_for(graph)[0]
    assert graph.outputs[0].shape == (1, positions, 16)
    assert better_hop(plan, graph.states[0].current) == better
    if hop == 6:
        assert [each.reason for each in layer_statuses(plan)][1:] == [
            "it advances by 3/2 positions in a hop",
            "it follows conv1, which advances by 3/2 positions in a hop",
        ]


def recurrence(x):
    rows = ops.move_axis(x, 1, 0)
    return ops.loop(
        lambda step, total: (ops.constant(True), *[total + ops.take(rows, step)] * 2), [rows[0]], 64
    )


@pytest.mark.parametrize(
    ("head", "shape"),
    [
        (lambda x: recurrence(x)[1], (2, 1, 16)),
        (lambda x: recurrence(x)[0], (1, 16)),
        (lambda x: ops.stack([x[:, step] + 1 for step in range(64)], 2), (1, 16, 2)),
        (lambda x: ops.softmax(x, 1), (1, 2, 16)),
        (lambda x: ops.reshape(x, (1, -1)), (1, 2 * 16)),
        (lambda x: ops.reshape(x, (1, -1)) @ constant(1024, 1024), (1, 1024)),
        (lambda x: ops.reshape(ops.transpose(x, (0, 2, 1)), (1, -1)), (1, 1024)),
        (lambda x: ops.transpose(x, (2, 1, 0)) @ constant(1, 5), (16, 2, 5)),
        (lambda x: ops.take(x, np.arange(192) // 3, 1), (1, 6, 16)),
    ],
)
def test_only_an_output_that_has_the_axis_is_cut(head, shape):
    assert streamed(Graph((X,), (head(X),)), 2).outputs[0].shape == shape


def test_a_shifted_state_that_starts_uneven_is_no_window():
    newest = ops.placeholder("newest", (1, 1, 16), "float32")
    shift = Shift(X, newest, 1)
    assert Windows.of(Graph((newest,), (shift,), states=(State(X, constant(*X.shape), shift),))) is None
