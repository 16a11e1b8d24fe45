"""Graven in a Python for Windows, with zig as its only compiler."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ziglang
from safetensors.numpy import save_file

import graven
import graven_runtime as rt
from graven_toolchain import Argument, Harness, RunError, Toolchain
from testkit.command_line import files_in, graven_command, graven_json, refusal, write_onnx
from testkit.public_models import model_path

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="`nox -s windows` runs these under Wine")

DENSE = "(float[1, 64] x) => (float[1, 8] y) { h = MatMul(x, w)  y = Relu(h) }"
WEIGHTS = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
X = np.random.default_rng(1).normal(size=(1, 64)).astype(np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, named as a user's may be."""
    path = tmp_path / "Zoë O'Brien 模型"
    path.mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def dense(folder):
    return write_onnx(folder / "dense.onnx", DENSE, w=WEIGHTS)


def assert_dense(found, weights=WEIGHTS):
    np.testing.assert_allclose(found, np.maximum(X.astype(float) @ weights, 0), atol=1e-5)


def test_the_demo_prints_into_a_pipe():
    assert b"of 100 images" in subprocess.check_output([sys.executable, "-m", "graven", "demo"])


def test_run_writes_over_its_last_result(dense):
    np.save("x.npy", X)
    for _ in range(2):
        assert graven_command("run", dense, "--input", "x.npy", "-o", "y.npz").status == 0
    with np.load("y.npz") as outputs:
        assert_dense(outputs["y"])


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("ad_int8.tflite", ["--storage", "incbin"]),
        ("kws_int8.tflite", ["--target", "portable"]),
        ("resnet_float.tflite", ["--threads", "2"]),
        ("mnist_lstm_int8.tflite", ["--storage", "blob", "--updatable"]),
        ("mnist_cntk.onnx", ["--target", "x86-64-v3", "--layers"]),
    ],
)
def test_verify(file, words):
    assert graven_json("verify", model_path(file), "--steps", "3", *words)["agrees"]


def test_bench_and_its_report(folder):
    costs = graven_json("bench", model_path("kws_int8.tflite"), "--report", "report.html")
    assert costs["seconds"] > 0 and all(layer["seconds"] > 0 for layer in costs["layers"] if layer["macs"])
    assert costs["parameter_bytes"] < costs["flash_bytes"] < 4 * costs["parameter_bytes"]
    assert "DEPTHWISE_CONV_2D" in (folder / "report.html").read_text("utf-8")


def test_paths_in_cc_and_cflags_keep_their_backslashes(dense, folder):
    (folder / "new").mkdir()
    (folder / "new" / "told.h").write_text("#define TOLD\n")
    zig = Path(ziglang.__file__).with_name("zig")
    words = "verify", dense, "--cflags", f'-I"{folder}\\new" -include told.h'
    assert graven_json(*words)["agrees"]
    (folder / "new" / "told.h").write_text("#error the header changed\n")
    assert "the header changed" in refusal(*words)
    assert "the header changed" in refusal(*words, "--cc", f'"{zig}" cc')
    assert r"C:\tools\new\gcc is not installed" in refusal("verify", dense, "--cc", r"C:\tools\new\gcc -O1")


def test_a_model_can_be_written_anew_while_its_library_is_loaded(dense):
    first = graven.compile(dense, "native", threads=2).load()
    write_onnx(dense, DENSE, w=-WEIGHTS)
    assert_dense(graven.compile(dense, "native").load()(X), -WEIGHTS)
    assert_dense(first(X))


@pytest.mark.parametrize("file", ["hello_world_int8.tflite", "ad_int8.tflite"])
def test_a_tflite_file_is_not_held_open(folder, file):
    model = Path(shutil.copy(model_path(file), folder))
    artifact = graven.compile(model)
    model.write_bytes(b"")
    assert (artifact.save("out") / f"{artifact.name}.h").is_file()


def test_threads_may_build_the_same_library_at_once(folder):
    weights = np.random.default_rng().normal(size=WEIGHTS.shape).astype(np.float32)
    artifact = graven.compile(write_onnx(folder / "m.onnx", DENSE, w=weights), "native")
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: artifact.load()(X), range(3)):
            assert_dense(found, weights)


def test_compile_replaces_its_own_files_with_the_same_bytes(dense, folder):
    words = "compile", dense, "--package", "cmake", "--storage", "incbin", "-o", "out"
    graven_json(*words)
    first = files_in(folder / "out")
    graven_json(*words)
    assert files_in(folder / "out") == first
    assert not any(b"\r\n" in text for name, text in first.items() if not name.endswith(".bin"))
    assert not any("\\" in name for name in json.loads(first["dense.json"])["files"])


def test_calibration_leaves_no_file_open(dense, folder):
    np.savez_compressed("samples.npz", x=np.random.default_rng(2).normal(size=(64, 1, 64)).astype(np.float32))
    assert graven_json("verify", dense, "--quantize", "w8a8", "--calibrate", "samples.npz")["agrees"]
    (folder / "samples.npz").unlink()


def test_wrong_samples_are_refused_for_their_shape(dense):
    np.savez_compressed("samples.npz", x=np.zeros((64, 3), np.float32))
    words = "compile", dense, "--quantize", "w8a8", "--calibrate", "samples.npz", "-o", "out"
    before = set(Path(tempfile.gettempdir()).glob("graven-*/0.npy"))
    assert "takes [samples, 64], not [64, 3]" in refusal(*words)
    assert set(Path(tempfile.gettempdir()).glob("graven-*/0.npy")) == before


@pytest.mark.parametrize("name", ["con", "AUX"])
def test_the_name_of_a_device_is_refused(dense, name):
    assert "for a device" in refusal("compile", dense, "--name", name, "-o", "out")


def test_a_file_that_another_program_holds_stops_compile_and_nothing_is_lost(dense, folder):
    graven_json("compile", dense, "-o", "out")
    before = files_in(folder / "out")
    with (folder / "out" / "dense.h").open():
        assert "cannot write out" in refusal("compile", dense, "--optimize", "size", "-o", "out")
    assert files_in(folder / "out") == before


def test_a_target_that_cannot_run_is_refused_before_it_is_built(dense):
    assert "for Linux only" in refusal("bench", dense, "--target", "aarch64")


def test_advice_can_be_pasted_into_cmd(folder):
    model = write_onnx(folder / "m.onnx", "(float[n] x) => (float[n] y) { y = Relu(x) }", {"x": "a;b & c"})
    advice = refusal("compile", model, "-o", "out").partition(" or ")[2].strip()
    subprocess.run(
        f'"{sys.executable}" -m graven compile m.onnx -o out {advice.replace("=N", "=2")}',
        shell=True,
        check=True,
    )


def test_parameters_are_saved_over_the_file_that_they_came_from(folder):
    rt.save_params("m.params", {"w": WEIGHTS})
    loaded = rt.load_params("m.params")
    rt.save_params("m.params", {**loaded, "x": X})
    assert list(rt.load_params("m.params")) == ["w", "x"]
    np.testing.assert_array_equal(loaded["w"].numpy(), WEIGHTS)


def test_embedded_parameters_are_found_in_a_dll(folder):
    large = np.arange(400_000, dtype=np.int32)
    save_file({"w": WEIGHTS, "large": large}, "w.safetensors")
    graven_json("embed", "w.safetensors", "--storage", "incbin", "--interface", "packed", "-o", "out")
    library = rt.load_module(Toolchain().shared_library("out"))
    tensors = library.linked_params(json.loads((folder / "out" / "w.json").read_text())["parameters"])
    np.testing.assert_array_equal(tensors["w"].numpy(), WEIGHTS)
    np.testing.assert_array_equal(tensors["large"].numpy(), large)


def test_a_crash_is_named(folder):
    (folder / "lib.h").write_text("int run(char *out);\n")
    (folder / "lib.c").write_text("char *volatile nowhere; int run(char *out) { return *nowhere; }\n")
    harness = Harness(folder, "lib.h", entry="run", arguments=[Argument.output("int8", [1])])
    with pytest.raises(RunError, match="faulted on an access to an invalid address"):
        harness.run([[]])


def test_the_link_to_a_firmware_behind_a_socket(dense, folder):
    graven_json("compile", dense, "--target", "portable", "--link", "--package", "cmake", "-o", "out")
    firmware = Toolchain("portable").program("out", "out/example/link.c")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with socket.create_server(("127.0.0.1", 0)) as server, subprocess.Popen(firmware.path, **pipes) as board:

        def copy(read, write):
            while data := read(4096):
                write(data)

        def relay():
            with server.accept()[0] as line:
                threading.Thread(target=copy, args=(board.stdout.read, line.sendall), daemon=True).start()
                copy(line.recv, board.stdin.write)

        threading.Thread(target=relay, daemon=True).start()
        port = f"socket://127.0.0.1:{server.getsockname()[1]}"
        try:
            assert graven_json("verify", dense, "--target", "portable", "--port", port)["agrees"]
        finally:
            board.kill()  # Windows does not close a pipe that a thread is still reading.
    assert "COM99" in refusal("verify", dense, "--port", "COM99")
