import errno
import gzip
import io
import os
import pickle
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from testkit.command_line import files_in, graven_command, graven_json, refusal, write_onnx

X = np.float32([[1, -2, 3]])


def zipped(member):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(member, "")
    return content.getvalue()


def saved(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


MISTAKES = {
    "is empty": b"",
    "neither a TFLite nor an ONNX": b"404: Not Found",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 53936\r\n",
    "git annex get": b"/annex/objects/SHA256E-s53936--00.tflite\n",
    "dvc pull": b"outs:\n- md5: 00\n  path: model.onnx\n",
    "web page": b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html>",
    "Keras HDF5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "Keras model": zipped("model.weights.h5"),
    "PyTorch checkpoint; load": zipped("archive/data.pkl"),
    "pickle": pickle.dumps({"weight": 1}),
    "zip archive": zipped("model.tflite")[:-5],
    "unpack": gzip.compress(b"model"),
    "SavedModel": b"\x08\x01\x12\x20",
    "safetensors": safetensors.numpy.save({"w": X}),
    "NumPy array": saved(X),
    "C array": b"unsigned char model[] = {\n  0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33,",
    "is JSON": b'{"modelTopology": {}}',
    "cut off": b"\x1c\0\0\0TFL3\0\0",
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_file_brought_by_mistake_is_recognised(cause, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(MISTAKES[cause])
    message = refusal("compile", path, "-o", tmp_path / "out")
    assert str(path) in message
    assert cause in message.replace(str(path), "")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["inspect", "run", "verify", "bench"])
def test_what_is_no_file_is_refused(command, tmp_path):
    assert "No such file" in refusal(command, tmp_path / "absent.onnx")
    assert "is a folder" in refusal(command, tmp_path)
    os.mkfifo(tmp_path / "fifo")
    assert "is a pipe" in refusal(command, tmp_path / "fifo")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Compil", "did you mean compile?"),
        ("--json demo", "command comes first"),
        ("compile m.onnx", "required: -o"),
        ("bench m.onnx --optimise ram", "did you mean --optimize?"),
        ("verify m.onnx --range 1,-1", "the lower first"),
        ("run m.onnx --output y.npy", "use y.npz"),
        ("demo --target cortex-m44", "did you mean 'cortex-m4'"),
    ],
)
def test_bad_words_are_refused(line, cause):
    assert cause in refusal(*line.split())


def test_a_fault_of_gravens_own_is_not_taken_for_a_mismatch():
    script = (
        "import sys, graven.cli, graven_target; graven_target.list_tags = None; sys.exit(graven.cli.main())"
    )
    ended = subprocess.run([sys.executable, "-c", script, "targets"], capture_output=True, text=True)
    assert ended.returncode == 2
    assert "a fault in Graven or a plug-in: TypeError" in ended.stderr


def test_json_gives_the_refusal_too(tmp_path):
    assert "absent.onnx" in graven_json("inspect", tmp_path / "absent.onnx", status=2)["error"]


BAD_INPUTS = {
    "cannot hold its value 1e+300": saved(X * np.float64(1e300)),
    "not float32[3, 1]": saved(X.T),
    "add --stacked": saved(np.stack([X, X])),
    "pickled": saved(np.array([{}])),
    "cut off": saved(X)[:-1],
    "not a NumPy file": b"1,-2,3\n",
    "no input 'notes.txt'": zipped("notes.txt"),
}


@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_wrong_input_arrays_are_refused(cause, dense, tmp_path):
    path = tmp_path / "x.npy"
    path.write_bytes(BAD_INPUTS[cause])
    message = refusal("run", dense, "--input", path, "--output", tmp_path / "y.npz")
    assert str(path) in message
    assert cause in message.replace(str(path), "")
    assert not (tmp_path / "y.npz").exists()


def test_what_a_target_cannot_address_is_refused(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    words = "compile", path, "--dim", "n=500000000", "-o", tmp_path / "out", "--target"
    assert "cannot address 6000000000 bytes" in refusal(*words, "cortex-m4")
    assert graven_command(*words, "aarch64").status == 0


def test_a_failed_run_is_a_refusal(lookup, tmp_path):
    np.save(tmp_path / "i.npy", np.int64([0, 3]))
    assert "index out of range" in refusal("run", lookup, "--input", tmp_path / "i.npy")


def test_a_missing_compiler_is_named(dense, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert "apt install" in refusal("bench", dense)


def test_files_that_are_not_gravens_are_never_replaced(dense, tmp_path):
    inputs = tmp_path / "x.npz"
    np.savez(inputs, x=X)
    before = files_in(tmp_path)
    assert "not a file that Graven wrote" in refusal("run", dense, "--input", inputs, "--output", inputs)
    assert "not a file that Graven wrote" in refusal("inspect", dense, "--report", dense)
    assert "not a file" in refusal("bench", dense, "--report", tmp_path)
    assert "cannot write" in refusal("inspect", dense, "--report", dense / "r.html")
    assert "cannot write" in refusal("compile", dense, "-o", dense / "out")
    assert files_in(tmp_path) == before


def test_a_refusal_leaves_the_earlier_library(dense, tmp_path):
    assert graven_command("compile", dense, "-o", tmp_path / "out").status == 0
    before = files_in(tmp_path / "out")
    write_onnx(dense, "(float[3] x) => (float[3] y) { y = Bernoulli(x) }")
    assert "Bernoulli" in refusal("compile", dense, "-o", tmp_path / "out")
    assert files_in(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [(KeyboardInterrupt(), "interrupted"), (OSError(errno.ENOSPC, "No space left on device"), "No space")],
)
def test_a_mishap_while_writing_leaves_the_earlier_outputs(mishap, cause, dense, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    words = "run", dense, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz"
    assert graven_command(*words).status == 0
    before = files_in(tmp_path)

    def write_part(file, *_, **__):
        file.write(b"part")
        raise mishap

    monkeypatch.setattr(np.lib.format, "write_array", write_part)
    assert cause in refusal(*words)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "words",
    [
        "compile MODEL -o ''",
        "compile MODEL --output=",
        "compile '' -o out",
        "embed MODEL -o ''",
        "embed '' -o out",
        "run MODEL --output ''",
        "verify MODEL --self-test ''",
        "inspect MODEL --report ''",
        "bench MODEL --report ''",
    ],
)
def test_an_empty_path_is_not_the_current_folder(dense, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert "the path is empty" in refusal(*shlex.split(words.replace("MODEL", dense.name)))
    assert list(tmp_path.iterdir()) == [dense]
