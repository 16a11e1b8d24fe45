"""Frames of a signal, and Fourier transforms of any length. Complex numbers have a last axis of two."""

from __future__ import annotations

import math

import numpy as np

from graven_graph.canonical import canonical
from graven_graph.errors import require
from graven_graph.ops.elementwise import table
from graven_graph.ops.movement import axis_of, flip, full, reshape
from graven_graph.primitives import (
    FOURIER_PRIMES,
    FixedPointFourier,
    Fourier,
    Frames,
    Sweep,
    has_only_factors,
)
from graven_graph.value import Array, Value

MAX_FOURIER_LENGTH = 1 << 22


def frames(x: Value, length: int, step: int, axis: int = -1) -> Value:
    """The axis becomes two: as many whole frames as fit, `step` apart, and the elements of each."""
    return canonical(Frames(x, axis_of(axis, x.rank), Sweep(length, step)))


def fourier(z: Value, length: int, *, inverse: bool = False, onesided: bool = False) -> Value:
    """Transforms [..., elements, 1 or 2], cropped or padded with zeros. The inverse is divided by `length`.

    With `onesided` the signal is real, and the spectrum has only its first `length // 2 + 1` bins.
    """
    require(z.rank >= 2 and z.shape[-1] in (1, 2), f"{z.type} holds neither real nor complex numbers")
    require(length > 0, "the transform's length must be positive")
    require(
        length <= MAX_FOURIER_LENGTH, f"the transform's length is {length}; the limit is {MAX_FOURIER_LENGTH}"
    )
    bins = length // 2 + 1 if onesided else length
    result = (length, 1 if onesided else 2) if inverse else (bins, 2)
    if z.size == 0:
        return full((*z.shape[:-2], *result), 0, z.dtype)
    rows = _in_rows(z[..., : bins if inverse else length, :])
    is_real = onesided and length % 2 == 0 and (inverse or z.shape[-1] == 1)
    if is_real and has_only_factors(length, FOURIER_PRIMES):
        y = canonical(Fourier(rows, length, inverse, is_real=True))
    elif inverse and onesided:
        # The missing half mirrors this one, so it doubles the real part of every term that has a twin.
        twins = np.where(2 * np.arange(rows.shape[2])[:, None] % length, 2, 1)
        y = _complex_transform(rows * twins, length, length, inverse)[..., :1]
    else:
        y = _complex_transform(rows, length, bins, inverse)
    return reshape(y / length if inverse else y, (*z.shape[:-2], *result))


def fixed_point_fourier(z: Value, length: int, *, inverse: bool = False) -> Value:
    """The one-sided transform of int16 or int32; see `FixedPointFourier`."""
    require(
        length <= MAX_FOURIER_LENGTH, f"the transform's length is {length}; the limit is {MAX_FOURIER_LENGTH}"
    )
    y = canonical(FixedPointFourier(_in_rows(z), length, inverse, is_real=True))
    return reshape(y, (*z.shape[:-2], *y.shape[2:]))


def _in_rows(z: Value) -> Value:
    """All the transforms along axis 1, where streams advance."""
    return reshape(z, (1, math.prod(z.shape[:-2]), *z.shape[-2:]))


def _complex_transform(z: Value, length: int, count: int, inverse: bool) -> Value:
    """The first `count` results, undivided.

    A length with a large prime factor takes Bluestein's way. As `n * k = (n**2 + k**2 - (k - n)**2) / 2`, the
    transform is a convolution between two products with a chirp, which transforms of another length compute.
    """
    if has_only_factors(length, FOURIER_PRIMES):
        return canonical(Fourier(z, length, inverse, is_real=False))[:, :, :count]
    given = z.shape[2]
    padded = 1 << (given + count - 2).bit_length()
    chirp = np.exp((1j if inverse else -1j) * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    response = np.zeros(padded, complex)
    distances = np.arange(1 - given, count)
    response[distances] = chirp[abs(distances)].conj()
    spectrum = canonical(Fourier(_times(z, chirp[:given]), padded, inverse=False, is_real=False))
    filtered = _times(spectrum, np.fft.fft(response) / padded)
    convolved = canonical(Fourier(filtered, padded, inverse=True, is_real=False))
    return _times(convolved[:, :, :count], chirp[:count])


def _times(z: Value, factors: Array) -> Value:
    """The product with a complex constant for each element."""
    if z.shape[-1] == 1:
        return z * table("chirp", np.stack([factors.real, factors.imag], -1), z.dtype)
    crosswise = table("chirp", np.stack([-factors.imag, factors.imag], -1), z.dtype)
    return z * table("chirp", np.stack([factors.real] * 2, -1), z.dtype) + flip(z, -1) * crosswise
