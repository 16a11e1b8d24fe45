"""Winograd layers in the interpreter, against NumPy's direct convolution."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, compile_graph
from graven_graph import Graph, Sweep, ops
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.mixed_widths import MixedWidthLayers
from testkit.graphs.random_layers import RandomLayers

WINOGRAD = "scalar_tile.winograd"
AMPLE = CompileOptions(flash_budget=1 << 24)
SAME, VALID = Sweep(3, before=1, after=1), Sweep(3)


def check(layers, target, options=AMPLE):
    return assert_interprets_as_evaluated(layers.graph, layers.steps()[:1], target, options)


def first_layer(graph, target="cortex-m4", options=AMPLE):
    return compile_graph(graph, "m", target, options).manifest["layers"][0]


@pytest.mark.parametrize(
    ("target", "shape", "channels", "rows", "columns"),
    [
        ("cortex-m4", (1, 4, 13, 14), 9, SAME, SAME),
        ("cortex-m4", (2, 4, 6, 23), 6, VALID, VALID),
        ("cortex-m4", (1, 2, 3, 16), 6, Sweep(3, before=4, after=3), Sweep(3, before=9, after=2)),
        ("cortex-m4", (1, 2, 4, 69), 4, SAME, SAME),
        ("cortex-m3", (1, 7, 11, 11), 21, Sweep(3, after=2), Sweep(3, before=2)),
        ("cortex-m3", (1, 2, 4, 35), 6, SAME, SAME),
    ],
)
def test_awkward_shapes(target, shape, channels, rows, columns):
    layers = RandomLayers([*shape, channels])
    layers.outputs.append(
        layers.integer_conv(layers.image(shape), (channels, 3, 3, shape[3]), [rows, columns], 1)
    )
    assert WINOGRAD in check(layers, target)


def test_a_residual_block_streams_in_pairs_of_rows():
    layers = RandomLayers(3)
    x = layers.integer_conv(layers.image([1, 23, 4, 2]), (12, 1, 1, 2), [Sweep(), Sweep()], 1)
    x = layers.addition(x, layers.integer_conv(x, (12, 3, 3, 12), [SAME, SAME], 1))
    layers.outputs.append(layers.integer_conv(x, (2, 1, 1, 12), [Sweep(), Sweep()], 1))
    whole = compile_graph(
        layers.graph, "m", "cortex-m4", CompileOptions(flash_budget=1 << 24, ram_budget=1 << 24)
    )
    options = CompileOptions(flash_budget=1 << 24, ram_budget=whole.manifest["workspace_bytes"] - 500)
    assert WINOGRAD in check(layers, "cortex-m4", options)


def plain_sums(weights):
    x = ops.placeholder("x", (1, 2, 4, weights.shape[3]), ir.INT8)
    return Graph((x,), (ops.conv(x, ops.constant(weights), [SAME, SAME], fill=-128, result=ir.INT32),))


def test_the_largest_sums_are_exact():
    """Each of these filters transforms to magnitudes that add up to 8,192, so 256 channels are too many."""
    graph = plain_sums(np.full((4, 3, 3, 255), -128, np.int8))
    steps = [[np.full(graph.inputs[0].shape, -128, np.int8)]]
    assert assert_interprets_as_evaluated(graph, steps, "cortex-m4", AMPLE) == [WINOGRAD]
    layer = first_layer(plain_sums(np.full((4, 3, 3, 256), -128, np.int8)))
    assert layer["missed"] == [{"kernel": WINOGRAD, "reason": "its transformed sums may not fit 32 bits"}]


def test_weights_that_transform_beyond_int16_are_declined():
    layer = first_layer(plain_sums(np.full((8, 3, 3, 8), 3700, np.int16)))
    assert layer["missed"] == [{"kernel": WINOGRAD, "reason": "its transformed weights are no int16"}]


def test_without_a_budget_the_layer_says_what_one_would_bring():
    layers = RandomLayers(0)
    graph = plain_sums(layers.numbers((32, 3, 3, 32), ir.INT8))
    usual, larger = first_layer(graph, options=CompileOptions()), first_layer(graph)
    assert (usual["kernel"], larger["kernel"]) == ("scalar_tile.convolution", WINOGRAD)
    (miss,) = usual["missed"]
    assert f"--flash-budget with room for {32 * 32 * (32 - 9)} more bytes" in miss["reason"]
    assert "RAM for 2304 bytes of scratch" in miss["reason"]


@pytest.mark.parametrize(("target", "depth"), [("cortex-m4", 3), ("cortex-m0plus", 32), ("cortex-m55", 32)])
def test_it_is_not_taken_where_it_would_be_slower(target, depth):
    layer = first_layer(plain_sums(RandomLayers(0).numbers((16, 3, 3, depth), ir.INT8)), target)
    assert layer["kernel"] != WINOGRAD
    assert not layer["missed"]


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4", "riscv32"])
def test_weights_of_four_bits(target):
    layers = MixedWidthLayers(list(target.encode()), weight_bits=4)
    layers.outputs.append(layers.integer_conv(layers.image([1, 2, 8, 21]), (10, 3, 3, 21), [SAME, SAME], 1))
    assert check(layers, target) == [WINOGRAD]
