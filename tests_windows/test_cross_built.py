"""Libraries and the harness as MinGW's gcc builds them on Linux, run under Wine."""

import subprocess

import numpy as np
import pytest

import graven
from graven_toolchain import BuildOptions, Toolchain
from testkit.command_line import graven_json, write_onnx
from testkit.prerequisites import require_program
from testkit.public_models import model_path, public_models

MINGW = "x86_64-w64-mingw32-gcc"
BUILD = BuildOptions(compiler=MINGW)
LOADER = r"""
#include <windows.h>
#include "hello.h"
int main(int count, char **words) {
  static _Alignas(64) char workspace[HELLO_WORKSPACE_BYTES + 1];
  int8_t x = -60, y = 0;
  __typeof__(&hello_run) run = (void *)GetProcAddress(LoadLibraryA(words[1]), "hello_run");
  return run(workspace, &x, &y) ? 255 : y;
}"""


@pytest.mark.parametrize("model", public_models(), ids=lambda model: model.file)
def test_a_public_model_agrees_with_its_runtime(model):
    assert graven_json("verify", model.path, *model.options, "--steps", "3", "--cc", MINGW)["agrees"]


@pytest.mark.parametrize("storage", ["typed", "string", "incbin", "blob"])
@pytest.mark.parametrize("target", ["portable", "x86-64-v3"])
def test_every_storage(target, storage):
    assert graven.verify(model_path("kws_int8.tflite"), target, storage=storage, steps=3, build=BUILD).agrees


def test_the_pool_of_threads():
    assert graven.verify(model_path("resnet_float.tflite"), threads=2, steps=3, build=BUILD).agrees


def test_no_byte_is_taken_for_text(tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "(uint8[259] x) => (uint8[259] y) { y = Identity(x) }")
    every_byte = np.frombuffer(b"\r\n\x1a" + bytes(range(256)), np.uint8)
    assert graven.compile(model, "native").load(BUILD)(every_byte).tobytes() == every_byte.tobytes()


def test_bench_gives_times_and_flash():
    costs = graven_json("bench", model_path("resnet_int8.tflite"), "--cc", MINGW)
    assert costs["seconds"] > 0 and all(layer["seconds"] > 0 for layer in costs["layers"] if layer["macs"])
    assert costs["parameter_bytes"] < costs["flash_bytes"] < 3 * costs["parameter_bytes"]


def test_a_crash_is_a_mismatch(tmp_path):
    (tmp_path / "trap.h").write_text("#include <math.h>\n#define tanhf(x) (__builtin_trap(), x)\n")
    model = write_onnx(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Tanh(x) }")
    build = BuildOptions(compiler=MINGW, flags=["-include", str(tmp_path / "trap.h")])
    assert "The C failed" in graven.verify(model, "portable", build=build).notes[0]


def test_a_dll_exports_the_entry_point(tmp_path):
    artifact = graven.compile(model_path("hello_world_int8.tflite"), "x86-64-v3", name="hello")
    folder = artifact.save(tmp_path / "hello")
    (tmp_path / "loader.c").write_text(LOADER)
    toolchain = Toolchain("x86-64-v3", BuildOptions(compiler=MINGW, flags=[f"-I{folder}"]))
    ended = toolchain.program(tmp_path / "loader.c").run(
        [f"Z:{toolchain.shared_library(folder)}"], check=False
    )
    assert ended.status == artifact.load()(np.int8([[-60]])).item() > 100


def test_a_cmake_package_prints_what_it_does_on_linux(tmp_path):
    graven.compile(model_path("kws_int8.tflite"), "x86-64-v3", package="cmake", storage="incbin").save(
        tmp_path
    )
    cmake = require_program("cmake")
    systems = {"linux": [], "windows": ["-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={MINGW}"]}
    for system, settings in systems.items():
        subprocess.run([cmake, "-S", tmp_path, "-B", tmp_path / system, *settings], check=True)
        subprocess.run([cmake, "--build", tmp_path / system], check=True)
    on_linux = subprocess.check_output([tmp_path / "linux" / "example"], text=True)
    assert (
        subprocess.check_output(["wine", tmp_path / "windows" / "example.exe"], text=True) == on_linux != ""
    )
