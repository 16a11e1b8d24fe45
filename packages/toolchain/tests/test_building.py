import ctypes
import errno
import os
import subprocess
import sys

import pytest

from graven_toolchain import (
    BuildError,
    BuildOptions,
    RunError,
    Toolchain,
    ToolchainError,
    cache_folder,
    read_elf,
    trim_cache,
)

INCBIN = """
__asm__(".section .rodata\\n.globl data\\ndata: .incbin \\"weights/data.bin\\"\\n.text");
extern const char data[];
int main(void) { return data[0]; }
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def status_of(*locations, target="native", **options):
    return Toolchain(target, BuildOptions(**options)).program(*locations).run(check=False).status


@pytest.mark.parametrize("target", ["portable", "i686", "ppc32", "cortex-m0plus", "cortex-m55"])
def test_a_program_has_streams_files_and_an_exit_status(target, tmp_path):
    main = """
    #include <stdio.h>
    #include "twice.h"
    int main(void) {
        int value = 0;
        if (fscanf(fopen("value.txt", "r"), "%d", &value) != 1) return 1;
        printf("%d %.2f", twice(value), value / 4.0);
        fputs("a warning", stderr);
        return 5;
    }"""
    twice = {"twice.h": "int twice(int);", "twice.c": "int twice(int x) { return 2 * x; }"}
    write(tmp_path, {"main é.c": main, "value.txt": "21"})
    program = Toolchain(target).program(write(tmp_path / "a $library #1", twice), tmp_path / "main é.c")
    result = program.run(cwd=tmp_path, check=False)
    assert (result.status, result.stdout, result.stderr) == (5, b"42 5.25", b"a warning")
    with pytest.raises(RunError, match=r"(?s)status 5.*a warning"):
        program.run(cwd=tmp_path)


@pytest.mark.parametrize("target", ["native", "ppc32", "cortex-m4"])
def test_cxx_with_a_static_constructor(target, tmp_path):
    source = "volatile int six = 6; struct A { int x; A() : x(six) {} } a; int main() { return a.x; }"
    assert status_of(write(tmp_path, {"main.cpp": source}), target=target) == 6


def test_c_files_compile_as_cxx_on_request(tmp_path):
    write(tmp_path, {"main.c": "int main(void) { return sizeof 'a'; }"})
    assert (status_of(tmp_path), status_of(tmp_path, language="c++")) == (4, 1)


def test_a_shared_library_loads(tmp_path):
    write(tmp_path, {"a.c": "int base = 40; int answer(int x) { return base + x; }"})
    assert ctypes.CDLL(Toolchain().shared_library(tmp_path)).answer(2) == 42
    with pytest.raises(ToolchainError, match="cannot load"):
        Toolchain("ppc32").shared_library(tmp_path)


def test_failures_name_the_file_and_leave_nothing_in_the_cache(tmp_path):
    with pytest.raises(BuildError, match=r"(?s)bad\.c.*nonsense"):
        Toolchain().objects(write(tmp_path, {"bad.c": "nonsense x;"}))
    with pytest.raises(BuildError, match=r"cannot read .*absent\.c"):
        Toolchain().objects(tmp_path / "absent.c")
    with pytest.raises(BuildError, match="no C sources"):
        Toolchain().objects(write(tmp_path / "empty", {"a.h": ""}))
    assert not list(cache_folder().glob("builds/partial-*"))


def test_equal_sources_in_another_folder_are_not_built_again(tmp_path):
    files = {"main.c": "int main(void) { return 3; }"}
    first = Toolchain().program(write(tmp_path / "one", files)).path
    stamp = first.stat().st_mtime_ns
    assert Toolchain().program(write(tmp_path / "two", files)).path == first
    assert first.stat().st_mtime_ns == stamp


@pytest.mark.parametrize("target", ["native", "i686", "cortex-m3"])
@pytest.mark.parametrize("location", [".", "main.c"])
def test_a_change_of_embedded_data_alone_rebuilds(target, location, tmp_path):
    for data in "AB":
        write(tmp_path, {"main.c": INCBIN, "weights/data.bin": data})
        assert status_of(tmp_path / location, target=target) == ord(data)


@pytest.mark.parametrize("target", ["native", "i686"])
def test_a_change_of_a_header_outside_the_folder_rebuilds(target, tmp_path):
    write(tmp_path, {"src/main.c": '#include "../a b$ #é.h"\nint main(void) { return VALUE; }'})
    for value in (1, 2, 3, 1, 2):
        write(tmp_path, {"a b$ #é.h": f"#define VALUE {value}"})
        assert status_of(tmp_path / "src", target=target) == value


def test_the_key_covers_flags_and_the_compiler(tmp_path):
    source = write(tmp_path / "src", {"main.c": "int main(void) { return VALUE; }"})
    assert [status_of(source, flags=[f"-DVALUE={value}"]) for value in (1, 2)] == [1, 2]
    wrapper = tmp_path / "my cc"
    for value in (3, 44):
        wrapper.write_text(f'#!/bin/sh\nexec cc -DVALUE={value} "$@"\n')
        wrapper.chmod(0o755)
        assert status_of(source, compiler=str(wrapper)) == value


def test_concurrent_builds_agree(tmp_path):
    write(tmp_path, {"main.c": "int main(void) { return 77; }"})
    code = (
        "import sys, graven_toolchain as t; print(t.Toolchain().program(sys.argv[1]).run(check=False).status)"
    )
    builds = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) for _ in range(4)
    ]
    assert [build.communicate()[0] for build in builds] == [b"77\n"] * 4


def test_trimming_removes_only_its_own_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAVEN_CACHE", str(tmp_path / "cache"))
    sources = [write(tmp_path / name, {"a.c": f"char {name}[100000] = {{1}};"}) for name in "abc"]
    oldest, older, recent = Toolchain().objects(*sources)
    foreign = write(tmp_path / "cache" / "builds" / "notes", {"mine.txt": "keep"})
    for folder, seconds in {oldest.parent: 1, older.parent: 2, foreign: 0}.items():
        os.utime(folder, (seconds, seconds))
    trim_cache(250_000)
    assert [path.exists() for path in (oldest, older, recent)] == [False, True, True]
    trim_cache(0)
    assert [path.exists() for path in (older, recent, foreign)] == [False, True, True]


INCBIN_OUTSIDE = r'__asm__(".section .rodata\n.globl data\ndata: .incbin \"../data.bin\"\n.text");'


def test_data_outside_the_folder_is_part_of_the_key(tmp_path):
    source = INCBIN_OUTSIDE + "extern const char data[];\nint main(void) { return data[0]; }"
    folder = write(tmp_path / "c", {"main.c": source})
    for value in (5, 6):
        (tmp_path / "data.bin").write_bytes(bytes([value]))
        assert subprocess.run([Toolchain().program(folder).path]).returncode == value


def test_what_a_linker_script_includes_is_part_of_the_key(tmp_path):
    folder = write(tmp_path / "c", {"main.c": "extern char mark[];\nint main(void) { return (int)mark; }"})
    (tmp_path / "outer.ld").write_text("INCLUDE inner.ld")
    options = BuildOptions(linker_script=tmp_path / "outer.ld", flags=[f"-L{tmp_path}"])
    for value in (5, 6):
        (tmp_path / "inner.ld").write_text(f"mark = {value};")
        assert Toolchain("cortex-m3", options).program(folder).run(check=False).status == value


DAMAGE = {
    "emptied": lambda file: file.write_bytes(b""),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "deleted": lambda file: file.unlink(),
    "not executable": lambda file: file.chmod(0o644),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_heals(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("GRAVEN_CACHE", str(tmp_path / "cache"))
    folder = write(tmp_path / "c", {"main.c": "int main(void) { return 7; }"})
    Toolchain().program(folder)
    for file in sorted(cache_folder().glob("builds/*/*")):
        damage(file)
        program = Toolchain().program(folder)
        assert subprocess.run([program.path]).returncode == 7, file.name
    built = program.path.stat().st_mtime_ns
    assert Toolchain().program(folder).path.stat().st_mtime_ns == built


def test_an_unwritable_cache_is_refused(tmp_path, monkeypatch):
    write(tmp_path, {"a.c": "int a;"})
    monkeypatch.setenv("GRAVEN_CACHE", str(tmp_path / "a.c"))
    with pytest.raises(ToolchainError, match="GRAVEN_CACHE"):
        Toolchain().objects(tmp_path)


def test_a_linker_script_places_sections_and_the_elf_file_shows_it(tmp_path):
    source = """
    __attribute__((section(".weights"))) const volatile char weights[100] = {4};
    __attribute__((section(".dtcm"))) volatile int fast[10] = {5};
    volatile int ordinary;
    int main(void) { return weights[0] * ++fast[0] + ordinary; }
    """
    script = tmp_path / "two regions.ld"
    for flash in (0x1000, 0x2000):
        script.write_text(
            f"MEMORY {{ FLASH : ORIGIN = {flash}, LENGTH = 64K  DTCM : ORIGIN = 0x20000000, LENGTH = 64K }}\n"
            "SECTIONS { .weights : { *(.weights) } > FLASH  .dtcm : { *(.dtcm) } > DTCM }\n"
        )
        toolchain = Toolchain("cortex-m4", BuildOptions(linker_script=script))
        program = toolchain.program(write(tmp_path / "src", {"main.c": source}))
        elf = read_elf(program.path)
        placed = [(each.section, each.address, each.size) for each in map(elf.symbol, ["weights", "fast"])]
        assert placed == [(".weights", flash, 100), (".dtcm", 0x20000000, 40)]
        assert elf.function_at(elf.symbol("main").address) == "main"
        assert program.run(check=False).status == 24
    with pytest.raises(ToolchainError, match="as an ELF file"):
        read_elf(script)


def test_code_for_a_larger_core_is_refused_for_the_m0plus(tmp_path):
    write(tmp_path, {"main.c": "int main(int count, char **v) { return 100 / count; }"})
    with pytest.raises(BuildError, match="larger core"):
        Toolchain("cortex-m0plus", BuildOptions(flags=["-mcpu=cortex-m3"])).program(tmp_path)


def test_a_virus_scanner_that_holds_folders_fails_no_build_or_run(library, tmp_path, monkeypatch):
    def held(*arguments, **settings):
        raise OSError(errno.ENOTEMPTY, "a file in it is open")

    monkeypatch.setenv("GRAVEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("pathlib.Path.rename", held)
    monkeypatch.setattr(os, "rmdir", held)
    (step,) = library("memcpy(out, in, 4)").run([[b"abcd"]])
    assert step.outputs[0].tobytes() == b"abcd"
