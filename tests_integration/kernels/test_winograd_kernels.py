"""Winograd layers, built and run on the cores that have them."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, compile_graph
from graven_graph import Graph, Rounding, Sweep, integer_conv, ops, rescale, saturate
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT

AMPLE = CompileOptions(flash_budget=1 << 24)
SAME = Sweep(3, before=1, after=1)


@pytest.mark.parametrize(
    ("target", "compiler", "optimization"),
    [
        ("cortex-m4", "gcc", "-O0"),
        ("cortex-m33", "gcc", "-Os"),
        ("cortex-m3", "gcc", "-O2"),
        ("cortex-m4", "clang", "-O0"),
        ("cortex-m7", "clang", "-Os"),
        ("cortex-m4", "clang", "-O2"),
    ],
)
def test_cores_compilers_and_their_options(target, compiler, optimization):
    layers = RandomLayers(list(f"{target}{compiler}{optimization}".encode()))
    x = layers.image([1, 7, 11, 18])
    branch = layers.integer_conv(x, (18, 3, 3, 18), [SAME, SAME], 1)
    layers.outputs.append(layers.addition(x, branch))
    (layer, *_) = compile_graph(layers.graph, "model", target, AMPLE).manifest["layers"]
    assert layer["kernel"] == "scalar_tile.winograd"
    build = BuildOptions(compiler=compiler, optimization=optimization, flags=STRICT)
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, options=AMPLE, build=build)


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4"])
def test_cycles_fall_with_the_instructions(target):
    random, x = np.random.default_rng(0), ops.placeholder("x", (1, 2, 8, 24), ir.INT8)
    weights = ops.constant(random.integers(-127, 128, (24, 3, 3, 24)), ir.INT8)
    total = integer_conv(x, -128, weights, 0, None, [SAME, SAME])
    graph = Graph((x,), (saturate(rescale(total, 0.001, Rounding.TWICE), ir.INT8),))
    inputs = [random.integers(-128, 128, x.shape, np.int8)]
    direct, winograd = (
        harness_for(graph, target, options=each).profile(inputs).total for each in (None, AMPLE)
    )
    assert winograd.instructions < 0.55 * direct.instructions
    assert winograd.estimated_cycles < 0.6 * direct.estimated_cycles
