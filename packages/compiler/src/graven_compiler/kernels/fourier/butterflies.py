"""Butterflies of floats, of any small radix, as straight-line code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_graph import FOURIER_PRIMES, Array, Butterflies, Complex


@dataclass(frozen=True)
class FloatButterflies(Butterflies):
    has_radix_8: bool = False
    """Whether there are registers for its 16 numbers, and flash for its code."""

    @property
    def radices(self) -> list[int]:
        """Powers of two come first, so that the later passes fill whole vectors."""
        radices, rest = [], self.points
        for radix in (8, 4, *FOURIER_PRIMES) if self.has_radix_8 else (4, *FOURIER_PRIMES):
            # Two passes of 4 are less work than one of 8 and one of 2.
            while rest % radix == 0 and not (radix == 8 and rest % 32 == 16):
                radices.append(radix)
                rest //= radix
        return radices or [1]

    def butterfly(self, inputs: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
        turned = [inputs[0], *map(self._product, inputs[1:], twiddles)] if twiddles else inputs
        outputs = self._transform(turned)
        return [outputs[0], *outputs[:0:-1]] if self.inverse else outputs

    def mirrored(self, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
        turned = self._product(self.kept(low.minus_conjugate(high)), twiddle)
        if not self.inverse:
            return turned.plus_conjugate(high), low.conjugate_of_difference(turned)
        total = self.kept(low.plus_conjugate(high))
        return total + turned, total.conjugate_of_difference(turned)

    def mirror_twiddles(self) -> Array:
        """A forward bin is `(a + b + t * (a - b)) / 2` or, in fewer steps, `b + (a - b) * (1 + t) / 2`."""
        twiddles = super().mirror_twiddles()
        return twiddles if self.inverse else (twiddles + np.array([1, 0])) / 2

    def ends(self, first: ir.Expr, second: ir.Expr) -> Complex:
        return Complex(first + second, first - second)

    def unit_numbers(self, angles: Array) -> Array:
        return np.stack([np.cos(angles), np.sin(angles)], -1)

    def _product(self, z: Complex, factor: Complex) -> Complex:
        real = z.real * factor.real - z.imag * factor.imag
        return self.kept(Complex(real, ir.multiply_add(z.real, factor.imag, z.imag * factor.real)))

    def _transform(self, inputs: Sequence[Complex]) -> list[Complex]:
        """Forwards, of a power of two or a prime."""
        length = len(inputs)
        if length % 2:
            return self._odd_transform(inputs)
        evens, odds = self._transform(inputs[::2]), self._transform(inputs[1::2])
        lows, highs = [], []
        for k, (even, odd) in enumerate(zip(evens, odds, strict=True)):
            if 4 * k == length:
                low, high = even.minus_turned(odd), even.plus_turned(odd)
            else:
                angle = -2 * math.pi * k / length
                factor = Complex(*(ir.const(part(angle), self.dtype) for part in (math.cos, math.sin)))
                turned = self._product(odd, factor) if k else odd
                low, high = even + turned, even - turned
            lows.append(self.kept(low))
            highs.append(self.kept(high))
        return lows + highs

    def _odd_transform(self, inputs: Sequence[Complex]) -> list[Complex]:
        """Inputs `q` and `-q` share a cosine and a sine, and so do the outputs `k` and `-k`."""
        length, first = len(inputs), inputs[0]
        half = range(1, length // 2 + 1)
        sums = {q: self.kept(inputs[q] + inputs[-q]) for q in half}
        differences = {q: self.kept(inputs[q] - inputs[-q]) for q in half}
        outputs = [sum(sums.values(), first)] * length
        for k in half:
            angles = {q: 2 * math.pi * k * q / length for q in half}
            sine = math.sin(angles[1])
            even, odd = first, Complex(differences[1].real * sine, differences[1].imag * sine)
            for q, angle in angles.items():
                even = _scaled_sum(sums[q], math.cos(angle), even)
                odd = _scaled_sum(differences[q], math.sin(angle), odd) if q > 1 else odd
            even, odd = self.kept(even), self.kept(odd)
            outputs[k], outputs[-k] = even.minus_turned(odd), even.plus_turned(odd)
        return outputs


def _scaled_sum(z: Complex, factor: float, total: Complex) -> Complex:
    return Complex(ir.multiply_add(z.real, factor, total.real), ir.multiply_add(z.imag, factor, total.imag))
