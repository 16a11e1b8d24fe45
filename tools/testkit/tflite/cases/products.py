"""Convolutions and matrix products."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from testkit.tflite.cases.registry import IMAGE, case


@case("f 8 16", "f 8 u 16")
def conv(b, t):
    x = b.input((2, 7, 6, 4), t)
    return [
        b.conv(x, 5, 3, activation="RELU6"),
        b.conv(x, 3, (2, 3), (2, 1), "VALID", per_channel=False),
        b.conv(x, 4, 3, dilation=(2, 1), activation="RELU_N1_TO_1"),
        b.conv(x, 4, 4, 3, activation="RELU"),
    ]


@case("f 8 16", "f 8 16")
def grouped_conv(b, t):
    return b.conv(b.input(IMAGE, t), 6, 3, groups=2)


@case("f 8 16", "f 8 u 16")
def depthwise(b, t):
    x = b.input(IMAGE, t)
    return [
        b.depthwise(x, activation="RELU"),
        b.depthwise(x, (3, 2), 2, multiplier=2),
        b.depthwise(x, 2, 1, "VALID", 2, per_channel=False),
    ]


@case("f 8 16", "f 8 u 16")
def dense(b, t):
    x = b.input((3, 4, 20), t)
    flat = b.op("FULLY_CONNECTED", x, *b.parameters(x, (7, 40), per_channel=False), out=b.tensor((6, 7), t))
    return [flat, b.dense(x, 9, "RELU"), b.dense(x, 9, per_channel=True), b.dense(x, 5, bias=False)]


@case("f 8 16", "")
def conv_without_bias(b, t):
    x = b.input(IMAGE, t)
    return [b.conv(x, 3, 2, bias=False), b.depthwise(x, bias=False)]


@case("16", "16")
def narrow_bias(b, t):
    x = b.input(IMAGE, t)
    return [
        b.conv(x, 3, 2, bias="int32"),
        b.dense(x, 5, bias="int32"),
        b.dense(x, 5, bias="int32", per_channel=True),
    ]


@case("16", "16", "FULLY_CONNECTED", "TRANSPOSE_CONV")
@case("16", "", "CONV_2D")
def bias_type_without_a_bias(b, t, name):
    x, outputs = b.input((1, 4, 4, 8), t), []
    for bias_type in ("INT32", "INT64"):
        if name == "TRANSPOSE_CONV":
            weights, shape = b.weights((4, 3, 3, 8), "int8", 20, axis=0), [1, 8, 8, 4]
            outputs.append(b.op(name, shape, weights, x, out=b.tensor(shape, t), stride_h=2, stride_w=2))
        else:
            outputs.append(b.conv(x, 8, 3, bias=False) if name == "CONV_2D" else b.dense(x, 16, bias=False))
        b.graph.operators[-1].builtinOptions.quantizedBiasType = getattr(schema.TensorType, bias_type)
    return outputs


@case("16", "16")
def sums_that_could_pass_int32(b, t):
    """They do not on these inputs, so the runtimes' 32 bits are right."""
    return b.conv(b.input((1, 3, 3, 160), t), 4, 3, padding="VALID", bias="int32")


@case("", "16")
def wide_weights(b, t):
    x = b.input((50, 4), t)
    return [
        b.dense(x, 40, weights="int16", per_channel=per_channel, bias=bias)
        for per_channel in (False, True)
        for bias in ("int64", "int32", False)
    ]


@case("8", "8 u")
def ties(b, t):
    """Every input, with scales that land on halves, and with scales that do so only in single precision."""
    outputs, middle = [], 128 * (t == "uint8")
    for error in (0, 2**-13):
        x = b.input((1, 16, 16, 1), t, 1 + error, middle)
        one = [b.constant(np.full(shape, middle + 1), t, 1 - error, middle) for shape in ((1,) * 4, (1, 1))]
        bias = b.constant([0], "int32", 1.0)
        for scale in (2.0, 4.0):
            image, rows = (b.tensor(shape, t, scale, middle) for shape in (x.shape, (256, 1)))
            outputs += [
                b.op("CONV_2D", x, one[0], bias, out=image, stride_h=1, stride_w=1),
                b.op("FULLY_CONNECTED", x, one[1], bias, out=rows),
                b.op("MUL", x, one[0], out=b.like(image)),
                b.op("PRELU", x, one[0], out=b.like(image)),
            ]
            if t == "int8":
                outputs.append(b.op("BATCH_MATMUL", x, one[1], out=b.like(image)))
    return outputs


@case("8", "8")
def int4_weights(b, t):
    x = b.input((1, 5, 5, 3), t)
    return [b.conv(x, 5, 3, weights="int4"), b.depthwise(x, weights="int4"), b.dense(x, 7, weights="int4")]


@case("", "f")
def narrow_float_weights(b, t):
    x = b.input(IMAGE, t)

    def widened(weights):
        return b.op("DEQUANTIZE", weights, out=b.tensor(weights.shape, t))

    stored = [
        b.weights((9, 4), "float16", 4),
        b.weights((9, 4), "int8", 4, axis=0),
        b.weights((9, 4), "uint8", 4),
    ]
    return [b.op("FULLY_CONNECTED", x, widened(each), None, out=(60, 9)) for each in stored]


@case("f 8 16", "f 8 u 16")
def transpose_conv(b, t):
    x = b.input((1, 4, 3, 3), t)

    def layer(kernel, stride, padding, space, activation="NONE", bias=True):
        weights, *bias = b.parameters(x, (4, *kernel, 3), bias=bias)
        shape = (1, *space, 4)
        return b.op(
            "TRANSPOSE_CONV",
            list(shape),
            weights,
            x,
            *bias,
            out=b.tensor(shape, t),
            stride_h=stride[0],
            stride_w=stride[1],
            padding=padding,
            fused_activation_function=activation,
        )

    return [
        layer((3, 3), (2, 2), "SAME", (8, 6), "RELU"),
        layer((4, 5), (2, 2), "SAME", (7, 6)),
        layer((2, 3), (3, 1), "VALID", (11, 5), bias=False),
    ]


@case("16", "")
def transpose_conv_with_16_bit_bias(b, t):
    x, shape = b.input((1, 3, 3, 2), t), [1, 6, 6, 4]
    weights = b.weights((4, 3, 3, 2), "int8", 9, axis=0)
    bias = b.constant([100, -2000, 30000, 4], t, x.scale * weights.scale)
    return b.op("TRANSPOSE_CONV", shape, weights, x, bias, out=b.tensor(shape, t), stride_h=2, stride_w=2)


@case("", "f")
def conv_3d(b, t):
    x, weights, bias = b.input((1, 4, 5, 4, 2), t), b.weights((2, 3, 3, 2, 3), t, 36), b.weights((3,), t, 9)
    return b.op(
        "CONV_3D", x, weights, bias, out=(1, 2, 5, 4, 3), stride_d=2, stride_h=1, stride_w=1, padding="SAME"
    )


@case("f 8 16", "f 8 16")
def batch_matmul(b, t):
    x, weights = b.input((2, 1, 4, 5), t), b.weights((5, 3), t, 5)

    def product(other, shape, **options):
        return b.op("BATCH_MATMUL", x, other, out=b.tensor(shape, t, x.scale and 4 * x.scale), **options)

    return [
        product(b.input((3, 5, 2), t), (2, 3, 4, 2)),
        product(b.input((2, 1, 6, 4), t), (2, 1, 5, 6), adj_x=True, adj_y=True),
        product(weights, (2, 1, 4, 3)),
    ]
