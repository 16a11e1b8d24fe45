"""What generated C assumes of its compiler, as lines that stop a build whose flags break that.

A file gets only the guards that its own code needs, so integer code builds under any float flags.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import graven_ir as ir
from graven_codegen.identifiers import c_string
from graven_codegen.wrapping import wrapped
from graven_node import Node, post_order
from graven_target import Features, Target

# Clang has a macro for neither reassociation nor reciprocals. Where it knows `float_control`, it refuses
# `except` under those flags. On 32-bit Arm it does not, so there they are turned off instead.
_EXACT_FLOATS = """\
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \\
    defined(__NO_SIGNED_ZEROS__) || defined(_M_FP_FAST) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "this file needs exact float arithmetic: build it with -fno-fast-math, after any other flags"
#elif defined(__clang__) && __clang_major__ >= 13
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push) /* This file needs exact float arithmetic: add -fno-fast-math. */
#pragma float_control(pop)
#pragma clang diagnostic pop
#pragma clang fp reassociate(off)
#if __clang_major__ >= 18
#pragma clang fp reciprocal(off)
#endif
#endif"""

_NO_EXCESS_PRECISION = """\
#include <float.h>
#if defined(FLT_EVAL_METHOD) && (FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2 || defined(__i386__) && \\
                                 FLT_EVAL_METHOD < 0)
#error "this file rounds floats, which excess precision would change: on x86, add -msse2 -mfpmath=sse"
#endif"""

DOUBLE_CONSTANTS_GUARD = """\
/* A constant such as 0.1 must be a double of 64 bits: build without -fsingle-precision-constant. */
extern char gv_needs_double_precision_constants[sizeof 0.1 == 8 ? 1 : -1];"""
"""No macro tells of that flag, so an array of negative size stops the build."""

_UNALIGNED_ACCESS = """\
#if !defined(__ARM_FEATURE_UNALIGNED)
#error "this file reads words at any address: build it with -munaligned-access, and leave UNALIGN_TRP clear"
#endif"""

# IAR and Arm Compiler 5 have modes in which they define `__GNUC__`, but their assembly is their own.
_NEEDS_GNU_C = """\
/* This file has GNU inline assembly. It needs gcc or clang, of which Arm Compiler 6 is one. */
#if !defined(__GNUC__) || defined(__ICCARM__) || defined(__CC_ARM)
#error "this file needs gcc or clang: for IAR or any other compiler, generate it with --target portable"\
"""
_NOT_MSVC = """\
#if defined(_MSC_VER) && !defined(__clang__)
#error "this file needs gcc, clang or clang-cl: for Microsoft's compiler, generate it with --target portable"\
"""

_UNFUSED_MACROS = r"""/* These floats decide integers, which a fused multiply-add would change. */
#if defined(__clang__)
#define GV_BEGIN_UNFUSED _Pragma("STDC FP_CONTRACT OFF")
#define GV_END_UNFUSED _Pragma("STDC FP_CONTRACT DEFAULT")
#elif defined(__GNUC__)
#define GV_BEGIN_UNFUSED _Pragma("GCC push_options") _Pragma("GCC optimize(\"fp-contract=off\")")
#define GV_END_UNFUSED _Pragma("GCC pop_options")
#else
#define GV_BEGIN_UNFUSED
#define GV_END_UNFUSED
#endif"""

# Gcc's bug 54412, which only some builds of MinGW patch. In a flag, the cure would be left to the user.
_UNALIGNED_SPILLS = r"""#if defined(__MINGW64__) && !defined(__clang__)
/* This gcc may spill AVX registers with aligned moves, though Windows does not align the stack for them. */
#define GV_RENAME(from, to) ".macro " #from " operands:vararg\n" #to " \\operands\n.endm\n"
__asm__(".ifndef .Lgv_renamed\n.set .Lgv_renamed, 1\n"
        GV_RENAME(vmovaps, vmovups) GV_RENAME(vmovapd, vmovupd) GV_RENAME(vmovdqa, vmovdqu)
        GV_RENAME(vmovdqa32, vmovdqu32) GV_RENAME(vmovdqa64, vmovdqu64) ".endif");
#endif"""

_GUARDS = (_EXACT_FLOATS, _NO_EXCESS_PRECISION, DOUBLE_CONSTANTS_GUARD, _UNALIGNED_ACCESS)
_MOVES = frozenset(["select", "splat", "vector", "lane"])
_SUMS = frozenset(["add", "mul", "multiply_add"])
_ROUNDINGS = frozenset(["rint", "round", "floor", "ceil", "trunc"])


def target_guard(target: Target) -> str:
    """Preprocessor lines that stop a build for another instruction set, byte order or compiler."""
    if target.features.guard is None:
        return ""
    message = f"this file was generated for the target '{target}'"
    if flags := target.features.cflags:
        message += f": build it with {' '.join(flags)}"
    compiler = _NEEDS_GNU_C if target.features.bare_metal else _NOT_MSVC
    return wrapped(f"{compiler}\n#elif !({target.features.guard})\n#error {c_string(message)}\n#endif")


class Assumptions:
    """Collects the guards that the printed functions need.

    Some integer kernels sum small whole numbers in floats, which is exact in any order. So sums and products
    need exact arithmetic only in a file where other floats than whole numbers can arise.
    """

    def __init__(self, features: Features) -> None:
        self._features = features
        self._needed: set[str] = set()
        self._sums_floats = self._has_fractions = self._compares_bits = False
        self._with_plain_products: set[ir.Function] = set()

    def note(self, function: ir.Function, parts: Sequence[Node]) -> None:
        """`parts` are the function's own nodes, without those of the functions that it calls."""
        if function.linkage is ir.Linkage.EXPORTED:
            self._has_fractions |= any(param.dtype.is_float for param in function.params)
        float_ops = {part.op for part in parts if isinstance(part, ir.Call) and part.dtype.is_float}
        if (
            "mul" in float_ops
            and "multiply_add" not in float_ops
            and function.linkage is not ir.Linkage.INLINE
        ):
            self._with_plain_products.add(function)
        for part in parts:
            if not isinstance(part, ir.Expr | ir.Buffer | ir.Assembly):
                continue
            if self._features.has_mve and _may_be_unaligned(part):
                self._needed.add(_UNALIGNED_ACCESS)
            if not isinstance(part, ir.Assembly):
                self._note_floats(part)

    def _note_floats(self, part: ir.Expr | ir.Buffer) -> None:
        if part.dtype.scalar == ir.FLOAT64:
            self._needed.add(DOUBLE_CONSTANTS_GUARD)
        match part:
            case ir.Buffer(const=True) | ir.Call(op="bitcast"):
                self._has_fractions |= part.dtype.is_float
            case ir.Call(op="ordered_bits"):
                self._compares_bits = True
            case ir.FloatImm(value=value):
                self._has_fractions |= not float(value).is_integer()
                if not math.isfinite(value) or repr(value) == "-0.0":
                    self._needed.add(_EXACT_FLOATS)
            case ir.Call(op=op) if op in _SUMS or (op == "cast" and not part.args[0].dtype.is_float):
                self._sums_floats |= part.dtype.is_float
            case ir.Call(op=op) if op not in _MOVES and _touches_floats(part):
                self._needed.add(_EXACT_FLOATS)
                if _rounds(part):
                    self._needed.add(_NO_EXCESS_PRECISION)
            case ir.Extern() if _touches_floats(part) or _includes_math(part):
                self._needed.add(_EXACT_FLOATS)

    @property
    def guards(self) -> list[str]:
        needed = self._needed | {_EXACT_FLOATS} if self._sums_floats and self._has_fractions else self._needed
        macros = [_UNFUSED_MACROS] if any(map(self._must_not_fuse, self._with_plain_products)) else []
        spills = [_UNALIGNED_SPILLS] if "avx2" in self._features.vector_sets else []
        return [guard for guard in _GUARDS if guard in needed] + spills + macros

    def guarded(self, function: ir.Function, text: str) -> str:
        """The function's definition, once every function of the file has been noted."""
        return f"GV_BEGIN_UNFUSED\n{text}\nGV_END_UNFUSED" if self._must_not_fuse(function) else text

    def _must_not_fuse(self, function: ir.Function) -> bool:
        """Compilers fuse `a * b + c` by default, so rounded results would differ between machines.

        So would the side that a decision tree takes, for a computed feature on its threshold.
        A function with `multiply_add` allows that. It is a long sum, whose order differs between them too.
        """
        is_sensitive = _NO_EXCESS_PRECISION in self._needed or self._compares_bits
        return is_sensitive and function in self._with_plain_products


def _touches_floats(call: ir.Call | ir.Extern) -> bool:
    return any(each.dtype.is_float for each in (call, *call.args))


def _includes_math(call: ir.Extern) -> bool:
    """A datatype's routines take and give words, but may compute in floats."""
    pieces = post_order([call.support] if call.support else [], lambda piece: piece.requires)
    return any("math.h" in piece.headers for piece in pieces)


def _rounds(call: ir.Call) -> bool:
    """Whether one more bit of a float could change the result by a whole step."""
    return call.op in _ROUNDINGS or (call.op == "cast" and call.dtype.is_integer)


def _may_be_unaligned(part: Node) -> bool:
    """Whether it is Helium code, which loads and stores whole words and vectors at any address."""
    if isinstance(part, ir.Assembly):
        return "memory" in part.clobbers
    return isinstance(part, ir.Expr) and part.dtype.lanes > 1
