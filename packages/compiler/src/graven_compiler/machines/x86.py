"""AVX2 and AVX-512, with the operations that the GNU vector extension lacks or compiles badly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import graven_ir as ir
from graven_codegen import Form, c_type
from graven_compiler.kernels import outer_product
from graven_compiler.kernels.instructions.lane_rescaling import rescale_in_lanes
from graven_compiler.kernels.instructions.vectors import dot_halves, dot_unsigned_bytes
from graven_compiler.kernels.lanes import VectorLanes
from graven_compiler.kernels.machine import DotProduct, Machine, VectorUnit, machine
from graven_runtime import DataType
from graven_target import Features


@machine("x86")
def describe(features: Features) -> Machine | None:
    sets = features.vector_sets
    if sets >= {"avx512bw", "avx512vl", "avx512dq"}:
        size, registers, has_vnni = 64, 32, "avx512vnni" in sets
    elif sets >= {"avx2", "fma"}:
        size, registers, has_vnni = 32, 16, "avxvnni" in sets
    else:
        return None
    # Without VNNI, bytes are widened: `vpmaddubsw` saturates.
    halves = DotProduct(dot_halves, ir.INT16, ir.INT16, temporaries=1)
    unsigned_bytes = DotProduct(dot_unsigned_bytes, ir.UINT8, ir.INT8, input_offset=128)
    return Machine(
        kernels=outer_product.KERNELS,
        vectors=VectorUnit(
            bytes=size,
            registers=registers,
            lanes=VectorLanes,
            rescale=rescale_in_lanes,
            dot_products=(unsigned_bytes, halves) if has_vnni else (halves,),
            has_interleaves=True,
            table_widths=(32, size),
            table_pairs=8 if size == 64 else 0,
        ),
        spellings={op: partial(_spell, form, size, sets) for op, form in _FORMS.items()},
        has_ample_memory=features.pointer_bits == 64,
    )


_ROUNDING_MODES = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
_AS_REGISTER = {
    4: "_mm_cvtsi32_si128((int)$0)",
    8: "_mm_cvtsi64_si128((long long)$0)",
    16: "(__m128i)$0",
    32: "(__m256i)$0",
}
"""By the bytes of a vector."""


@dataclass(frozen=True)
class _Register:
    """Names the intrinsics for vectors of one type."""

    of: DataType
    sets: frozenset[str]

    @property
    def bits(self) -> int:
        return 8 * self.of.bytes

    @property
    def integers(self) -> str:
        return f"__m{self.bits}i"

    @property
    def suffix(self) -> str:
        return "ps" if self.of.is_float else f"ep{'i' if self.of.is_int else 'u'}{self.of.bits}"

    def argument(self, index: int) -> str:
        return f"(__m{self.bits}{'' if self.of.is_float else 'i'})${index}"

    def call(self, name: str, *args: object) -> str:
        return f"_mm{'' if self.bits == 128 else self.bits}_{name}({', '.join(map(str, args))})"

    def unmasked(self, name: str, *args: object, lanes: int | None = None) -> str:
        """gcc 12 warns in C++ of the undefined vector in the plain 512-bit forms. A full mask is free."""
        if self.bits < 512:
            return self.call(name, *args)
        return self.call(f"maskz_{name}", hex((1 << (lanes or self.of.lanes)) - 1), *args)


_RegisterForm: TypeAlias = Callable[[ir.Call, _Register], Form | None]
_FORMS: dict[str, _RegisterForm] = {}


def _x86(*ops: str) -> Callable[[_RegisterForm], None]:
    return lambda form: _FORMS.update(dict.fromkeys(ops, form))


def _spell(form: _RegisterForm, widest: int, sets: frozenset[str], call: ir.Call) -> Form | None:
    """A form is for the register of the first argument or, if the call widens, for that of the result."""
    of = call.dtype if _is_widening(call) else call.args[0].dtype
    is_covered = of.scalar == ir.FLOAT32 or (of.is_integer and of.bits <= 32)
    return form(call, _Register(of, sets)) if is_covered and 16 <= of.bytes <= widest else None


def _is_widening(call: ir.Call) -> bool:
    return call.op == "cast" and call.args[0].dtype.is_integer and call.args[0].dtype.bits < call.dtype.bits


def _form(text: str, *statements: str) -> Form:
    return Form(f"($T){text}", statements="\n".join(statements), headers=("immintrin.h",))


@_x86("min", "max")
def _extreme(call: ir.Call, r: _Register) -> Form:
    # With a NaN, the instruction gives its second operand.
    return _form(r.unmasked(f"{call.op}_{r.suffix}", r.argument(1), r.argument(0)))


@_x86("abs")
def _magnitude(_: ir.Call, r: _Register) -> Form | None:
    return _form(r.unmasked(f"abs_{r.suffix}", r.argument(0))) if r.of.is_int else None


@_x86("multiply_add")
def _multiply_add(_: ir.Call, r: _Register) -> Form | None:
    return _form(r.call("fmadd_ps", *map(r.argument, range(3)))) if r.of.is_float else None


@_x86("sqrt")
def _square_root(_: ir.Call, r: _Register) -> Form:
    return _form(r.unmasked("sqrt_ps", r.argument(0)))


@_x86(*_ROUNDING_MODES)
def _rounding(call: ir.Call, r: _Register) -> Form:
    name = "roundscale_ps" if r.bits == 512 else "round_ps"
    return _form(r.unmasked(name, r.argument(0), _ROUNDING_MODES[call.op]))


@_x86("cast")
def _conversion(call: ir.Call, r: _Register) -> Form | None:
    if _is_widening(call):
        return _widening(call.args[0].dtype, r)
    if r.of.is_float and call.dtype.scalar == ir.INT32:
        # What does not fit comes out as the least integer.
        truncated = f"const $T truncated = ($T){r.unmasked('cvttps_epi32', r.argument(0))};"
        return _form("((truncated ^ ($0 >= 2147483648.0f)) & ($0 == $0))", truncated)
    if not (r.of.is_integer and r.of.bits == 32 and call.dtype.is_integer and call.dtype.bits < 32):
        return None
    if "avx512vl" in r.sets:
        narrow = r.call(f"maskz_cvtepi32_epi{call.dtype.bits}", hex((1 << r.of.lanes) - 1), r.argument(0))
    else:
        narrow = _low_parts(r, call.dtype.bits // 8)
    return _leading(narrow, call.dtype)


@_x86("saturated_byte")
def _saturated_byte(call: ir.Call, r: _Register) -> Form:
    if "avx512vl" in r.sets:
        return _leading(r.call("maskz_cvtsepi32_epi8", hex((1 << r.of.lanes) - 1), r.argument(0)), call.dtype)
    low = r.argument(0) if r.bits == 128 else r.call("castsi256_si128", r.argument(0))
    high = low if r.bits == 128 else r.call("extracti128_si256", r.argument(0), 1)
    halves = f"const __m128i halves = _mm_packs_epi32({low}, {high});"
    return _leading("_mm_packs_epi16(halves, halves)", call.dtype, halves)


def _leading(register: str, of: DataType, *statements: str) -> Form:
    """A vector that may be shorter than the register that holds it."""
    return _form(f"_mm_cvtsi128_si{8 * of.bytes}({register})" if of.bytes < 16 else register, *statements)


def _low_parts(r: _Register, size: int) -> str:
    """The low `size` bytes of each word, side by side in 128 bits."""
    picks = [4 * (byte // size % 4) + byte % size for byte in range(16)] * (r.bits // 128)
    halves = r.call("shuffle_epi8", r.argument(0), r.call("setr_epi8", *picks))
    if r.bits == 128:
        return halves
    order = r.call("setr_epi32", *([*range(size), *range(4, 4 + size)] * (4 // size)))
    return f"_mm256_castsi256_si128({r.call('permutevar8x32_epi32', halves, order)})"


def _widening(source: DataType, r: _Register) -> Form | None:
    if source.bytes not in _AS_REGISTER:
        return None
    name = f"cvtep{'i' if source.is_int else 'u'}{source.bits}_epi{r.of.bits}"
    widened = r.unmasked(name, _AS_REGISTER[source.bytes])
    return _form(r.unmasked("cvtepi32_ps", widened) if r.of.is_float else widened)


@_x86("dot_halves")
def _dot_halves(_: ir.Call, r: _Register) -> Form:
    inputs, weights, total = map(r.argument, range(3))
    if name := _vnni("dpwssd", r):
        return _form(r.call(name, total, inputs, weights))
    words = ir.UINT32.with_lanes(r.of.lanes)
    text = f"($T)(({c_type(words)})$2 + ({c_type(words)}){r.call('madd_epi16', inputs, weights)})"
    return Form(text, headers=("immintrin.h",), types=(words,))


@_x86("dot_unsigned_bytes")
def _dot_unsigned_bytes(_: ir.Call, r: _Register) -> Form | None:
    name = _vnni("dpbusd", r)
    return _form(r.call(name, *map(r.argument, (2, 0, 1)))) if name else None


def _vnni(instruction: str, r: _Register) -> str | None:
    if r.sets >= {"avx512vnni", "avx512vl"}:
        return f"{instruction}_epi32"
    return f"{instruction}_avx_epi32" if "avxvnni" in r.sets and r.bits < 512 else None


@_x86("fraction_product", "high_product")
def _wide_product(call: ir.Call, r: _Register) -> Form:
    """x86 multiplies only the even lanes to 64 bits."""
    pairs = r.of.lanes // 2

    def shifted(direction: str, text: str, amount: int) -> str:
        return r.unmasked(f"s{direction}li_epi64", text, amount, lanes=pairs)

    def product(a: str, b: str, nudge: str) -> str:
        return r.call("add_epi64", r.unmasked("mul_epi32", a, b, lanes=pairs), nudge)

    a, b, nudge = map(r.argument, range(3))
    even = product(a, b, shifted("r", shifted("l", nudge, 32), 32))
    odd = product(*(shifted("r", each, 32) for each in (a, b, nudge)))
    if call.op == "high_product":
        parts = shifted("r", "even", 32), "odd"
    else:
        parts = shifted("r", "even", 31), r.call("add_epi64", "odd", "odd")
    odd_lanes = 0xAAAA % (1 << r.of.lanes)
    if r.bits < 512:
        blend = r.call("blend_epi32", *parts, hex(odd_lanes))
    elif call.op == "high_product":
        blend = r.call("mask_shuffle_epi32", "odd", hex(odd_lanes >> 1), "even", "_MM_PERM_DDBB")
    else:
        blend = r.call("mask_blend_epi32", hex(odd_lanes), *parts)
    return _form(blend, f"const {r.integers} even = {even};", f"const {r.integers} odd = {odd};")


@_x86("with_sign_of")
def _with_sign_of(_: ir.Call, r: _Register) -> Form:
    magnitude, x = r.argument(0), r.argument(1)
    if r.bits < 512:
        return _form(r.call("sign_epi32", magnitude, x))
    return _form(
        r.call("mask_sub_epi32", magnitude, r.call("movepi32_mask", x), r.call("setzero_si512"), magnitude)
    )


@_x86("interleave_low", "interleave_high")
def _interleave(call: ir.Call, r: _Register) -> Form | None:
    name = f"unpack{'lo' if call.op == 'interleave_low' else 'hi'}_{r.suffix.replace('epu', 'epi')}"
    return _form(r.call(name, r.argument(0), r.argument(1))) if r.bits == 128 else None


def _chosen(choices: list[str], blend: Callable[[int, str, str], str]) -> str:
    """What remains when each turn, counted from 0, blends the choices in pairs. An odd one out goes on."""
    turn = 0
    while len(choices) > 1:
        pairs = [choices[first : first + 2] for first in range(0, len(choices), 2)]
        choices = [blend(turn, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
        turn += 1
    return choices[0]


@_x86("look_up_bytes")
def _look_up_bytes(call: ir.Call, r: _Register) -> Form:
    """The low half of an index shuffles each part of the table, and each higher bit halves the choice."""
    found = []
    for part in (f"(__m128i)${index}" for index in range(1, len(call.args))):
        repeated = (
            r.unmasked("broadcast_i32x4", part, lanes=16)
            if r.bits == 512
            else r.call("broadcastsi128_si256", part)
        )
        found.append(r.call("shuffle_epi8", repeated, f"({r.integers})($0 & 15)"))
    at_tops = [r.call("slli_epi16", r.argument(0), 7 - bit) for bit in range(4, 8)]
    if r.bits < 512:
        return _choice_by_signs(found, at_tops, r)
    masks = [r.call("movepi8_mask", at_top) for at_top in at_tops]
    return _form(_chosen(found, lambda turn, *pair: r.call("mask_blend_epi8", masks[turn], *pair)))


def _choice_by_signs(registers: list[str], deciders: list[str], r: _Register) -> Form:
    """Each decider in turn keeps, of each pair of registers, the second's bytes where its own are negative.

    Compilers make `vpblendvb` of this. Under -funsigned-char, gcc 12 folds its intrinsic wrongly.
    """
    signed_bytes = ir.INT8.with_lanes(r.of.lanes)
    vector = c_type(signed_bytes)
    statements = "\n".join(
        f"const {vector} mask{turn} = ({vector})(({vector}){decider} < 0);"
        for turn, decider in enumerate(deciders)
    )
    chosen = _chosen(
        [f"({vector}){register}" for register in registers],
        lambda turn, first, second: f"(({first} & ~mask{turn}) | ({second} & mask{turn}))",
    )
    return Form(f"($T){chosen}", statements=statements, headers=("immintrin.h",), types=(signed_bytes,))


@_x86("look_up_words")
def _look_up_words(call: ir.Call, r: _Register) -> Form:
    """The low five bits of an index permute each pair of vectors, and each higher bit halves the choice."""
    found = [
        r.call("permutex2var_epi32", r.argument(part), r.argument(0), r.argument(part + 1))
        for part in range(1, len(call.args), 2)
    ]

    def blend(turn: int, first: str, second: str) -> str:
        is_set = r.call("test_epi32_mask", r.argument(0), r.call("set1_epi32", (2 * r.of.lanes) << turn))
        return r.call("mask_blend_epi32", is_set, first, second)

    return _form(_chosen(found, blend))
