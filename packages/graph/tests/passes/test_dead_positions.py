import os

import numpy as np
import pytest

from graven_graph import Conv, Graph, PartialGather, Sweep, ops
from graven_graph.passes import skip_dead_positions
from testkit.graphs.random_sequences import RandomSequence
from testkit.graphs.rewrites import assert_leaves_alone, constant


def assert_computes_the_same(graph):
    shorter = skip_dead_positions(graph)
    inputs = [np.random.default_rng(0).integers(-4, 5, graph.inputs[0].shape)]
    for got, wanted in zip(shorter.evaluate(inputs), graph.evaluate(inputs), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return [value.shape[1:3] for value in shorter.values() if isinstance(value, Conv)]


def test_a_dilated_stack_computes_what_its_last_position_reads():
    y = x = ops.placeholder("x", (1, 64, 2), "int32")
    for dilation in (1, 2, 4):
        y = y + ops.conv(y, constant(2, 3, 2, of="int32"), [Sweep(3, 1, dilation, 2 * dilation)])
    # Positions 51, 53, ... 63, then 55, 59 and 63, and then 63.
    assert assert_computes_the_same(Graph((x,), (y[:, -1],))) == [(1, 7), (1, 3), (1, 1)]


def test_a_crop_shortens_both_axes_of_an_image():
    y = x = ops.placeholder("x", (1, 16, 16, 2), "int32")
    for _ in range(2):
        y = ops.conv(y, constant(2, 3, 3, 2, of="int32"), [Sweep(3, 1, 1, 1, 1)] * 2)
    assert assert_computes_the_same(Graph((x,), (y[:, :4, 6:9],))) == [(5, 5), (4, 3)]


def test_what_another_reader_needs_whole_is_left_alone():
    x = ops.placeholder("x", (1, 8, 1, 2), "float32")
    y = ops.conv(x, constant(2, 3, 1, 2), [Sweep(3), Sweep()])
    assert_leaves_alone(skip_dead_positions, x, (y[:, -1:], y + 1))
    assert_leaves_alone(skip_dead_positions, x, (y + 1)[..., :1])


def test_a_gather_of_counted_indices_keeps_its_zeros():
    x = ops.placeholder("x", (8,), "int32")
    rows = PartialGather(ops.constant(np.arange(1, 9), "int32"), x % 8, 0, True, ops.constant(5, "int32"))
    assert_computes_the_same(Graph((x,), (rows[3:7],)))


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "60"))))
def test_random_sequences_give_the_same_results(seed):
    maker = RandomSequence(seed)
    graph = maker.graph()
    cropped = (y[:, maker.between(0, y.shape[1] - 1) :: maker.pick(1, 2, 5)] for y in graph.outputs)
    assert_computes_the_same(Graph(graph.inputs, tuple(cropped)))
