"""The tuned microcontroller kernels on emulated boards, against NumPy and TFLite Micro."""

import os
from itertools import product

import numpy as np
import pytest

import graven
import graven_ir as ir
from graven_compiler import CompileOptions, Optimize
from graven_graph import Graph, Rounding, Sweep, centered, integer_conv, ops, rescale, saturate
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.mixed_widths import MixedWidthLayers
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT, assert_runs_exactly, chained_layers, separate_layers
from testkit.public_models import model_path
from testkit.tflite.references import run_tflm, varied_steps, with_inner_outputs


@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("cortex-m4", 70),
        ("cortex-m0plus", 21),
        ("cortex-m3", 21),
        ("cortex-m7", 7),
        ("cortex-m33", 7),
        ("riscv32", 21),
    ],
)
def test_random_layers(target, count):
    layers = assert_runs_exactly(separate_layers(list(target.encode()), count), target)["layers"]
    assert {"scalar_tile.convolution", "scalar_tile.depthwise"} <= {layer["kernel"] for layer in layers}


@pytest.mark.parametrize("weight_bits", [4, 8])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus", "cortex-m3", "riscv32"])
def test_mixed_widths(target, weight_bits):
    layers = MixedWidthLayers([weight_bits, *target.encode()], weight_bits)
    layers.add_each_kind(ir.INT16)
    layers.add_long_sums(1)
    layers.add_long_sums(3)
    if weight_bits == 4:
        layers.add_each_kind(ir.INT8)
    else:
        layers.add_matrix_product(9, 41, 71)
    assert_runs_exactly(layers, target)


@pytest.mark.parametrize(("target", "count"), [("cortex-m4", 14), ("cortex-m0plus", 7)])
def test_streamed_layers(target, count):
    manifest = assert_runs_exactly(
        chained_layers(count, count), target, CompileOptions(optimize=Optimize.RAM)
    )
    rings = [each for each in manifest["buffers"] if each["kind"] == "ring"]
    streamed = {
        manifest["layers"][index]["kernel"]
        for ring in rings
        for index in range(ring["first_layer"], ring["last_layer"] + 1)
    }
    assert len(rings) >= count
    assert {"scalar_tile.convolution", "scalar_tile.depthwise"} <= streamed


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus"])
def test_smallest_kernels(target):
    layers = separate_layers(2, 21)
    assert_runs_as_evaluated(
        layers.graph, layers.steps(), target, options=CompileOptions(optimize=Optimize.SIZE)
    )


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m3"])
def test_pooling(target):
    layers = RandomLayers(5)
    choices = [Sweep(2, 2), Sweep(3, 1), Sweep(3, 2, 1, 1, 1), Sweep(4, 3, 1, 0, 3), Sweep(2, 1, 2), Sweep()]
    choices.append(Sweep(5, 1, 1, 2, 2))
    for _ in range(24):
        x = layers.image(
            [layers.pick(1, 2), 5, layers.between(3, 8), layers.pick(3, 4, 9, 16)],
            layers.pick(ir.INT8, ir.INT8, ir.INT16),
        )
        pooled = layers.pool(x, [layers.pick(*choices), layers.pick(*choices)])
        layers.outputs.append(layers.pick(pooled, ops.clip(pooled, 3, None)))
    kernels = [layer["kernel"] for layer in assert_runs_exactly(layers, target)["layers"]]
    assert ("lanes.pooling" in kernels) == (target == "cortex-m4")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus"])
def test_large_ratios_and_ties(target):
    """Weights of one make every small sum occur, so that each tie does."""
    layers, x = RandomLayers(7), ops.placeholder("x", (1, 1, 256, 1), ir.INT8)
    ratios = [[0.5, 0.25, 0.375, 2.0**-5], [1.0, 0.75, 1e-12, 0.3], [3.0, 0.7, 1.5, 0.125], [0.5], [0.1875]]
    for scales, rounding in product(ratios, Rounding):
        total = ops.conv(x, ops.constant(np.ones((4, 1, 1, 1)), ir.INT8), [Sweep()] * 2)
        layers.outputs.append(saturate(rescale(total, scales, rounding) + 3, ir.INT8))
        layers.outputs.append(rescale(centered(x, 1) * np.array([1, 3, 2**23]), scales[0] / 4, rounding))
    graph = Graph((x,), tuple(layers.outputs))
    assert_runs_as_evaluated(graph, [[np.arange(-128, 128, dtype=np.int8).reshape(x.shape)]], target)


@pytest.mark.parametrize(("compiler", "abi"), [("gcc", "hard"), ("gcc", "soft"), ("clang", "softfp")])
def test_floats_round_to_integers(compiler, abi):
    halves = np.arange(-9, 10, dtype=np.float32) / 2
    edges = [np.inf, -np.inf, np.nan, 3e38, -3e38, 2.0**31, -(2.0**30), 32767.5, -32768.5]
    numbers = np.float32([*edges, *halves, *np.nextafter(halves, 9), *np.nextafter(halves, -9)])
    x = ops.placeholder("x", numbers.shape, ir.FLOAT32)
    graph = Graph((x,), tuple(ops.cast(ops.apply(op, x), ir.INT16) for op in ("rint", "round")))
    build = BuildOptions(compiler=compiler, flags=(f"-mfloat-abi={abi}", *STRICT))
    assert_runs_as_evaluated(graph, [[numbers]], "cortex-m4", build=build)


@pytest.mark.parametrize(("target", "optimize"), [("cortex-m4", "speed"), ("cortex-m0plus", "ram")])
def test_global_pooling_and_copies(target, optimize):
    layers = RandomLayers(8)
    for op, channels in [("add", 19), ("max", 8), ("add", 3), ("min", 12)]:
        weights = ops.constant(layers.numbers((channels, 1, 1, 2), ir.INT8))
        x = saturate(ops.conv(layers.image([1, 60, 17, 2]), weights, [Sweep()] * 2) >> 7, ir.INT8)
        layers.outputs.append(ops.reduce(op, ops.cast(x, ir.INT32) if op == "add" else x, (1, 2)))
    layers.outputs.append(ops.reduce("add", ops.cast(layers.image([2, 16, 9]), ir.INT32), [1]))
    parts = [layers.image([1, 3, 5, channels]) for channels in (4, 3, 48, 24)]
    layers.outputs += [ops.concat(parts, 3), parts[2][..., 1:9], parts[2][..., ::2], parts[3][..., ::-1]]
    layers.outputs.append(ops.pad(parts[0], [0, 1, 2, 0], [0, 0, 1, 4], 7))
    manifest = assert_runs_exactly(layers, target, CompileOptions(optimize=Optimize(optimize)))
    assert sum(layer["kernel"].endswith(".reduction") for layer in manifest["layers"]) == 5


def test_matrix_products_and_channel_tables():
    layers = RandomLayers(9)
    for rows, depth, columns, of in [(5, 7, 8, ir.INT8), (1, 3, 2, ir.INT8), (6, 4, 9, ir.FLOAT32)]:
        a, b = layers.image([2, rows, depth], of), ops.move_axis(layers.image([2, columns, depth], of), 1, 2)
        total = ops.matmul(a, b) if of.is_float else ops.matmul(centered(a, 5), centered(b, -9))
        layers.outputs.append(total if of.is_float else layers.quantized(total, 0.004, of))
    for channels, is_by_channel in [(8, True), (3, True), (3, False)]:
        weights = ops.constant(layers.numbers((channels, 1, 1, 2), ir.INT8))
        total = ops.conv(layers.image([1, 33, 34, 2]), weights, [Sweep()] * 2)
        x = saturate(rescale(total, 0.007, Rounding.TWICE), ir.INT8)
        gains = layers.numbers((channels,) if is_by_channel else (34, 1), ir.INT8).astype(np.int32)
        layers.outputs.append(saturate(rescale(centered(x, 4) * gains, 0.01, Rounding.TWICE), ir.INT8))
    gated = centered(layers.image([1, 30, 30, 5]), 3) * centered(layers.image([1, 1, 1, 5]), -128)
    layers.outputs.append(layers.quantized(gated, 0.0041, ir.INT8))
    manifest = assert_runs_exactly(layers, "cortex-m4")
    assert [layer["kernel"] for layer in manifest["layers"]].count("scalar_tile.matrix_product") == 3
    assert sum(each["name"].startswith("tables") for each in manifest["parameters"]) == 2


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus"])
def test_sums_at_the_ends_of_int32(target):
    layers, pointwise = RandomLayers(6), [Sweep(), Sweep()]
    for depth in (516, 517):
        weights = ops.constant(np.full((3, 1, 1, depth), -127), ir.INT8)
        layers.outputs.append(
            ops.conv(layers.image([1, 1, 2, depth], ir.INT16), weights, pointwise, result=ir.INT64)
        )
    for scale, rounding in product([0.4, 2.0**-24, 1.5 * 2.0**-31], [Rounding.TWICE, Rounding.ONCE]):
        weights = ops.constant(layers.numbers((4, 1, 1, 4), ir.INT8))
        bias = ops.constant([2**31 - 2**17, 2**17 - 2**31, 2**30, -(2**30)], ir.INT32)
        total = integer_conv(layers.image([1, 1, 5, 4]), 0, weights, 0, bias, pointwise)
        layers.outputs.append(saturate(rescale(total, scale, rounding) + 3, ir.INT8))
    lowest = [np.full_like(each, np.iinfo(each.dtype).min) for each in layers.steps()[0]]
    assert_runs_as_evaluated(layers.graph, [*layers.steps(), lowest], target)


@pytest.mark.parametrize(("compiler", "abi"), [("gcc", "hard"), ("gcc", "soft"), ("clang", "hard")])
def test_exp_and_sqrt_need_no_static_data(compiler, abi):
    edges = [0, -0.0, 1e-40, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.4, -103.9, -104.1, 3e38, -3e38]
    numbers = np.array([*edges, *np.linspace(-110, 95, 4001)], np.float32)
    x = ops.placeholder("x", numbers.shape, ir.FLOAT32)
    graph = Graph((x,), (ops.apply("exp", x), ops.apply("sqrt", x)))
    build = BuildOptions(compiler=compiler, flags=(f"-mfloat-abi={abi}", *STRICT))
    measured = harness_for(graph, "cortex-m4", build=build).measure([numbers])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            measured.step.outputs[0], np.exp(numbers, dtype=float).astype(np.float32), 2e-7, 2e-45
        )
        np.testing.assert_array_equal(measured.step.outputs[1], np.sqrt(numbers))
    if abi == "soft":
        # Without the FPU's instruction, the square root is the C library's, which sets `errno`.
        only_exp = Graph((x,), graph.outputs[:1])
        measured = harness_for(only_exp, "cortex-m4", build=build).measure([numbers])
    assert measured.static_bytes == 0


@pytest.mark.parametrize("round_", range(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", 0)) // 100 or 1))
def test_fuzz_layers(round_):
    random = RandomLayers(round_)
    target = random.pick("cortex-m4", "cortex-m4", "cortex-m0plus", "cortex-m3", "cortex-m55", "riscv32")
    options = CompileOptions(optimize=random.pick(*Optimize))
    layers = chained_layers(round_, 7) if round_ % 3 == 2 else separate_layers(round_, 21)
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, options=options)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "optimization", "abi"),
    [
        ("cortex-m4", "-O0", "hard"),
        ("cortex-m4", "-Os", "soft"),
        ("cortex-m4", "-O2", "softfp"),
        ("cortex-m7", "-Os", "softfp"),
        ("cortex-m33", "-O0", "soft"),
        ("cortex-m3", "-Os", "soft"),
        ("cortex-m0plus", "-O0", "soft"),
        ("cortex-m0plus", "-Os", "soft"),
    ],
)
def test_compilers_and_their_options(compiler, target, optimization, abi):
    layers = separate_layers(4, 7)
    build = BuildOptions(compiler=compiler, optimization=optimization, flags=(f"-mfloat-abi={abi}", *STRICT))
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=build)


@pytest.mark.parametrize(
    ("target", "optimize"), [("cortex-m4", "speed"), ("cortex-m4", "ram"), ("cortex-m55", "speed")]
)
@pytest.mark.parametrize("name", ["ad", "kws", "resnet", "vww"])
def test_mlperf_tiny_is_bit_exact(name, target, optimize, tmp_path):
    """The input of the last operator is an output too, since a softmax hides small errors."""
    model = with_inner_outputs(model_path(f"{name}_int8.tflite").read_bytes(), 1)
    (tmp_path / "model.tflite").write_bytes(model)
    steps = varied_steps(model, 5)
    results = graven.compile(tmp_path / "model.tflite", target, optimize=optimize).harness().run(steps)
    assert_agree([result.outputs for result in results], run_tflm(model, steps))
