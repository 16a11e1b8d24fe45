"""Parameters that lie outside the C text: the blob and `.incbin`."""

import struct
import subprocess
import zlib

import numpy as np
import pytest

from graven_codegen import Status
from graven_linker import LinkOptions, embed
from graven_toolchain import BuildOptions, Toolchain
from testkit.prerequisites import require_program
from testkit.tiny_library import CHECK, STRICT, tiny_library

# Prints, for each file, the status of the check, and the output of a run if it passed.
BLOB_READER = r"""
#include "m.h"
static unsigned char memory[256] __attribute__((aligned(16)));
static int32_t workspace[4] __attribute__((aligned(16)));
int main(int count, char **paths) {
  const int8_t x[] = {1, 1, 1};
  int32_t y[3] = {0};
  CHECK(m_run(workspace, x, y, NULL) == M_ERROR_DAMAGED_BLOB && m_run(workspace, x, y, memory) != 0);
  CHECK(m_check_blob(memory + 1, 255) == M_ERROR_MISALIGNED_BLOB);
  for (int i = 1; i < count; ++i) {
    FILE *file = fopen(paths[i], "rb");
    const int32_t status = m_check_blob(memory, fread(memory, 1, sizeof memory, file));
    fclose(file);
    m_reset(workspace);
    CHECK(status != 0 || m_run(workspace, x, y, memory) == 0);
    printf("%d %d\n", (int)status, status ? 0 : (int)y[2]);
  }
  return 0;
}
"""


def blob_of(target, **options):
    return tiny_library("m", target, storage="blob", **options).read("m_blob.bin")


@pytest.mark.parametrize(("host", "other"), [("native", "ppc32"), ("i686", "ppc32"), ("ppc32", "i686")])
def test_the_check_refuses_a_blob_that_is_damaged_or_does_not_fit(tmp_path, host, other):
    tiny_library("m", host, storage="blob").save(tmp_path / "c")
    (tmp_path / "c/main.c").write_text(CHECK + BLOB_READER)
    program = Toolchain(host, BuildOptions(flags=(*STRICT, "-std=c99"))).program(tmp_path / "c")

    def check(blobs):
        for index, blob in enumerate(blobs):
            (tmp_path / str(index)).write_bytes(blob)
        output = program.run(list(map(str, range(len(blobs)))), cwd=tmp_path).stdout
        return [tuple(map(int, line.split())) for line in output.splitlines()]

    good = blob_of(host)
    cases = {
        good: (Status.OK, 70100),
        good + b"\xff" * 20: (Status.OK, 70100),
        blob_of(host, weights=(1, 2, 3)): (Status.OK, 103),
        good[:-1]: (Status.DAMAGED_BLOB, 0),
        good[:5]: (Status.DAMAGED_BLOB, 0),
        b"\xff" * 64: (Status.DAMAGED_BLOB, 0),
        good[:4] + b"\x02" + good[5:]: (Status.WRONG_BLOB_FORMAT, 0),
        blob_of(other): (Status.WRONG_BLOB_BYTE_ORDER, 0),
        blob_of(host, weights=(1, 2, 3, 4)): (Status.WRONG_BLOB_LAYOUT, 0),
        blob_of(host, with_pool=True): (Status.WRONG_BLOB_LAYOUT, 0),
    }
    assert check(list(cases)) == list(cases.values())
    flipped = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(len(good))]
    assert all(status != Status.OK for status, _ in check(flipped))


def test_a_blob_has_the_documented_header_and_offsets(tmp_path):
    given = {"a": np.array([1, 2, 3], "int8"), "b": np.array([1.5, -2], "float32")}
    library = embed("w", given, "native", LinkOptions.parse(storage="blob"))
    blob = library.read("w_blob.bin")
    layout_hash = bytes.fromhex(library.manifest["blob"]["layout_hash"])
    checksum = zlib.crc32(blob[:28] + blob[32:])
    assert struct.unpack("<4sHH8sQII", blob[:32]) == (b"GRVB", 1, 1, layout_hash, len(blob), 0, checksum)
    library.save(tmp_path)
    main = """
    #include "w.h"
    static unsigned char blob[W_BLOB_BYTES] __attribute__((aligned(W_BLOB_ALIGN)));
    int main(void) {
      CHECK(w_check_blob(blob, fread(blob, 1, sizeof blob, fopen("w_blob.bin", "rb"))) == 0);
      CHECK(w_param_a(blob)[2] == 3 && w_param_b(blob)[1] == -2.0f);
      return 0;
    }
    """
    (tmp_path / "main.c").write_text(CHECK + main)
    Toolchain(options=BuildOptions(language="c++", flags=STRICT)).program(tmp_path).run(cwd=tmp_path)


BUILDS = {
    "cmake": (
        "gen é d",
        "CMakeLists.txt",
        'cmake_minimum_required(VERSION 3.13)\nproject(app C)\ninclude("gen é d/w.cmake")\n'
        "add_executable(app main.c)\ntarget_link_libraries(app graven::w)\n"
        "target_compile_options(graven_w PRIVATE -ffile-prefix-map=${CMAKE_SOURCE_DIR}=/nowhere)\n",
        "cmake -S ../project -B . && cmake --build .",
    ),
    "make": (
        "generated",
        "Makefile",
        "include ../project/generated/w.mk\nCFLAGS = -ffile-prefix-map=../project=/nowhere\n"
        "app: $(W_OBJECTS)\n\t$(CC) -I$(W_DIR) ../project/main.c $^ -o $@\n",
        "make -f ../project/Makefile",
    ),
}


@pytest.mark.parametrize("tool", BUILDS)
def test_incbin_builds_from_another_folder_and_follows_its_data(tmp_path, tool):
    require_program(tool)
    folder, build_file, text, command = BUILDS[tool]
    project, build = tmp_path / "project", tmp_path / "build"
    build.mkdir()

    def save(value):
        embed("w", {"a": np.array([value], "uint8")}, options=LinkOptions.parse(storage="incbin")).save(
            project / folder
        )

    def build_and_run():
        subprocess.run(command, shell=True, cwd=build, check=True)
        return subprocess.run([build / "app"]).returncode

    save(5)
    (project / build_file).write_text(text)
    (project / "main.c").write_text('#include "w.h"\nint main(void) { return w_param_a[0]; }\n')
    assert build_and_run() == 5
    save(6)
    assert build_and_run() == 6
    (project / folder / "w_params.c.bin").write_bytes(b"\x07")
    assert build_and_run() == 7
