"""The real Fourier transform of int16 or int32 fractions, rounded as KISS FFT rounds it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_graph.butterflies import Butterflies
from graven_graph.complex_numbers import Complex
from graven_graph.errors import require
from graven_graph.primitives.fourier import Fourier, has_only_factors
from graven_graph.value import Array, TensorType
from graven_node import node


@node("graph.FixedPointFourier")
class FixedPointFourier(Fourier):
    """Each pass divides by its radix, so both directions divide by `length`. Sums wrap around."""

    def infer(self) -> TensorType:
        require(self.is_real and self.source.dtype in (ir.INT16, ir.INT32), "it takes real int16 or int32")
        is_smooth = self.length >= 4 and self.length % 2 == 0 and has_only_factors(self.length, (2, 3, 5))
        require(
            is_smooth, f"its length must be even, 4 or more, and a product of 2, 3 and 5, not {self.length}"
        )
        return super().infer()

    def butterflies(self, let: Callable[[ir.Expr], ir.Expr] = lambda part: part) -> Butterflies:
        return _FixedPointButterflies(self.dtype, self.points, self.inverse, let)

    def evaluate(self, source: Array) -> Array:
        butterflies, points = self.butterflies(), self.points
        padded = np.zeros((math.prod(source.shape[:-2]), *self.padded_shape), source.dtype)
        padded[:, : source.shape[-2], : source.shape[-1]] = source.reshape(-1, *source.shape[-2:])
        numbers = padded.reshape(len(padded), -1, 2)
        if self.inverse:
            numbers = self._mirrored(numbers, numbers[:, [0, points], 0])[:, :points]
        done = 1
        for radix in butterflies.radices:
            inputs = list(numbers.reshape(len(numbers), radix, -1, done, 2).swapaxes(0, 1))
            twiddles = list(butterflies.twiddles(radix, done).swapaxes(0, 1)) if done > 1 else []
            outputs = self._computed(
                lambda *z, r=radix: butterflies.butterfly(z[:r], z[r:]), inputs + twiddles
            )
            numbers, done = np.stack(outputs, 2).reshape(numbers.shape), done * radix
        return (numbers if self.inverse else self._mirrored(numbers, numbers[:, 0])).reshape(self.shape)

    def _mirrored(self, numbers: Array, outermost: Array) -> Array:
        butterflies, points = self.butterflies(), self.points
        result, bins = np.zeros((len(numbers), points + 1, 2), numbers.dtype), np.arange(1, points // 2 + 1)
        operands = numbers[:, bins], numbers[:, points - bins], butterflies.mirror_twiddles()
        result[:, bins], result[:, points - bins] = self._computed(butterflies.mirrored, operands)
        (ends,) = self._computed(lambda z: [butterflies.ends(z.real, z.imag)], [outermost])
        if self.inverse:
            result[:, 0] = ends
        else:
            result[:, [0, points], 0] = ends
        return result

    def _computed(self, function: Callable[..., Sequence[Complex]], operands: Sequence[Array]) -> list[Array]:
        """A function of complex expressions, on arrays whose last axis has the two parts."""
        parts = [[ir.Var(self.dtype, "part") for _ in range(2)] for _ in operands]
        arrays = {
            pair[at]: each[..., at] for pair, each in zip(parts, operands, strict=True) for at in range(2)
        }
        results = function(*(Complex(real.cast(ir.INT32), imag.cast(ir.INT32)) for real, imag in parts))
        stacked = (np.stack([ir.evaluate(z.real, arrays), ir.evaluate(z.imag, arrays)], -1) for z in results)
        return [each.astype(self.dtype.numpy) for each in stacked]


@dataclass(frozen=True)
class _FixedPointButterflies(Butterflies):
    """Numbers are int32. A sum wraps to the narrow type only where it is stored, multiplied or halved."""

    @property
    def radices(self) -> list[int]:
        radices, rest = [], self.points
        for radix in 4, 2, 3, 5:
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        return radices[::-1]

    def butterfly(self, inputs: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
        first, *others = (self._divided(z, len(inputs)) for z in inputs)
        turned = list(map(self._product, others, twiddles)) if twiddles else others
        match turned:
            case [second]:
                return [first + second, first - second]
            case [second, third]:
                return self._radix_3(first, second, third)
            case [second, third, fourth]:
                return self._radix_4(first, second, third, fourth)
        return self._radix_5(first, *turned)

    def _radix_3(self, x0: Complex, x1: Complex, x2: Complex) -> list[Complex]:
        total, (_, sine) = self.kept(x1 + x2), self._root_of_unity(1, 3)
        even, odd = self.kept(x0 - self._halved(total)), self.kept(self._scaled(x1 - x2, sine))
        return [x0 + total, even.plus_turned(odd), even.minus_turned(odd)]

    def _radix_4(self, x0: Complex, x1: Complex, x2: Complex, x3: Complex) -> list[Complex]:
        evens, odds, even, odd = map(self.kept, (x0 + x2, x1 + x3, x0 - x2, x1 - x3))
        second, fourth = (even.minus_turned(odd), even.plus_turned(odd))[:: -self.sign]
        return [evens + odds, second, evens - odds, fourth]

    def _radix_5(self, x0: Complex, *x: Complex) -> list[Complex]:
        (cos1, sin1), (cos2, sin2), scaled = (
            self._root_of_unity(1, 5),
            self._root_of_unity(2, 5),
            self._scaled,
        )
        outer, inner, outer_gap, inner_gap = map(
            self.kept, (x[0] + x[3], x[1] + x[2], x[0] - x[3], x[1] - x[2])
        )
        even1 = self.kept(x0 + scaled(outer, cos1) + scaled(inner, cos2))
        even2 = self.kept(x0 + scaled(outer, cos2) + scaled(inner, cos1))
        odd1 = self.kept(scaled(outer_gap, sin1) + scaled(inner_gap, sin2))
        odd2 = self.kept(scaled(outer_gap, sin2) - scaled(inner_gap, sin1))
        turned = (
            even1.plus_turned(odd1),
            even2.plus_turned(odd2),
            even2.minus_turned(odd2),
            even1.minus_turned(odd1),
        )
        return [x0 + outer + inner, *turned]

    def mirrored(self, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
        low, conjugate = self._divided(low, 2), self._divided(Complex(high.real, -high.imag), 2)
        total, turned = self.kept(low + conjugate), self._product(self.kept(low - conjugate), twiddle)
        if self.inverse:
            return total + turned, total.conjugate_of_difference(turned)
        total, turned = total.map(self._wrapped), turned.map(self._wrapped)
        return (total + turned).map(_half), total.conjugate_of_difference(turned).map(_half)

    def ends(self, first: ir.Expr, second: ir.Expr) -> Complex:
        if self.inverse:
            return self._divided(Complex(first + second, first - second), 2)
        halves = self._divided(Complex(first, second), 2)
        return Complex(halves.real + halves.imag, halves.real - halves.imag)

    def unit_numbers(self, angles: Array) -> Array:
        """By the C library, since a tie such as `32767 * cos(pi / 3)` turns on the last bit."""
        parts = [(math.cos(angle), math.sin(angle)) for angle in angles.ravel().tolist()]
        return np.asarray(np.floor(0.5 + self._one * np.reshape(parts, (*angles.shape, 2))), self.dtype.numpy)

    @property
    def _one(self) -> int:
        return ir.type_limits(self.dtype)[1]

    def _root_of_unity(self, k: int, radix: int) -> list[int]:
        angle = self.sign * 2 * np.pi * (k * self.points // radix) / self.points
        return list(self.unit_numbers(np.asarray(angle)).tolist())

    def _wrapped(self, part: ir.Expr) -> ir.Expr:
        spare = 32 - self.dtype.bits
        return part if ir.fits(part.limits, self.dtype) else (part << spare) >> spare

    def _wide(self, part: ir.Expr) -> ir.Expr:
        return self._wrapped(part).cast(ir.INT32 if self.dtype.bits == 16 else ir.INT64)

    def _rounded(self, product: ir.Expr) -> ir.Expr:
        bits = self.dtype.bits - 1
        return ((product + (1 << (bits - 1))) >> bits).cast(ir.INT32)

    def _scaled(self, z: Complex, factor: int) -> Complex:
        return z.map(lambda part: self._rounded(self._wide(part) * factor))

    def _divided(self, z: Complex, divisor: int) -> Complex:
        return self.kept(self._scaled(z, self._one // divisor))

    def _halved(self, z: Complex) -> Complex:
        return z.map(self._wrapped).map(_half)

    def _product(self, z: Complex, twiddle: Complex) -> Complex:
        a, b = z.map(self._wide), twiddle.map(lambda part: part.cast(self._wide(z.real).dtype))
        exact = Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
        return self.kept(exact.map(self._rounded))


def _half(part: ir.Expr) -> ir.Expr:
    return part >> 1
