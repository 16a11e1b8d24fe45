"""Parameters in ELF, Mach-O and COFF objects: their visibility, their sections, and paths of any system."""

import ctypes
import subprocess

import numpy as np
import pytest

from graven_linker import LinkOptions, embed
from testkit.prerequisites import require_program
from testkit.tiny_library import tiny_library

TEXT = b"the weights"
MACOS, WINDOWS = "--target=arm64-apple-macos11", "--target=x86_64-w64-mingw32"
GETTER = '#include "w.h"\n__attribute__((visibility("default"))) int get%s(void) { return w_param_a[0]; }'
CALLER = "#include <stdio.h>\nint getA(void), getB(void);\nint main() { putchar(getA()); putchar(getB()); }"


def save(folder, text=TEXT, **options):
    return embed("w", {"a": np.frombuffer(text, "uint8")}, options=LinkOptions.parse(**options)).save(folder)


def run(program, *words, cwd=None):
    return subprocess.check_output([require_program(program), *words], cwd=cwd)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("storage", ["typed", "incbin"])
def test_hidden_libraries_of_one_name_keep_their_own_data(tmp_path, compiler, storage):
    for name in "AB":
        folder = save(tmp_path / name, name.encode(), storage=storage)
        (folder / "get.c").write_text(GETTER % name)
        run(compiler, "-shared", "-fPIC", "-fvisibility=hidden", *folder.glob("*.c"), "-o", folder / "w.so")
        assert not hasattr(ctypes.CDLL(folder / "w.so"), "w_param_a")
    (tmp_path / "main.c").write_text(CALLER)
    run(compiler, tmp_path / "main.c", *tmp_path.glob("*/w.so"), "-o", tmp_path / "app")
    assert subprocess.check_output([tmp_path / "app"]) == b"AB"


def test_included_data_can_be_exported(tmp_path):
    save(tmp_path, storage="incbin")
    run("cc", "-shared", "-fPIC", "-DW_EXPORT_DATA", "w_params.c", "-o", "w.so", cwd=tmp_path)
    assert (ctypes.c_char * len(TEXT)).in_dll(ctypes.CDLL(tmp_path / "w.so"), "w_param_a").raw == TEXT


@pytest.mark.parametrize(
    "compiler", ["gcc", "arm-none-eabi-gcc", "clang", f"clang {MACOS}", f"clang {WINDOWS}"]
)
def test_incbin_builds_from_a_path_with_backslashes(tmp_path, compiler):
    folder = save(tmp_path / r"C:\Users\new é\tmp\path\x1", storage="incbin")
    run(*compiler.split(), "-ffreestanding", "-c", folder / "w_params.c", "-o", tmp_path / "w.o")
    assert TEXT in (tmp_path / "w.o").read_bytes()


def macho_section(segment, section):
    """How a section's header starts: both names, each padded to 16 bytes."""
    return section.encode().ljust(16, b"\0") + segment.encode().ljust(16, b"\0")


@pytest.mark.parametrize("storage", ["typed", "string", "incbin"])
def test_a_section_on_macos_and_windows(tmp_path, storage):
    save(tmp_path, storage=storage, scopes=["flash:ro,section=.qspi"])
    for system, header in {MACOS: macho_section("__TEXT", ".qspi"), WINDOWS: b".qspi\0\0\0"}.items():
        built = run("clang", system, "-ffreestanding", "-Werror", "-c", "w_params.c", "-o", "-", cwd=tmp_path)
        assert header in built and TEXT in built


def test_the_section_of_the_tvmgen_workspace_on_macos(tmp_path):
    tiny_library("m", interface="tvmgen", scopes=["sram:section=.bss.noinit.tvm"]).save(tmp_path)
    built = run("clang", MACOS, "-ffreestanding", "-Werror", "-c", "tvmgen_m.c", "-o", "-", cwd=tmp_path)
    assert macho_section("__DATA", ".bss.noinit.tvm") in built
