"""The scales of the microscaling formats: a byte that is only an exponent, with no sign and no zero."""

from importlib.resources import files

import numpy as np

import graven_ir as ir
from graven_datatype.format import Array, Floats, Format
from graven_datatype.registry import register_format

_BIAS, _NAN = 127, 255


def _encode(values: Floats) -> Array:
    """The nearest power, with ties upwards. What has none in the range is NaN."""
    fraction, exponent = np.frexp(values)
    words = exponent + _BIAS - (fraction < 0.75)
    return np.where(np.isfinite(values) & (values > 0) & (words >= 0), np.minimum(words, _NAN), _NAN)


def _decode(words: Array) -> Floats:
    return np.where(words == _NAN, np.nan, np.ldexp(1.0, words.astype(np.int32) - _BIAS))


def _widen(word: ir.Expr) -> ir.Expr:
    """The word is a float32's exponent field. Both 0 and 255 also need the top bit of the fraction."""
    whole = word.cast(ir.INT32)
    is_end = (((whole + 1) & 0xFE) - 1) >> 31
    return ir.bitcast((whole << 23) | (is_end & (1 << 22)), ir.FLOAT32)


def register_powers_of_two(code: int) -> None:
    format = Format(
        name="float8_e8m0fnu",
        bits=8,
        encode=_encode,
        decode=_decode,
        source=files(__package__).joinpath("powers_of_two.c").read_text(),
        summary="powers of two, for scales",
        carrier=ir.FLOAT32,
        decode_inline=_widen,
    )
    register_format(format, code)
