"""Pooling, reductions and normalisation."""

from testkit.tflite.cases.registry import IMAGE, case


@case("f 8 16", "f 8 u 16", "AVERAGE_POOL_2D", "MAX_POOL_2D")
@case("f", "f", "L2_POOL_2D")
def pool(b, t, name):
    x = b.input(IMAGE, t)
    return [b.pool(name, x), b.pool(name, x, (3, 4), (2, 1), "SAME", "RELU6"), b.pool(name, x, (5, 6))]


@case("f 8 16", "f 8 u 16 32", "MEAN", "SUM")
def total(b, t, name):
    x = b.input(IMAGE, t)
    return [
        b.op(name, x, [1, 2], out=b.tensor((2, 1, 1, 4), t), keep_dims=True),
        b.op(name, x, [1, 2], out=(2, 4)),
        b.op(name, x, [-1, 0], out=b.tensor((5, 6), t)),
    ]


@case("f 8", "f 8 u 16 32", "REDUCE_MAX", "REDUCE_MIN")
@case("b", "b", "REDUCE_ALL")
@case("", "b", "REDUCE_ANY")
@case("", "f 32", "REDUCE_PROD")
def reduce(b, t, name):
    x = b.input(IMAGE, t)
    return [b.op(name, x, [0], out=(1, 5, 6, 4), keep_dims=True), b.op(name, x, [0, -1], out=(5, 6))]


@case("f 8", "f 8 u 32", "ARG_MAX", "ARG_MIN")
def position(b, t, name):
    x = b.input(IMAGE, t)
    shapes = {1: (2, 6, 4), -1: (2, 5, 6)}
    return [
        b.op(name, x, [axis], out=b.tensor(shape, "int32"), output_type=2) for axis, shape in shapes.items()
    ]


@case("f 8", "f 32 64")
def cumsum(b, t):
    x = b.input(IMAGE, t, None if t != "int8" else 0.02, 0)  # TFLM is wrong with any other zero point.
    forms = [(1, False, False), (-1, True, False), (2, True, True), (0, False, True)]
    return [b.op("CUMSUM", x, axis, out=b.tensor(IMAGE, t), exclusive=e, reverse=r) for axis, e, r in forms]


@case("", "f 8 u 32")
def top_k(b, t):
    x = b.input((3, 20), t)
    return b.op("TOPK_V2", x, 4, out=[b.like(x, (3, 4)), b.tensor((3, 4), "int32")])


@case("f 8 16", "f 8 u 16")
def softmax(b, t):
    coarse = b.input((30, 10), t, {"float32": None, "int16": 5e-4}.get(t, 0.2))
    return [b.softmax(b.input((6, 40), t)), b.softmax(coarse, 0.7)]


@case("8", "8")
def softmax_to_int16(b, t):
    return b.op("SOFTMAX", b.input((20, 12), t), out=b.tensor((20, 12), "int16", 2**-16, -32768), beta=1.0)


@case("f 8", "f 8 u")
def log_softmax(b, t):
    fixed = {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}.get(t, ())
    inputs = [b.input((30, 12), t), b.input((30, 5), t, *[0.25] * bool(fixed))]
    return [b.op("LOG_SOFTMAX", x, out=b.tensor(x.shape, t, *fixed)) for x in inputs]


@case("f 8", "f 8 u")
def l2_normalization(b, t):
    fixed = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128)}.get(t, ())
    inputs = [b.input((30, 12), t), b.input((40, 2), t, within=(-0.1, 0.1))]
    return [b.op("L2_NORMALIZATION", x, out=b.tensor(x.shape, t, *fixed)) for x in inputs]
