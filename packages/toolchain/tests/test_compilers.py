"""Finding compilers, and checking the target layer's features against what they predefine."""

import importlib.util
import itertools
import shutil
import sys

import pytest

from graven_target import Target
from graven_target.c.processors import VECTOR_SETS
from graven_toolchain import (
    BuildError,
    BuildOptions,
    MissingTool,
    Toolchain,
    ToolchainError,
    find_compiler,
    split_command,
)

ARM_TARGETS = [
    *(f"c -mcpu=cortex-{core}" for core in ["m0", "m0plus", "m3", "m4", "m7", "m23", "m33", "m35p", "m55"]),
    *(f"c -mcpu=cortex-m55+no{unit}" for unit in ["dsp", "fp", "mve", "mve.fp"]),
    *(f"c -march={name}" for name in ["armv6-m", "armv7e-m+fp", "armv8-m.main+dsp", "armv8.1-m.main+mve"]),
    *(
        "cortex-m1",
        "cortex-m52",
        "cortex-m85",
        "c -mcpu=cortex-m85+nomve",
        "c -mcpu=cortex-m52+nofp",
        "rp2350",
    ),
    "c -march=armv8.1-m.main+mve.fp",
    "c -march=armv8-m.main+fp.dp",
    "c -mcpu=cortex-m4+nofp",
    "c -mcpu=cortex-m7+nofp.dp",
    "c -mcpu=cortex-m33+nodsp",
    "cortex-m33 -model=mps2_an521",
    "cortex-m4 -mfloat-abi=softfp",
    "cortex-m55 -mfloat-abi=soft",
]
OTHER_TARGETS = [
    "native",
    "x86-64-v3",
    "c -mcpu=cascadelake",
    "i686",
    "aarch64",
    "c -mcpu=cortex-a76",
    "ppc32",
    "riscv32",
    "riscv32-vector",
    "riscv64-vector",
    "armv7-neon",
    "wasm32",
]


def holds(condition, target, folder, compiler=None):
    (folder / "probe.c").write_text(f"#if !({condition})\n#error false\n#endif\nint unused;\n")
    try:
        Toolchain(target, BuildOptions(compiler=compiler, flags=["-Werror", "-Wundef"])).objects(folder)
    except BuildError as error:
        if "#error false" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ARM_TARGETS)
def test_arm_compilers_agree_with_the_features(target, compiler, tmp_path):
    features = Target.parse(target).features
    facts = {
        features.guard: True,
        "__ARM_ARCH_ISA_THUMB == 1": features.thumb1,
        "defined(__ARM_FEATURE_UNALIGNED)": features.unaligned_access,
        "defined(__ARM_FEATURE_DSP)": features.has_dsp,
        "defined(__ARM_FEATURE_MVE)": features.has_mve,
        "defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE == 3": features.has_mve_float,
        "defined(__ARM_FP)": features.has_fpu,
    }
    condition = " && ".join(f"({fact}) == {int(expected)}" for fact, expected in facts.items())
    assert holds(condition, target, tmp_path, compiler)


@pytest.mark.parametrize("target", OTHER_TARGETS)
def test_other_compilers_agree_with_the_features(target, tmp_path):
    features = Target.parse(target).features
    assert holds(f"{features.guard} && __SIZEOF_POINTER__ * 8 == {features.pointer_bits}", target, tmp_path)


def test_native_has_the_vector_sets_that_the_compiler_finds(tmp_path):
    features = Target.parse("native").features
    sets = VECTOR_SETS.get(features.architecture, {})
    facts = [f"defined({sets[name].macro}) == {int(name in features.vector_sets)}" for name in sets]
    assert holds(" && ".join(["1", *facts]), "portable", tmp_path, "gcc -march=native")


def test_a_guard_fails_on_another_machine_or_a_smaller_one(tmp_path):
    pairs = [
        *itertools.permutations(["x86-64-v3", "i686", "aarch64", "ppc32", "riscv32", "cortex-m3"], 2),
        *itertools.pairwise(
            ["cortex-m55", "cortex-m55 -mattr=-mve.fp", "cortex-m4", "cortex-m3", "cortex-m0plus"]
        ),
        ("x86-64-v3", "c -march=x86-64"),
        *itertools.pairwise(["c -march=rv32gcv", "riscv32-vector", "riscv32"]),
        ("aarch64 -mattr=+dotprod", "aarch64"),
    ]
    for written_for, built_for in pairs:
        assert not holds(Target.parse(written_for).features.guard, built_for, tmp_path), (
            written_for,
            built_for,
        )


def test_cc_may_be_a_command_line(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "cc -DFROM_CC")
    assert holds("defined(FROM_CC)", "portable", tmp_path)


@pytest.mark.parametrize(
    ("target", "message"),
    [("native", "cc is not installed.*apt install gcc"), ("cortex-m4", "apt install gcc-arm-none-eabi")],
)
def test_a_missing_compiler_is_named_with_its_package(target, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    parsed = Target.parse(target)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingTool, match=message):
        find_compiler(parsed)


def test_a_missing_cross_compiler_is_named_with_its_package(monkeypatch):
    target = Target.parse("ppc32")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingTool, match="pip install ziglang"):
        find_compiler(target)


@pytest.mark.parametrize(("target", "package"), [("ppc32", "qemu-user"), ("cortex-m3", "qemu-system-arm")])
def test_a_missing_emulator_is_named_with_its_package(target, package, monkeypatch, sample):
    program = sample(target).program()
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(MissingTool, match=f"apt install {package}"):
        program.run()


def test_impossible_options_are_refused():
    with pytest.raises(ToolchainError, match="sanitizers"):
        Toolchain("cortex-m4", BuildOptions(sanitize=True))
    with pytest.raises(ToolchainError, match="-O2"):
        BuildOptions(optimization="fast")
    with pytest.raises(ToolchainError, match="one argument per item"):
        BuildOptions(flags="-Wall")


@pytest.mark.parametrize(
    ("system", "text", "words"),
    [
        ("linux", r"""ccache 'my gcc' -DA=\"b\" #1""", ["ccache", "my gcc", '-DA="b"', "#1"]),
        ("win32", r"C:\new\gcc.exe -IC:\O'Brien\ -O1", [r"C:\new\gcc.exe", "-IC:\\O'Brien\\", "-O1"]),
        ("win32", r'"C:\Program Files\gcc" -I"\\host\a b"', [r"C:\Program Files\gcc", r"-I\\host\a b"]),
    ],
)
def test_a_command_line_is_split_as_its_system_would(system, text, words, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    assert split_command(text) == words


def test_zig_compiles_for_a_machine_that_has_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert holds(f"defined(__clang__) && {Target.parse('native').features.guard}", "native", tmp_path)
    with pytest.raises(ToolchainError, match="zig has no AddressSanitizer"):
        Toolchain("native", BuildOptions(sanitize=True))


def test_the_driver_compiles_for_windows():
    options = BuildOptions(compiler=f"{sys.executable} -m ziglang cc -target x86_64-windows-gnu")
    toolchain = Toolchain("portable", options)
    assert b"QueryPerformanceCounter" in toolchain.support_object("harness/driver.c").read_bytes()
    assert not toolchain.builds_loadable_code


def test_visual_studios_compilers_are_refused_by_name(tmp_path):
    shutil.copy(shutil.which("true"), tmp_path / "CL.exe")
    for compiler in (str(tmp_path / "CL.exe"), "clang --target=x86_64-pc-windows-msvc"):
        with pytest.raises(ToolchainError, match=r"cannot drive Visual Studio.*ziglang"):
            Toolchain("native", BuildOptions(compiler=compiler))


def test_zig_gets_its_own_spelling_of_flags_on_an_arm_machine(monkeypatch, tmp_path):
    target = Target.parse("aarch64 -mattr=+dotprod")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    for module in ("systems", "compilers"):
        monkeypatch.setattr(f"graven_toolchain.{module}.host_features", lambda: target.features)
    assert holds("defined(__ARM_FEATURE_DOTPROD)", target, tmp_path)


def test_a_target_that_needs_qemus_user_mode_is_refused_at_once_without_linux(library, monkeypatch):
    Toolchain("ppc32")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ToolchainError, match=r"'ppc32' needs an emulator.*for Linux only"):
        library("", "ppc32")
