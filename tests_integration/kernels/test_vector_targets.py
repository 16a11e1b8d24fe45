"""Both formats' operator cases and random graphs, on every vector target, compiler and sign of `char`.

Each suite is cut into parts of one library each. CI gives every build two parts, from suites that take turns;
with GRAVEN_EXHAUSTIVE set, as `nox -s conformance` does, every build runs every part.
"""

from functools import cache

import numpy as np
import pytest

import graven
from graven_compiler import compile_graph
from graven_onnx import import_model
from onnx_conformance import Verdict, run_cases, static_cases
from testkit.agreement import assert_agree, assert_close
from testkit.graphs.compiled import side_by_side
from testkit.onnx import cases as onnx_cases
from testkit.onnx.models import model_of, save, session_of
from testkit.onnx.random_graphs import random_model
from testkit.pitfall_trials import EXHAUSTIVE
from testkit.tflite import cases as tflite_cases
from testkit.tflite.builder import Builder
from testkit.tflite.compiled import compile_tflite, outputs_of
from testkit.tflite.random_graphs import RandomGraph
from testkit.tflite.references import RUNTIMES, varied_steps
from testkit.vector_builds import VECTOR_BUILDS, builds_named

node_cases = cache(static_cases)


def check_onnx(cases, build, folder):
    graph = side_by_side([import_model(save(case.model, folder)).graph for case in cases])
    artifact = graven.Artifact(compile_graph(graph, "model", build.target), build.target)
    inputs = [array for case in cases for array in case.inputs.values()]
    outputs = iter(outputs_of(build.harness(artifact, folder), [inputs])[0])
    for case in cases:
        expected = session_of(case.model).run(None, case.inputs)
        assert_close([next(outputs) for _ in expected], expected, case.tolerance, case.name)


def check_tflite(content, runtime, build, folder):
    artifact, steps = (
        compile_tflite(content, folder, build.target, rounding=runtime),
        varied_steps(content, 3),
    )
    assert_agree(outputs_of(build.harness(artifact, folder), steps), RUNTIMES[runtime](content, steps))


def onnx_nodes(part, parts, build, folder):
    outcomes = list(
        run_cases(node_cases()[part::parts], lambda artifact: build.harness(artifact, folder), build.target)
    )
    faults = [each for each in outcomes if each.verdict in (Verdict.WRONG, Verdict.CRASHED)]
    assert {each.case.name: each.detail for each in faults} == {}
    assert any(each.verdict is Verdict.PASSED for each in outcomes)


def onnx_operators(part, parts, build, folder):
    check_onnx(onnx_cases.CASES[part::parts], build, folder)


def onnx_graphs(seed, _, build, folder):
    (model, shapes), random = random_model(seed), np.random.default_rng(seed)
    inputs = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    check_onnx([onnx_cases.Case(f"seed {seed}", model, inputs, 1e-4)], build, folder)


def tflite_operators(runtime):
    def suite(part, parts, build, folder):
        cases, builder = (
            [case for case in tflite_cases.CASES if case.runtime == runtime][part::parts],
            Builder(1),
        )
        print(*cases)
        content = builder.finish(*(output for case in cases for output in case.add_to(builder)))
        check_tflite(content, runtime, build, folder)

    return suite


def tflite_graphs(seed, _, build, folder):
    dtype = ("int8", "float32", "int8", "int16")[seed % 4]
    check_tflite(RandomGraph(seed, dtype).build(16), "tflm", build, folder)


SUITES = {
    "onnx_nodes": (onnx_nodes, 80),
    "onnx_operators": (onnx_operators, 16),
    "onnx_graphs": (onnx_graphs, 16),
    "tflm_operators": (tflite_operators("tflm"), 40),
    "litert_operators": (tflite_operators("litert"), 60),
    "tflite_graphs": (tflite_graphs, 16),
}
"""Each with the number of its parts."""


def chosen_parts():
    for turn, build in enumerate(VECTOR_BUILDS):
        for position, (name, (suite, parts)) in enumerate(SUITES.items()):
            sample = [turn % parts] if (turn + position) % 3 == 0 else []
            for part in range(parts) if EXHAUSTIVE else sample:
                yield pytest.param(suite, part, parts, build, id=f"{build}-{name}-{part}")


def require_processor(build):
    if not build.can_run_here:
        pytest.skip("this processor lacks AVX-512 with VNNI, and QEMU does not emulate it")


@pytest.mark.parametrize(("suite", "part", "parts", "build"), list(chosen_parts()))
def test_a_part_agrees_with_its_reference(suite, part, parts, build, tmp_path):
    require_processor(build)
    suite(part, parts, build, tmp_path)


@pytest.mark.parametrize("build", VECTOR_BUILDS, ids=str)
def test_masks_of_bytes_select_wider_lanes(build, tmp_path):
    """Clang compares bytes into lanes of plain `char`."""
    require_processor(build)
    random = np.random.default_rng(0)
    inputs = {
        "flags": random.random((5, 37)) < 0.5,
        "bytes": random.integers(-128, 128, (5, 37), np.int8),
        "x": random.normal(size=(5, 37)).astype(np.float32),
    }
    body = """chosen = Where(flags, x, low) positive = Cast<to=9>(bytes) signed = Where(positive, low, x)
        masked = Where(causal, x, low) logs = LogSoftmax(masked)"""
    model = model_of(
        body, inputs, "chosen, signed, logs", low=np.float32(-9), causal=np.tri(5, 37, dtype=bool)
    )
    check_onnx([onnx_cases.Case("masks", model, inputs, 1e-5)], build, tmp_path)


@pytest.mark.parametrize(
    "build", [each for each in VECTOR_BUILDS if each.name.endswith("clang-unsigned")], ids=str
)
def test_a_nan_is_neither_less_nor_greater_than_a_constant(build, tmp_path):
    """Clang's own vector comparison for Helium says that it is less."""
    require_processor(build)
    body = """byte = Cast<to=19>(x) less = Less(x, k) whole = Cast<to=6>(x)
        low = Clip(x, k) square = Mul(low, low)"""
    x = np.tile(np.float32([np.nan, -7, 6]), 5)
    model = model_of(body, {"x": x}, "byte, less, square, whole", k=np.float32(-5))
    artifact = graven.compile(save(model, tmp_path), build.target)
    byte, *others = outputs_of(build.harness(artifact, tmp_path), [[x]])[0]
    # In float8_e5m2, a NaN is 0x7E, -7 is 0xC7 and 6 is 0x46.
    expected = [[0x7E, 0xC7, 0x46], [False, True, False], [np.nan, 25, 36], [0, -7, 6]]
    for actual, period in zip([byte.view(np.uint8), *others], expected, strict=True):
        np.testing.assert_array_equal(actual, np.tile(period, 5))


@pytest.mark.parametrize(
    "build",
    builds_named("x86-64-v3-gcc-unsigned", "x86-64-v3-clang-unsigned", "aarch64-gcc-signed"),
    ids=str,
)
def test_every_byte_finds_its_entry_in_a_shuffled_table(build, tmp_path):
    """Under -funsigned-char, gcc 12 takes `_mm256_blendv_epi8` for its first operand."""
    builder = Builder(1)
    x = builder.input((1, 256), "int8", 0.03)
    content = builder.finish(builder.op("TANH", x, out=builder.tensor((1, 256), "int8", 2**-7, 0)))
    artifact = compile_tflite(content, tmp_path, build.target, rounding="tflm")
    steps = [[np.arange(-128, 128, dtype=np.int8).reshape(1, 256)]]
    assert_agree(outputs_of(build.harness(artifact, tmp_path), steps), RUNTIMES["tflm"](content, steps))
