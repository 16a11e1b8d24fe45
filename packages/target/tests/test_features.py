"""The toolchain layer checks these features against what real compilers report."""

import platform
import struct
import sys

import pytest

from graven_target import Features, Target, TargetError, micro


def features(text):
    return Target.parse(text).features


def units(text):
    found = features(text)
    return {name for name in ("dsp", "mve", "mve_float", "fpu") if getattr(found, f"has_{name}")}


def test_portable_assumes_nothing():
    assert features("portable") == features("c") == Features()
    assert features("portable").architecture == "none"


@pytest.mark.parametrize(
    ("tag", "architecture", "pointer_bits", "byte_order"),
    [
        ("x86-64-v3", "x86_64", 64, "little"),
        ("i686", "x86", 32, "little"),
        ("aarch64", "aarch64", 64, "little"),
        ("ppc32", "powerpc", 32, "big"),
        ("riscv32", "riscv32", 32, "little"),
        ("riscv32-vector", "riscv32", 32, "little"),
        ("riscv64-vector", "riscv64", 64, "little"),
        ("armv7-neon", "arm", 32, "little"),
        ("wasm32", "wasm32", 32, "little"),
        ("cortex-m0plus", "arm", 32, "little"),
    ],
)
def test_machines(tag, architecture, pointer_bits, byte_order):
    found = features(tag)
    assert (found.architecture, found.pointer_bits, found.byte_order) == (
        architecture,
        pointer_bits,
        byte_order,
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-mcpu=cortex-m0", set()),
        ("-mcpu=cortex-m3", set()),
        ("-mcpu=cortex-m4", {"dsp", "fpu"}),
        ("-mcpu=cortex-m4+nodsp", {"fpu"}),
        ("-mcpu=cortex-m4 -mfloat-abi=soft", {"dsp"}),
        ("-mcpu=cortex-m35p", {"dsp", "fpu"}),
        ("-mcpu=cortex-m55", {"dsp", "fpu", "mve", "mve_float"}),
        ("-mcpu=cortex-m85 -mattr=+nomve", {"dsp", "fpu"}),
        ("-mcpu=cortex-m55+nodsp", {"fpu"}),
        ("-mcpu=cortex-m55 -mattr=-fp", {"dsp", "mve"}),
        ("-mcpu=cortex-m55 -mfloat-abi=soft", {"dsp"}),
        ("-march=armv7e-m", {"dsp"}),
        ("-mcpu=cortex-m4 -march=armv7e-m+nofp", {"dsp"}),
        ("-march=armv8.1-m.main+mve", {"dsp", "mve"}),
    ],
)
def test_arm_units(options, expected):
    assert units(f"c {options}") == expected
    assert Target.parse(f"c {options}").keys == ("arm_cpu", "cpu")


def test_only_baseline_cores_are_thumb1():
    for core, thumb1 in {"m0": True, "m0plus": True, "m23": True, "m3": False, "m33": False}.items():
        found = features(f"c -mcpu=cortex-{core}")
        assert (found.thumb1, found.unaligned_access) == (thumb1, not thumb1)


def test_a_float_abi_is_named_only_where_it_matters():
    assert "-mfloat-abi=hard" in features("cortex-m4").cflags
    assert "-mfloat-abi=softfp" in features("cortex-m4 -mfloat-abi=softfp").cflags
    assert not any("float-abi" in flag for flag in features("cortex-m3").cflags)


def test_vector_sets_bring_what_they_require_and_take_what_requires_them():
    assert features("x86-64-v3").vector_sets == {"avx2", "fma", "f16c"}
    assert features("c -mtriple=x86_64 -mattr=+avx512bw").vector_sets == {
        "avx2",
        "fma",
        "f16c",
        "avx512f",
        "avx512bw",
    }
    assert features("c -mcpu=cascadelake -mattr=-avx512f").vector_sets == {"avx2", "fma", "f16c"}
    assert features("aarch64").vector_sets == {"neon"}
    assert features("c -mcpu=cortex-a76").vector_sets == {"neon", "dotprod"}


@pytest.mark.parametrize(
    ("isa", "vector_sets", "bits"),
    [
        ("rv32imac", set(), None),
        ("rv32imac_zve32x", set(), None),
        ("rv32imac_zve64x_zvl64b", set(), None),
        ("rv32imafc_zve32f_zvl256b", {"zve32x"}, 256),
        ("rv64gcv", {"zve32x", "v"}, 128),
        ("rv64gcv_zba_zvl512b", {"zve32x", "v"}, 512),
        ("rv64gc_v", {"zve32x", "v"}, 128),
        ("rv32imaczve32x_zvl128b", {"zve32x"}, 128),
        ("rv64gcxtheadvector", set(), None),
        ("rv64gc_v0p7", set(), None),
    ],
)
def test_riscv_vectors_count_from_128_bits(isa, vector_sets, bits):
    found = features(f"c -march={isa}")
    assert (found.vector_sets, found.vector_bits) == (vector_sets, bits)


@pytest.mark.parametrize(
    ("isa", "abi", "has_fpu"),
    [
        ("rv32imaczifencei", "ilp32", False),
        ("rv32imac_zicsr_zifencei", "ilp32", False),
        ("rv32i_m_a_f_c", "ilp32f", True),
        ("rv32ec", "ilp32e", False),
        ("rv64gcxtheadba", "lp64d", True),
    ],
)
def test_the_letters_of_a_long_riscv_extension_are_no_extensions(isa, abi, has_fpu):
    found = features(f"c -march={isa}")
    assert (found.cflags[-1], found.has_fpu) == (f"-mabi={abi}", has_fpu)


@pytest.mark.parametrize(
    ("target", "cflags"),
    [
        ("armv7-neon", "-march=armv7-a -mfpu=neon -mfloat-abi=hard"),
        ("Cortex-A7", "-mcpu=cortex-a7 -mfpu=neon -mfloat-abi=hard"),
        ("cortex-a9 -mfloat-abi=softfp", "-mcpu=cortex-a9 -mfpu=neon -mfloat-abi=softfp"),
        ("c -mcpu=cortex-a5+noneon", "-mcpu=cortex-a5 -mfpu=vfpv3-d16 -mfloat-abi=hard"),
        (
            "c -mcpu=cortex-a76 -mtriple=armv7l-linux-gnueabihf",
            "-mcpu=cortex-a76 -mfpu=neon -mfloat-abi=hard",
        ),
        ("c -mtriple=armv7l -mattr=+neon", "-march=armv7-a -mfpu=neon"),
        ("c -mtriple=armv6l", ""),
    ],
)
def test_cortex_a_in_32_bits(target, cflags):
    found = features(target)
    assert (" ".join(found.cflags), found.pointer_bits, found.bare_metal) == (cflags, 32, False)
    assert found.vector_sets == ({"neon"} if "-mfpu=neon" in cflags else set())


def test_native_is_a_concrete_description_of_this_machine():
    native = Target.parse("native")
    assert native.features.pointer_bits == 8 * struct.calcsize("P")
    assert native.features.byte_order == sys.byteorder
    assert "native" not in str(native).replace("-tag=native", "") + "".join(native.features.cflags)
    assert features("c -march=native") == native.features


@pytest.mark.parametrize(
    ("machine", "report", "expected"),
    [
        ("AMD64", "SSE42 X86_V2", "x86-64"),
        ("AMD64", "F16C FMA3 AVX2 X86_V3", "haswell"),
        ("x86_64", "F16C FMA3 AVX2 AVX512F AVX512VL AVX512BW AVX512DQ", "skylake-avx512"),
        ("AMD64", "F16C FMA3 AVX2 AVX512F AVX512VL AVX512BW AVX512DQ AVX512VNNI", "cascadelake"),
        ("arm64", "NEON ASIMD ASIMDHP ASIMDDP", "apple-m1"),
    ],
)
def test_native_follows_numpys_report_where_there_is_no_linux(monkeypatch, machine, report, expected):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr("graven_target.c.native._linux_flags", list)
    found = {"AVX512VNNI": False} | dict.fromkeys(report.split(), True)
    monkeypatch.setattr("numpy._core._multiarray_umath.__cpu_features__", found)
    assert features("native") == features(f"c -mcpu={expected}")


def test_native_is_portable_on_an_unknown_machine(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "vax")
    assert features("native") == Features()


def test_alignment_options_only_raise_the_alignment():
    assert features("cortex-m4 -workspace-byte-alignment=32").alignment == 32
    assert features("cortex-m4 -constants-byte-alignment=64").alignment == 64
    assert features("cortex-m55 -workspace-byte-alignment=4").alignment == 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c -workspace-byte-alignment=24", "power of two"),
        ("c -mcpu=cortex-m4 -march=x86-64-v3", "different machines"),
        ("cortex-m3 -mattr=+dsp", "cannot have"),
        ("cortex-m3 -mfloat-abi=hard", "needs an FPU"),
        ("cortex-m4 -mfloat-abi=hardd", "did you mean 'hard'"),
        ("cortex-m55 -mattr=+nomev", "did you mean 'nomve'"),
        ("x86-64-v3 -mattr=+avx512", "did you mean 'avx512f'"),
        ("ppc32 -mattr=+altivec", "no extensions"),
        ("aarch64 -mfloat-abi=soft", "32-bit Arm"),
        ("c -mattr=+avx2", "needs a machine"),
        ("native -mtriple=aarch64", "remove -mtriple"),
    ],
)
def test_contradictions_are_refused(text, message):
    with pytest.raises(TargetError, match=message):
        Target.parse(text)


def test_microtvm_strings_and_boards():
    text = "c -keys=arm_cpu,cpu -mcpu=cortex-m7 -model=stm32f746xx -march=armv7e-m"
    assert micro("STM32F746xx") == Target.parse(text)
    assert features(text) == features("c -mcpu=cortex-m7+nofp.dp")
    old = "c -keys=cpu -link-params=1 -model=host -runtime=c -system-lib=1 --executor=aot --unpacked-api"
    assert features(old) == micro("host").features == Features()
    assert micro("mps3_an547", "-mattr=+nomve.fp").features.has_mve
    with pytest.raises(ValueError, match="did you mean 'rp2040'"):
        micro("rp-2040")


@pytest.mark.parametrize(
    ("board", "part"),
    [
        ("rp2040", "cortex-m0"),
        ("sam3x8e", "cortex-m3"),
        *((board, "cortex-m4") for board in ("atsamd51", "cxd5602gg", "stm32l4r5zi", "nrf52840")),
        *((board, "cortex-m7+nofp.dp") for board in ("imxrt10xx", "stm32f746xx")),
        ("stm32h7xx", "cortex-m7"),
        ("mps2_an521", "cortex-m33+nodsp+nofp"),
        *((board, "cortex-m33") for board in ("nrf5340dk", "stm32u5xx")),
        ("mps3_an547", "cortex-m55"),
        ("zynq_mp_r5", "cortex-r5"),
    ],
)
def test_a_board_has_the_units_of_its_part(board, part):
    target = micro(board)
    assert target.features == features(str(target)) == features(f"c -mcpu={part}")
    assert target.features.cflags[0] == f"-mcpu={part}"


def test_a_board_corrects_the_features_and_leaves_the_options():
    assert micro("nrf52840").options["mcpu"] == "cortex-m4+nodsp"
    assert units("cortex-m33 -model=MPS2_AN521") == set()
    assert units("c -model=mps2_an521 -mcpu=cortex-m33 -mattr=+dsp,+fp") == {"dsp", "fpu"}
    assert units("c -model=nrf52840 -mcpu=cortex-m4 -mattr=+nodsp") == {"fpu"}
    assert features("c -model=imxrt10xx -mcpu=cortex-m7+fp.dp") == features("cortex-m7")
    assert features("cortex-m4 -model=host") == features("cortex-m4 -model=mine") == features("cortex-m4")


def test_webassembly_has_simd_unless_it_is_removed():
    assert Target.parse("wasm32").features.cflags == ("-msimd128",)
    assert Target.parse("c -mtriple=wasm32-wasi").features.vector_sets == {"simd128"}
    plain = Target.parse("wasm32 -mattr=-simd128").features
    assert (plain.cflags, plain.vector_sets) == ((), set())


def test_numpy_and_linux_report_the_same_processor(monkeypatch):
    known_to_linux = features("native").vector_sets
    monkeypatch.setattr("graven_target.c.native._linux_flags", list)
    assert features("native").vector_sets == known_to_linux - {"avxvnni"}


def test_native_is_the_machine_that_an_emulated_python_sees_on_windows(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "ARM64")
    monkeypatch.setattr("sysconfig.get_platform", lambda: "win-amd64")
    assert features("native").architecture == "x86_64"
