"""An artifact is the model as it was when it was compiled, and says which model that was."""

import hashlib
import json
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import graven
from graven.compilation import Request
from graven.files.parameters import read_parameters
from graven_linker import LinkOptions, embed
from graven_runtime import params_to_bytes
from graven_toolchain import Toolchain
from testkit.command_line import graven_json, refusal, write_onnx
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_tflm, varied_steps

SUM = "(int32[{0}] x) => (int32[{0}] y) {{ y = Add(x, w) }}"
MISHAPS = {
    "overwritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "truncated": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}
mishaps = pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def with_external_data(folder, weights):
    path = write_onnx(folder / "m.onnx", SUM.format(len(weights)), w=weights)
    (folder / "data").mkdir()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data/w.bin", size_threshold=0)
    return path, folder / "data/w.bin"


@mishaps
def test_a_tflite_file(tmp_path, mishap):
    builder = Builder(seed=1)
    content = builder.finish(builder.dense(builder.input((1, 16)), 8))
    (tmp_path / "m.tflite").write_bytes(content)
    artifact = graven.compile(tmp_path / "m.tflite")
    mishap(tmp_path / "m.tflite")
    steps = varied_steps(content, 3)
    np.testing.assert_array_equal(artifact.run_steps(steps), run_tflm(content, steps))


@mishaps
@pytest.mark.parametrize("count", [5, 300_000])
def test_external_data(tmp_path, mishap, count):
    weights = np.arange(count, dtype="int32")
    path, data = with_external_data(tmp_path, weights)
    artifact = graven.compile(path, storage="blob")
    mishap(data)
    np.testing.assert_array_equal(artifact.load()(np.ones_like(weights)), weights + 1)


def test_a_bound_array(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(int32[3] x, int32[3] w) => (int32[3] y) { y = Add(x, w) }")
    bound = np.int32([1, 2, 3])
    artifact = graven.compile(path, bind={"w": bound})
    bound[:] = 0
    assert artifact.load()(np.int32([10, 10, 10])).tolist() == [11, 12, 13]


SAVERS = {
    "npy": lambda path, array: np.save(path, array),
    "npz": lambda path, array: np.savez(path, w=array),
    "safetensors": lambda path, array: save_file({"w": array}, path),
    "params": lambda path, array: path.write_bytes(params_to_bytes({"w": array})),
}


@mishaps
@pytest.mark.parametrize("suffix", SAVERS)
def test_a_file_of_parameters(tmp_path, suffix, mishap):
    path, weights = tmp_path / f"w.{suffix}", np.arange(300_000, dtype="<i4")
    SAVERS[suffix](path, weights)
    library = embed("w", read_parameters(path), options=LinkOptions.parse(storage="incbin"))
    mishap(path)
    assert library.read("w_params.c.bin") == weights.tobytes()


def test_a_model_that_changes_during_its_compilation_is_refused(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", SUM.format(2), w=np.int32([1, 2]))
    request = Request.parse(path, "portable", {})
    model = request.read()
    write_onnx(path, SUM.format(3), w=np.int32([1, 2, 3]))
    with pytest.raises(graven.GravenError, match=r"m\.onnx changed"):
        request.compile(model)


@pytest.mark.parametrize("output", ["out", "out.tar"])
def test_a_file_that_changes_during_the_embed_command_is_refused(tmp_path, monkeypatch, output):
    def embed_then_rewrite(*arguments, **keywords):
        library = embed(*arguments, **keywords)
        np.save(tmp_path / "w.npy", np.int32([3, 4, 5]))
        return library

    np.save(tmp_path / "w.npy", np.int32([1, 2]))
    monkeypatch.setattr("graven.cli.commands.embed.embed", embed_then_rewrite)
    assert "w.npy changed" in refusal("embed", tmp_path / "w.npy", "-o", tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["w.npy"]


@pytest.mark.parametrize("command", ["compile", "embed"])
def test_header_and_manifest_give_the_version_and_the_digest(tmp_path, command):
    path, data = with_external_data(tmp_path, np.int32([1, 2]))
    if command == "embed":
        np.save(path := tmp_path / "m.npy", np.int32([1, 2]))
    graven_json(command, path, "-o", tmp_path / "out")
    manifest = json.loads((tmp_path / "out/m.json").read_text())
    (tmp_path / "out/main.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { puts(M_GRAVEN_VERSION " " M_MODEL_SHA256); }'
    )
    printed = Toolchain().program(tmp_path / "out").run().stdout.decode().split()
    expected = [version("graven"), sha256(path)]
    assert printed == [manifest["graven_version"], manifest["model_sha256"]] == expected
    if command == "compile":
        assert manifest["external_data_sha256"] == {"data/w.bin": sha256(data)}


def test_neither_enters_the_layout_hash(tmp_path, monkeypatch):
    def library(weights):
        path = write_onnx(tmp_path / "m.onnx", SUM.format(2), w=np.int32(weights))
        return graven.compile(path, storage="blob").library

    first = library([1, 2])
    monkeypatch.setattr("graven_linker.origin.VERSION", "9.9.9")
    second = library([3, 4])
    assert b"9.9.9" in second.read("m.h")
    assert first.manifest["model_sha256"] != second.manifest["model_sha256"]
    assert first.manifest["blob"]["layout_hash"] == second.manifest["blob"]["layout_hash"]
