"""`N_is_supported`: whether the processor has the instructions that a library was generated for.

It is an inline function of the header, so that it is built with the application's flags and not with the
library's, under which the check itself could hold an instruction that the processor lacks.
"""

from __future__ import annotations

from collections import defaultdict

from graven_codegen.header_layout import HAS_GNU_C, function_text
from graven_target import Architecture, Features

# By vector set: the leaf and subleaf of CPUID, the register (0 is EAX), and the bit.
_CPUID_BITS = {
    "sse2": (1, 0, 3, 26),
    "fma": (1, 0, 2, 12),
    "osxsave": (1, 0, 2, 27),
    "avx": (1, 0, 2, 28),
    "f16c": (1, 0, 2, 29),
    "avx2": (7, 0, 1, 5),
    "avx512f": (7, 0, 1, 16),
    "avx512dq": (7, 0, 1, 17),
    "avx512bw": (7, 0, 1, 30),
    "avx512vl": (7, 0, 1, 31),
    "avx512vnni": (7, 0, 2, 11),
    "avxvnni": (7, 1, 0, 4),
}
_SAVES_AVX, _SAVES_AVX_512 = 0x06, 0xE6
"""The bits of XCR0 by which the operating system says that it keeps those registers."""
_AT_HWCAP = 16
# By architecture: its compilers' macro, and the bit that Linux reports for each vector set.
_HWCAP_BITS = {
    Architecture.ARM: ("defined(__arm__)", {"neon": 12}),
    Architecture.AARCH64: ("defined(__aarch64__)", {"neon": 1, "dotprod": 20}),
    Architecture.RISCV32: ("defined(__riscv) && __riscv_xlen == 32", {"zve32x": 21, "v": 21}),
    Architecture.RISCV64: ("defined(__riscv) && __riscv_xlen == 64", {"zve32x": 21, "v": 21}),
}


def processor_check(name: str, features: Features) -> str:
    """Where the processor cannot be asked, the answer is whether the caller was built for the same target."""
    comment = "/* Whether this processor has the instructions that the library needs. */"
    signature = f"static inline bool {name}_is_supported(void)"
    if features.guard is None:
        return f"{comment}\n{function_text(signature, ['return true;'])}"
    branches = [*_questions(name, features), (features.guard, "", ["return true;"])]
    lines = [comment]
    for number, (condition, declaration, body) in enumerate(branches):
        lines += [f"#{'elif' if number else 'if'} {condition}", declaration, function_text(signature, body)]
    return "\n".join(filter(None, [*lines, "#else", function_text(signature, ["return false;"]), "#endif"]))


def _questions(name: str, features: Features) -> list[tuple[str, str, list[str]]]:
    """For each way of asking: when it is open, what it must declare, and its statements."""
    if features.architecture is Architecture.X86:
        return [(f"{HAS_GNU_C} && defined(__i386__)", "", _ask_cpuid({"sse2"}))]
    if not features.vector_sets or features.bare_metal:
        return []
    if features.architecture is Architecture.X86_64:
        # Only the sets of the flags are used: AVX-512 has its own form of VNNI.
        sets = {each for each in features.vector_sets if f"-m{each}" in features.cflags}
        return [(f"{HAS_GNU_C} && defined(__x86_64__)", "", _ask_cpuid({*sets, "osxsave", "avx"}))]
    if features.architecture not in _HWCAP_BITS:
        return []
    architecture, bits = _HWCAP_BITS[features.architecture]
    mask = hex(sum({1 << bits[each] for each in features.vector_sets}))
    # Its own header would bring thousands of macros from <elf.h> into the application.
    declaration = f'extern unsigned long {name}_getauxval(unsigned long) __asm__("getauxval");'
    body = [f"return ({name}_getauxval({_AT_HWCAP} /* AT_HWCAP */) & {mask}) == {mask};"]
    return [(f"defined(__GNUC__) && defined(__linux__) && {architecture}", declaration, body)]


def _ask_cpuid(sets: set[str]) -> list[str]:
    masks: dict[tuple[int, int], dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for leaf, subleaf, register, bit in sorted(_CPUID_BITS[each] for each in sets):
        masks[leaf, subleaf][register] |= 1 << bit

    def cpuid(leaf: int, subleaf: int) -> str:
        outputs = ", ".join(f'"={letter}"(r[{index}])' for index, letter in enumerate("abcd"))
        return f'__asm__ __volatile__("cpuid" : {outputs} : "a"({leaf}), "c"({subleaf}));'

    lines = ["uint32_t r[4];", cpuid(0, 0), f"if (r[0] < {max(masks)[0]}) return false;"]
    for question, registers in masks.items():
        lacks = (f"(~r[{register}] & {mask:#x}u)" for register, mask in registers.items())
        lines += [cpuid(*question), f"if ({' | '.join(lacks)}) return false;"]
    if "avx" not in sets:
        return [*lines, "return true;"]
    saved = hex(_SAVES_AVX_512 if "avx512f" in sets else _SAVES_AVX)
    xgetbv = '__asm__ __volatile__("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0));'
    return [*lines, xgetbv, f"return (r[0] & {saved}) == {saved};"]
