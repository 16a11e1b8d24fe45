"""`graven verify`, against the real runtimes, with faults put in on purpose."""

import platform
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import graven
from graven.compilation import Request
from graven.files.models import read_model
from graven.verification import references
from graven_toolchain import BuildOptions
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.onnx.models import model_of, save
from testkit.public_models import model_path
from testkit.self_tests import run_self_test
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES

STRICT = BuildOptions(flags=["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"])


@pytest.fixture
def three_layers(tmp_path):
    random = np.random.default_rng(0)
    graph = """(float[1, 16] x) => (float[1, 16] third) {
        first = MatMul(x, u)  r = Tanh(first)  second = MatMul(r, v)  s = Tanh(second)
        third = MatMul(s, w) }"""
    weights = {name: random.normal(0, 0.3, (16, 16)).astype(np.float32) for name in "uvw"}
    return write_onnx(tmp_path / "three.onnx", graph, **weights)


@pytest.fixture
def int8_dense(tmp_path):
    """Its scales put many results just below a tie, where TFLM and LiteRT round differently."""
    build = Builder()
    x = build.input([1, 8], "int8", 1.0, 0)
    weights = build.constant(np.random.default_rng(0).integers(-2, 3, (16, 8)), "int8", 1.0, 0)
    y = build.op("FULLY_CONNECTED", x, weights, None, out=build.tensor([1, 16], "int8", 7.0, 0, name="y"))
    (tmp_path / "dense.tflite").write_bytes(build.finish(y))
    return tmp_path / "dense.tflite"


@pytest.mark.parametrize(
    ("file", "words", "reference"),
    [
        ("micro_speech_int8.tflite", ["--target", "cortex-m4", "--layers"], "tflm"),
        ("ad_float.tflite", [], "litert"),
        ("kws_hybrid.tflite", ["--steps", "3"], "litert"),
        ("mnist_cntk.onnx", ["--target", "ppc32", "--steps", "3"], "onnxruntime"),
    ],
)
def test_public_models_agree_with_the_right_runtime(file, words, reference):
    result = graven_json("verify", model_path(file), *words)
    assert (result["agrees"], result["reference"]) == (True, reference)
    assert result["outputs"][0]["distinct_results"] >= 3


def test_the_reference_follows_the_rounding(int8_dense):
    assert graven.verify(int8_dense).reference == "tflm"
    assert graven.verify(int8_dense, rounding="litert").agrees
    result = graven_json("verify", int8_dense, "--reference", "litert", status=1)
    assert (result["outputs"][0]["largest_error"], result["first_differing_layer"]["name"]) == (1, "y")


def test_another_rounding_is_not_blamed_on_the_c(int8_dense, tmp_path, monkeypatch):
    (tmp_path / "tflite_micro.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "--rounding litert" in refusal("verify", int8_dense)


@pytest.fixture
def without_tflm(monkeypatch):
    monkeypatch.setattr(references, "find_spec", lambda module: module == "ai_edge_litert" or None)


def test_litert_and_the_graph_stand_in_where_tflm_cannot_be_had(int8_dense, without_tflm):
    result = graven.verify(int8_dense)
    assert (result.agrees, result.reference, result.runtime) == (True, "graph", "litert")
    assert (result.outputs[0].largest_error, result.distances[0].largest_error) == (0, 7)
    assert "--rounding litert" in result.notes[0]
    assert graven.verify(int8_dense, rounding="litert").reference == "litert"
    assert graven.verify(model_path("mnist_lstm_f32.tflite"), steps=2).reference == "litert"


@pytest.mark.parametrize(("broken", "reference"), [("tflm", "graph"), ("litert", "litert")])
def test_without_tflm_one_wrong_step_in_either_build_is_found(
    int8_dense, without_tflm, monkeypatch, broken, reference
):
    compile_rightly = Request.compile

    def with_the_other_rounding(request, model):
        if request.importing.rounding == broken:
            other = replace(request.importing, rounding="litert" if broken == "tflm" else "tflm")
            model = read_model(request.path, other)
        return compile_rightly(request, model)

    monkeypatch.setattr(Request, "compile", with_the_other_rounding)
    result = graven.verify(int8_dense)
    assert (result.agrees, result.reference, result.outputs[0].largest_error) == (False, reference, 1)


def test_without_tflm_a_tolerance_is_not_held_against_the_other_rounding(int8_dense, without_tflm):
    result = graven.verify(int8_dense, tolerance=0)
    assert result.agrees and result.distances[0].largest_error > 0


def test_without_tflm_a_fault_of_the_updatable_import_is_found(int8_dense, without_tflm, monkeypatch):
    import_rightly = Request.read_file
    other = int8_dense.with_name("other.tflite")
    other.write_bytes(int8_dense.read_bytes().replace(np.float32(7).tobytes(), np.float32(6).tobytes()))

    def import_wrongly(request):
        return import_rightly(replace(request, path=other) if request.compiling.link.updatable else request)

    monkeypatch.setattr(Request, "read_file", import_wrongly)
    result = graven.verify(int8_dense, "portable", steps=2, storage="blob", updatable=True)
    assert (result.agrees, result.reference) == (False, "litert")


def dequantized_dense(path, dtype, then=lambda build, floats: floats):
    build = Builder()
    sums = build.dense(build.input([1, 16], dtype), 16)
    path.write_bytes(
        build.finish(then(build, build.op("DEQUANTIZE", sums, out=build.tensor([1, 16], "float32"))))
    )
    return path


def test_a_tolerance_allows_for_narrow_weights_against_the_graph_too(tmp_path, without_tflm):
    model = dequantized_dense(tmp_path / "m.tflite", "int8", lambda build, floats: build.dense(floats, 8))
    result = graven.verify(model, "portable", steps=2, weights="int4", tolerance=0.3)
    assert (result.agrees, result.reference) == (True, "graph")
    assert result.outputs[0].largest_error > 0.01


def test_without_tflm_one_step_of_a_dequantized_int16_is_found(tmp_path, without_tflm, monkeypatch):
    model = dequantized_dense(tmp_path / "m.tflite", "int16")
    step = graven.compile(model, io="integer").manifest["outputs"][0]["quantization"]["scales"][0]
    run_rightly = graven.Artifact.run_padded_steps

    def one_step_off(artifact, *arguments, **settings):
        """In the second build, which is the library itself."""
        builds.append(artifact)
        error = np.float32(step * (len(builds) > 1))
        return [[y + error] for (y,) in run_rightly(artifact, *arguments, **settings)]

    builds = []
    monkeypatch.setattr(graven.Artifact, "run_padded_steps", one_step_off)
    result = graven.verify(model, "portable", steps=2)
    assert (result.agrees, result.reference) == (False, "graph")
    assert result.outputs[0].largest_error == pytest.approx(step, rel=0.01)


@pytest.mark.parametrize("name", ["sequence_lstm-int16-tflm", "lstm_with_a_small_cell-int8-tflm"])
def test_what_only_tflm_runs_is_refused_for_the_lack_of_it(name, tmp_path, without_tflm):
    build, (case,) = Builder(), (each for each in CASES if str(each) == name)
    (tmp_path / "m.tflite").write_bytes(build.finish(*case.add_to(build)))
    assert "Lite Micro is not installed" in refusal("verify", tmp_path / "m.tflite", "--steps", "1")


def test_with_no_runtime_the_advice_is_one_that_every_system_has(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "find_spec", lambda module: None)
    build = Builder()
    (tmp_path / "m.tflite").write_bytes(build.finish(build.conv(build.input([1, 4, 4, 2]), 2)))
    assert "pip install ai-edge-litert" in refusal("verify", tmp_path / "m.tflite")


def test_a_program_that_may_not_start_is_no_mismatch(three_layers, monkeypatch):
    def forbid(*arguments, **settings):
        raise PermissionError("blocked by group policy")

    monkeypatch.setattr("graven_toolchain.programs.execute", forbid)
    assert "blocked by group policy" in refusal("verify", three_layers)


def test_a_processor_that_lacks_the_target_is_no_mismatch(three_layers, monkeypatch):
    monkeypatch.setattr("graven_toolchain.programs.runs_on_host", lambda target: False)
    if platform.machine() != "x86_64":
        pytest.skip("this needs the compiler of an x86-64 machine")
    assert "QEMU emulates none" in refusal("verify", three_layers, "--target", "c -mcpu=x86-64-v4")


def test_the_first_layer_that_differs_is_named(three_layers):
    ended = graven_command("verify", three_layers, "--weights", "int4", "--keep-float", "first")
    assert ended.status == 1
    assert 'first layer that differs is MatMul "second"' in ended.out
    assert graven.verify(three_layers, weights="float16", tolerance=0.01).agrees


def test_a_fault_that_only_fusion_shows_is_found(three_layers, monkeypatch):
    compile_rightly = Request.compile

    def compile_wrongly(request, model):
        """Breaks the second Tanh, unless the tensor before it is an output."""
        outputs = {port.name for port in model.outline.outputs}
        if "second" not in outputs and outputs & {"s", "third"}:
            faulty = onnx.load(request.path)
            faulty.graph.node[3].op_type = "Sigmoid"
            onnx.save(faulty, three_layers.with_name("faulty.onnx"))
            model = read_model(three_layers.with_name("faulty.onnx"), request.importing)
        return compile_rightly(request, model)

    monkeypatch.setattr(Request, "compile", compile_wrongly)
    result = graven.verify(three_layers, "portable", steps=2)
    assert (result.agrees, result.first_differing_layer.name) == (False, "s")


def test_bound_inputs_and_linked_external_data_reach_the_reference(tmp_path):
    graph = """(int64 shift, float[n, 4] x) => (float[n, 4] y) {
        s = Cast<to=1>(shift)  h = MatMul(x, w)  y = Add(h, s) }"""
    store, links = tmp_path / "store", tmp_path / "links"
    store.mkdir(), links.mkdir()
    model = onnx.load(write_onnx(tmp_path / "m.onnx", graph, w=np.float32(np.arange(16).reshape(4, 4))))
    onnx.save(model, store / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name in ("m.onnx", "m.data"):
        (links / name).symlink_to((store / name).rename(store / name[::-1]))
    assert graven.verify(links / "m.onnx", bind={"shift": 7}, dim={"n": 3}).agrees


def test_the_reference_does_not_saturate_where_the_processor_lacks_vnni(tmp_path):
    feed, weights = {"x": np.full((2, 64), 255, np.uint8)}, np.full((64, 8), 127, np.int8)
    path = save(model_of("y = MatMulInteger(x, w)", feed, w=weights), tmp_path)
    assert graven.verify(path, reference="onnxruntime").agrees


def test_a_signature_is_verified_with_its_own_names_and_a_new_shape(tmp_path):
    first = Builder()
    for key, build, operator in (("add", first, "ADD"), ("multiply", first.subgraph(), "MUL")):
        x, k = build.input([3], "float32"), build.input([1], "float32")
        y = build.op("NEG", build.op(operator, x, k))
        build.finish(y)
        inputs = [schema.TensorMapT("x", x.index), schema.TensorMapT("k", k.index)]
        signature = schema.SignatureDefT(inputs, [schema.TensorMapT("y", y.index)], key, build.index)
        first.model.signatureDefs.append(signature)
    (tmp_path / "two.tflite").write_bytes(build.finish(y))
    options = {"signature": "multiply", "shape": {"x": [5]}, "bind": {"k": 3}}
    result = graven.verify(tmp_path / "two.tflite", steps=2, layers=True, **options)
    assert (result.agrees, result.outputs[0].values) == (True, 10)


def test_a_runtime_that_crashes_is_a_refusal(three_layers, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "crashed" in refusal("verify", three_layers, "--reference", "onnxruntime")
    result = graven.verify(three_layers)
    assert (result.agrees, result.reference) == (True, "onnx")
    assert "onnxruntime cannot run" in result.notes[0]


def test_a_missing_runtime_is_named(three_layers, monkeypatch):
    monkeypatch.setattr(references, "find_spec", lambda _: None)
    assert "pip install onnxruntime" in refusal("verify", three_layers)


def test_c_that_crashes_is_a_mismatch(three_layers, tmp_path):
    (tmp_path / "trap.h").write_text("#include <math.h>\n#define tanhf(x) (__builtin_trap(), x)\n")
    result = graven.verify(
        three_layers, "portable", build=BuildOptions(flags=["-include", str(tmp_path / "trap.h")])
    )
    assert not result.agrees
    assert "The C failed" in result.notes[0]


def test_the_self_test_passes_on_a_board(int8_dense, tmp_path):
    graven_json("verify", int8_dense, "--target", "cortex-m4", "--self-test", tmp_path / "lib")
    assert run_self_test(tmp_path / "lib", "dense", "cortex-m4") == 0


def test_the_self_test_notices_a_changed_weight(three_layers, tmp_path):
    folder = tmp_path / "lib"
    np.save(tmp_path / "x.npy", np.float32([[0] * 16, [1] * 16]))
    words = "--input", tmp_path / "x.npy", "--stacked", "--target", "portable", "--self-test", folder
    graven_json("verify", three_layers, *words)
    assert run_self_test(folder, "three", "portable", STRICT) == 0
    weights = folder / "three_params.c"
    weights.write_text(re.sub(r"\d\.\d{8}e-0\df", "0.75f", weights.read_text(), count=1))
    assert run_self_test(folder, "three", "portable", STRICT) == 2  # No weight matters to the first step.


@pytest.mark.parametrize("name", ["int4", "float4_e2m1fn", "float8_e5m2fnuz"])
def test_ports_of_types_that_numpy_lacks_are_verified_and_take_ml_dtypes(name, tmp_path):
    x = np.array([1, -2, 3], getattr(ml_dtypes, name))
    body = "wide = Cast<to=1>(x)  z = Neg(wide)  y = CastLike(z, x)"
    path = save(model_of(body, {"x": x}, "y, z", opset=23), tmp_path)
    verification = graven.verify(path)
    assert verification.agrees and verification.outputs[0].distinct_results > 1
    assert graven.compile(path).run_steps([[x]])[0][1].tolist() == [-1, 2, -3]
