"""Kernels off the int8 path, and selection, as compiled C."""

import numpy as np
import pytest

import graven
import graven_ir as ir
from graven_compiler import compile_graph
from graven_graph import Graph, ops
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.graphs import layer_types
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT, assert_runs_exactly
from testkit.onnx.models import parse, save, session_of
from testkit.tflite.builder import Builder
from testkit.tflite.compiled import run_compiled
from testkit.tflite.references import run_tflm
from testkit.vector_builds import ARMV7_GCC, builds_named

M55 = "cortex-m55"
BUILDS = (
    *("cortex-m55-gcc", "cortex-m55-clang", "x86-64-v3-gcc", "avx512-clang", "dotprod-gcc"),
    *("armv7-gcc", "riscv64-clang", "wasm32-clang"),
)


@pytest.mark.parametrize("build", builds_named(*(f"{name}-unsigned" for name in BUILDS)), ids=str)
def test_each_vector_machine(build):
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


@pytest.mark.parametrize(("target", "compiler"), [(M55, "gcc"), (M55, "clang"), ("armv7-neon", ARMV7_GCC)])
def test_floats_that_flush_subnormals_at_other_special_values(target, compiler):
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 2.5, 3e9, -3e9, 100]
    numbers = np.float32([*special, *np.linspace(-30, 30, 56), *np.geomspace(1e-6, 1, 12)])
    x, y = (ops.placeholder(name, numbers.shape, ir.FLOAT32) for name in "xy")
    exact = [x < y, x <= 0.5, x.ne(y), ops.where(x >= y, x, 1), ops.maximum(x, y), ops.minimum(x, 2), x / y]
    exact += [ops.apply(name, x) for name in ("rint", "round", "floor", "ceil", "sqrt", "isnan")]
    exact += [ops.cast(x, of) for of in (ir.INT32, ir.INT8, ir.BOOL)] + [ops.reduce("max", y, 0)]
    functions = [ops.apply(name, x) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid")]
    graph, inputs = Graph((x, y), (*exact, *functions)), [numbers, np.roll(numbers, 3)]
    assert {each["kernel"][:5] for each in compile_graph(graph, "model", target).manifest["layers"]} == {
        "lanes"
    }
    (result,) = harness_for(graph, target, build=BuildOptions(compiler=compiler, flags=STRICT)).run([inputs])
    for number, (actual, expected) in enumerate(zip(result.outputs, graph.evaluate(inputs), strict=True)):
        tolerance = 0 if number < len(exact) else 6e-7
        np.testing.assert_allclose(actual, expected, tolerance, err_msg=repr(graph.outputs[number]))


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_scalar_floats_with_an_fpu(flags):
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 2.5, 3e9, -3e9, 32767.5, -32500, 1e-40]
    random = np.random.default_rng(0)
    numbers = np.float32([*special, *random.normal(0, 2, 2000), *np.geomspace(1e-9, 90, 2000)])
    x = ops.placeholder("x", numbers.shape, ir.FLOAT32)
    rounded = [ops.apply(name, x) + zero for name in ("rint", "round") for zero in (-334, 32767)]
    exact = [ops.cast(each, ir.INT16) for each in rounded]
    functions = [ops.apply(name, x) for name in ("expm1", "log", "log1p", "tanh", "erf")]
    graph = Graph((x,), (*exact, *functions))
    (result,) = harness_for(graph, "cortex-m4", build=BuildOptions(flags=(*STRICT, *flags))).run([[numbers]])
    for number, (actual, expected) in enumerate(zip(result.outputs, graph.evaluate([numbers]), strict=True)):
        relative, absolute = (0, 0) if number < len(exact) else (4e-7, 3e-45)
        np.testing.assert_allclose(actual, expected, relative, absolute, err_msg=repr(graph.outputs[number]))


@pytest.mark.parametrize("target", ["cortex-m4", M55])
def test_a_product_of_computed_matrices_beyond_32_bits(target):
    layers = RandomLayers(0)
    left, right = layers.image([2, 5, 37], ir.INT16), layers.image([2, 37, 3], ir.INT16)
    layers.outputs.append(ops.matmul(left, right, result=ir.INT64))
    (layer,) = assert_runs_exactly(layers, target)["layers"]
    assert layer["kernel"] == "scalar_tile.matrix_product"


@pytest.mark.parametrize(("target", "depth"), [(M55, 37), ("native", 511), ("native", 512), ("wasm32", 6)])
def test_16_bit_matrix_products_keep_their_bits_in_vectors(target, depth, tmp_path):
    builder = Builder(0)
    a, b = builder.input((2, 5, depth), "int16", 1e-4, 0), builder.input((2, depth, 19), "int16", 1e-4, 0)
    # The first ratio of scales is too large for 32 bits, and the last saturates no sum.
    scales = (3e-6, 1e-5, 7e-4, 0.17)
    content = builder.finish(
        *(
            builder.op("BATCH_MATMUL", a, b, out=builder.tensor((2, 5, 19), "int16", each, 0))
            for each in scales
        )
    )
    random = np.random.default_rng(0)
    steps = [[random.integers(-most, most, x.shape, np.int16) for x in (a, b)] for most in (32767, 900)]
    steps += [
        [np.full(a.shape, -32768, np.int16), np.full(b.shape, end, np.int16)] for end in (-32768, 32767)
    ]
    assert_agree(run_compiled(content, steps, tmp_path, target), run_tflm(content, steps))
