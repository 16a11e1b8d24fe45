"""Binary floats of 4, 8 and 16 bits.

float32 carries them: with more than twice their precision plus two bits, rounding first to float32 never
changes a sum, product, quotient or square root.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from importlib.resources import files

import numpy as np

import graven_ir as ir
from graven_datatype.format import Array, Floats, Format
from graven_datatype.registry import register_format

_SUPPORT = ir.Support(files(__package__).joinpath("minifloat.c").read_text(), ("string.h",))


class _Specials(Enum):
    """Which words are no numbers."""

    IEEE = auto()
    """Those with the top exponent: the infinities and the NaNs."""
    ALL_ONES = auto()
    """The greatest magnitude is NaN."""
    NEGATIVE_ZERO = auto()
    """That word is NaN. These formats also have a bias that is one more."""
    NONE = auto()
    """What is out of range, or NaN, becomes the greatest magnitude."""


@dataclass(frozen=True)
class _Layout:
    exponent_bits: int
    fraction_bits: int
    specials: _Specials = _Specials.IEEE

    @property
    def sign(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def has_signed_zero(self) -> bool:
        return self.specials is not _Specials.NEGATIVE_ZERO

    @property
    def least_exponent(self) -> int:
        return (2 if self.has_signed_zero else 1) - (1 << (self.exponent_bits - 1))

    @property
    def overflow(self) -> int:
        """The word for a positive value beyond the range."""
        if self.specials is _Specials.IEEE:
            return self.sign - (1 << self.fraction_bits)
        return self.sign - 1 if self.has_signed_zero else self.sign

    @property
    def nan(self) -> int:
        return self.overflow | 1 << (self.fraction_bits - 1) if self.has_signed_zero else self.sign

    def encode(self, values: Floats) -> Array:
        magnitude = np.fmin(np.abs(values), 2.0**200)
        exponent = np.frexp(np.maximum(magnitude, 2.0**self.least_exponent))[1] - 1
        steps = np.rint(np.ldexp(magnitude, self.fraction_bits - exponent)).astype(np.int32)
        words = np.minimum(((exponent - self.least_exponent) << self.fraction_bits) + steps, self.overflow)
        is_negative = np.signbit(values) & (self.has_signed_zero | (words > 0))
        return np.asarray(np.where(np.isnan(values), self.nan, words) | is_negative * self.sign)

    def decode(self, words: Array) -> Floats:
        magnitude = (words & (self.sign - 1)).astype(np.int32)
        above_least = np.maximum(magnitude >> self.fraction_bits, 1) - 1
        steps = (magnitude - (above_least << self.fraction_bits)).astype(np.float64)
        values: Floats = np.ldexp(steps, above_least + self.least_exponent - self.fraction_bits)
        if self.specials is not _Specials.NONE:
            values[magnitude >= self.overflow if self.has_signed_zero else words == self.sign] = np.nan
        if self.specials is _Specials.IEEE:
            values[magnitude == self.overflow] = np.inf
        return np.where(words & self.sign, -values, values)

    def widen_finite(self, word: ir.Expr) -> ir.Expr:
        """The float32 for a word of a format in which every magnitude is a number. It has no branches.

        A subnormal word that is read as a normal one gains a leading bit, and has half its steps. Doubling
        it and taking that bit off corrects it, and makes any normal number no smaller.
        """
        whole, fraction_bits = word.cast(ir.INT32), self.fraction_bits
        normal = ((whole & (self.sign - 1)) << (23 - fraction_bits)) + ((126 + self.least_exponent) << 23)
        tiny = ir.bitcast(normal + (1 << 23), ir.FLOAT32) - 2.0**self.least_exponent
        sign = whole >> (self.exponent_bits + fraction_bits) << 31
        bits = ir.minimum(normal, ir.bitcast(tiny, ir.INT32)) | sign
        if not self.has_signed_zero:
            bits |= ((whole ^ self.sign) - 1) >> 31
        return ir.bitcast(bits, ir.FLOAT32)


@ir.intrinsic("widen_half", result=lambda word: ir.FLOAT32.with_lanes(word.lanes))
def widen_half(word: ir.Expr) -> ir.Expr:
    """The float32 for the bits of a float16, given as uint16."""
    floats, integers = (of.with_lanes(word.dtype.lanes) for of in (ir.FLOAT32, ir.INT32))
    whole = word.cast(ir.INT32)
    magnitude = whole & 0x7FFF
    # Masks rather than `select`, whose branches would keep a C compiler from vectorising.
    is_tiny, is_special = (magnitude - 0x400) >> 31, (0x7BFF - magnitude) >> 31
    rebiased = (magnitude << 13) + (112 << 23) + (is_special & (112 << 23))
    # No float32 subnormal arises on the way: some machines are slow on them, and others flush them.
    tiny = ir.bitcast(magnitude.cast(ir.FLOAT32) * 2.0**-24, integers)
    return ir.bitcast((tiny & is_tiny) | (rebiased & ~is_tiny) | (whole >> 15 << 31), floats)


def _widen_bfloat16(word: ir.Expr) -> ir.Expr:
    return ir.bitcast(word.cast(ir.UINT32) << 16, ir.FLOAT32)


def _widen_e5m2(word: ir.Expr) -> ir.Expr:
    return widen_half(word.cast(ir.UINT16) << 8)


def _widen_e4m3fn(word: ir.Expr) -> ir.Expr:
    """As a float16 whose top exponent bit is clear, the value is 256 times too small."""
    half = (word.cast(ir.INT8).cast(ir.UINT16) << 7) & 0xBF80
    # Only the NaN, whose bits are all ones, carries into that exponent bit.
    return widen_half(half | ((half + 0x80) & 0x4000)) * 256


def _format(name: str, layout: _Layout, widen: Callable[[ir.Expr], ir.Expr], summary: str) -> Format:
    bits = layout.sign.bit_length()
    word = f"uint{max(bits, 8)}_t"
    arguments = f"{layout.exponent_bits}, {layout.fraction_bits}, {layout.overflow:#x}u, {layout.nan:#x}u"
    source = (
        f"static {word} {name}_encode(float value) {{\n"
        f"  return ({word})minifloat_encode(value, {arguments});\n}}"
    )
    return Format(
        name=name,
        bits=bits,
        encode=layout.encode,
        decode=layout.decode,
        source=ir.Support(source, requires=(_SUPPORT,)),
        summary=summary,
        carrier=ir.FLOAT32,
        decode_inline=widen,
    )


def register_minifloats(first_code: int) -> None:
    formats = (
        _format("float16", _Layout(5, 10), widen_half, "IEEE 754 binary16"),
        _format("bfloat16", _Layout(8, 7), _widen_bfloat16, "the upper half of a float32"),
        _format(
            "float8_e4m3fn", _Layout(4, 3, _Specials.ALL_ONES), _widen_e4m3fn, "no infinity; overflows to NaN"
        ),
        _format("float8_e5m2", _Layout(5, 2), _widen_e5m2, "the upper half of a float16"),
    )
    for code, format in enumerate(formats, first_code):
        register_format(format, code)


def register_finite_minifloats(first_code: int) -> None:
    layouts = {
        "float8_e4m3fnuz": (_Layout(4, 3, _Specials.NEGATIVE_ZERO), "no infinity or -0; overflows to NaN"),
        "float8_e5m2fnuz": (_Layout(5, 2, _Specials.NEGATIVE_ZERO), "no infinity or -0; overflows to NaN"),
        "float4_e2m1fn": (_Layout(2, 1, _Specials.NONE), "no infinity or NaN; saturates"),
    }
    for code, (name, (layout, summary)) in enumerate(layouts.items(), first_code):
        register_format(_format(name, layout, layout.widen_finite, summary), code)
