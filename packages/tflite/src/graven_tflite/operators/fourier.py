"""Fourier transforms, the builtin one and those of TFLM's signal library, and what reads their results."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import FLOAT, operator
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_COMPLEX = ("complex64",)
_SAMPLES = ("float32", "int16", "int32")


@operator("RFFT2D", types=FLOAT)
def rfft_2d(_: Call, x: Tensor, lengths: Tensor) -> Value:
    require(x.rank >= 2 and lengths.shape == (2,), "it takes two axes or more, and two lengths")
    height, width = lengths.integers
    require(height > 0, "the transform's length must be positive")
    rows = ops.fourier(x.value[..., :height, :, None], width, onesided=True)
    if height == rows.shape[-3] == 1:
        return rows
    return ops.move_axis(ops.fourier(ops.move_axis(rows, -3, -2), height), -2, -3)


@operator("REAL", "IMAG", types=_COMPLEX)
def part(call: Call, x: Tensor) -> Value:
    return x.value[..., int(call.operator == "IMAG")]


@operator("COMPLEX_ABS", types=_COMPLEX)
def magnitude(_: Call, x: Tensor) -> Value:
    return ops.apply("hypot", x.value[..., 0], x.value[..., 1])


@operator("SignalRfft", "SignalIrfft", types=_SAMPLES)
def signal_transform(call: Call, x: Tensor, *, fft_length: int) -> Value:
    """A spectrum's last axis has the two parts of each bin in turn."""
    inverse = call.operator == "SignalIrfft"
    require(x.rank and fft_length % 2 == 0, "it takes an axis of samples, and an even fft_length")
    *outer, given = x.shape
    fits = given == fft_length + 2 if inverse else 0 < given <= fft_length
    require(fits, f"{x.value.type} does not fit the fft_length {fft_length}")
    z = ops.reshape(x.value, (*outer, given // 2, 2) if inverse else (*x.shape, 1))
    if x.is_float:
        y = ops.fourier(z, fft_length, inverse=inverse, onesided=True)
    else:
        y = ops.fixed_point_fourier(z, fft_length, inverse=inverse)
    return ops.reshape(y, (*outer, y.shape[-2] * y.shape[-1]))


@operator("SignalFftAutoScale", types=("int16",))
def auto_scale(_: Call, x: Tensor) -> list[Value]:
    """Shifts the samples left until the largest has 15 bits, and says how far. Silence is not shifted.

    TFLM's running maximum wraps around at a sample of -32768, and its shift may then overflow.
    """
    samples = ops.cast(x.value, ir.INT32)
    peak = ops.reduce("max", ops.apply("abs", ops.reshape(samples, (-1,))), keepdims=False)
    bits = ops.where(peak > 0, ops.maximum(ops.apply("clz", peak) - 17, 0), 0)
    return [ops.cast(samples << bits, ir.INT16), bits]


@operator("SignalEnergy", types=("int16",))
def energy(call: Call, x: Tensor, *, start_index: int, end_index: int) -> Value:
    """TFLM leaves the bins outside the range unwritten. Here they are zero."""
    bins = call.output.shape[0] if call.output.rank == 1 else 0
    fits = x.rank == 1 and 0 <= start_index <= end_index <= min(x.shape[0] // 2, bins)
    require(fits, f"the bins from {start_index} to {end_index} do not fit {x.value.type} and its output")
    real, imag = (
        ops.cast(x.value[2 * start_index + part : 2 * end_index : 2], ir.INT32) for part in range(2)
    )
    return ops.pad(ops.cast(real * real + imag * imag, ir.UINT32), [start_index], [bins - end_index])
