"""Float convolutions whose narrow weights have a scale for each group, in the interpreter."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize
from graven_graph import Conv, Sweep, ops
from graven_runtime import dtype
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

SAME, ONE, DILATED = Sweep(3, 1, 1, 1, 1), Sweep(), Sweep(2, 1, 2, 1, 0)
KERNELS = {
    "portable": ("generic.convolution", "decoded_tiles.memory"),
    "x86-64-v3": ("outer_product.convolution",) * 2,
    "cortex-m4": ("scalar_tile.convolution",) * 2,
    "cortex-m55": ("inner_product.convolution",) * 2,
    "aarch64": ("outer_product.convolution",) * 2,
}
"""For one pixel, and for several."""
LAYERS = {
    "blocks, the last one short": ((1, 1, 1, 43), 16, (ONE, ONE), 1, (1, 1, 3), 16),
    "blocks of several pixels": ((1, 1, 5, 24), 8, (ONE, ONE), 1, (1, 1, 3), 8),
    "blocks of an odd length": ((1, 2, 2, 25), 4, (ONE, ONE), 1, (1, 1, 3), 11),
    "blocks of each tap": ((1, 3, 2, 19), 4, (Sweep(2), Sweep(2, before=1)), 1, (2, 2, 2), 12),
    "taps": ((1, 2, 3, 9), 4, (Sweep(2, after=1), SAME), 1, (2, 3, 1), 9),
    "overlapping windows": ((1, 3, 8, 8), 16, (Sweep(2), SAME), 1, (2, 3, 1), 8),
    "dilated taps": ((1, 3, 3, 8), 4, (Sweep(2), DILATED), 1, (2, 2, 1), 8),
    "groups of channels": ((1, 2, 2, 32), 8, (ONE, ONE), 2, (1, 1, 2), 8),
}


def scaled_layer(shape, outputs, sweeps, groups, counts, length, words="int4", scales="bfloat16", zeros=None):
    """The scales are small whole numbers, so sums are exact in any order."""
    layers, inputs = RandomLayers(0), shape[3] // groups
    low, high = ir.type_limits(dtype(words)) if "int" in words and zeros else (-8, 7)
    steps = layers.random.integers(low, high + 1, (outputs, sweeps[0].taps, sweeps[1].taps, inputs))
    narrow = (
        ops.constant(steps, words) if "int" in words else ops.cast(ops.constant(steps / 2, ir.FLOAT32), words)
    )
    factors = ops.cast(ops.constant(layers.numbers((outputs, *counts), ir.FLOAT32)), scales)
    spread = ops.repeat(ops.cast(factors, ir.FLOAT32), 3, length, inputs)
    unscaled = ops.cast(narrow, ir.FLOAT32)
    if zeros:
        points = ops.constant(layers.random.integers(low, high + 1, (outputs, *counts)), zeros)
        unscaled -= ops.repeat(ops.cast(points, ir.FLOAT32), 3, length, inputs)
    weights = unscaled * spread
    sums = ops.conv(layers.image(shape, ir.FLOAT32), weights, sweeps, groups=groups)
    layers.outputs.append(ops.maximum(sums + np.arange(outputs), -200))
    return layers


def kernels_of(layers, target, options=None):
    return assert_interprets_as_evaluated(layers.graph, layers.steps()[:1], target, options, helium_routine)


@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_group(name, target):
    layers = scaled_layer(*LAYERS[name])
    has_pixels = layers.outputs[0].size > layers.outputs[0].shape[3]
    assert kernels_of(layers, target) == [KERNELS[target][has_pixels]]


@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize("scales", ["float32", "float16"])
def test_bytes_in_blocks_as_files_have_them(scales, target):
    layers = scaled_layer((1, 1, 1, 20), 11, (ONE, ONE), 1, (1, 1, 2), 16, "int8", scales)
    assert kernels_of(layers, target) == [KERNELS[target][0]]


@pytest.mark.parametrize("target", [*KERNELS, "c -mcpu=cascadelake"])
@pytest.mark.parametrize(
    ("words", "zeros"),
    [("int4", "int4"), ("uint4", "uint4"), ("uint8", "uint8"), ("int8", "float32"), ("float4_e2m1fn", None)],
)
def test_zero_points_and_four_bit_floats(words, zeros, target):
    is_host = target not in ("portable", "cortex-m4", "cortex-m55")
    for name, otherwise in (
        ("blocks, the last one short", "generic.convolution"),
        ("blocks of each tap", "decoded_tiles.memory"),
    ):
        layers = scaled_layer(*LAYERS[name], words, zeros=zeros)
        assert kernels_of(layers, target) == ["outer_product.convolution" if is_host else otherwise]


@pytest.mark.parametrize("target", KERNELS)
def test_short_code(target):
    layers = scaled_layer(*LAYERS["blocks of each tap"])
    assert len(kernels_of(layers, target, CompileOptions(optimize=Optimize.SIZE))) == 1


@pytest.mark.parametrize("target", KERNELS)
def test_a_sum_that_is_taken_in_blocks(target):
    layers = scaled_layer((1, 1, 1, 1100), 4, (ONE, ONE), 1, (1, 1, 18), 64)
    assert kernels_of(layers, target) == [KERNELS[target][0]]


@pytest.mark.parametrize("target", KERNELS)
def test_layers_that_share_their_weights(target):
    layers = scaled_layer((1, 1, 5, 40), 8, (ONE, ONE), 1, (1, 1, 3), 16)
    (weights,) = (value.weights for value in layers.graph.values() if isinstance(value, Conv))
    layers.outputs.append(ops.conv(layers.image((1, 2, 3, 40), ir.FLOAT32), weights, (ONE, ONE)))
    assert kernels_of(layers, target) == [KERNELS[target][1]] * 2
