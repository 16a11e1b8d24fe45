"""The operators of TFLM's signal library that turn a spectrum's energies into features, in integers."""

from __future__ import annotations

import math

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.limits import MAX_FILTER_BANK_WEIGHTS
from graven_tflite.registry import operator
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_ENERGIES = ("uint32",)
_GAIN_ENTRIES = 125
"""Three for the numbers up to 2, and a parabola for each further bit of a uint32, four entries apart."""
_SNR_BITS, _GAINED_BITS = 12, 6
"""The fractional bits of PCAN's ratio of signal to noise, and of its result."""
_LOG_BITS, _SEGMENT_BITS = 16, 7


def _require_shifts(**amounts: int) -> None:
    for name, amount in amounts.items():
        require(0 <= amount < 32, f"its {name} must lie between 0 and 31, not {amount}")


def _wide(x: Value) -> Value:
    return ops.cast(x, ir.UINT64)


def _word(x: Value) -> Value:
    return ops.cast(x, ir.UINT32)


@operator("SignalFilterBank", types=_ENERGIES)
def filter_bank(
    _: Call,
    x: Tensor,
    weights: Tensor,
    unweights: Tensor,
    bins: Tensor,
    offsets: Tensor,
    widths: Tensor,
    *,
    num_channels: int,
) -> Value:
    """A channel's triangle rises over one band by its `unweights`, and falls over the next by `weights`."""
    bands = list(zip(bins.integers, offsets.integers, widths.integers, strict=False))[: num_channels + 1]
    require(
        x.rank == 1 and len(bands) == num_channels + 1 > 1,
        "it takes one spectrum, and a band more than channels",
    )
    require(
        num_channels * x.shape[0] <= MAX_FILTER_BANK_WEIGHTS,
        f"its channels times its bins exceed the limit of {MAX_FILTER_BANK_WEIGHTS}",
    )
    falling, rising = (np.array(each.integers, np.int32) for each in (weights, unweights))
    matrix = np.zeros((num_channels + 2, x.shape[0]), np.int32)
    for band, (first, offset, width) in enumerate(bands):
        fits = first + width <= x.shape[0] and offset + width <= min(len(falling), len(rising))
        require(
            fits and min(first, offset, width) >= 0,
            f"its band {band} reaches outside the spectrum or the weights",
        )
        matrix[band, first : first + width] += falling[offset : offset + width]
        matrix[band + 1, first : first + width] += rising[offset : offset + width]
    stored = ops.constant(matrix[1:-1], ir.UINT16 if matrix.min() >= 0 else ir.INT32, name=weights.name)
    return ops.banded_product(x.value, stored, ir.UINT64)


@operator("SignalFilterBankSquareRoot", types=("uint64",))
def square_root(_: Call, x: Tensor, scale_bits: Tensor) -> Value:
    """Rounds to the nearest, but keeps the root of 32 bits within 16, and that of 64 within 32."""
    root = _floor_root(x.value)
    most = ops.where(x.value >> 32 > 0, 0xFFFFFFFF, ops.constant(0xFFFF, ir.UINT32))
    rounds_up = (x.value - _wide(root) * _wide(root) > _wide(root)) & (root < most)
    return root + _word(rounds_up) >> _word(ops.reshape(scale_bits.value, ()))


def _floor_root(x: Value) -> Value:
    """Of a uint64, in divisions of 32 bits.

    The number is shifted until its high word has 31 or 32 bits. From a tangent, three of Newton's steps give
    the root of that word. One division of what remains gives 16 more bits, and at most one too many.
    """
    positive = ops.maximum(x, 1)
    pairs = _word(ops.apply("clz", positive)) >> 1
    shifted = positive << _wide(pairs + pairs)
    high, low = _word(shifted >> 32), _word(shifted)
    upper = (high >> 17) + 0x8000
    for _ in range(3):
        upper = upper + high / upper >> 1
    upper = ops.minimum(upper, 0xFFFF)
    upper -= _word(upper * upper > high)
    lower = ((high - upper * upper) << 15 | low >> 17) / upper
    root = (upper << 16) + ops.minimum(lower, 0xFFFF) >> pairs
    return root - _word(_wide(root) * _wide(root) > x)


@operator("SignalFilterBankSpectralSubtraction", types=_ENERGIES)
def spectral_subtraction(
    call: Call,
    x: Tensor,
    *,
    num_channels: int,
    smoothing: int,
    one_minus_smoothing: int,
    alternate_smoothing: int,
    alternate_one_minus_smoothing: int,
    smoothing_bits: int,
    min_signal_remaining: int,
    clamping: bool,
    spectral_subtraction_bits: int,
) -> list[Value]:
    """Takes a running mean of each channel for its noise. Odd channels have the alternate smoothing."""
    require(x.shape == (num_channels,), f"{x.value.type} is no frame of {num_channels} channels")
    _require_shifts(smoothing_bits=smoothing_bits, spectral_subtraction_bits=spectral_subtraction_bits)
    is_odd = (ops.arange(num_channels) & 1).eq(1)

    def factor(even: int, odd: int) -> Value:
        return _wide(ops.where(is_odd, odd, ops.constant(even, ir.UINT32)))

    signal, earlier = x.value << smoothing_bits, call.read_state("noise", ops.full(x.shape, 0, x.dtype))
    total = _wide(signal) * factor(smoothing, alternate_smoothing)
    total += _wide(earlier) * factor(one_minus_smoothing, alternate_one_minus_smoothing)
    estimate = _word(total >> spectral_subtraction_bits)
    subtracted = ops.minimum(estimate, signal)
    noise = subtracted if clamping else estimate
    call.write_state("noise", noise)
    floor = _word(_wide(x.value) * min_signal_remaining >> spectral_subtraction_bits)
    return [ops.maximum(signal - subtracted >> smoothing_bits, floor), noise]


@operator("SignalPCAN", types=_ENERGIES)
def gain_control(_: Call, x: Tensor, noise: Tensor, gains: Tensor, *, snr_shift: int) -> Value:
    """Per-channel amplitude normalisation. A ratio `r` becomes `r**2 / 4` below 2, and `r - 1` above."""
    require(noise.value.type == x.value.type, f"its noise must be {x.value.type}, like its signal")
    has_gains = gains.dtype == ir.INT16 and gains.rank == 1 and gains.shape[0] >= _GAIN_ENTRIES
    require(has_gains, f"its table of gains needs {_GAIN_ENTRIES} int16, not {gains.value.type}")
    require(0 <= snr_shift < 64, f"its snr_shift must lie between 0 and 63, not {snr_shift}")
    ratio = _word(_wide(x.value) * _wide(_word(_gain(noise.value, gains.value))) >> snr_shift)
    parabola = ratio * ratio >> 2 + 2 * _SNR_BITS - _GAINED_BITS
    return ops.where(
        ratio < 2 << _SNR_BITS, parabola, (ratio >> _SNR_BITS - _GAINED_BITS) - (1 << _GAINED_BITS)
    )


def _gain(noise: Value, table: Value) -> Value:
    """Each power of two has a parabola in the ten bits after the leading one."""

    def entry(index: Value) -> Value:
        return ops.cast(ops.take(table, index, checked=False), ir.INT32)

    exponent, fraction = _exponent_and_fraction(ops.maximum(noise, 2), 10)
    constant, slope, curvature = (entry(4 * exponent - 2 + power) for power in range(3))
    rise = ((curvature * fraction >> 5) + (slope << 5)) * fraction + (1 << 14) >> 15
    direct = entry(ops.cast(ops.minimum(noise, 2), ir.INT32))
    return ops.cast(ops.where(noise <= 2, direct, constant + rise), ir.INT16)


def _exponent_and_fraction(x: Value, bits: int) -> tuple[Value, Value]:
    """As int32, the place of the leading one of a positive uint32, and so many bits after it."""
    zeros = ops.apply("clz", x)
    return 31 - ops.cast(zeros, ir.INT32), ops.cast(x << zeros << 1 >> 32 - bits, ir.INT32)


@operator("SignalFilterBankLog", types=_ENERGIES)
def logarithm(_: Call, x: Tensor, *, output_scale: int, input_correction_bits: int) -> Value:
    """The natural one. That to base 2 is the exponent, the fraction, and a correction from a table."""
    _require_shifts(input_correction_bits=input_correction_bits)
    exponent, fraction = _exponent_and_fraction(ops.maximum(x.value << input_correction_bits, 1), _LOG_BITS)
    starts = np.arange((1 << _SEGMENT_BITS) + 1) / (1 << _SEGMENT_BITS)
    table = ops.table("table", np.rint((np.log2(1 + starts) - starts) * (1 << _LOG_BITS)), ir.INT16)
    within_bits = _LOG_BITS - _SEGMENT_BITS
    before, after = (
        ops.cast(ops.take(table, (fraction >> within_bits) + ahead, checked=False), ir.INT32)
        for ahead in range(2)
    )
    # TFLM divides the slope by the length of the whole table, and not by that of a segment.
    correction = before + ((after - before) * (fraction & (1 << within_bits) - 1) >> _LOG_BITS)
    binary, half = _word((exponent << _LOG_BITS) + fraction + correction), 1 << _LOG_BITS - 1
    natural = _word(_wide(binary) * round(math.log(2) * (1 << _LOG_BITS)) + half >> _LOG_BITS)
    return ops.cast(ops.minimum(natural * output_scale + half >> _LOG_BITS, 32767), ir.INT16)
