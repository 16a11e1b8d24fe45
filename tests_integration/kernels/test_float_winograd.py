"""Winograd's kernel for floats, against exact sums, and against the error of the direct kernel."""

import numpy as np
import pytest

import graven
import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Sweep, ops
from graven_toolchain import BuildOptions
from testkit.command_line import write_onnx
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT

WINOGRAD = "outer_product.winograd"
SAME = Sweep(3, before=1, after=1)


def kernels(graph, target="x86-64-v3", **options):
    return [
        each["kernel"]
        for each in compile_graph(graph, "m", target, CompileOptions(**options)).manifest["layers"]
    ]


def one_layer(weights, side=12, sweep=SAME):
    x = ops.placeholder("x", (1, side, side, weights.shape[3]), ir.FLOAT32)
    return Graph((x,), (ops.conv(x, ops.constant(weights), [sweep, sweep]),))


def exact_sums(x, weights):
    padded = np.pad(x[0].astype(np.float64), [(1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    with np.errstate(invalid="ignore"):
        return np.einsum("yxcij,oijc->yxo", windows, weights.astype(np.float64))[None]


@pytest.mark.parametrize(
    ("target", "threads"), [("native", 3), ("x86-64-v3", None), ("aarch64", None), ("wasm32", None)]
)
def test_whole_numbers_give_exact_sums_at_odd_sizes(target, threads):
    layers = RandomLayers(0)
    for shape, outputs, sweeps in (
        ([2, 13, 15, 37], 46, [SAME, Sweep(3, before=2)]),
        ([1, 6, 151, 24], 32, [Sweep(3), SAME]),
        ([1, 9, 8, 150], 100, [SAME, Sweep(3, after=3)]),
    ):
        weights = ops.constant(layers.numbers([outputs, 3, 3, shape[3]], ir.FLOAT32))
        total = ops.conv(layers.image(shape, ir.FLOAT32), weights, sweeps)
        layers.outputs.append(ops.maximum(total + layers.image(total.shape, ir.FLOAT32), -99))
    assert set(kernels(layers.graph, target)) == {WINOGRAD}
    options, build = CompileOptions(threads=threads), BuildOptions(flags=STRICT)
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, options=options, build=build)


@pytest.mark.parametrize("depth", [16, 128, 512])
def test_the_error_is_within_twice_that_of_direct_sums(depth):
    random = np.random.default_rng(depth)
    # Trained filters are smooth, which is the harder case.
    weights = (random.normal(size=(32, 3, 3, depth)) + random.normal(size=(32, 1, 1, depth))).astype(
        np.float32
    )
    graph, noise = one_layer(weights), random.normal(size=(1, 12, 12, depth)).astype(np.float32)
    steps, errors = [[noise], [np.maximum(noise, 0)], [noise + 5], [np.exp(2 * noise)]], []
    for optimize, kernel in (Optimize.SPEED, WINOGRAD), (Optimize.RAM, "outer_product.convolution"):
        assert kernels(graph, "native", optimize=optimize) == [kernel]
        results = harness_for(graph, "native", options=CompileOptions(optimize=optimize)).run(steps)
        pairs = zip(results, steps, strict=True)
        errors.append([np.linalg.norm(each.outputs[0] - exact_sums(x, weights)) for each, (x,) in pairs])
    assert np.all(np.divide(*errors) < 2), errors


def test_infinities_and_nan_spread_as_in_direct_sums():
    random = np.random.default_rng(0)
    weights = random.normal(size=(32, 3, 3, 16)).astype(np.float32) / 64
    # Zero times infinity is NaN, at any tap.
    weights[16:, :, :, :4] *= random.random((16, 3, 3, 4)) < 0.6
    graph, x = one_layer(weights), random.normal(size=(1, 12, 12, 16)).astype(np.float32)
    x[0, 0, 0, 3], x[0, 5, 6, 0], x[0, 6, 7, 9], x[0, 10, 1, 2] = np.inf, -np.inf, np.inf, np.nan
    x[0, 2, 9:11, 5] = 3e38
    assert kernels(graph, "native") == [WINOGRAD]
    ((found,),) = (each.outputs for each in harness_for(graph, "native").run([[x]]))
    expected = exact_sums(x, weights)
    assert np.isinf(expected).any()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_layers_that_would_lose_by_it_keep_the_direct_kernel():
    dense = np.random.default_rng(0).normal(size=(32, 3, 3, 32)).astype(np.float32)
    corners = dense * np.float32([[1, 0, 0], [0, 0, 0], [0, 0, 0]])[..., None]
    (layer,) = compile_graph(one_layer(corners), "m", "x86-64-v3").manifest["layers"]
    assert "rounding error" in layer["missed"][0]["reason"]
    assert WINOGRAD not in kernels(one_layer(dense, side=1))
    assert WINOGRAD not in kernels(one_layer(dense, sweep=Sweep(3, stride=2)))


def test_a_budget_of_flash_buys_it_only_if_there_is_room():
    graph = one_layer(np.random.default_rng(0).normal(size=(128, 3, 3, 128)).astype(np.float32))
    assert kernels(graph, flash_budget=2 << 20) == [WINOGRAD]
    assert kernels(graph, flash_budget=800 << 10) == ["outer_product.convolution"]


def test_shared_weights_are_stored_once():
    weights = ops.constant(np.random.default_rng(0).normal(size=(32, 3, 3, 32)).astype(np.float32))
    large, small = (ops.placeholder("x", (1, side, side, 32), ir.FLOAT32) for side in (16, 3))
    for sweep, places in (SAME, 16), (Sweep(3, 2, before=1, after=1), 9):
        outputs = ops.conv(large, weights, [SAME, SAME]), ops.conv(small, weights, [sweep, sweep])
        manifest = compile_graph(Graph((large, small), outputs), "m", "x86-64-v3").manifest
        assert manifest["parameter_bytes"] == places * 32 * 32 * 4


def test_updatable_code_makes_no_choice_by_the_weights(tmp_path):
    text = "(float[1, 32, 12, 12] x) => (float[1, 32, 10, 10] y) { y = Conv(x, w) }"
    path = write_onnx(
        tmp_path / "m.onnx", text, w=np.random.default_rng(0).random((32, 32, 3, 3), np.float32) - 0.5
    )
    for updatable in False, True:
        layers = graven.compile(path, "x86-64-v3", storage="blob", updatable=updatable).manifest["layers"]
        assert (WINOGRAD in [each["kernel"] for each in layers]) != updatable
