"""What a code generator needs to know about a machine."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Architecture(StrEnum):
    """An instruction set family. `NONE` stands for any machine with a C compiler."""

    NONE = "none"
    X86_64 = "x86_64"
    X86 = "x86"
    ARM = "arm"
    AARCH64 = "aarch64"
    POWERPC = "powerpc"
    POWERPC64LE = "powerpc64le"
    RISCV32 = "riscv32"
    RISCV64 = "riscv64"
    S390X = "s390x"
    XTENSA = "xtensa"
    WASM32 = "wasm32"


@dataclass(frozen=True, kw_only=True)
class Features:
    """The facts that follow from a target's options. The defaults describe `portable`."""

    architecture: Architecture = Architecture.NONE
    pointer_bits: int | None = None
    byte_order: Literal["little", "big"] | None = None
    alignment: int = 16
    """Preferred alignment of the workspace and of constants, in bytes."""
    unaligned_access: bool = False
    """Whether a word can be loaded from any address with one instruction."""
    bare_metal: bool = False
    arm_architecture: str | None = None
    """The architecture of an Arm microcontroller as compilers spell it, such as `armv7e-m`."""
    thumb1: bool = False
    """Whether only the instructions of Armv6-M or Armv8-M Baseline exist."""
    has_dsp: bool = False
    has_mve: bool = False
    has_mve_float: bool = False
    has_fpu: bool = False
    vector_sets: frozenset[str] = frozenset()
    vector_bits: int | None = None
    """With RISC-V's vectors, the least length that the processor's registers are said to have."""
    cflags: tuple[str, ...] = ()
    """All that gcc or clang needs beyond `-O2`, one argument per item."""
    guard: str | None = None
    """A preprocessor condition that holds when the compiler targets this instruction set and byte order."""


def guard_condition(byte_order: str, *conditions: str) -> str:
    """Joins conditions on the instruction set with the one on byte order."""
    order = f"__BYTE_ORDER__ == __ORDER_{byte_order.upper()}_ENDIAN__"
    return " && ".join([*conditions, "defined(__BYTE_ORDER__)", order])
