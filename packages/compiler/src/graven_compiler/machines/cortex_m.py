"""Arm's microcontrollers: Armv6-M, and Thumb-2 with or without the DSP extension and an FPU."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_codegen import Form
from graven_compiler.kernels import maps, pooling, reductions, scalar_tile
from graven_compiler.kernels.instructions import words
from graven_compiler.kernels.lanes import PackedLanes
from graven_compiler.kernels.machine import Machine, ScalarUnit, Speller, VectorUnit, machine
from graven_compiler.kernels.scalar_tile.tiles import HalfwordTile, PairTile, UnsignedTile, WordTile
from graven_target import Features


@machine("cortex_m")
def describe(features: Features) -> Machine | None:
    if not (features.bare_metal and features.byte_order == "little"):
        return None
    if features.thumb1:
        scalars = ScalarUnit(
            registers=8,
            byte_tiles=(UnsignedTile(1, 4, 8, peels_first_step=False),),
            add_high_product=_add_high_product_in_halves,
        )
        return Machine(kernels=scalar_tile.KERNELS, scalars=scalars, spellings=_FLOATS | _THUMB1)
    has_dsp = features.has_dsp
    return Machine(
        kernels=(*scalar_tile.KERNELS, maps.IN_LANES, pooling.IN_LANES, reductions.IN_LANES),
        scalars=ScalarUnit(
            registers=14,
            has_floats=features.has_fpu,
            has_unaligned_words=True,
            has_dual_multiply=has_dsp,
            byte_tiles=_DSP_TILES if has_dsp else (),
            halfword_tiles=_HALFWORD_DSP_TILES if has_dsp else (),
            clamp_to_byte=partial(_clamp_by_saturating, bits=8),
            clamp_to_halfword=partial(_clamp_by_saturating, bits=16),
            round_to_halfword=_round_to_halfword if features.has_fpu else None,
        ),
        vectors=VectorUnit(bytes=4, registers=14, lanes=_DspLanes if has_dsp else PackedLanes, totals=2),
        decoded_weight_bytes=64 << 10 if features.has_fpu else 0,
        spellings=_FLOATS | _THUMB2 | (_DSP if has_dsp else {}),
    )


_NO_SHIFT = ir.as_index(0)
_DSP_TILES = PairTile(4, 2, 8), PairTile(3, 2, 8), PairTile(2, 4, 4), WordTile(1, 8, 2)
_HALFWORD_DSP_TILES = *_DSP_TILES[:-1], HalfwordTile(1, 8, 2)


class _DspLanes(PackedLanes):
    operations = frozenset({"min", "max"})


def _add_high_product_in_halves(a: ir.Expr, b: ir.Expr, total: ir.Expr, rounded: bool) -> ir.Expr:
    """Armv6-M multiplies only to 32 bits, and its library routine computes all 64 of a wider product."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    carry = ((a_low.cast(ir.UINT32) * b_low.cast(ir.UINT32)) >> 16).cast(ir.INT32)
    middle = a_high * b_low + carry + (rounded << 15)
    return total + a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)


def _clamp_by_saturating(x: ir.Expr, low: int, high: int, *, bits: int) -> ir.Expr:
    """SSAT has fixed bounds, so the number is moved to meet them: first the low one, then the high one."""
    saturate, reach = words.shift_into_byte if bits == 8 else words.shift_into_halfword, 1 << (bits - 1)
    if (low, high) == (0, 32767):
        return words.shift_into_positive_halfword(*_before_shift(x, 0))
    result = saturate(*_before_shift(x, low + reach))
    if excess := 2 * reach - 1 - (high - low):
        result = saturate(result + excess, _NO_SHIFT)
    return result + (high - (reach - 1))


def _before_shift(x: ir.Expr, less: int) -> tuple[ir.Expr, ir.Expr]:
    """`x - less` as a number and the right shift that a saturation applies to it for free."""
    match x:
        case ir.Call(op="shr", args=(number, ir.IntImm(value=1) as shift)):
            return number - 2 * less, shift
        case ir.Call(op="shr", args=(number, ir.IntImm() as shift)) if not less:
            return number, shift
    return x - less, _NO_SHIFT


def _round_to_halfword(x: ir.Expr, op: str, zero_point: int) -> ir.Expr:
    if op == "rint":
        nearest = words.nearest_word(x)
    else:
        halves = words.truncated_word(x + x)
        nearest = ir.select(halves < 0, halves >> 1, halves - (halves >> 1))
    if not zero_point:
        return words.shift_into_halfword(nearest, _NO_SHIFT).cast(ir.INT16)
    low, high = ir.type_limits(ir.INT16)
    moved = ir.clamp(nearest, low - zero_point, high - zero_point) + zero_point
    return ir.select(ir.call("isnan", x), 0, moved).cast(ir.INT16)


def _instruction(text: str, call: ir.Call) -> Form:
    """`volatile` keeps the order. A compiler that schedules a full register tile itself spills it."""
    operands = ", ".join(f'"r"(${index})' for index in range(len(call.args)))
    return Form("result", statements=f'$T result;\n__asm__ volatile("{text}" : "=r"(result) : {operands});')


def _saturation(text: str, call: ir.Call) -> Form:
    shifted = f"{text}, asr #{shift}" if (shift := ir.constant_of(call.args[1])) else text
    return Form("result", statements=f'$T result;\n__asm__ volatile("{shifted}" : "=r"(result) : "r"($0));')


def _widened_nibbles(_: ir.Call) -> Form:
    statement = (
        '__asm__ volatile("sbfx %0, %1, #0, #4\\n pkhbt %0, %0, %1, lsl #12" : "=&r"(result) : "r"($0));'
    )
    return Form("result", statements=f"$T result;\n{statement}")


def _selection(choices: str, _: ir.Call) -> Form:
    """SEL reads the flags that SSUB8 sets, so the two are one statement."""
    statement = f'__asm__("ssub8 %0, %1, %2\\n sel %0, {choices}" : "=&r"(result) : "r"($0), "r"($1) : "cc");'
    return Form("result", statements=f"$T result;\n{statement}")


def _appended_comparison(register: str, call: ir.Call) -> Form | None:
    """The comparison is the carry flag, which compilers do not see. `register` is a GNU constraint."""
    operands = f'"+{register}"(result) : "{register}"($1), "{register}"($2) : "cc"'
    statement = f'__asm__(".syntax unified\\n cmp %1, %2\\n adcs %0, %0" : {operands});'
    is_word = call.args[1].dtype == ir.UINT32
    return Form("result", statements=f"$T result = $0;\n{statement}") if is_word else None


def _on_float32(result: str, statements: str, header: str, call: ir.Call) -> Form | None:
    return (
        Form(result, statements=statements, headers=(header,)) if call.args[0].dtype == ir.FLOAT32 else None
    )


_THUMB1: dict[str, Speller] = {"append_comparison": partial(_appended_comparison, "l")}
_THUMB2: dict[str, Speller] = {
    "append_comparison": partial(_appended_comparison, "r"),
    "shift_into_byte": partial(_saturation, "ssat %0, #8, %1"),
    "shift_into_halfword": partial(_saturation, "ssat %0, #16, %1"),
    "shift_into_positive_halfword": partial(_saturation, "usat %0, #15, %1"),
}
_DSP: dict[str, Speller] = {
    "pack_halves": partial(_instruction, "pkhbt %0, %1, %2, lsl #16"),
    "widen_even_bytes": partial(_instruction, "sxtb16 %0, %1"),
    "widen_odd_bytes": partial(_instruction, "sxtb16 %0, %1, ror #8"),
    "add_halves": partial(_instruction, "sadd16 %0, %1, %2"),
    "subtract_halves": partial(_instruction, "ssub16 %0, %1, %2"),
    "widen_nibbles": _widened_nibbles,
    "masked_after_nibble_shift": partial(_instruction, "and %0, %2, %1, lsl #4"),
    "dual_multiply_add": partial(_instruction, "smlad %0, %1, %2, %3"),
    "high_multiply_add": partial(_instruction, "smmla %0, %1, %2, %3"),
    "rounded_high_multiply_add": partial(_instruction, "smmlar %0, %1, %2, %3"),
    "greater_bytes": partial(_selection, "%1, %2"),
    "lesser_bytes": partial(_selection, "%2, %1"),
}

# The FPU saturates, and gives zero for a NaN, as a cast of the IR does.
_TO_WORD = """\
int32_t result;
#ifdef __ARM_FP
__asm__("{instruction}.s32.f32 %0, %1" : "=t"(result) : "t"($0));
#else
const float x = {whole};
result = x >= 2147483648.0f ? INT32_MAX : x <= -2147483648.0f ? INT32_MIN : x == x ? (int32_t)x : 0;
#endif"""

# Newlib's `expf` and `sqrtf` set `errno`, which costs a kilobyte of static data.
# The power of two is applied in two halves, so that overflow and subnormal results round as they should.
_EXP = """\
if ($0 != $0) return $0;
const float x = $0 < -104.0f ? -104.0f : $0 > 89.0f ? 89.0f : $0;
const int32_t n = (int32_t)(x * 1.44269504f + 151.5f) - 151;
const float r = x - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
const float rest = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
const float series = 1.0f + (r + r * r * (0.5f + r * (1.0f / 6 + r * rest)));
const uint32_t bits[2] = {(uint32_t)(127 + n / 2) << 23, (uint32_t)(127 + n - n / 2) << 23};
float powers[2];
memcpy(powers, bits, sizeof powers);"""

_SQRT = """\
float root;
#ifdef __ARM_FP
__asm__("vsqrt.f32 %0, %1" : "=t"(root) : "t"($0));
#else
root = sqrtf($0);
#endif"""

_FLOATS: dict[str, Speller] = {
    "exp": partial(_on_float32, "series * powers[0] * powers[1]", _EXP, "string.h"),
    "sqrt": partial(_on_float32, "root", _SQRT, "math.h"),
    "truncated_word": partial(
        _on_float32, "result", _TO_WORD.format(instruction="vcvt", whole="$0"), "math.h"
    ),
    "nearest_word": partial(
        _on_float32, "result", _TO_WORD.format(instruction="vcvtr", whole="rintf($0)"), "math.h"
    ),
}
