"""The QOperator form, in which each operator stands for DequantizeLinear, a float one and QuantizeLinear."""

from typing import Any, TypeAlias

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_graph.quantized import Quantized
from graven_onnx.items import Ints, Item
from graven_onnx.operators import activations
from graven_onnx.operators.quantized.conversions import dequantize, quantize
from graven_onnx.operators.quantized.products import conv_integer, matmul_integer, per_row
from graven_onnx.operators.windows import Kernel, channels_first, channels_last, per_channel
from graven_onnx.registry import MICROSOFT, built_in, operator

Zero: TypeAlias = Value | None


def _between(
    name: str, inputs: list[Item], like: Value, scale: Value, zero: Zero, **attributes: Any
) -> Value:
    zero = ops.constant(0, like.dtype) if zero is None else zero
    return quantize(built_in(name)(inputs, attributes), scale, zero)


def _requantized(total: Value, left: Value, right: Value, scale: Value, zero: Value) -> Value:
    """For scales that are only known at run time."""
    left, right, scale = (ops.cast(each, ir.FLOAT32) for each in (left, right, scale))
    return quantize(ops.cast(total, ir.FLOAT32) * (left * right / scale), ops.constant(1, ir.FLOAT32), zero)


def _bias(bias: Value | None, left: Value, right: Value, alpha: float = 1.0) -> Item:
    return None if bias is None else dequantize(bias, left * ops.reshape(right, [-1]) * alpha, axis=-1)


@operator("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    kernel: Kernel,
) -> Value:
    if all(each.is_constant for each in (x_scale, x_zero, w_scale, w_zero)):
        inputs = [
            dequantize(x, x_scale, x_zero),
            dequantize(w, w_scale, w_zero, axis=0),
            _bias(b, x_scale, w_scale),
        ]
        return _between("Conv", inputs, x, y_scale, y_zero, group=group, kernel=kernel)
    total = conv_integer(x, w, x_zero, w_zero, group=group, kernel=kernel)
    total = total if b is None else total + per_channel(b, x.rank)
    return _requantized(total, x_scale, per_channel(w_scale, x.rank), y_scale, y_zero)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    if (
        all(each.is_constant for each in (a_scale, a_zero, b_scale, b_zero))
        and a_scale.size == 1 >= b_scale.rank
    ):
        inputs: list[Item] = [dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis=-1)]
        return _between("MatMul", inputs, a, y_scale, y_zero)
    return _requantized(matmul_integer(a, b, a_zero, b_zero), per_row(a_scale, a), b_scale, y_scale, y_zero)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None,
    y_scale: Value | None,
    y_zero: Zero,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Item:
    right = dequantize(b, b_scale, b_zero, axis=0 if trans_b else 1)
    inputs = [dequantize(a, a_scale, a_zero), right, _bias(c, a_scale, b_scale, alpha)]
    y: Value | Quantized = built_in("Gemm")(inputs, {"alpha": alpha, "trans_a": trans_a, "trans_b": trans_b})
    return (
        y
        if y_scale is None
        else quantize(y, y_scale, y_zero, output_dtype=a.dtype if y_zero is None else None)
    )


def _register_binary(name: str) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def binary(
        a: Value,
        a_scale: Value,
        a_zero: Zero,
        b: Value,
        b_scale: Value,
        b_zero: Zero,
        scale: Value,
        zero: Zero,
    ) -> Value:
        return _between(
            name, [dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)], a, scale, zero
        )


_register_binary("Add")
_register_binary("Mul")


@operator("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero) -> Value:
    return _between("Sigmoid", [dequantize(x, x_scale, x_zero)], x, scale, zero)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero, *, alpha: float = 0.01
) -> Value:
    return _between("LeakyRelu", [dequantize(x, x_scale, x_zero)], x, scale, zero, alpha=alpha)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero, *, axis: int = -1, opset: int
) -> Value:
    rows = x if opset >= 13 else activations.as_rows(x, axis)
    y = _between(
        "Softmax", [dequantize(rows, x_scale, x_zero)], x, scale, zero, axis=axis if opset >= 13 else -1
    )
    return ops.reshape(y, x.shape)


@operator("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero, *, axes: Ints, keepdims: bool = True
) -> Value:
    return _between(
        "ReduceMean", [dequantize(x, x_scale, x_zero)], x, scale, zero, axes=axes, keepdims=keepdims
    )


def _pooled(
    name: str, x: Value, parameters: tuple[Value, Zero, Value, Zero], last: bool, **attributes: Any
) -> Value:
    y = _between(
        name,
        [dequantize(channels_first(x) if last else x, *parameters[:2])],
        x,
        *parameters[2:],
        **attributes,
    )
    return channels_last(y) if last else y


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero, *, channels_last: bool = False
) -> Value:
    return _pooled("GlobalAveragePool", x, (x_scale, x_zero, scale, zero), channels_last)


@operator("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Zero,
    scale: Value,
    zero: Zero,
    *,
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    kernel: Kernel,
) -> Value:
    attributes = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "kernel": kernel}
    return _pooled("AveragePool", x, (x_scale, x_zero, scale, zero), channels_last, **attributes)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    require(len(triples) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = [dequantize(*triples[first : first + 3]) for first in range(0, len(triples), 3)]
    return quantize(built_in("Concat")(parts, {"axis": axis}), scale, zero)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    choices = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    return ops.where(condition, *(quantize(choice, scale, zero) for choice in choices))
