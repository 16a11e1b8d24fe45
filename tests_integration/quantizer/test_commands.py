"""`--quantize` as a user meets it: what it prints and writes, what it spares, and what it refuses."""

import json
import logging
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import graven
from graven_graph import Conv, Graph
from graven_node import post_order
from testkit.command_line import files_in, graven_command, graven_json, refusal, write_onnx
from testkit.public_models import model_path
from testkit.quantizing import float_values, noise, quantized, snr_db, weights

CLASSIFIER = """(float[1, 3, 8, 8] x) => (float[1, 10] y) {
    first = Conv<pads=[1,1,1,1]>(x, k1) r1 = Relu(first)
    second = Conv<strides=[2,2]>(r1, k2) r2 = Relu(second)
    flat = Flatten(r2) last = Gemm<transB=1>(flat, w) y = Softmax(last)
}"""
WEIGHTS = {"k1": weights(1, 32, 3, 3, 3), "k2": weights(2, 64, 32, 3, 3), "w": weights(3, 10, 576) * 3}


@pytest.fixture
def model(tmp_path):
    return write_onnx(tmp_path / "net.onnx", CLASSIFIER, **WEIGHTS)


@pytest.fixture
def samples(tmp_path):
    np.save(tmp_path / "samples.npy", noise(4, 64, 3, 8, 8))
    return tmp_path / "samples.npy"


@pytest.fixture
def quantizing(model, samples):
    return model, "--quantize", "w8a8", "--calibrate", samples


def weight_bits(manifest):
    return {
        layer["name"]: layer["weight_bits"]
        for layer in manifest["calibration"]["layers"]
        if layer["weight_bits"]
    }


def test_compile_tells_the_range_and_the_error_and_the_header_keeps_the_range(quantizing, samples, tmp_path):
    ended = graven_command("compile", *quantizing, "-o", tmp_path / "net")
    seen = np.load(samples)
    assert f"x lay from {seen.min():.4g} to {seen.max():.4g}" in ended.out
    assert re.search(r"on 8 samples that were set aside:\n  y: signal to noise [23]\d dB", ended.out)
    assert not ended.err
    header = (tmp_path / "net/net.h").read_text()
    assert float(re.search(r"NET_X_CALIBRATED_MAX \(?([\d.]+)", header)[1]) == pytest.approx(seen.max())
    listed = graven_json("compile", *quantizing, "-o", tmp_path / "net")["source_files"]
    assert samples.as_posix() in listed


def test_the_samples_that_were_set_aside_teach_nothing(model):
    stack = noise(4, 64, 3, 8, 8)
    codes = set()
    for number in range(8):
        changed = stack[:8].copy()
        changed[number] /= 2
        codes.add(quantized(model, changed).graph.evaluate([stack[9]])[0].tobytes())
    assert quantized(model, stack[:8]).graph.evaluate([stack[9]])[0].tobytes() in codes
    assert len(codes) == 8


def test_the_same_samples_give_the_same_bytes_however_they_are_saved(model, samples, tmp_path):
    stack = np.load(samples)
    np.save(tmp_path / "wide.npy", np.asfortranarray(stack[:, None].astype(">f8")))
    np.savez_compressed(tmp_path / "named.npz", x=stack)
    np.savez(tmp_path / "listed.npz", stack)
    graven.compile(model, quantize="w4a8", calibrate=stack).save(tmp_path / "array")
    for file in "samples.npy", "wide.npy", "named.npz", "listed.npz":
        graven_json(
            "compile", model, "--quantize", " W4A8", "--calibrate", tmp_path / file, "-o", tmp_path / "file"
        )
        assert files_in(tmp_path / "file") == files_in(tmp_path / "array")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples(tmp_path):
    path = write_onnx(
        tmp_path / "net.onnx",
        "(float[1, 1, 256, 256] x) => (float[1, 2, 16, 16] y) { y = Conv<strides=[16,16]>(x, k) }",
        k=weights(1, 2, 1, 3, 3),
    )
    script = """
        import re, sys, graven
        graven.compile(sys.argv[1], quantize="w8a8", calibrate=sys.argv[2])
        print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])"""
    peaks, block = [], noise(0, 100, 1, 256, 256)
    for repeats in 5, 15:
        np.save(tmp_path / "samples.npy", np.tile(block, (repeats, 1, 1, 1)))
        command = [sys.executable, "-c", textwrap.dedent(script), path, tmp_path / "samples.npy"]
        peaks.append(int(subprocess.run(command, check=True, capture_output=True).stdout))
    assert peaks[1] - peaks[0] < 30_000  # In kB. The further samples have 262,000.


def with_nan(stack):
    stack[5, 1, 2, 3] = np.nan
    return stack


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stack: stack[:7], "at least 8 samples and has 7"),
        (lambda stack: stack[:0], "at least 8 samples and has 0"),
        (with_nan, "sample 5 has NaN in the input 'x'"),
        (lambda stack: stack[[0] * 64], "all alike"),
        (lambda stack: stack[..., :7], "takes [samples, 3, 8, 8], not [64, 3, 8, 7]"),
        (lambda stack: stack.transpose(0, 2, 3, 1), "axes may be in another order"),
        (lambda stack: stack.astype(np.uint8), "not uint8"),
        (lambda stack: stack.astype(object), "pickled Python objects"),
    ],
)
def test_samples_that_teach_nothing_are_refused_by_their_cause(
    quantizing, samples, tmp_path, change, message
):
    np.save(samples, change(np.load(samples)))
    assert message in refusal("compile", *quantizing, "-o", tmp_path / "net")
    assert not (tmp_path / "net").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--quantize", "w8a8"], "add --calibrate"),
        (["--calibrate", "x.npy"], "--calibrate needs --quantize"),
        (["--quantize", "int8", "--calibrate", "x.npy"], "choose from w8a8, w4a8, w8a16, auto"),
        (["--quantize", "w8a8", "--calibrate", "x.npy", "--weights", "int4"], "give one of them"),
        (["--quantize", "w8a8", "--calibrate", "x.npy", "--reset-every", "0"], "at least 1"),
        (["--quantize", "w8a8", "--calibrate", "absent.npy"], "cannot read absent.npy"),
        (["--io", "integer"], "a float model needs --quantize"),
    ],
)
def test_options_that_do_not_fit_together_are_refused_by_name(model, tmp_path, words, message):
    assert message in refusal("compile", model, *words, "-o", tmp_path / "net")


def test_a_quantised_model_is_refused(samples, tmp_path):
    path = model_path("hello_world_int8.tflite")
    np.save(samples, np.arange(64, dtype=np.int8)[:, None])
    assert "quantised already" in refusal(
        "compile", path, "--quantize", "w8a8", "--calibrate", samples, "-o", tmp_path / "out"
    )


def test_few_samples_and_a_large_error_are_warned_of(tmp_path, caplog):
    """Each layer takes the difference of two nearly equal numbers, and so amplifies any error."""
    body = " ".join(f"m{n} = MatMul(t{n}, w) t{n + 1} = Sin(m{n})" for n in range(12))
    path = write_onnx(
        tmp_path / "net.onnx",
        f"(float[4, 16] t0) => (float[4, 16] t12) {{ {body} }}",
        w=weights(1, 16, 16) * 2.2,
    )
    with caplog.at_level(logging.WARNING):
        warnings = quantized(path, noise(2, 40, 4, 16)).calibration.warnings
    assert [record.getMessage() for record in caplog.records] == [f"warning: {each}" for each in warnings]
    assert "40 calibration samples are few" in warnings[0]
    assert "'t12' is far from the float model's" in warnings[1]


def test_a_kept_layer_stays_float_and_the_output_says_so(quantizing, tmp_path):
    ended = graven_command("compile", *quantizing, "--keep-float", "sec*", "-o", tmp_path / "net")
    assert "Stays float, because --keep-float names it:\n  second\n" in ended.out
    layers = json.loads((tmp_path / "net/net.json").read_text())["layers"]
    assert {layer["name"]: layer["computes_floats"] for layer in layers if layer["macs"]}["second"]
    assert weight_bits(json.loads((tmp_path / "net/net.json").read_text())) == {"first": 8, "last": 8}


def test_a_spectrogram_and_its_logarithm_stay_float_by_themselves(tmp_path):
    graph = """(float[1, 6, 32] x) => (float[1, 6, 4] y) {
        power = Mul(x, x) bands = MatMul(power, bank) safe = Add(bands, tiny) levels = Log(safe)
        hidden = MatMul(levels, w1) active = Relu(hidden) y = MatMul(active, w2)
    }"""
    bank = np.kron(np.eye(8), np.ones((4, 1))).astype(np.float32)
    path = write_onnx(
        tmp_path / "net.onnx",
        graph,
        bank=bank,
        tiny=np.float32(1e-9),
        w1=weights(1, 8, 8),
        w2=weights(2, 8, 4),
    )
    stack = noise(3, 96, 1, 6, 32) * 10 ** (noise(4, 96, 1, 6, 1).clip(-2, 2))
    model = quantized(path, stack[:64])
    layers = {layer.name: layer for layer in model.calibration.layers}
    assert [layers[name].input_bits for name in ("bands", "safe", "hidden", "y")] == [None, None, 8, 8]
    assert "needs more than 16 bits" in layers["safe"].reason
    exact = graven.compilation.Request.parse(path, "portable", {}).read().graph
    found, expected = ([graph.evaluate([x])[0] for x in stack[64:]] for graph in (model.graph, exact))
    assert snr_db(found, expected) > 30


def test_features_of_unlike_scales_get_sixteen_bits(tmp_path):
    scales = np.float32([300, 1, 1, 1])
    graph = """(float[1, 4] x) => (float[1, 4] y) {
        a = MatMul(x, w1) r = Mul(a, back) t = Tanh(r) y = MatMul(t, w2)
    }"""
    path = write_onnx(
        tmp_path / "net.onnx", graph, w1=np.eye(4, dtype=np.float32), back=1 / scales, w2=weights(2, 4, 4)
    )
    calibration = quantized(path, noise(3, 256, 1, 4) * scales).calibration
    assert calibration.layers[0].input_bits == 16
    assert calibration.outputs[0].snr_db > 30


def test_auto_narrows_the_weights_that_matter_least_and_names_the_least_budget(tmp_path, samples):
    graph = """(float[1, 3, 8, 8] x) => (float[1, 64] y) {
        flat = Flatten(x) loud = MatMul(flat, w1) quiet = MatMul(flat, w2) y = Add(loud, quiet)
    }"""
    path = write_onnx(tmp_path / "net.onnx", graph, w1=weights(1, 192, 64), w2=weights(2, 192, 64) / 20)
    words = (
        "compile",
        path,
        "--quantize",
        "auto",
        "--calibrate",
        samples,
        "--target",
        "cortex-m4",
        "-o",
        tmp_path / "net",
    )
    least = int(re.search(r"least possible is (\d+)", refusal(*words, "--flash-budget", "4K"))[1])
    assert "least possible" in refusal(*words, "--flash-budget", least - 1)
    assert weight_bits(graven_json(*words, "--flash-budget", least)) == {"loud": 4, "quiet": 4}
    assert weight_bits(graven_json(*words, "--flash-budget", least + 8000)) == {"loud": 8, "quiet": 4}
    assert weight_bits(graven_json(*words, "--flash-budget", least + 14000)) == {"loud": 8, "quiet": 8}


def test_sequences_start_from_the_initial_state(tmp_path):
    """The state counts the steps, so its range tells how long a sequence was."""
    graph = (
        "(float[1, 4] x, float[1, 4] h) => (float[1, 4] y, float[1, 4] g) { g = Add(h, x) y = MatMul(g, w) }"
    )
    path = write_onnx(tmp_path / "net.onnx", graph, w=np.eye(4, dtype=np.float32))
    stack = 1 + noise(1, 160, 1, 4) / 100

    def total_after(steps, **options):
        graph, memory = quantized(path, stack, "w8a16", state="g=h", **options).graph, {}
        return [graph.evaluate([np.ones((1, 4))], memory)[0].mean() for _ in range(steps)][-1]

    assert total_after(100) == pytest.approx(100, rel=0.01)
    assert total_after(5, reset_every=5) == pytest.approx(5, rel=0.01)
    assert total_after(100, reset_every=5) < 20


def test_compare_runs_a_state_through_each_sequence(tmp_path):
    graph = (
        "(float[1, 4] x, float[1, 4] h) => (float[1, 4] y, float[1, 4] g) { g = Add(h, x) y = MatMul(g, w) }"
    )
    path, file = write_onnx(tmp_path / "net.onnx", graph, w=np.eye(4, dtype=np.float32)), tmp_path / "x.npy"
    np.save(file, 1 + noise(1, 80, 1, 4) / 100)
    words = "--state", "g=h", "--reset-every", 5, "--quantize", "w8a16", "--calibrate", file, "--input", file
    assert 0 < graven_json("compare", path, *words)["formats"][1]["max_error"] < 0.01


def test_an_embedding_becomes_bytes(tmp_path):
    graph = "(int64[1, 5] x) => (float[1, 5, 4] y) { rows = Gather(table, x) y = MatMul(rows, w) }"
    table, matrix = noise(1, 50, 16), weights(2, 16, 4)
    path = write_onnx(tmp_path / "net.onnx", graph, table=table, w=matrix)
    tokens = np.random.default_rng(0).integers(50, size=(80, 1, 5))
    model = quantized(path, tokens[:64], io="integer")
    assert not float_values(model.graph)
    artifact = graven.compile(path, "native", quantize="w8a8", calibrate=tokens[:64])
    assert snr_db(list(map(artifact.load(), tokens[64:])), table[tokens[64:]] @ matrix) > 30
    assert artifact.manifest["parameter_bytes"] < table.nbytes / 2
    with pytest.raises(graven.GravenError, match=r"--calibrate: .* outside an axis of 50"):
        quantized(path, tokens + 1)


def test_the_m0plus_links_no_float_routine_with_integer_ends(quantizing, tmp_path):
    graven_json(
        "compile", *quantizing, "--io", "integer", "--target", "cortex-m0plus", "-o", tmp_path / "net"
    )
    assert not re.search(r"\b(float|double)\b", (tmp_path / "net/net.c").read_text())


def test_bench_and_its_report_give_each_layers_bits_and_noise(quantizing, tmp_path):
    words = "bench", *quantizing[:2], "w4a8", *quantizing[3:], "--report", tmp_path / "report.html"
    assert re.search(r"\n +4 +8 +\d\d dB +second\n", graven_command(*words).out)
    assert re.search(r">second</td><td>4</td><td>8</td><td>\d\d dB<", (tmp_path / "report.html").read_text())
    assert weight_bits(graven_json(*words)) == {"first": 8, "second": 4, "last": 4}


def test_verify_holds_the_c_to_the_graph_and_tells_the_distance_apart(quantizing):
    found = graven_json("verify", *quantizing, "--io", "integer", "--target", "cortex-m4")
    assert (found["agrees"], found["reference"], found["runtime"]) == (True, "graph", "onnxruntime")
    assert found["outputs"][0]["allowed_error"] == 0
    assert 20 < found["distances"][0]["snr_db"] < 60
    ended = graven_command("verify", *quantizing, "--tolerance", "1e-5")
    assert (ended.status, "but DIFFERS from onnxruntime" in ended.out) == (1, True)


@pytest.mark.parametrize("scaling", [[], ["--feed", "mean=0.5,std=3"]], ids=["plain", "scaled first"])
def test_verify_finds_one_wrong_weight(quantizing, monkeypatch, scaling):
    compile_graph = graven.compilation.compile_graph

    def with_a_wrong_weight(graph: Graph, *rest):
        sums = [part for part in post_order(graph) if isinstance(part, Conv) and part.dtype.is_integer]
        for conv in sums[:1]:
            data = conv.weights.data
            data.setflags(write=True)
            data.flat[0] ^= 8
        library = compile_graph(graph, *rest)
        for conv in sums[:1]:
            conv.weights.data.flat[0] ^= 8
        return library

    monkeypatch.setattr(graven.compilation, "compile_graph", with_a_wrong_weight)
    assert not graven_json("verify", *quantizing, *scaling, status=1)["agrees"]


def test_compare_takes_schemes_and_quantised_files(tmp_path):
    stack = np.random.default_rng(0).random((80, 32, 32, 3), np.float32) * 255
    np.save(tmp_path / "learnt.npy", stack[:64])
    np.save(tmp_path / "test.npy", stack[64:])
    floats, integers = model_path("resnet_float.tflite"), model_path("resnet_int8.tflite")
    words = "--input", tmp_path / "test.npy"
    rows = graven_json(
        "compare",
        floats,
        integers,
        *words,
        "--quantize",
        "w8a8,w4a8",
        "--calibrate",
        tmp_path / "learnt.npy",
        "--io",
        "integer",
    )["formats"]
    assert [(row["dtype"], row["use"]) for row in rows] == [
        ("float32", "reference"),
        ("w8a8", "quantize"),
        ("w4a8", "quantize"),
        ("resnet_int8.tflite", "model"),
    ]
    assert rows[2]["parameter_bytes"] < rows[1]["parameter_bytes"] * 0.6
    assert all(0 < row["mean_error"] < 0.05 for row in rows[1:])
    assert [row["dtype"] for row in graven_json("compare", integers, *words)["formats"]] == ["integer"]
