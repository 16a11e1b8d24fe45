"""Posits with two exponent bits, read off the 2022 standard in exact rational arithmetic."""

from fractions import Fraction
from functools import cache


@cache
def posit_value(word: int, bits: int) -> Fraction | None:
    """None for NaR."""
    if word % 2 ** (bits - 1) == 0:
        return None if word else Fraction(0)
    if word >> (bits - 1):
        return -posit_value(2**bits - word, bits)
    text = f"{word:0{bits - 1}b}"
    after_run = text.lstrip(text[0])
    run = len(text) - len(after_run)
    exponent, fraction = after_run[1:3].ljust(2, "0"), after_run[3:]
    scale = 4 * (run - 1 if text[0] == "1" else -run) + int(exponent, 2)
    return Fraction(int("1" + fraction, 2), 2 ** len(fraction)) * Fraction(2) ** scale


def is_rounding_of(word: int, bits: int, exact: Fraction | None, power: int = 1) -> bool:
    """Whether the word is the posit for the `power`th root of `exact`, which is None if there is no result.

    The borders between posits are the posits that have one more bit. A border belongs to the even word.
    """
    nar = 2 ** (bits - 1)
    if not exact:
        return word == (nar if exact is None else 0)
    if exact < 0:
        word, exact = 2**bits - word, -exact
    if not 0 < word < nar:
        return False
    low, high = (posit_value(2 * word + side, bits + 1) ** power for side in (-1, 1))
    is_inside = (word == 1 or low < exact) and (word == nar - 1 or exact < high)
    return is_inside or (word % 2 == 0 and exact in (low, high))
