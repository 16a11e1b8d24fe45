"""Fourier transforms. A complex tensor has a last axis of two: the real and the imaginary part."""

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.items import known
from graven_onnx.operators.positions import along_any_axis
from graven_onnx.operators.precision import in_float32
from graven_onnx.registry import operator
from graven_runtime import DataType


def _transform(x: Value, length: int | None, axis: int, inverse: bool, onesided: bool) -> Value:
    require(
        x.shape[-1] in (1, 2) and axis != x.rank - 1, f"{x.type} has no complex numbers along axis {axis}"
    )
    z = ops.move_axis(x, axis, -2)
    if length is None:
        length = 2 * (z.shape[-2] - 1) if inverse and onesided else z.shape[-2]
    return ops.move_axis(ops.fourier(z, length, inverse=inverse, onesided=onesided), -2, axis)


@operator("DFT")
@in_float32
def dft_along_attribute(
    x: Value, length: int | None = None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Value:
    return _transform(x, length, ops.axis_of(axis, x.rank), inverse, onesided)


@operator("DFT", since=20)
@in_float32
def dft(
    x: Value,
    length: int | None = None,
    axis: Value | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    axis = ops.constant(-2) if axis is None else axis
    if onesided or length is not None:
        known(axis, "input 'axis'")
    return along_any_axis(
        axis, x.rank, x.rank - 1, lambda each: _transform(x, length, each, inverse, onesided)
    )


@operator("STFT")
@in_float32
def stft(
    signal: Value, step: int, window: Value | None, length: int | None, *, onesided: bool = True
) -> Value:
    signal = signal[..., None] if signal.rank == 2 else signal
    require(signal.rank == 3, f"{signal.type} is no batch of signals")
    length = length or (signal.shape[1] if window is None else window.size)
    require(
        step > 0 and 0 < length <= signal.shape[1],
        f"frames of {length} every {step} do not fit {signal.type}",
    )
    frames = ops.frames(signal, length, step, 1)
    return _transform(frames if window is None else frames * window[:, None], length, 2, False, onesided)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: int, length: int, rate: Value, low: Value, high: Value, *, output_datatype: DataType = ir.FLOAT32
) -> Value:
    require(min(bands, length) > 0, "its sizes must be positive")
    rate, low, high = (ops.cast(ops.reshape(each, ()), ir.FLOAT64) for each in (rate, low, high))
    # Steps that are even in mel are even in `log(1 + hertz / 700)`.
    first, last = (ops.apply("log1p", hertz / 700) for hertz in (low, high))
    hertz = 700 * ops.apply(
        "expm1", first + ops.arange(bands + 2, ir.FLOAT64) * ((last - first) / (bands + 2))
    )
    edges = ops.apply("floor", (length + 1) * hertz / rate)
    offset = ops.arange(length // 2 + 1, ir.FLOAT64)[:, None] - edges[1:-1]
    widths = ops.clip(edges[1:] - edges[:-1], 1, None)
    slope = ops.where(offset < 0, offset / widths[:-1], -offset / widths[1:])
    return ops.cast(ops.clip(1 + slope, 0, None), output_datatype)
