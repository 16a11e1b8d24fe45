"""Complex numbers as pairs of expressions of the loop IR, from which butterflies are written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import graven_ir as ir


@dataclass(frozen=True)
class Complex:
    """No method negates a part, which would be an instruction of its own on some machines."""

    real: ir.Expr
    imag: ir.Expr

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def plus_turned(self, other: Complex) -> Complex:
        """`self + i * other`."""
        return Complex(self.real - other.imag, self.imag + other.real)

    def minus_turned(self, other: Complex) -> Complex:
        """`self - i * other`."""
        return Complex(self.real + other.imag, self.imag - other.real)

    def plus_conjugate(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag - other.imag)

    def minus_conjugate(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag + other.imag)

    def conjugate_of_difference(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, other.imag - self.imag)

    def map(self, function: Callable[[ir.Expr], ir.Expr]) -> Complex:
        return Complex(function(self.real), function(self.imag))
