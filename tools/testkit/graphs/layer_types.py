"""Small layers of the types beside int8, each past some limit of a vector kernel. Their results are exact."""

import numpy as np

import graven_ir as ir
from graven_graph import Sweep, centered, integer_conv, ops, rescale_long, saturate


def sums(layers, image, of, shape, weights, groups=1, *, stride=1, dilation=1, zero_point=0):
    """A padded convolution. Integer ones give their sums, so that no rounding hides an error."""
    x = layers.image(image, of)
    sweeps = [Sweep(taps, stride, dilation, taps // 2, taps // 2 * dilation) for taps in shape[1:3]]
    low, high = {"int8": (-128, 127), "uint8": (0, 255), "uint4": (0, 15), "int2": (-2, 1)}.get(
        weights, (-8, 7)
    )
    numbers = layers.random.integers(low, high + 1, shape)
    numbers[0], numbers[-1] = low, high
    is_integer = "int" in weights
    filters = ops.constant(numbers, weights) if is_integer else ops.cast(ops.constant(numbers, of), weights)
    if x.dtype.is_float:
        return ops.conv(x, ops.cast(filters, of), sweeps, groups=groups)
    if weights.endswith("4"):
        filters = ops.cast(filters, ir.INT8)
    offset = {"uint8": 77, "uint4": np.arange(shape[0]) * 5 % 16}.get(weights, 0)
    result = ir.INT64 if x.dtype == ir.INT16 and shape[3] > 500 else ir.INT32
    return integer_conv(x, zero_point, filters, offset, None, sweeps, groups=groups, result=result)


def int4_weights(layers):
    layers.outputs += [
        sums(layers, [1, 2, 4, 3], "int8", (5, 3, 3, 3), "int4", zero_point=-3),
        sums(layers, [1, 1, 7, 16], "int8", (10, 1, 1, 16), "int4"),
        sums(layers, [1, 1, 4, 22], "int8", (18, 1, 3, 11), "uint4", 2, zero_point=4),
        sums(layers, [1, 1, 1, 90], "int16", (7, 1, 1, 90), "uint4"),
        sums(layers, [1, 1, 4, 78], "int8", (7, 1, 1, 78), "int4"),
        sums(layers, [1, 1, 1, 330], "int8", (9, 1, 1, 330), "int4"),
        sums(layers, [1, 1, 2, 22], "int16", (6, 1, 3, 11), "int4", 2),
        sums(layers, [1, 2, 3, 9], "int8", (9, 3, 3, 1), "int4", 9, zero_point=5),
        sums(layers, [1, 2, 2, 8], "int8", (8, 5, 5, 1), "int4", 8),
        sums(layers, [1, 2, 4, 10], "int16", (10, 3, 3, 1), "int4", 10),
    ]


def depthwise_layers(layers):
    layers.outputs += [
        sums(layers, [1, 2, 13, 6], "int16", (6, 3, 3, 1), "int8", 6, zero_point=-300),
        sums(layers, [1, 3, 5, 4], "int8", (4, 5, 4, 1), "uint8", 4, stride=2, zero_point=-7),
        sums(layers, [1, 2, 4, 3], "int8", (9, 3, 3, 1), "int8", 3, zero_point=9),
        sums(layers, [1, 1, 5, 3], "int16", (6, 1, 3, 1), "int8", 3, dilation=2),
        sums(layers, [2, 2, 5, 5], "float32", (5, 3, 3, 1), "float32", 5),
        sums(layers, [1, 2, 3, 4], "float32", (8, 2, 3, 1), "int8", 4),
    ]


def narrow_weights_of_floats(layers):
    for weights in "float16", layers.pick("bfloat16", "float8_e5m2", "int16"), layers.pick("int4", "int2"):
        layers.outputs += [
            sums(layers, [1, 2, 5, 3], "float32", (8, 1, 3, 3), weights),
            sums(layers, [1, 1, 1, 7], "float32", (16, 1, 1, 7), weights),
            sums(layers, [1, 2, 3, 5], "float32", (5, 3, 3, 1), weights, 5),
        ]


def sums_of_int64(layers):
    """The first needs more than 32 bits for inputs at their extremes. The second is narrowed."""
    long = sums(layers, [1, 1, 2, 1029], "int16", (5, 1, 1, 1029), "int8")
    short = sums(layers, [1, 1, 2, 501], "int16", (6, 1, 1, 501), "int8")
    padded = sums(layers, [1, 2, 3, 4], "int16", (4, 3, 3, 4), "int8", zero_point=1000)
    bias, scales = ops.constant(np.arange(6) * 1001, ir.INT64), 0.003 / 3.0 ** np.arange(6)
    layers.outputs += [long, padded, saturate(rescale_long(short + bias, scales), ir.INT16)]


def few_integer_outputs(layers):
    layers.outputs += [
        sums(layers, [1, 1, 1, 141], "int8", (3, 1, 1, 141), "int8", zero_point=-3),
        sums(layers, [1, 1, 1, 256], "int16", (9, 1, 1, 256), "int8"),
        sums(layers, [1, 1, 1, 99], "int8", (1, 1, 1, 99), "uint8"),
        sums(layers, [1, 2, 2, 30], "int8", (2, 3, 3, 30), "int8", stride=2, zero_point=100),
    ]


def pools_of_16_bits(layers):
    x, wide = layers.image([1, 6, 8, 11], ir.INT16), layers.image([257], ir.INT32)
    layers.outputs += [
        ops.window("max", x, [Sweep(3), Sweep(3, 2)]),
        ops.cast(ops.window("add", x, [Sweep(3), Sweep(3)]) / 9, ir.INT16),
        *(wide / divisor for divisor in (2, 7, 2**30, 2**31 - 1)),
    ]


def matrix_products(layers):
    for rows, depth, columns in (5, 21, 7), (1, 8, 54):
        a, b = layers.image([2, rows, depth]), layers.image([2, columns, depth])
        left, right = (ops.cast(centered(x, 3), ir.INT16) for x in (a, ops.transpose(b, [0, 2, 1])))
        floats = (layers.image(shape, ir.FLOAT32) for shape in ([1, rows, depth], [1, depth, columns]))
        layers.outputs += [ops.matmul(left, right, result=ir.INT32), ops.matmul(*floats)]
    layers.outputs.append(ops.matmul(layers.image([1, 4, 19]), layers.image([1, 19, 5]), result=ir.INT32))


def float_maps(layers):
    x, y = (layers.image([1, 3, 4, 7], ir.FLOAT32) for _ in range(2))
    narrow, mask = layers.image(x.shape), x > y
    layers.outputs += [
        mask,
        ops.where(mask & (x <= 3) | x.eq(-y), ops.apply("abs", x), y / 3),
        ops.cast(ops.clip(ops.apply("rint", x / 0.4) + 120, -128, 127), ir.INT8),
        ops.cast(ops.apply("floor", y * 40.5), ir.UINT8),
        ops.cast(centered(narrow, 5), ir.FLOAT32) * 0.25 + ops.apply("sqrt", x * x),
        ops.window("max", x, [Sweep(2), Sweep(3, 2, 1, 1, 1)]),
        ops.reduce("max", x, 3),
        ops.reduce("min", y, (1, 2)),
    ]


def tables_and_transposes(layers):
    for of, table in (ir.INT8, ir.INT8), (ir.UINT8, ir.INT8), (ir.INT8, ir.UINT8):
        layers.outputs.append(ops.lookup(ops.constant(layers.numbers([256], table)), layers.image([301], of)))
    for of, size in (ir.INT8, 256), (ir.UINT16, 64), (ir.INT16, 192), (ir.FLOAT32, 256), (ir.INT32, 512):
        places = ops.clip(ops.cast(layers.image([19], ir.UINT8), ir.INT32) * size >> 8, 0, size - 1)
        entries = ops.take(ops.constant(layers.numbers([size], of)), places, checked=False)
        layers.outputs.append(ops.cast(entries, ir.FLOAT32) * 2)
    for of, shape in (
        (ir.INT8, [2, 17, 70]),
        (ir.INT8, [1, 9, 5]),
        (ir.INT16, [1, 8, 11]),
        (ir.FLOAT32, [3, 6, 19]),
    ):
        layers.outputs.append(ops.transpose(layers.image(shape, of), layers.pick([0, 2, 1], [2, 0, 1])))


TUNED = (
    int4_weights,
    depthwise_layers,
    narrow_weights_of_floats,
    sums_of_int64,
    few_integer_outputs,
    pools_of_16_bits,
    matrix_products,
    float_maps,
    tables_and_transposes,
)
