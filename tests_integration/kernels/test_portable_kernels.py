"""The kernels of `portable`, under strict compilers, without GNU extensions, and in either byte order."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

import graven_ir as ir
from graven import Artifact
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Rounding, Sweep, ops, rescale, saturate
from graven_target import Target
from graven_toolchain import BuildOptions
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.mixed_widths import MixedWidthLayers
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import chained_layers, separate_layers
from testkit.prerequisites import require_program

ISO_C = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
SANITIZED = BuildOptions(
    compiler="gcc", optimization="-O0", flags=(*ISO_C, "-Wcast-align=strict"), sanitize=True
)
BUILDS = {
    "gcc": ("portable", BuildOptions(compiler="gcc", flags=ISO_C)),
    "clang": ("portable", BuildOptions(compiler="clang", optimization="-O0", flags=(*ISO_C, "-Wcast-align"))),
    "sanitized": ("portable", SANITIZED),
    "big-endian": ("ppc32", BuildOptions(optimization="-O0")),
}
SAME, STILL = [Sweep(3, 1, 1, 1, 1)] * 2, [Sweep()] * 2


def assert_runs_exactly(layers, library, machine, build):
    graph, steps = layers.graph, layers.steps()
    results = Artifact(library, Target.parse(machine)).harness(build).run(steps, odd_addresses=True)
    for inputs, result in zip(steps, results, strict=True):
        for value, actual, expected in zip(
            graph.outputs, result.outputs, graph.evaluate(inputs), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, repr(value), strict=True)


def add_whole_vectors(layers):
    """Layers whose channels fill vectors, and so are finished in batches, and others with a rest."""
    for shape, sweeps, groups, source in [
        ((32, 3, 3, 8), SAME, 1, (1, 2, 5, 8)),
        ((24, 1, 1, 8), STILL, 1, (1, 2, 3, 8)),
        ((37, 1, 1, 27), STILL, 1, (1, 1, 4, 27)),
        ((16, 1, 1, 50), STILL, 1, (1, 1, 1, 50)),
        ((24, 3, 3, 1), SAME, 24, (1, 2, 3, 24)),
    ]:
        for of, add in (ir.INT8, layers.integer_conv), (ir.FLOAT32, float_conv(layers)):
            layers.outputs.append(add(layers.image(source, of), shape, sweeps, groups))


def float_conv(layers):
    def add(x, shape, sweeps, groups):
        total = ops.conv(x, ops.constant(layers.numbers(shape, ir.FLOAT32)), sweeps, groups=groups)
        return ops.maximum(total + layers.numbers(shape[:1], ir.FLOAT32), 0)

    return add


@pytest.fixture(scope="module")
def every_kind():
    layers = separate_layers(0, 14)
    add_whole_vectors(layers)
    layers.outputs.append(
        float_conv(layers)(layers.image((1, 1, 3, 1100), ir.FLOAT32), (5, 1, 1, 1100), STILL, 1)
    )
    for bits in 4, 8:
        mixed = MixedWidthLayers(bits, bits)
        mixed.inputs, mixed.outputs = layers.inputs, layers.outputs
        mixed.add_each_kind(ir.INT8 if bits == 4 else ir.INT16)
        mixed.add_long_sums(bits // 4)
    mixed.add_matrix_product(5, 9, 7)
    return layers, compile_graph(layers.graph)


@pytest.mark.parametrize("name", BUILDS)
def test_the_same_c_is_right_everywhere(every_kind, name):
    assert_runs_exactly(*every_kind, *BUILDS[name])


def test_tcc_builds_them_without_any_extension(every_kind, tmp_path):
    layers, library = every_kind
    kernels = {layer["kernel"].removeprefix("scalar_tile.") for layer in library.manifest["layers"]}
    assert {"convolution", "depthwise", "matrix_product"} <= kernels
    folder = tmp_path / "model"
    library.save(folder)
    assert not re.search("__asm__|may_alias|vector_size", (folder / "model.c").read_text())
    command = [require_program("tcc"), "-Wall", "-Werror", "-shared", "-o", tmp_path / "model.so"]
    subprocess.run([*command, *folder.glob("*.c"), "-lm"], check=True)

    memory = np.zeros(library.manifest["workspace_bytes"] + 64, np.uint8)
    inputs, outputs = layers.steps()[0], [np.empty(each.shape, each.dtype.numpy) for each in layers.outputs]
    arrays = [memory[-memory.ctypes.data % 64 :], *inputs, *outputs]
    run = ctypes.CDLL(tmp_path / "model.so").model_run
    assert run(*(each.ctypes.data_as(ctypes.c_void_p) for each in arrays)) == 0
    for actual, expected in zip(outputs, layers.graph.evaluate(inputs), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_streamed_layers():
    layers = chained_layers(1, 4)
    library = compile_graph(layers.graph, options=CompileOptions(optimize=Optimize.RAM))
    assert sum(each["kind"] == "ring" for each in library.manifest["buffers"]) >= 4
    assert_runs_exactly(layers, library, "portable", SANITIZED)


def test_sums_near_the_limit_of_a_halfword():
    """Twice the largest scaled sum passes 32,767 between the second scale and the third."""
    x = ops.placeholder("x", (1, 1, 64, 8), ir.INT8)
    weights = ops.constant(np.resize([127, -127], 8).repeat(8).reshape(8, 1, 1, 8), ir.INT8)
    outputs = [
        saturate(rescale(ops.conv(x, weights, STILL), scale, Rounding.TWICE) + zero_point, ir.INT8)
        for scale, zero_point in [(0.1, -128), (0.123, 127), (0.123, -128), (0.13, 127), (0.9, -128)]
    ]
    ramp = np.linspace(-128, 127, 64).astype(np.int8).repeat(8).reshape(x.shape)
    for output in outputs:
        assert_interprets_as_evaluated(Graph((x,), (output,)), [[ramp]])


@pytest.mark.parametrize(
    ("of", "vector", "scalar"), [(ir.INT8, "pmaddwd", "pmulhw"), (ir.FLOAT32, "mulps", "mulss")]
)
@pytest.mark.parametrize("level", ["-O2", "-O3"])
def test_gcc_vectorises_the_tiles(of, vector, scalar, level, tmp_path):
    if Target.parse("native").features.architecture != "x86_64":
        pytest.skip("the instructions are those of x86-64")
    layers = RandomLayers(2)
    add = float_conv(layers) if of.is_float else layers.integer_conv
    layers.outputs.append(add(layers.image((1, 4, 4, 16), of), (32, 3, 3, 16), SAME, 1))
    compile_graph(layers.graph).save(tmp_path / "model")
    command = [require_program("gcc"), level, "-S", "-o", "-", tmp_path / "model" / "model.c"]
    assembly = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert vector in assembly
    assert scalar not in assembly
