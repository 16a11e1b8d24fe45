"""What a fast Fourier transform needs of its arithmetic, which is in floats or in fixed point.

A transform takes one pass for each radix. A pass joins `radix` transforms of length `done` into one, by a
butterfly for each `k` below `done`, whose input `q` is first turned by `k * q / (done * radix)` of a circle.

A real signal of even length is read as half as many complex numbers. One more step then separates the
spectra of its even and odd samples, and joins them, for each bin and its mirror image together.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_graph.complex_numbers import Complex
from graven_graph.value import Array
from graven_runtime import DataType


@dataclass(frozen=True)
class Butterflies(ABC):
    """The arithmetic of a complex transform of `points` numbers."""

    dtype: DataType
    points: int
    inverse: bool
    let: Callable[[ir.Expr], ir.Expr] = lambda part: part
    """Names an expression that several others use."""

    @property
    @abstractmethod
    def radices(self) -> list[int]:
        """In the order of the passes."""

    @abstractmethod
    def butterfly(self, inputs: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
        """There is a twiddle factor for each input but the first, or none in the first pass."""

    @abstractmethod
    def mirrored(self, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
        """For a real signal, the bins `k` and `points - k`, from those of the complex transform, or back."""

    @abstractmethod
    def ends(self, first: ir.Expr, second: ir.Expr) -> Complex:
        """The sum and difference that relate the real bins 0 and `points` to the first complex one."""

    @abstractmethod
    def unit_numbers(self, angles: Array) -> Array:
        """The cosine and sine of each angle, along a new last axis, as this arithmetic stores them."""

    def twiddles(self, radix: int, done: int) -> Array:
        """Those of one pass, as [done, radix - 1, 2]."""
        steps = np.outer(range(done), range(1, radix)) * (self.points // (done * radix))
        return self.unit_numbers(self.sign * 2 * np.pi * steps / self.points)

    def mirror_twiddles(self) -> Array:
        """For `mirrored`, with `k` from 1 to `points // 2`."""
        bins = np.arange(1, self.points // 2 + 1)
        return self.unit_numbers(self.sign * np.pi * (bins / self.points + 0.5))

    @property
    def sign(self) -> int:
        return 1 if self.inverse else -1

    def kept(self, z: Complex) -> Complex:
        return z.map(self.let)
