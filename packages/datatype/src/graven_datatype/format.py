"""A number format, described by how it encodes and decodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

import graven_ir as ir
from graven_runtime import DataType, DataTypeError

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]

_ENUMERABLE_BITS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """All that `register_format` needs to provide every operation."""

    name: str
    bits: int
    encode: Callable[[Floats], ArrayLike]
    """From a flat float64 array to the nearest words, as integers."""
    decode: Callable[[Array], ArrayLike]
    """From a flat array of unsigned words to their values."""
    source: str | ir.Support
    """C for the static functions `<name>_encode` and `<name>_decode`, between a word and the carrier."""
    summary: str = ""
    carrier: DataType = ir.FLOAT64
    """The native float in which operations are computed before they are rounded. It holds every value."""
    decode_inline: Callable[[ir.Expr], ir.Expr] | None = None
    """From a word to float32 in IR operations, which stay a vector in a vectorised kernel."""
    nan_is_least: bool = False
    """Whether the non-number equals itself and compares below every number, as a posit's NaR does."""

    def __post_init__(self) -> None:
        if self.bits not in range(1, 65):
            raise DataTypeError(f"the format {self.name!r} must have 1 to 64 bits, not {self.bits!r}")
        if self.carrier not in (ir.FLOAT32, ir.FLOAT64):
            raise DataTypeError(
                f"the carrier of {self.name!r} must be FLOAT32 or FLOAT64, not {self.carrier!r}"
            )

    @cached_property
    def support(self) -> ir.Support:
        return (
            ir.Support(self.source, ("math.h", "string.h")) if isinstance(self.source, str) else self.source
        )

    @cached_property
    def word(self) -> np.dtype[Any]:
        return np.min_scalar_type(2**self.bits - 1)

    def to_words(self, values: ArrayLike) -> Array:
        """`encode` for any shape, with negative integers wrapped to the format's width."""
        with np.errstate(all="ignore"):
            floats = np.asarray(values, np.float64)
            words = np.asarray(self.encode(floats.ravel())).astype(self.word)
        return np.asarray(words & (2**self.bits - 1)).reshape(floats.shape)

    def to_floats(self, words: Array) -> Floats:
        """`decode` for any shape."""
        with np.errstate(all="ignore"):
            return np.asarray(self.decode(words.ravel()), np.float64).reshape(words.shape)

    def rounded(self, values: ArrayLike) -> Floats:
        return self.to_floats(self.to_words(values))

    @cached_property
    def has_infinity(self) -> bool:
        return bool(np.isinf(self.rounded(np.inf)))

    @cached_property
    def is_signed(self) -> bool:
        """Whether it has negative numbers."""
        return self.finite_range[0] < 0

    @cached_property
    def finite_range(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        if self.bits <= _ENUMERABLE_BITS:
            values = self.to_floats(np.arange(2**self.bits, dtype=self.word))
        else:
            # The largest double below each power of two, cut to every precision, finds where the range ends.
            probes = np.outer(2.0 ** np.arange(-1022, 1023), 2 - 0.5 ** np.arange(53))
            values = self.rounded([-probes, probes])
        finite = values[np.isfinite(values)]
        return float(finite.min()), float(finite.max())
