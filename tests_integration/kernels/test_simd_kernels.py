"""The vector kernels of hosts against NumPy's evaluation of the graph, on seeded layers of awkward shapes."""

import os
from dataclasses import replace

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Rounding, Sweep, integer_conv, ops, rescale, saturate
from graven_target import Target
from graven_toolchain import BuildOptions, runs_on_host
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import WIDTHS, RandomLayers
from testkit.graphs.tuned_layers import KINDS, STRICT, chained_layers
from testkit.vector_builds import ARMV7_GCC

DOT_PRODUCT = "c -mcpu=cortex-a76"
BUILDS = {
    "native": ("native", BuildOptions(flags=STRICT, language="c++")),
    "native, sanitized": ("native", BuildOptions(flags=STRICT, sanitize=True, optimization="-O0")),
    "avx2, clang": ("x86-64-v3", BuildOptions(flags=STRICT, compiler="clang")),
    "avx-vnni": ("c -mcpu=alderlake", BuildOptions(flags=STRICT)),
    "neon": ("aarch64", BuildOptions(flags=STRICT)),
    "neon with dot product": (DOT_PRODUCT, BuildOptions(flags=STRICT)),
    "32-bit neon": ("armv7-neon", BuildOptions(flags=STRICT, compiler=ARMV7_GCC)),
    "risc-v, integers": ("riscv32-vector", BuildOptions(flags=STRICT)),
    "webassembly": ("wasm32", BuildOptions(flags=STRICT)),
}
ROUNDS = max(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "0")) // 500, 1)


class HostLayers(RandomLayers):
    """Adds widths of several vectors, and the layers of transformers."""

    def of(self):
        return self.pick(ir.INT8, ir.INT8, ir.FLOAT32, ir.FLOAT32, self.pick(ir.UINT8, ir.INT16))

    def space(self):
        return [self.pick(1, 1, 2), *self.pick(*[[self.between(1, 11), self.between(1, 19)]] * 3, [1, 1])]

    def any_width(self, kind):
        return self.layer(kind, self.image([*self.space(), self.pick(*WIDTHS)], self.of()))

    def wide(self, x, channels):
        sweeps = self.pick([Sweep()] * 2, [Sweep(3, 1, 1, 1, 1)] * 2)
        shape = (channels, sweeps[0].taps, sweeps[1].taps, x.shape[3])
        return (self.float_conv if x.dtype.is_float else self.integer_conv)(x, shape, sweeps, 1)

    def few_outputs(self):
        """One pixel, or an image."""
        space, most = self.pick(([1, 1, 1], 32), (self.space(), 3))
        x = self.image([*space, self.between(64, 150)], ir.FLOAT32)
        sweeps = [Sweep(), Sweep()] if most > 3 else [self.sweep(extent) for extent in space[1:]]
        shape = (self.between(1, most), sweeps[0].taps, sweeps[1].taps, x.shape[3])
        return ops.maximum(ops.conv(x, ops.constant(self.numbers(shape, x.dtype)), sweeps), -50)

    def in_place(self):
        """The sum overwrites one of its terms, so a pixel or channel that was computed twice would show."""
        x = self.image([*self.space(), 5], self.pick(ir.INT8, ir.FLOAT32))
        channels = self.pick(*WIDTHS[3:])
        first, second = self.wide(x, channels), self.wide(x, channels)
        return (first + second if x.dtype.is_float else self.addition(first, second))[..., ::-1]

    def matrix_product(self):
        of, (rows, depth, columns) = self.pick(ir.FLOAT32, ir.INT8), (self.pick(*WIDTHS) for _ in range(3))
        plain, transposed = [2, depth, columns], [2, columns, depth]
        right = self.image(self.pick(plain, transposed), of)
        right = right if list(right.shape) == plain else ops.transpose(right, [0, 2, 1])
        return ops.matmul(self.image([2, rows, depth], of), right) * 2


def host_layers(seed) -> HostLayers:
    layers = HostLayers(seed)
    layers.outputs += map(layers.any_width, KINDS * 2)
    for _ in range(3):
        layers.outputs.append(
            layers.wide(layers.image([*layers.space(), 6], layers.of()), layers.between(20, 140))
        )
        layers.outputs += [
            layers.in_place(),
            layers.matrix_product(),
            layers.reduction(),
            layers.movement(),
            layers.few_outputs(),
        ]
    return layers


def kernels_of(graph, target, options=None):
    return {layer["kernel"] for layer in compile_graph(graph, "model", target, options).manifest["layers"]}


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("name", BUILDS)
def test_fuzz_separate_layers(name, turn):
    target, build = BUILDS[name]
    if name == "avx-vnni" and not runs_on_host(Target.parse(target)):
        pytest.skip("this processor lacks AVX-VNNI, and QEMU does not emulate it")
    layers = host_layers([list(BUILDS).index(name), turn])
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=build)


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize(
    "name", ["native, sanitized", "avx2, clang", "neon with dot product", "risc-v, integers"]
)
def test_fuzz_streamed_layers(name, turn):
    target, build = BUILDS[name]
    layers, options = (
        chained_layers([list(BUILDS).index(name), turn], 4),
        CompileOptions(optimize=Optimize.RAM),
    )
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, options=options, build=build)


def test_one_riscv_program_is_right_at_every_register_length(monkeypatch):
    layers = host_layers(7)
    (inputs, *_), harness = layers.steps(), harness_for(layers.graph, "riscv64-vector")
    program, expected = harness.program(), layers.graph.evaluate(inputs)
    for bits in 128, 256, 512, 1024:
        on_longer = replace(program, target=Target.parse(f"c -march=rv64gcv_zvl{bits}b"))
        monkeypatch.setattr(harness, "program", lambda hooked, chosen=on_longer: chosen)
        (step,) = harness.run([inputs], odd_addresses=True)
        for actual, wanted in zip(step.outputs, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"{bits} bits", strict=True)


def test_a_layer_that_is_clamped_to_one_value_builds_without_warnings():
    layers = HostLayers(0)
    total = ops.conv(
        layers.image([1, 4, 4, 8]), ops.constant(layers.numbers((9, 1, 1, 8), ir.INT8)), [Sweep()] * 2
    )
    layers.outputs.append(saturate(rescale(total, 0.01, Rounding.TWICE) + 127, ir.INT8, 127))
    assert_runs_as_evaluated(layers.graph, layers.steps(), "x86-64-v3", build=BuildOptions(flags=STRICT))


def test_weights_with_a_zero_point_get_vector_kernels():
    layers = HostLayers(0)
    x = layers.image([1, 6, 7, 19], ir.UINT8)
    for groups in 1, 19:
        weights = ops.constant(layers.numbers((19, 3, 3, 19 // groups), ir.UINT8))
        layers.outputs.append(
            integer_conv(x, 7, weights, 200, None, [Sweep(3, 1, 1, 1, 1)] * 2, groups=groups)
        )
    assert kernels_of(layers.graph, "x86-64-v3") >= {"outer_product.convolution", "outer_product.depthwise"}
    assert_runs_as_evaluated(layers.graph, layers.steps(), "x86-64-v3")


def test_every_vector_kernel_is_chosen_except_for_size():
    graph = host_layers(0).graph
    assert kernels_of(graph, "x86-64-v3") >= {
        *(f"outer_product.{name}" for name in ("convolution", "few_outputs", "depthwise", "matrix_product")),
        *(f"lanes.{name}" for name in ("pooling", "reduction", "elementwise")),
    }
    smallest = kernels_of(graph, "x86-64-v3", CompileOptions(optimize=Optimize.SIZE))
    assert all(name.startswith("generic.") for name in smallest)


@pytest.mark.parametrize("name", ["native, sanitized", "avx2, clang"])
def test_images_of_several_bands(name):
    target, build = BUILDS[name]
    layers = HostLayers(5)
    for of in ir.INT8, ir.FLOAT32:
        x = layers.image([2, 53, 37, 21], of)
        layers.outputs += [layers.layer(kind, x) for kind in ("plain", "pointwise", "depthwise", "pool")]
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=build)


@pytest.mark.parametrize("target", ["native", "x86-64-v3", "aarch64", DOT_PRODUCT, "riscv32-vector"])
def test_extreme_bytes_do_not_saturate(target):
    x, outputs = ops.placeholder("x", (1, 20, 20, 16), ir.INT8), []
    for taps, groups in (3, 1), (3, 16), (17, 16):
        weights = np.full((16, taps, taps, 16 // groups), -128, np.int8)
        weights[::2] = 127
        outputs.append(ops.conv(x, ops.constant(weights), [Sweep(taps)] * 2, groups=groups))
    # Of these sums of 16-bit inputs, only the first fits in 32 bits.
    for taps in 5, 6:
        weights = ops.constant(np.full((8, taps, taps, 16), -128, np.int8))
        outputs.append(ops.conv(ops.cast(x, ir.INT16) * 256, weights, [Sweep(taps)] * 2, result=ir.INT64))
    steps = [[np.full(x.shape, extreme, np.int8)] for extreme in (-128, 127)]
    assert_runs_as_evaluated(Graph((x,), tuple(outputs)), steps, target)
