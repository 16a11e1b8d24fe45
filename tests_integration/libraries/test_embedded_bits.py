"""Every bit of every kind of tensor comes back from C, on each host and in each storage form."""

import json

import ml_dtypes
import numpy as np
import pytest

from graven_linker import LinkOptions, Parameter, embed
from graven_toolchain import BuildError, BuildOptions, Toolchain
from testkit.tiny_library import STRICT

AWKWARD_NAMES = ["x:0", "x_0", "X_0", "int", "1a", "*/", "", "é", "名", "a\nb??/", "x_0_bytes", "\\"]

# For each float type: zeros, subnormals, the least and the greatest normal number, then infinities and NaNs.
FINITE = {
    "float32": [0, 1 << 31, 1, 0x807FFFFF, 0x00800000, 0x7F7FFFFF, 0x3F9E0652, 0x15AE43FD],
    "float64": [0, 1 << 63, 1, (1 << 52) - 1, 1 << 52, 0x7FEFFFFFFFFFFFFF],
}
NOT_FINITE = {
    "float16": [0x8000, 1, 0x3C00, 0x7C00, 0x7C01, 0xFE55],
    "bfloat16": [0x8000, 1, 0x3F80, 0xFF80, 0x7F81, 0xFFD5],
    "float32": [0x7F800000, 0xFF800000, 0x7F800001, 0xFFC12345, 1 << 31],
    "float64": [0x7FF0 << 48, (0x7FF0 << 48) + 1, (0xFFF8 << 48) + 0x123456789],
}


def from_bits(bits, of):
    element = np.dtype(ml_dtypes.bfloat16 if of == "bfloat16" else of)
    return np.array(bits, f"u{element.itemsize}").view(element)


def tensors():
    random = np.random.default_rng(0)
    made = {}
    for of in [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]:
        limits = np.iinfo(of)
        made[of] = np.array([limits.min, limits.min + 1, 0, 1, limits.max], of)
    for of, bits in FINITE.items():
        noise = np.frombuffer(random.bytes(2048), of)
        made[f"finite {of}"] = np.concatenate([from_bits(bits, of), noise[np.isfinite(noise)]])
    made |= {of: from_bits(bits, of) for of, bits in NOT_FINITE.items()}
    grid = np.arange(24).reshape(2, 3, 4)
    made |= {
        "bool": np.array([True, False, True]),
        "scalar": np.array(-2.5, "float32"),
        "empty": np.zeros((2, 0), "float64"),
        "fortran": np.asfortranarray(grid.astype("int16")),
        "strided": grid.astype("float32")[:, ::-2],
        "big-endian": (grid * 1000003).astype(">i4"),
        "big-endian NaN": from_bits([0x7FA00001, 7], "float32").byteswap().view(">f4"),
        "twin of float32": made["float32"].copy(),
        "every byte": np.arange(256, dtype="uint8"),
    }
    return made | {name: np.array([index], "int8") for index, name in enumerate(AWKWARD_NAMES)}


def words_of(array):
    return array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder)).ravel().tolist()


SHOW = r"""
#include <stdio.h>
#include <string.h>
static void show(const void *address, size_t width, size_t count) {
  printf("%d", (int)((uintptr_t)address % 8));
  for (size_t i = 0; i < count; ++i) {
    union { uint8_t w1; uint16_t w2; uint32_t w4; uint64_t w8; } u;
    memcpy(&u, (const char *)address + i * width, width);
    printf(" %llu", (unsigned long long)(width == 1 ? u.w1 : width == 2 ? u.w2 : width == 4 ? u.w4 : u.w8));
  }
  printf("\n");
}
"""


def read_back(folder, toolchain, names):
    """Builds a program that prints each parameter's misalignment and words."""
    calls = [
        f"show({symbol}, sizeof {symbol}[0], {symbol.upper()}_COUNT);"
        for name in names
        for symbol in (
            entry["c_name"] for entry in json.loads((folder / f"{name}.json").read_text())["parameters"]
        )
    ]
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    # A float is read as a float even where it was initialised through words.
    calls.append(
        f"if ({names[0]}_param_float32[0] < 1e38f || {names[-1]}_param_scalar[0] != -2.5f) return 1;"
    )
    (folder / "main.c").write_text(
        f"{includes}{SHOW}int main(void) {{\n{chr(10).join(calls)}\nreturn 0;\n}}\n"
    )
    output = toolchain.program(folder).run().stdout.decode()
    return [list(map(int, line.split())) for line in output.splitlines()]


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("host", ["native", "i686", "ppc32"])
def test_every_bit_comes_back(tmp_path, host, language):
    given = tensors()
    forms = {"typed": "portable", "string": host, "incbin": host}
    for form, target in forms.items():
        embed(f"as_{form}", given, target, LinkOptions.parse(storage=form)).save(tmp_path)
    flags = (*STRICT, "-std=c99" if language == "c" else "-std=c++11")
    toolchain = Toolchain(host, BuildOptions(language=language, flags=flags))
    assert (
        read_back(tmp_path, toolchain, [f"as_{form}" for form in forms])
        == [[0, *words_of(array)] for array in given.values()] * 3
    )


def test_portable_data_needs_no_placement_macro_and_is_clean_under_sanitizers(tmp_path):
    given = tensors()
    embed("w", given).save(tmp_path)
    options = BuildOptions(sanitize=True, flags=(*STRICT, "-std=c99", "-DW_PLACE(scope,alignment)="))
    lines = read_back(tmp_path, Toolchain("native", options), ["w"])
    assert [line[1:] for line in lines] == [words_of(array) for array in given.values()]


@pytest.mark.parametrize("form", ["string", "incbin", "blob"])
def test_raw_bytes_refuse_the_other_byte_order(tmp_path, form):
    embed("w", {"a": np.arange(3, dtype="int16")}, "portable", LinkOptions.parse(storage=form)).save(tmp_path)
    with pytest.raises(BuildError, match="little-endian"):
        Toolchain("ppc32").objects(tmp_path)


def test_int4_is_packed_low_nibble_first(tmp_path):
    embed("w", [Parameter("a", np.array([[-8, 7, -1], [1, 0, 2], [3, 4, -5]], "int8"), "int4")]).save(
        tmp_path
    )
    (tmp_path / "main.c").write_text(
        f'#include "w.h"\n{SHOW}int main(void) {{ show(w_param_a, 1, W_PARAM_A_BYTES); }}'
    )
    output = Toolchain().program(tmp_path).run().stdout
    assert list(map(int, output.split()[1:])) == [0x78, 0x1F, 0x20, 0x43, 0x0B]
