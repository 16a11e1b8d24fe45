from collections import Counter

import numpy as np
import pytest

from graven_graph import (
    Conv,
    Graph,
    Rounding,
    Sweep,
    centered,
    fuse,
    integer_conv,
    named,
    ops,
    rescale,
    saturate,
)
from graven_graph.passes import PIPELINE
from graven_ir import INT8
from graven_node import from_json, structural_equal, to_json

RANDOM = np.random.default_rng(0)
SAME = [Sweep(3, 1, 1, 1, 1)] * 2


def optimized(x, *outputs):
    """The graph after every pass, checked against the graph before them."""
    graph = original = Graph((x,), outputs)
    for graph_pass in PIPELINE:
        graph = graph_pass(graph)
    data = RANDOM.integers(-9, 9, x.shape)
    for result, expected in zip(graph.evaluate([data]), original.evaluate([data]), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5 * abs(expected).max(), strict=True)
    assert structural_equal(from_json(to_json(graph)), graph)
    return graph


def kinds(graph):
    return Counter(type(value).__name__ for value in graph.values())


def floats(*shape):
    return ops.constant(RANDOM.normal(size=shape), "float32")


def channels_first_conv(x, outputs, sweeps=SAME):
    return ops.move_axis(ops.conv(ops.move_axis(x, 1, -1), floats(outputs, 3, 3, x.shape[1]), sweeps), -1, 1)


def int8_conv(x, weights, groups=1, sweeps=SAME, bias=0):
    bias = ops.constant(bias, "int32")
    total = integer_conv(x, -3, ops.constant(weights, INT8), 0, bias, sweeps, groups=groups)
    return saturate(rescale(total, RANDOM.uniform(0.01, 0.02, len(weights)), Rounding.TWICE) - 3, INT8)


def weights(*shape):
    return RANDOM.integers(1, 9, shape) * RANDOM.choice([-1, 1], shape)


def test_a_channels_first_network_transposes_only_its_input():
    x = ops.placeholder("x", (1, 3, 8, 8), "float32")
    first = ops.maximum((channels_first_conv(x, 4) + floats(4, 1, 1)) * floats(4, 1, 1) - floats(4, 1, 1), 0)
    second = channels_first_conv(ops.pad(first, [0, 0, 1, 1], [0, 0, 1, 1]), 4, [Sweep(3)] * 2) + first
    joined = ops.concat([second * ops.mean(second, [2, 3]), first[:, :2]], 1)
    found = kinds(optimized(x, ops.reshape(joined, (1, -1)) @ floats(384, 5)))
    # What is left of the maps: a bias, the ReLU, the residual sum, the mean's division and the gate.
    assert (found["Transpose"], found["Pad"], found["Map"]) == (1, 0, 5)


def test_dead_channels_go_from_every_layer_that_feeds_them():
    x = ops.placeholder("x", (1, 5, 5, 3), INT8)
    last, middle = weights(2, 3, 3, 16), weights(16, 3, 3, 12)
    last[..., 7:] = 0
    middle[:8, :, :, 4:] = 0
    depthwise = int8_conv(int8_conv(x, weights(12, 3, 3, 3)), weights(12, 3, 3, 1), groups=12)
    graph = optimized(x, int8_conv(int8_conv(depthwise, middle), last))
    assert [value.shape[3] for value in graph.values() if isinstance(value, Conv)] == [4, 4, 8, 2]


@pytest.mark.parametrize(("sweep", "channels"), [(Sweep(3), 4), (SAME[0], 12)])
def test_a_constant_channel_is_folded_only_where_no_padding_follows(sweep, channels):
    x, first = ops.placeholder("x", (1, 7, 7, 3), INT8), weights(12, 3, 3, 3)
    first[3:] = 0
    depthwise = int8_conv(int8_conv(x, first, bias=900), weights(12, 3, 3, 1), 12, [Sweep(3)] * 2, bias=700)
    graph = optimized(x, int8_conv(depthwise, weights(2, 3, 3, 12), sweeps=[sweep] * 2))
    assert [value.shape[3] for value in graph.values() if isinstance(value, Conv)] == [channels, channels, 2]


def test_channels_that_an_output_shows_are_kept():
    x = ops.placeholder("x", (1, 5, 5, 3), INT8)
    inner = int8_conv(x, weights(8, 3, 3, 3))
    graph = optimized(x, int8_conv(inner, np.zeros((2, 3, 3, 8))), inner)
    assert graph.outputs[1].shape[3] == 8


def test_a_residual_sum_joins_the_later_convolution_and_only_int8_is_stored():
    x = ops.placeholder("x", (1, 5, 5, 4), INT8)
    branches = []
    for name in ("shortcut", "main"):
        with named(name):
            branches.append(ops.cast(int8_conv(x, weights(4, 3, 3, 4)), "int32") + 3)
    layers = fuse(optimized(x, saturate(branches[0] + branches[1], INT8)).results)
    assert [(layer.name, layer.root.dtype) for layer in layers] == [("shortcut", INT8), ("main", INT8)]
    assert layers[1].reads == {x: False, layers[0].root: True}


def test_a_long_chain_needs_no_recursion():
    x = value = ops.placeholder("x", (2,), "float32")
    for _ in range(3000):
        value = ops.apply("tanh", value)
    assert sum(len(layer.inner) + 1 for layer in fuse(optimized(x, value).results)) == 3000


def test_casts_that_cancel_across_a_reshape_leave_their_source_as_it_is():
    x = ops.placeholder("x", (4, 6), "int32")
    order = ops.argsort(ops.transpose(ops.scan("add", x, 0)))
    found = kinds(optimized(x, ops.cast(ops.reshape(ops.cast(order, "int64"), (3, 8)), "int32")))
    assert found["Map"] == 0


def test_channels_that_constant_indices_pick_are_kept():
    x, unread = ops.placeholder("x", (9,), INT8), weights(2, 3, 3, 8)
    unread[..., 4:] = 0
    optimized(x, int8_conv(ops.take(x, RANDOM.integers(0, 9, (1, 3, 3, 8))), unread))


def test_a_long_computation_on_narrow_constants_is_cut_into_layers():
    x = ops.placeholder("x", (32, 32), "float32")
    value = ops.cast(ops.constant(weights(32, 32), INT8), "float32")
    for _ in range(500):
        value = value + 1
    assert max(len(layer.inner) for layer in fuse(optimized(x, x * value).results)) <= 128


def test_the_tables_of_a_layer_are_named_after_it():
    x = ops.placeholder("x", (1, 5, 5, 4), INT8)
    with named("conv1"):
        y = int8_conv(x, weights(4, 3, 3, 4))
    assert "conv1/multiplier" in {value.name for value in optimized(x, y).values()}


def test_a_function_of_one_byte_becomes_one_table():
    x = ops.placeholder("x", (1, 8, 8, 5), INT8)
    gate = ops.lookup(ops.constant(RANDOM.integers(-128, 128, 256), INT8), x)
    swish = saturate(rescale(centered(x, 3) * centered(gate, -128), 0.03, Rounding.TWICE), INT8)
    assert kinds(optimized(x, swish))["Gather"] == 1
    assert kinds(optimized(x, swish))["Map"] == 2
    # The gate is stored for its other reader, so the product has two operands.
    assert kinds(optimized(x, swish, gate))["Map"] > 2


@pytest.mark.parametrize(("taps", "before", "extent"), [(2, 0, 10), (3, 0, 11), (4, 1, 10), (1, 0, 9)])
def test_a_transposed_convolution_stores_no_sums(taps, before, extent):
    x = ops.placeholder("x", (1, 5, 5, 3), INT8)
    weights = ops.constant(RANDOM.integers(-9, 9, (4, taps, taps, 3)), INT8)
    total = ops.conv_transpose(x, weights, [Sweep(taps, 2, 1, before)] * 2, [extent] * 2, zero_point=-7)
    y = saturate(rescale(total + np.arange(4), [0.1, 0.2, 0.3, 0.05], Rounding.TWICE) + 2, INT8)
    assert {layer.root.dtype for layer in fuse(optimized(x, y).outputs)} == {INT8}
