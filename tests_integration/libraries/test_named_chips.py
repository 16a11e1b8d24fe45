"""Targets that name a chip or a recent core, and the compilers that their code needs."""

import subprocess

import pytest

from graven import Artifact
from graven_target import Target
from graven_toolchain import ToolchainError
from testkit.agreement import assert_agree
from testkit.pitfall_trials import compiled, network, outputs, reference
from testkit.prerequisites import require_program
from testkit.tflite.references import varied_steps


def assert_right(artifact):
    steps = varied_steps(network(), 2)
    assert_agree(outputs(artifact, steps), reference(network(), steps))


@pytest.mark.parametrize("target", ["rp2350", "esp32c3", "cortex-m23", "cortex-m85"])
def test_it_runs_on_an_emulator(target):
    assert_right(compiled(network(), target))


def test_xtensa_only_generates_code_which_is_right_on_any_machine():
    artifact = compiled(network(), "esp32s3")
    with pytest.raises(ToolchainError, match=r"only generates code.*--target portable"):
        artifact.load()
    assert_right(Artifact(artifact.library, Target.parse("native")))


@pytest.mark.parametrize("target", ["esp32", "esp32c6"])
@pytest.mark.parametrize("package", ["arduino", "esp-idf"])
def test_the_sdk_of_a_chip_chooses_its_flags(target, package):
    library = compiled(network(), target, package=package).library
    assert not any(b"-march" in library.read(name) for name in library.files if name.endswith(".cmake"))
    assert library.build.flags == ()


@pytest.mark.parametrize(
    "macros", [["-U__GNUC__"], ["-D__ICCARM__"], ["-U__GNUC__", "-U__BYTE_ORDER__"]], ids=str
)
def test_another_compiler_is_pointed_to_portable(macros, tmp_path):
    artifact = compiled(network(), "cortex-m4")
    artifact.save(tmp_path / "net")
    compiler = require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    command = [compiler, "-E", *artifact.manifest["cflags"], *macros, tmp_path / "net" / "net.c"]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    first = next(line for line in errors.splitlines() if "error" in line)
    assert "needs gcc or clang" in first
    assert "--target portable" in first
    assert "generated for the target" not in errors
