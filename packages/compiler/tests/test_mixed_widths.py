"""Microcontrollers' kernels for narrow weights, 16-bit activations and attention, in the interpreter."""

import os

import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.layer_types import sums
from testkit.graphs.mixed_widths import MixedWidthLayers
from testkit.graphs.random_layers import RandomLayers

TARGETS = ["cortex-m0plus", "cortex-m3", "cortex-m4", "riscv32"]
SEEDS = range(max(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100")) // 100, 1))

pytestmark = pytest.mark.fuzz


def check(layers, target, optimize=Optimize.SPEED):
    return assert_interprets_as_evaluated(
        layers.graph, layers.steps(), target, CompileOptions(optimize=optimize)
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("weight_bits", "of"), [(4, ir.INT8), (4, ir.INT16), (8, ir.INT16)])
@pytest.mark.parametrize("target", TARGETS)
def test_each_kind_of_layer(target, weight_bits, of, seed):
    layers = MixedWidthLayers([TARGETS.index(target), weight_bits, of.bits, seed], weight_bits)
    layers.add_each_kind(of)
    optimize = layers.pick(Optimize.SPEED, *Optimize)
    kernels = check(layers, target, optimize)
    assert "scalar_tile.convolution" in kernels
    assert optimize is Optimize.SIZE or "generic.convolution" not in kernels


@pytest.mark.parametrize("weights", ["float16", "bfloat16", "float8_e5m2", "int16", "int4", "int2"])
@pytest.mark.parametrize(
    ("target", "family"), [("cortex-m4", "scalar_tile"), ("cortex-m55", "inner_product")]
)
def test_float_layers_decode_cheap_weights_in_their_tiles(target, family, weights):
    layers = RandomLayers(0)
    layers.outputs += [
        sums(layers, [1, 1, 6, 3], "float32", (5, 1, 3, 3), weights),
        sums(layers, [1, 1, 1, 9], "float32", (11, 1, 1, 9), weights),
        sums(layers, [1, 2, 2, 5], "float32", (5, 3, 3, 1), weights, 5),
    ]
    kernels = assert_interprets_as_evaluated(layers.graph, layers.steps()[:1], target, None, helium_routine)
    assert {name.partition(".")[0] for name in kernels} == {family}


@pytest.mark.parametrize("weight_bits", [4, 8])
def test_sums_beyond_32_bits(weight_bits):
    layers = MixedWidthLayers(0, weight_bits)
    layers.add_long_sums(1)
    layers.add_long_sums(3)
    assert check(layers, "cortex-m4").count("scalar_tile.convolution") == 2


@pytest.mark.parametrize(
    ("shape", "optimize"),
    [((5, 1, 4), Optimize.SPEED), ((4, 8, 7), Optimize.SPEED), ((6, 67, 9), Optimize.RAM)],
)
def test_products_of_computed_matrices(shape, optimize):
    layers = MixedWidthLayers(shape, 8)
    layers.add_matrix_product(*shape)
    assert check(layers, "cortex-m4", optimize) == ["scalar_tile.matrix_product"]
