"""Features of the processors that are not Arm microcontrollers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..errors import TargetError, unknown_name
from ..features import Architecture, Features, guard_condition
from .riscv import RISCV_ISA, with_riscv_extensions


class Family(NamedTuple):
    pointer_bits: int
    byte_order: Literal["little", "big"]
    condition: str | None
    """None if its code relies on nothing that another machine lacks."""
    unaligned_access: bool = True
    has_fpu: bool = True
    cflags: tuple[str, ...] = ()


FAMILIES = {
    Architecture.X86_64: Family(64, "little", "defined(__x86_64__)"),
    # The x87 keeps excess precision, which would change the results that are rounded from floats.
    Architecture.X86: Family(32, "little", "defined(__i386__)", cflags=("-m32", "-msse2", "-mfpmath=sse")),
    Architecture.ARM: Family(32, "little", "defined(__arm__)", unaligned_access=False),
    Architecture.AARCH64: Family(64, "little", "defined(__aarch64__)"),
    Architecture.POWERPC: Family(32, "big", "defined(__powerpc__) && !defined(__powerpc64__)", False),
    Architecture.POWERPC64LE: Family(64, "little", "defined(__powerpc64__)"),
    Architecture.RISCV32: Family(32, "little", "defined(__riscv) && __riscv_xlen == 32", False, False),
    Architecture.RISCV64: Family(64, "little", "defined(__riscv) && __riscv_xlen == 64", False),
    Architecture.S390X: Family(64, "big", "defined(__s390x__)"),
    Architecture.XTENSA: Family(32, "little", None, unaligned_access=False),
    Architecture.WASM32: Family(32, "little", "defined(__wasm32__)"),
}


class VectorSet(NamedTuple):
    macro: str
    requires: tuple[str, ...] = ()


_V3 = ("avx2", "fma", "f16c")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512vl", "avx512dq")
_X86_SETS = {
    "avx2": VectorSet("__AVX2__"),
    "fma": VectorSet("__FMA__"),
    "f16c": VectorSet("__F16C__"),
    "avx512f": VectorSet("__AVX512F__", _V3),
    "avx512bw": VectorSet("__AVX512BW__", (*_V3, "avx512f")),
    "avx512vl": VectorSet("__AVX512VL__", (*_V3, "avx512f")),
    "avx512dq": VectorSet("__AVX512DQ__", (*_V3, "avx512f")),
    "avx512vnni": VectorSet("__AVX512VNNI__", (*_V3, "avx512f")),
    "avxvnni": VectorSet("__AVXVNNI__", ("avx2",)),
}
VECTOR_SETS = {
    Architecture.X86_64: _X86_SETS,
    Architecture.ARM: {"neon": VectorSet("__ARM_NEON")},
    Architecture.AARCH64: {
        "neon": VectorSet("__ARM_NEON"),
        "dotprod": VectorSet("__ARM_FEATURE_DOTPROD", ("neon",)),
    },
    Architecture.WASM32: {"simd128": VectorSet("__wasm_simd128__")},
}
_USUAL_SETS = {Architecture.AARCH64: ("neon",), Architecture.WASM32: ("simd128",)}
"""What a family has when no processor is named."""


class Processor(NamedTuple):
    architecture: Architecture
    vector_sets: tuple[str, ...] = ()


def _processors(
    architecture: Architecture, vector_sets: tuple[str, ...], *names: str
) -> dict[str, Processor]:
    return dict.fromkeys(names, Processor(architecture, vector_sets))


CORTEX_A_32 = tuple(f"cortex-a{number}" for number in (5, 7, 8, 9, 12, 15, 17, 32))
"""The Cortex-A cores that have no 64-bit mode."""

PROCESSORS = {
    **_processors(Architecture.X86, (), "i686", "pentium4"),
    **_processors(Architecture.X86_64, (), "x86-64", "x86-64-v2"),
    **_processors(Architecture.X86_64, _V3, "x86-64-v3", "core-avx2", "haswell", "broadwell", "skylake"),
    **_processors(Architecture.X86_64, _V3, "znver1", "znver2", "znver3"),
    **_processors(Architecture.X86_64, (*_V3, "avxvnni"), "alderlake"),
    **_processors(Architecture.X86_64, _V4, "x86-64-v4", "skylake-avx512"),
    **_processors(Architecture.X86_64, (*_V4, "avx512vnni"), "cascadelake", "icelake-server", "znver4"),
    **_processors(Architecture.X86_64, (*_V4, "avx512vnni", "avxvnni"), "sapphirerapids", "znver5"),
    **_processors(Architecture.ARM, ("neon",), "armv7-a", "armv7ve", *CORTEX_A_32),
    **_processors(Architecture.AARCH64, ("neon",), "armv8-a", "armv8.1-a", "armv8.2-a", "armv8.3-a"),
    **_processors(Architecture.AARCH64, ("neon",), "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73"),
    **_processors(Architecture.AARCH64, ("neon", "dotprod"), "armv8.4-a", "armv8.5-a", "armv9-a", "apple-m1"),
    **_processors(Architecture.AARCH64, ("neon", "dotprod"), "cortex-a55", "cortex-a76", "cortex-a78"),
    **_processors(Architecture.AARCH64, ("neon", "dotprod"), "neoverse-n1", "neoverse-n2", "neoverse-v1"),
}


def processor_features(
    architecture: Architecture, name: str | None, modifiers: Sequence[str], float_abi: str | None = None
) -> Features:
    """Features of a family, or of one of its processors, after modifiers such as `avx2` or `noavx512f`."""
    family = FAMILIES[architecture]
    known = VECTOR_SETS.get(architecture, {})
    if name in PROCESSORS:
        present = tuple(each for each in PROCESSORS[name].vector_sets if each in known)
    else:
        present = _USUAL_SETS.get(architecture, ())
    vector_sets = set() if float_abi == "soft" else _apply(modifiers, architecture, present)
    # AVX-512 has the same instructions, and older compilers know them only by that name.
    used = vector_sets - {"avxvnni"} if vector_sets >= {"avx512vnni", "avx512vl"} else vector_sets

    cflags = family.cflags
    if architecture in (Architecture.X86_64, Architecture.WASM32):
        # Sets rather than a processor name, which a compiler older than the processor would refuse.
        cflags += tuple(f"-m{vector_set}" for vector_set in known if vector_set in used)
    elif "dotprod" in vector_sets:
        cflags += ("-march=armv8.2-a+dotprod",)
    elif architecture is Architecture.ARM:
        cflags += _arm_flags(name, "neon" in vector_sets, float_abi)

    macros = [f"defined({known[vector_set].macro})" for vector_set in known if vector_set in used]
    features = Features(
        architecture=architecture,
        pointer_bits=family.pointer_bits,
        byte_order=family.byte_order,
        alignment=_alignment(family, vector_sets),
        unaligned_access=family.unaligned_access,
        has_fpu=family.has_fpu and float_abi != "soft",
        vector_sets=frozenset(vector_sets),
        cflags=cflags,
        guard=family.condition and guard_condition(family.byte_order, family.condition, *macros),
    )
    return with_riscv_extensions(features, name) if name and RISCV_ISA.fullmatch(name) else features


def _arm_flags(name: str | None, has_neon: bool, float_abi: str | None) -> tuple[str, ...]:
    """Without a processor's name, as in `native`, the float ABI stays the compiler's own."""
    flags = []
    if name or has_neon:
        flags.append(f"-mcpu={name}" if name and name.startswith("cortex") else "-march=armv7-a")
        flags.append("-mfpu=neon" if has_neon else "-mfpu=vfpv3-d16")
    if name or float_abi:
        flags.append(f"-mfloat-abi={float_abi or 'hard'}")
    return tuple(flags)


def _apply(modifiers: Sequence[str], architecture: Architecture, present: Sequence[str]) -> set[str]:
    known = VECTOR_SETS.get(architecture, {})
    vector_sets = set(present)
    for modifier in modifiers:
        name = modifier.removeprefix("no")
        if not known:
            raise TargetError(f"{architecture} has no extensions to choose from, but {modifier!r} is given")
        if name not in known:
            raise unknown_name(f"{architecture} extension", name, known)
        if name == modifier:
            vector_sets |= {name, *known[name].requires}
        else:
            vector_sets = {kept for kept in vector_sets if name not in (kept, *known[kept].requires)}
    return vector_sets


def _alignment(family: Family, vector_sets: set[str]) -> int:
    if "avx512f" in vector_sets:
        return 64
    if "avx2" in vector_sets:
        return 32
    return 16 if family.pointer_bits == 64 or vector_sets else 8
