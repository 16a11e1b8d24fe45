"""Generated C under the macros of Windows' compilers. tests_windows/ has real builds for that system."""

import re
import subprocess

import pytest

import graven
from graven_toolchain import BuildOptions
from testkit.prerequisites import require_program
from testkit.public_models import model_path

CLANG_CL = BuildOptions(compiler="clang", flags=["-fgnuc-version=0", "-Wall", "-Werror"])
ALIGNED_MOVE = re.compile(r"\bvmov(ap[sd]|dqa)")


def build_as_msvc(*arguments):
    """With tcc, which has no more of GNU's macros and extensions than Microsoft's compiler has."""
    command = [require_program("tcc"), "-D_MSC_VER=1940", "-U__BYTE_ORDER__", "-shared", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize("storage", ["typed", "string", "blob"])
def test_portable_c_needs_no_byte_order_from_msvc(storage, tmp_path):
    folder = graven.compile(model_path("kws_int8.tflite"), storage=storage).save(tmp_path / "kws")
    assert build_as_msvc(*folder.glob("*.c"), "-o", tmp_path / "kws.so") == ""


@pytest.mark.parametrize(
    ("target", "file", "message"),
    [
        ("ppc32", "m_params.c", "these parameters are big-endian"),
        ("x86-64-v3", "m.c", "for Microsoft's compiler, generate it with --target portable"),
    ],
)
def test_msvc_is_refused_what_it_would_get_wrong(target, file, message, tmp_path):
    graven.compile(model_path("hello_world_int8.tflite"), target, name="m", storage="string").save(tmp_path)
    assert message in build_as_msvc("-DM_PLACE(scope,alignment)=", tmp_path / file, "-o", tmp_path / "m.so")


@pytest.mark.parametrize("storage", ["typed", "string"])
def test_clang_cl_builds_vector_code(storage):
    assert graven.verify(model_path("mnist_cntk.onnx"), "x86-64-v3", storage=storage, build=CLANG_CL).agrees


@pytest.mark.parametrize("target", ["x86-64-v3", "c -mcpu=cascadelake"])
def test_mingws_gcc_assembles_no_aligned_move(target):
    artifact = graven.compile(model_path("kws_int8.tflite"), target)

    def code(*flags):
        harness = artifact.harness(BuildOptions(compiler="gcc", flags=flags))
        (built,) = harness.toolchain.objects(harness.folder / "kws_int8.c")
        return subprocess.check_output([require_program("objdump", "binutils"), "-d", built], text=True)

    assert ALIGNED_MOVE.search(code())
    assert not ALIGNED_MOVE.search(code("-D__MINGW64__"))
