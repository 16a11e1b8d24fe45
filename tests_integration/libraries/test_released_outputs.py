"""The manifests, folders, archives and blobs that a released version wrote still open."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from graven_codegen import Status
from graven_runtime import load_module, params_from_bytes
from graven_toolchain import Toolchain
from testkit.command_line import files_in, graven_json, refusal

TABLE = {"steps": [-300, 7, 9], "gain": [0.25]}
READER = r"""
#include <stdio.h>
#include "%(name)s.h"
int main(int count, char **words) {
  static _Alignas(64) unsigned char blob[256];
  const size_t size = fread(blob, 1, sizeof blob, fopen(words[count - 1], "rb"));
  printf("%%d ", (int)%(name)s_check_blob(blob, size));
  %(show)s
}
"""


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released") / "0.1.0", tmp_path / "released"))


def manifest(path):
    return json.loads(Path(path).read_text())


def read_old_blob(name, show=""):
    """What a program prints that is built from the folder `new`, and given the released blob."""
    Path("new/main.c").write_text(READER % {"name": name, "show": show})
    blob = Path(name, f"{name}_blob.bin").absolute()
    return Toolchain().program("new").run([str(blob)]).stdout.decode().split()


@pytest.mark.parametrize("words", [("compile", "scale.onnx"), ("embed", "table.npz")], ids=" ".join)
def test_a_folder_is_replaced_whole_and_the_users_files_stay(words):
    folder = Path(Path(words[1]).stem)
    (folder / "mine.c").write_text("mine")
    graven_json(*words, "-o", folder)
    graven_json(*words, "-o", "new")
    assert files_in(folder) == files_in(Path("new")) | {"mine.c": b"mine"}


def test_an_edit_in_a_folder_is_still_noticed():
    Path("scale/example/main.c").write_text("edited")
    assert "example/main.c was changed" in refusal("compile", "scale.onnx", "-o", "scale")


def test_an_archive_is_read_and_replaced():
    with tarfile.open("table.tar") as archive:
        tensors = params_from_bytes(archive.extractfile("./parameters/table.params").read())
    assert {name: tensor.numpy().tolist() for name, tensor in tensors.items()} == TABLE
    for path in ("table.tar", "new.tar"):
        graven_json("embed", "table.npz", "-o", path)
    assert Path("table.tar").read_bytes() == Path("new.tar").read_bytes()


def test_a_manifest_keeps_every_key_and_finds_linked_parameters():
    old, new = (
        manifest("table/table.json"),
        graven_json("embed", "table.npz", "--storage", "blob", "-o", "new"),
    )
    assert {key: new[key] for key in old if key != "files"} == {
        key: old[key] for key in old if key != "files"
    }
    graven_json("embed", "table.npz", "--interface", "packed", "-o", "packed")
    tensors = load_module(Toolchain().shared_library("packed")).linked_params(old["parameters"])
    assert {name: tensor.numpy().tolist() for name, tensor in tensors.items()} == TABLE


def test_a_blob_of_parameters_fits_new_code():
    graven_json("embed", "table.npz", "--storage", "blob", "-o", "new")
    show = 'printf("%d %g", table_param_steps(blob)[0], table_param_gain(blob)[0]);'
    assert read_old_blob("table", show) == ["0", "-300", "0.25"]


def test_a_models_blob_is_understood_and_fits_exactly_when_the_hashes_agree():
    old = manifest("scale/scale.json")
    new = graven_json("compile", "scale.onnx", "--storage", "blob", "--package", "cmake", "-o", "new")
    assert old.keys() - new.keys() == {"files"} and (old["inputs"], old["outputs"]) == (
        new["inputs"],
        new["outputs"],
    )
    fits = old["blob"]["layout_hash"] == new["blob"]["layout_hash"]
    assert read_old_blob("scale") == [str(int(Status.OK if fits else Status.WRONG_BLOB_LAYOUT))]
    old_blob, new_blob = (np.fromfile(f"{folder}/scale_blob.bin", "u1") for folder in ("scale", "new"))
    hash_and_checksum = np.r_[8:16, 28:32]
    np.testing.assert_array_equal(*(np.delete(blob, hash_and_checksum) for blob in (old_blob, new_blob)))
