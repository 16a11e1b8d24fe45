"""Mathematical functions of one number."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, centered, fixed_point, ops
from graven_tflite.fixed_point import inverse_square_root
from graven_tflite.registry import FLOAT, NUMBERS, REAL, operator
from graven_tflite.requantization import float32, scaled, scaled_by, to_output
from graven_tflite.tables import tabulated, through_reals
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("EXP", types=("float32", "int8", "int16"))
@operator("SIN", "COS", "FLOOR", "CEIL", types=FLOAT)
def standard_function(call: Call, x: Tensor) -> Value:
    return through_reals(x, call.output, lambda r: ops.apply(call.operator.lower(), r))


@operator("LOG", types=("float32", "int8", "int16"))
def log(call: Call, x: Tensor) -> Value:
    if x.is_float:
        return ops.apply("log", x.value)
    output = call.output
    least = float32(output.scale * (ir.type_limits(x.dtype)[0] - output.zero_point))
    return through_reals(x, output, lambda r: ops.where(r > 0, ops.apply("log", r), least))


@operator("SQRT", types=("float32", "int8", "int16"))
def square_root(call: Call, x: Tensor) -> Value:
    """LiteRT rounds a quantised root down. Each step is exact in IEEE arithmetic, so machines agree."""
    if x.is_float:
        return ops.apply("sqrt", x.value)
    scale, output_scale = (ops.learned(each.scale, ir.FLOAT32) for each in (x, call.output))

    def stored(q: Value) -> Value:
        root = ops.apply("sqrt", ops.cast(centered(q, x.zero_point), ir.FLOAT32) * scale)
        return to_output(ops.cast(ops.minimum(root / output_scale, 2**17), ir.INT32), call.output)

    return tabulated(x.value, stored)


@operator("ROUND", types=FLOAT)
def round_to_even(_: Call, x: Tensor) -> Value:
    return ops.apply("rint", x.value)


@operator("SQUARE", types=FLOAT)
def square(_: Call, x: Tensor) -> Value:
    return x.value * x.value


@operator("NEG", types=("float32", "int32", "int64"))
def negate(_: Call, x: Tensor) -> Value:
    return -x.value


@operator("SIGN", types=("float32", "int32"))
def sign(_: Call, x: Tensor) -> Value:
    return ops.cast(x.value > 0, x.dtype) - ops.cast(x.value < 0, x.dtype)


@operator("ABS", types=NUMBERS)
def absolute(call: Call, x: Tensor) -> Value:
    if not x.is_quantized:
        return ops.apply("abs", x.value)
    ratio = x.scale / call.output.scale

    def stored(q: Value) -> Value:
        return to_output(scaled(ops.apply("abs", centered(q, x.zero_point)), ratio, x.reach), call.output)

    return tabulated(x.value, stored)


@operator("RSQRT", types=REAL)
def rsqrt(call: Call, x: Tensor) -> Value:
    output = call.output
    if x.is_float:
        return 1 / ops.apply("sqrt", x.value)
    if x.dtype == ir.INT16 and call.follows_litert:
        most = float32(output.scale * (32767 - output.zero_point))
        return through_reals(x, output, lambda r: ops.where(r > 0, 1 / ops.apply("sqrt", r), most))
    multiplier, exponent = map(ops.learned, fixed_point(1 / (x.scale**0.5 * output.scale)))

    def stored(q: Value) -> Value:
        n, extra_bits = centered(q, x.zero_point), 20
        fraction, shift = inverse_square_root(n)
        root = scaled_by(ops.constant(1, ir.INT32), fraction, extra_bits - shift)
        result = to_output(scaled_by(root, multiplier, exponent - extra_bits), output)
        return ops.where(n > 0, result, ir.type_limits(output.dtype)[1])

    return tabulated(x.value, stored)
