"""QuantizeLinear and DequantizeLinear."""

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, as_signed, as_unsigned, number_of, ops, quantized, require, with_extent
from graven_graph.quantized import Quantized, compact
from graven_onnx.narrow_integers import in_bytes, is_unstorable
from graven_onnx.operators.casts import cast
from graven_onnx.operators.precision import widen
from graven_onnx.registry import MICROSOFT, operator
from graven_runtime import DataType


def _spread(parameter: Value, shape: tuple[int, ...], axis: int, block_size: int) -> Value:
    """A scale or zero point, shaped to broadcast against its tensor."""
    if parameter.size == 1:
        return ops.reshape(parameter, ())
    axis = ops.axis_of(axis, len(shape))
    expected = with_extent(shape, axis, -(-shape[axis] // block_size)) if block_size > 0 else (shape[axis],)
    require(parameter.shape == expected, f"{parameter.type} does not fit axis {axis} of {list(shape)}")
    if block_size <= 0:
        return ops.reshape(parameter, with_extent((1,) * len(shape), axis, shape[axis]))
    return ops.repeat(parameter, axis, block_size, shape[axis])


def _numbers(scale: Value, zero_point: Value) -> tuple[Array, Array] | None:
    """The parameters as `Quantized` holds them, if they are fit for integer arithmetic."""
    if not (scale.is_constant and zero_point.is_constant and zero_point.dtype.is_integer):
        return None
    scales, zeros = ops.constant_value(ops.cast(scale, ir.FLOAT32)), ops.constant_value(zero_point)
    if not np.all((scales > 0) & np.isfinite(scales)) or not scales.size:
        return None
    return compact(scales), compact(zeros.astype(np.float64))


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | None = None,
) -> Value | Quantized:
    zero_point = ops.constant(0, x.dtype) if zero_point is None else zero_point
    require(zero_point.dtype == x.dtype and not ir.is_integral(scale.dtype), "its inputs' types do not fit")
    if is_unstorable(x) or is_unstorable(zero_point):
        x, zero_point = in_bytes(x, ir.INT8), in_bytes(zero_point, ir.INT8)
    is_symmetric = zero_point.dtype.is_integer and number_of(zero_point) == 0
    scale, zero_point = (_spread(each, x.shape, axis, block_size) for each in (scale, zero_point))
    to = output_dtype or scale.dtype
    if not block_size and x.dtype.bits <= 32 and (numbers := _numbers(scale, zero_point)):
        return quantized.dequantize(x, *numbers, to)
    x, zero_point, scale = (ops.cast(each, ir.FLOAT32) for each in (x, zero_point, scale))
    return ops.cast((x if is_symmetric else x - zero_point) * scale, to)


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Value | Quantized,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | None = None,
    precision: DataType | None = None,
    saturate: bool = True,
) -> Value:
    zero_point = ops.constant(0, output_dtype or ir.UINT8) if zero_point is None else zero_point
    to, shape = zero_point.dtype, (x.stored if isinstance(x, Quantized) else x).shape
    require(output_dtype in (None, to), f"its zero point is {to}, not {output_dtype}")
    if to in (ir.UINT8, ir.UINT16):
        signed = as_signed(zero_point)
        return as_unsigned(quantize(x, scale, signed, axis=axis, block_size=block_size, precision=precision))
    zero_point = in_bytes(zero_point) if is_unstorable(zero_point) else zero_point
    scale, zero_point = (_spread(each, shape, axis, block_size) for each in (scale, zero_point))
    if isinstance(x, Quantized):
        numbers = _numbers(scale, zero_point) if 8 <= to.bits <= 16 and not block_size else None
        if numbers and (result := x.requantized(*numbers, to)) is not None:
            return result
        x = x.real
    real = precision or (ir.FLOAT32 if scale.dtype.is_integer else scale.dtype)
    steps = widen(ops.cast(x, real) / ops.cast(scale, real))
    if to.is_integer:
        return quantized.nearest_integers(steps, zero_point, to)
    offset = ops.cast(zero_point, steps.dtype)
    return cast(ops.where(offset.eq(0), steps, steps + offset), to=to, saturate=saturate)
