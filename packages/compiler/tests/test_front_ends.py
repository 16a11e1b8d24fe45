"""Transforms, banded matrices and spectrograms in the interpreter, which checks every access."""

import os

import numpy as np
import pytest

from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, ops
from testkit.agreement import assert_close
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import InterpretedGraph, assert_interprets_as_evaluated
from testkit.graphs.transforms import Transform, banded_matrix, transforms_side_by_side

TARGETS = ["cortex-m4", "cortex-m55", "aarch64", "x86-64-v3", "c -mcpu=cascadelake"]
KINDS = ("real", "complex", "both sides", "magnitude", "power", "inverse", "real inverse")
SEEDS = range(max(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100")) // 100, 1))


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_transforms_of_any_length(target, seed):
    random = np.random.default_rng([TARGETS.index(target), seed])
    transforms = []
    for kind in random.permutation(KINDS)[:4]:
        length = int(
            random.choice([random.integers(1, 20), 2 * random.integers(8, 40), 8 * random.integers(4, 16)])
        )
        given = int(random.integers(1, length + 3)) if random.random() < 0.4 else None
        transforms.append(Transform(length, str(kind), given))
    graph, inputs, expected = transforms_side_by_side(transforms, seed)
    (outputs,) = InterpretedGraph(graph, target, assembly=helium_routine).run([inputs])
    assert_close(outputs, expected, 1e-6, transforms)
    assert_close(graph.evaluate(inputs), expected, 1e-6, transforms)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "most_width"), [("float32", 4), ("float32", 19), ("int8", 11)])
def test_a_banded_matrix_is_stored_and_multiplied_as_its_bands(target, dtype, most_width):
    random = np.random.default_rng(most_width)
    matrix, data = banded_matrix(random, 101, 13, most_width, dtype), random.integers(-9, 9, (6, 101))
    x = ops.placeholder("x", data.shape, dtype)
    graph = Graph((x,), (x @ ops.constant(matrix) + 3,))
    np.testing.assert_array_equal(graph.evaluate([data])[0], data @ matrix + 3)
    (kernel,) = assert_interprets_as_evaluated(graph, [[data.astype(dtype)]], target, None, helium_routine)
    assert kernel.endswith(".banded")
    library = compile_graph(graph, "model", target, CompileOptions(flash_budget=1 << 20))
    assert library.manifest["parameter_bytes"] < matrix.nbytes / 4


def spectrogram(samples, padding="none", batch=1):
    """Log-mel features and their DCT. Those of a mirrored signal have time last, as in PyTorch."""
    random, x = np.random.default_rng(0), ops.placeholder("x", (batch, samples), "float32")
    signal = {
        "none": x * 0.5,
        "zeros": ops.pad(x, [0, 16], [0, 16]),
        "mirror": ops.concat([x[:, 16:0:-1], x, x[:, -2:-18:-1]], 1),
    }[padding]
    frames = ops.frames(signal, 48, 20) * np.hanning(48)
    magnitudes = ops.l2_norm(ops.fourier(frames[..., None], 128, onesided=True), -1)[..., 0]
    mel = magnitudes @ ops.constant(abs(banded_matrix(random, 65, 12, 6)))
    features = ops.apply("log", mel + 1) @ ops.constant(random.normal(size=(12, 5)), "float32")
    return Graph((x,), (ops.move_axis(features, 1, 2) if padding == "mirror" else features,))


@pytest.mark.parametrize(
    ("target", "padding", "batch"),
    [
        ("cortex-m55", "mirror", 1),
        ("x86-64-v3", "zeros", 1),
        ("cortex-m4", "none", 1),
        ("aarch64", "mirror", 2),
    ],
)
def test_a_spectrogram_has_the_results_of_the_whole(target, padding, batch):
    graph = spectrogram(190, padding, batch)
    inputs = [np.random.default_rng(1).normal(size=(batch, 190)).astype(np.float32)]
    (outputs,) = InterpretedGraph(graph, target, assembly=helium_routine).run([inputs])
    assert_close(outputs, graph.evaluate(inputs), 1e-5)


@pytest.mark.parametrize(
    ("target", "optimize", "padding", "batch"),
    [
        ("portable", Optimize.SPEED, "mirror", 1),
        ("cortex-m4", Optimize.SPEED, "zeros", 1),
        ("cortex-m4", Optimize.SIZE, "none", 3),
        ("cortex-m55", Optimize.RAM, "mirror", 1),
    ],
)
def test_the_workspace_of_a_spectrogram_does_not_grow_with_its_length(target, optimize, padding, batch):
    options = CompileOptions(optimize=optimize)
    graphs = (spectrogram(samples, padding, batch) for samples in (400, 40_000))
    short, long = (
        compile_graph(each, "model", target, options).manifest["workspace_bytes"] for each in graphs
    )
    assert short == long < 2048


@pytest.mark.parametrize(
    ("target", "inputs", "options", "is_banded"),
    [
        ("cortex-m55", 128, {}, False),
        ("x86-64-v3", 128, {"optimize": Optimize.RAM}, False),
        ("cortex-m55", 512, {}, True),
        ("cortex-m55", 128, {"optimize": Optimize.SIZE}, True),
        ("cortex-m55", 128, {"flash_budget": 1 << 20}, True),
        ("cortex-m4", 128, {}, True),
    ],
)
def test_bytes_stay_dense_where_vectors_multiply_them_faster(target, inputs, options, is_banded):
    matrix = ops.constant(banded_matrix(np.random.default_rng(0), inputs, 16, 8, "int8"))
    x = ops.placeholder("x", (4, inputs), "int8")
    graph = Graph((x,), (x @ matrix,))
    (layer,) = compile_graph(graph, "model", target, CompileOptions(**options)).manifest["layers"]
    assert layer["kernel"].endswith(".banded") == is_banded
