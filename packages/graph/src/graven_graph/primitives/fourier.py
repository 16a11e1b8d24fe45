"""Fourier transforms. A complex tensor has a last axis of two: the real and the imaginary part."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from graven_graph.errors import require
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import Array, TensorType, Value
from graven_node import node

FOURIER_PRIMES = (2, 3, 5, 7, 11, 13)
"""The factors that the length of a `Fourier` may have. Each is a butterfly of straight-line code."""


def has_only_factors(length: int, primes: tuple[int, ...]) -> bool:
    for prime in primes:
        while length > 1 and length % prime == 0:
            length //= prime
    return length == 1


@node("graph.Fourier")
class Fourier(Value):
    """The discrete Fourier transform along the last axis but one, which is padded with zeros if it is short.

    The inverse is not divided by the length. With `is_real`, the signal is real and of even length, and the
    spectrum has only the bins up to `length / 2`. A last axis of one holds real numbers.
    """

    source: Value
    length: int
    inverse: bool
    is_real: bool

    fusion = Fusion.ANCHOR
    is_sum = True

    def access(self, position: int) -> Access:
        return Access.ONCE

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        return {0: axis} if self.splits_along(axis) else None

    def splits_along(self, axis: int) -> bool:
        return axis < self.rank - 2

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position) if self.splits_along(axis) else None

    @property
    def points(self) -> int:
        """The length of the complex transform that computes it. That takes real samples in pairs."""
        return self.length // 2 if self.is_real else self.length

    @property
    def signal_shape(self) -> tuple[int, int]:
        return self.length, 1 if self.is_real else 2

    @property
    def spectrum_shape(self) -> tuple[int, int]:
        return self.points + self.is_real, 2

    @property
    def padded_shape(self) -> tuple[int, int]:
        """The last two axes of the source, once it is padded."""
        return self.spectrum_shape if self.inverse else self.signal_shape

    def infer(self) -> TensorType:
        is_smooth = has_only_factors(self.length, FOURIER_PRIMES) and not (self.is_real and self.length % 2)
        require(is_smooth, f"there is no fast transform of the length {self.length}")
        (most, most_parts), shape = self.padded_shape, self.source.shape
        fits = len(shape) >= 2 and 0 < shape[-2] <= most and 0 < shape[-1] <= most_parts
        require(fits, f"{self.source.type} does not fit a transform of the length {self.length}")
        result = self.signal_shape if self.inverse else self.spectrum_shape
        return TensorType((*shape[:-2], *result), self.source.dtype)

    @property
    def macs(self) -> int:
        """The real products of a transform of radix 2."""
        return math.prod(self.shape[:-2]) * round(2 * self.points * math.log2(self.points))

    @property
    def work(self) -> int:
        return super().work + self.macs

    def evaluate(self, source: Array) -> Array:
        result = self.exact(source)
        parts = np.stack([result.real, result.imag], -1)
        return parts[..., : self.shape[-1]].astype(source.dtype)

    def exact(self, source: Array) -> Array:
        """The transform in double precision, as NumPy's complex numbers."""
        numbers = source[..., 0].astype(np.complex128)
        if source.shape[-1] == 2:
            numbers.imag = source[..., 1]
        if self.inverse:
            return (np.fft.irfft if self.is_real else np.fft.ifft)(numbers, self.length, norm="forward")
        return np.fft.rfft(numbers.real, self.length) if self.is_real else np.fft.fft(numbers, self.length)


@node("graph.Spectrum")
class Spectrum(Fourier):
    """Only the magnitude of each result or, if `squared`, its power. The last axis has extent 1."""

    squared: bool

    def infer(self) -> TensorType:
        complex_result = super().infer()
        require(complex_result.shape[-1] == 2, "a real signal has no spectrum's magnitudes")
        return TensorType((*complex_result.shape[:-1], 1), complex_result.dtype)

    def evaluate(self, source: Array) -> Array:
        return np.asarray(np.abs(self.exact(source))[..., None] ** (1 + self.squared), source.dtype)
