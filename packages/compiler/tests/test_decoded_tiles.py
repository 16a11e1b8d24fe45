"""Float convolutions whose narrow weights are decoded a tile at a time, in the interpreter."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions
from graven_graph import Sweep, ops
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

SAME, ONE = Sweep(3, 1, 1, 1, 1), Sweep()
KERNELS = {"portable": "decoded_tiles.memory", "x86-64-v3": "decoded_tiles.registers"}


def narrow_conv(layers, x, outputs, sweeps, groups=1):
    """The weights are small whole numbers, which a float of 8 bits holds exactly."""
    shape = outputs, sweeps[0].taps, sweeps[1].taps, x.shape[3] // groups
    weights = ops.cast(ops.constant(layers.numbers(shape, ir.FLOAT32)), "float8_e4m3fn")
    return ops.conv(x, ops.cast(weights, ir.FLOAT32), sweeps, groups=groups) + np.arange(outputs)


def kernels_of(layers, target, options=None):
    return assert_interprets_as_evaluated(layers.graph, layers.steps()[:1], target, options)


@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize(
    ("shape", "outputs", "sweeps"),
    [
        ((2, 5, 7, 9), 20, (ONE, ONE)),
        ((1, 9, 8, 2), 4, (Sweep(2, 2, 2, 1, 1), SAME)),
        ((1, 70, 1, 2), 4, (Sweep(3, 2, 1, 2, 0), ONE)),
    ],
    ids=["partial tiles and batches", "padded", "sequence"],
)
def test_a_dense_layer(target, shape, outputs, sweeps):
    layers = RandomLayers(0)
    layers.outputs.append(narrow_conv(layers, layers.image(shape, ir.FLOAT32), outputs, sweeps))
    assert kernels_of(layers, target) == [KERNELS[target]]


@pytest.mark.parametrize("groups", [2, 6])
def test_groups(groups):
    layers = RandomLayers(0)
    x = layers.image((1, 3, 3, 6), ir.FLOAT32)
    layers.outputs.append(narrow_conv(layers, x, 18, (SAME, ONE), groups))
    assert kernels_of(layers, "portable") == [KERNELS["portable"]]


def test_a_sum_that_is_taken_in_blocks():
    layers = RandomLayers(0)
    layers.outputs.append(narrow_conv(layers, layers.image((1, 2, 2, 1030), ir.FLOAT32), 1, (ONE, ONE)))
    assert kernels_of(layers, "portable") == [KERNELS["portable"]]


@pytest.mark.parametrize("target", KERNELS)
def test_a_stream_of_several_rows_in_each_call(target):
    layers = RandomLayers(0)
    hidden = narrow_conv(layers, layers.image((1, 101, 1, 4), ir.FLOAT32), 4, (SAME, ONE))
    layers.outputs.append(narrow_conv(layers, hidden, 4, (SAME, ONE)))
    options = CompileOptions(ram_budget=hidden.type.bytes)
    assert kernels_of(layers, target, options) == [KERNELS[target]] * 2
