"""The Helium kernels on an emulated Cortex-M55, against NumPy."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Rounding, Sweep, centered, integer_conv, ops, rescale, saturate
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT, assert_runs_exactly, chained_layers, separate_layers

M55 = "cortex-m55"
STILL, SAME, HALVING = Sweep(), Sweep(3, before=1, after=1), Sweep(2, 2)

# Each is past one limit of the kernels: (input, filters, rows, columns, groups).
LARGE_CONVOLUTIONS = {
    "several strips": ((1, 2, 77, 16), 18, SAME, SAME, 1),
    "several blocks, far apart": ((1, 1, 7, 20), 135, STILL, STILL, 1),
    "a looped window": ((1, 3, 5, 37), 6, SAME, SAME, 1),
    "a looped copy": ((1, 2, 4, 144), 5, SAME, Sweep(2, 1, 2, 1, 0), 1),
    "steps past an immediate": ((1, 1, 7, 2100), 3, STILL, Sweep(1, 2), 1),
    "one pixel, several blocks": ((1, 1, 1, 301), 601, STILL, STILL, 1),
    "read in place with taps": ((2, 3, 21, 7), 9, Sweep(1, 2), Sweep(5, 2), 1),
    "down a column": ((2, 50, 1, 6), 8, Sweep(5, 2, 1, 3, 1), STILL, 1),
    "depthwise strips": ((1, 3, 83, 9), 9, SAME, Sweep(3, 2, 1, 0, 1), 9),
    "depthwise, far apart": ((1, 3, 4, 134), 134, SAME, SAME, 134),
    "depthwise 7x7": ((1, 8, 30, 6), 6, Sweep(7, 1, 1, 3, 3), Sweep(7, 1, 1, 3, 3), 6),
    "depthwise and dilated": ((1, 5, 40, 5), 5, Sweep(5, 1, 2, 4, 4), Sweep(5, 1, 3, 6, 6), 5),
    "depthwise down a column": ((1, 60, 1, 8), 8, Sweep(21, 1, 1, 20, 0), STILL, 8),
    "too large for planes": ((1, 1, 90, 4), 4, STILL, Sweep(70), 4),
}


def kernels_of(manifest):
    return {layer["kernel"] for layer in manifest["layers"]}


def add_convolution(layers, shape, filters, rows, columns, groups, of=ir.INT8):
    weights = (filters, rows.taps, columns.taps, shape[3] // groups)
    convolve = layers.float_conv if of.is_float else layers.integer_conv
    layers.outputs.append(convolve(layers.image(shape, of), weights, [rows, columns], groups))


def add_pooling_and_maps(layers):
    cases = (
        (3, ir.INT8, ir.INT8),
        (10, ir.INT16, ir.UINT16),
        (16, ir.INT8, ir.INT32),
        (37, ir.UINT8, ir.UINT8),
    )
    for depth, of, table in cases:
        x = layers.image([2, 5, 7, depth], of)
        gated = ops.cast(x, ir.INT32) * centered(layers.image([2, 1, 1, depth]), 3)
        y = centered(layers.image([2, 5, 7, 1]), 7) + layers.numbers([depth], ir.INT8).astype(np.int32)
        layers.outputs += [
            ops.window("max", x, [HALVING, Sweep(3, 2, 1, 1, 1)]),
            ops.clip(ops.window("min", x, [Sweep(2, 1, 2), HALVING]), 5, None),
            ops.reduce("max", x, [1, 2]),
            ops.reduce("max", x, [3]),
            ops.reduce("add", gated, [3]),
            saturate(ops.reduce("add", ops.cast(x, ir.INT32), [0, 2]) / 7, ir.INT16),
            layers.quantized(gated, 2.0 ** -(of.bits - 1), ir.INT8),
            ops.cast(ops.where(y < 0, rescale(y, 0.3, Rounding.TWICE), y * 5), of),
            ops.lookup(ops.constant(layers.numbers([256], table)), layers.image([3, depth])),
        ]


def test_random_layers():
    kernels = kernels_of(assert_runs_exactly(separate_layers(55, 35), M55))
    assert {"inner_product.convolution", "inner_product.depthwise", "lanes.elementwise"} <= kernels


@pytest.mark.parametrize(("optimize", "stride"), [(Optimize.SPEED, 1), (Optimize.RAM, 2), (Optimize.SIZE, 3)])
def test_layers_past_each_limit(optimize, stride):
    layers = RandomLayers(list(optimize.encode()))
    for case in list(LARGE_CONVOLUTIONS.values())[::stride]:
        add_convolution(layers, *case)
    for case in ("several strips", "a looped window", "read in place with taps")[::stride]:
        add_convolution(layers, *LARGE_CONVOLUTIONS[case], ir.INT16)
    for case in list(LARGE_CONVOLUTIONS.values())[:8:stride]:
        add_convolution(layers, *case, ir.FLOAT32)
    manifest = assert_runs_exactly(layers, M55, CompileOptions(optimize=optimize))
    # Helium has no form for floats with few outputs.
    missed = [
        layer for layer in manifest["layers"] if not layer["kernel"].startswith(("inner_product.", "lanes."))
    ]
    assert {layer["missed"][0]["reason"] for layer in missed} <= {
        "a group has fewer than 4 outputs",
        "its window is too large to unroll",
    }


def test_weights_that_a_zero_point_widens():
    layers = RandomLayers(3)
    for depth, of in (3, ir.INT8), (13, ir.INT8), (45, ir.INT8), (170, ir.INT8), (21, ir.INT16):
        weights = ops.constant(layers.numbers([6, 1, 1, depth], ir.UINT8))
        x = layers.image([1, 2, 4, depth], of)
        layers.outputs.append(integer_conv(x, 0, weights, 77, None, [STILL, STILL]))
    assert kernels_of(assert_runs_exactly(layers, M55)) == {"inner_product.convolution"}


def test_pooling_and_maps():
    layers = RandomLayers(1)
    add_pooling_and_maps(layers)
    kernels = kernels_of(assert_runs_exactly(layers, M55))
    assert {
        "lanes.pooling",
        "lanes.reduction",
        "lanes.elementwise",
    } <= kernels


def test_streamed_layers():
    layers = chained_layers(55, 7)
    for depth in (7, 20):
        x = layers.integer_conv(layers.image([1, 120, 12, 3]), (depth, 3, 3, 3), [SAME, SAME], 1)
        x = layers.addition(x, layers.integer_conv(x, (depth, 3, 3, 1), [SAME, SAME], depth))
        x = ops.window("max", x, [Sweep(3, 2, 1, 1, 1), HALVING])
        layers.outputs += [ops.reduce("add", ops.cast(x, ir.INT32), [1, 2])]
    manifest = assert_runs_exactly(layers, M55, CompileOptions(optimize=Optimize.RAM))
    streamed = {
        manifest["layers"][index]["kernel"]
        for ring in manifest["buffers"]
        for index in range(ring["first_layer"], ring["last_layer"] + 1)
        if ring["kind"] == "ring"
    }
    assert {
        "inner_product.convolution",
        "inner_product.depthwise",
        "lanes.pooling",
        "lanes.reduction",
    } <= streamed


def test_a_float_activation_keeps_nan_and_infinity():
    x = ops.placeholder("x", (1, 1, 6, 1), ir.FLOAT32)
    total = ops.conv(x, ops.constant(np.float32([1, -1, 2, 3, -3]).reshape(5, 1, 1, 1)), [STILL, STILL])
    scaled = ops.conv(x, ops.constant(np.float32([1, -1, 2, 4]).reshape(4, 1, 1, 1)), [STILL, STILL])
    graph = Graph((x,), (ops.clip(total, -1, 6), ops.clip(scaled + x, 0, None)))
    assert kernels_of(compile_graph(graph, "model", M55).manifest) == {"inner_product.convolution"}
    assert_runs_as_evaluated(
        graph, [[np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.5, -7]).reshape(x.shape)]], M55
    )


def test_every_rounding_at_ties_and_extremes():
    """Multipliers and numbers with few set bits make ties common. Lanes differ in their shifts."""
    random = np.random.default_rng(0)

    def sparse(shape):
        return (random.integers(-8, 8, shape) << random.integers(0, 32, shape)).astype(np.int32)

    numbers = np.concatenate([sparse((300, 64)), sparse((100, 64)) - 1, sparse((50, 64)) + sparse((50, 64))])
    multipliers = np.where(np.arange(64) % 4, sparse(64), random.integers(0, 2**31, 64)) & (2**31 - 1)
    x, multiplier = ops.placeholder("x", numbers.shape, ir.INT32), ops.constant(multipliers, ir.INT32)
    shifts = [0, 1, 31, *(ops.constant(np.maximum(np.arange(64) // 2, least), ir.INT32) for least in (0, 1))]
    outputs = [ops.apply(each.value, x, multiplier, shift) for each in Rounding for shift in shifts]
    outputs += [ops.apply("rounding_shift", x, shift) for shift in shifts[1:]]
    outputs += [saturate(rescale(x, [2.0**-29], Rounding.TWICE) + 3, ir.INT8, low) for low in (2, 3, None)]
    graph = Graph((x,), tuple(outputs))
    assert "lanes.elementwise" in kernels_of(compile_graph(graph, "model", M55).manifest)
    assert_runs_as_evaluated(graph, [[numbers]], M55)


@pytest.mark.parametrize(
    ("compiler", "optimization", "abi", "language"),
    [
        ("gcc", "-O0", "hard", "c"),
        ("gcc", "-Os", "softfp", "c++"),
        ("gcc", "-O2", "softfp", "c"),
        ("clang", "-O0", "softfp", "c"),
        ("clang", "-Os", "hard", "c"),
        ("clang", "-O2", "hard", "c++"),
    ],
)
def test_compilers_and_their_options(compiler, optimization, abi, language):
    layers = RandomLayers(2)
    for case in ("several strips", "a looped window", "one pixel, several blocks", "depthwise 7x7"):
        add_convolution(layers, *LARGE_CONVOLUTIONS[case])
    for of in ir.INT16, ir.FLOAT32:
        add_convolution(layers, *LARGE_CONVOLUTIONS["read in place with taps"], of)
    add_pooling_and_maps(layers)
    flags = (f"-mfloat-abi={abi}", *STRICT)
    build = BuildOptions(compiler=compiler, optimization=optimization, flags=flags, language=language)
    assert_runs_as_evaluated(layers.graph, layers.steps(), M55, build=build)


def test_a_core_without_floating_point():
    layers = separate_layers(3, 7)
    assert "inner_product.convolution" in kernels_of(assert_runs_exactly(layers, "c -mcpu=cortex-m55+nofp"))


def test_a_plain_copy_stays_in_vectors():
    x = ops.placeholder("x", (16 * 101 + 3,), ir.INT8)
    data = RandomLayers(0).numbers(x.shape, x.dtype)
    measured = harness_for(Graph((x,), (x[3:],)), M55).measure([data])
    np.testing.assert_array_equal(measured.step.outputs[0], data[3:])
    # A load, a store and the loop's own instructions for each vector.
    assert measured.instructions < 5 * 101
