"""Vector kernels off the int8 path, and selection, as compiled C."""

import numpy as np
import pytest

import graven
import graven_ir as ir
from graven_graph import Graph, ops
from graven_toolchain import BuildOptions
from testkit.graphs import layer_types
from testkit.graphs.compiled import assert_runs_as_evaluated
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT
from testkit.onnx.models import parse, save, session_of
from testkit.vector_builds import VECTOR_BUILDS

BUILDS = ("cortex-m55-gcc", "cortex-m55-clang", "x86-64-v3-gcc", "avx512-clang", "dotprod-gcc")


@pytest.mark.parametrize("name", BUILDS)
def test_each_vector_machine(name):
    (build,) = (each for each in VECTOR_BUILDS if each.name == f"{name}-unsigned")
    if not build.can_run_here:
        pytest.skip("this machine has no AVX-512")
    layers = RandomLayers(1)
    for add in layer_types.TUNED:
        add(layers)
    options = BuildOptions(compiler=build.options.compiler, flags=STRICT)
    assert_runs_as_evaluated(layers.graph, layers.steps(), build.target, build=options)


def test_selection_keeps_the_order_of_ties_zeros_and_nan():
    random, inputs, arrays, outputs = np.random.default_rng(0), [], [], []
    for of in ir.FLOAT32, ir.FLOAT64, ir.INT8, ir.UINT32, ir.INT32:
        special = (np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf) if of.is_float else ir.type_limits(of)
        arrays.append(random.choice(np.array([*special, *range(1, 9)], of.numpy), (7, 40)))
        inputs.append(ops.placeholder(f"x{len(inputs)}", (7, 40), of))
        for axis, descending, count in (1, True, 1), (1, True, 13), (1, False, 36), (0, False, None):
            outputs.append(ops.argsort(inputs[-1], axis, descending=descending, count=count))
    assert_runs_as_evaluated(Graph(tuple(inputs), tuple(outputs)), [arrays], build=BuildOptions(flags=STRICT))


@pytest.mark.parametrize("k", [3, 250])
def test_top_k_breaks_ties_as_onnxruntime_does_in_little_memory(k, tmp_path):
    text = f"(float[2,999] x) => (float[2,{k}] y, int64[2,{k}] at) <int64[1] k = {{{k}}}>"
    text += "{ y, at = TopK(x, k) }"
    model, x = parse(text), np.random.default_rng(k).integers(-20, 20, (2, 999)).astype(np.float32)
    artifact = graven.compile(save(model, tmp_path, "top.onnx"), "native")
    for actual, expected in zip(artifact.load()(x), session_of(model).run(None, {"x": x}), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert artifact.manifest["workspace_bytes"] <= 32 * k + 128
