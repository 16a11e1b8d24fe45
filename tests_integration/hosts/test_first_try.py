"""What `compile` tells a user who gave no options, and the header's check of the processor."""

import subprocess

import numpy as np
import pytest

import graven
from graven_target import Target
from graven_toolchain import BuildOptions, Toolchain
from testkit.command_line import graven_command, write_onnx
from testkit.prerequisites import require_program
from testkit.vector_builds import ARMV7_GCC

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
RELU = "(float[8] x) => (float[8] y) { y = Relu(x) }"


def test_the_default_target_ends_by_naming_faster_ones(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", RELU)
    for words in ["compile", path, "-o", tmp_path / "m"], ["inspect", path]:
        assert "--target native" in graven_command(*words).out.splitlines()[-1]
        assert "--target" not in graven_command(*words, "--target", "portable").out
    assert graven_command("compile", path, "-o", tmp_path / "m").out.startswith("wrote")


def test_a_large_model_first_hears_what_its_build_will_cost(tmp_path):
    weights = np.random.default_rng(0).standard_normal((1200, 1200), np.float32)
    path = write_onnx(
        tmp_path / "m.onnx", "(float[1, 1200] x) => (float[1, 1200] y) { y = MatMul(x, w) }", w=weights
    )
    cost, remedy, *_ = graven_command("compile", path, "-o", tmp_path / "m").out.splitlines()
    megabytes = (tmp_path / "m" / "m_params.c").stat().st_size / 1e6
    assert int(cost.partition("about ")[2].split()[0]) == pytest.approx(megabytes, rel=0.1)
    assert "GB of memory" in cost
    assert "--storage incbin" in remedy
    assert graven_command("compile", path, "-o", tmp_path / "m", "--storage", "incbin").out.startswith(
        "wrote"
    )


def asking_program(folder, targets, application, compiler=None):
    """An application for the plain target `application`, which prints the answer of each library's header."""
    path, lines = write_onnx(folder / "m.onnx", RELU), []
    for number, target in enumerate(targets):
        graven.compile(path, target, name=f"m{number}").save(folder / f"m{number}")
        lines.append(f'#include "m{number}/m{number}.h"')
    calls = "".join(f'printf("%d", m{number}_is_supported());' for number in range(len(targets)))
    (folder / "main.c").write_text(
        "\n".join([*lines, "#include <stdio.h>", f"int main(void) {{ {calls} }}\n"])
    )
    return Toolchain(application, BuildOptions(compiler=compiler, flags=STRICT)).program(folder / "main.c")


def answers_on(program, emulator, processor):
    command = [require_program(emulator, "qemu-user"), "-cpu", processor, program.path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_x86_processors_are_asked(tmp_path, compiler):
    targets = [
        "portable",
        "c -mcpu=x86-64",
        "x86-64-v3",
        "c -mcpu=alderlake",
        "c -mcpu=cascadelake",
        "aarch64",
    ]
    program = asking_program(tmp_path, targets, "c -mcpu=x86-64", compiler)
    for processor, answers in {"Nehalem": "110000", "Haswell": "111000", "Haswell,-fma": "110000"}.items():
        assert answers_on(program, "qemu-x86_64", processor) == answers, processor
    here = Target.parse("native").features
    if here.architecture == "x86_64":
        expected = (Target.parse(each).features.vector_sets <= here.vector_sets for each in targets)
        assert program.run().stdout.decode() == "".join(str(int(each)) for each in expected)


def test_linux_is_asked_on_arm(tmp_path):
    targets = ["aarch64", "c -mcpu=cortex-a76", "armv7-neon", "x86-64-v3"]
    program = asking_program(tmp_path, targets, "aarch64", "aarch64-linux-gnu-gcc")
    assert [answers_on(program, "qemu-aarch64", each) for each in ("cortex-a53", "cortex-a76")] == [
        "1000",
        "1100",
    ]
    program = asking_program(tmp_path, targets, "c -mcpu=cortex-a7+noneon", ARMV7_GCC)
    assert [answers_on(program, "qemu-arm", each) for each in ("cortex-a7", "max,neon=off")] == [
        "0010",
        "0000",
    ]
