"""The builds whose C differs by compiler: each vector target, under gcc and clang, with each sign of char."""

import itertools
from pathlib import Path
from typing import NamedTuple

from graven_target import Target
from graven_toolchain import BuildOptions, Harness
from testkit.alignment_traps import with_alignment_traps

# The gcc for each target. For Linux on Arm, `clang` stands for the one in zig.
_TARGETS = {
    "x86-64-v3": ("x86-64-v3", "gcc"),
    "avx512": ("c -mcpu=cascadelake", "gcc"),
    "aarch64": ("aarch64", "aarch64-linux-gnu-gcc"),
    "dotprod": ("c -mcpu=cortex-a76", "aarch64-linux-gnu-gcc"),
    "cortex-m55": ("cortex-m55", "gcc"),
}


class VectorBuild(NamedTuple):
    name: str
    target: Target
    options: BuildOptions

    def __str__(self):
        return self.name

    @property
    def can_run_here(self) -> bool:
        """QEMU emulates all but AVX-512."""
        sets = self.target.features.vector_sets
        return "avx512f" not in sets or sets <= Target.parse("native").features.vector_sets

    def harness(self, artifact, folder: Path) -> Harness:
        return with_alignment_traps(artifact.harness(self.options), folder)


VECTOR_BUILDS = [
    VectorBuild(
        f"{name}-{family}-{sign}",
        Target.parse(target),
        BuildOptions(compiler=gcc if family == "gcc" else "clang", flags=[f"-f{sign}-char"]),
    )
    for (name, (target, gcc)), family, sign in itertools.product(
        _TARGETS.items(), ("gcc", "clang"), ("signed", "unsigned")
    )
]
# Debian's own compilers and C library spare zig the building of another.
ARMV7_GCC, _ARMV7_CLANG = "arm-linux-gnueabihf-gcc", "clang --target=arm-linux-gnueabihf"
VECTOR_BUILDS += [
    VectorBuild(
        name, Target.parse(target), BuildOptions(compiler=compiler, flags=[f"-f{name.split('-')[-1]}-char"])
    )
    for name, target, compiler in (
        ("armv7-gcc-unsigned", "armv7-neon", ARMV7_GCC),
        ("armv7-clang-unsigned", "armv7-neon", _ARMV7_CLANG),
        # Debian 12 has no compiler that knows RISC-V's intrinsics.
        ("riscv32-clang-unsigned", "riscv32-vector", "clang"),
        ("riscv64-clang-unsigned", "riscv64-vector", "clang"),
        ("wasm32-clang-unsigned", "wasm32", "clang"),
    )
]


def builds_named(*names):
    by_name = {build.name: build for build in VECTOR_BUILDS}
    return [by_name[name] for name in names]
