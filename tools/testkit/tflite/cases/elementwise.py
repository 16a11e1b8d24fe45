"""Elementwise operators."""

from testkit.tflite.cases.registry import IMAGE, MANY, TYPES, alike, case


@case("f 8 16 32", "f 8 u 16 32 64", "SUB", "MUL")
@case("f 8 16", "f 8 u 16 32 64", "ADD")
def arithmetic(b, t, name):
    x = b.input(IMAGE, t)
    return [b.binary(name, x, b.input(IMAGE, t), "RELU6"), b.binary(name, b.input((5, 1, 4), t), x, "NONE")]


@case("32", "")
def add_integers(b, t):
    return b.binary("ADD", b.input(IMAGE, t), b.input((6, 1), t))


@case("16", "16")
def power_of_two_scales(b, t):
    x, y = b.input(MANY, t, 2**-12), b.input(MANY, t, 2**-14)
    return [b.op(name, x, y, pot_scale_int16=True) for name in ("ADD", "SUB")]


@case("f 8 32", "f 8 u 32")
def div(b, t):
    x = b.input(IMAGE, t)
    positive, negative = b.input(IMAGE, t, within=(1, 9)), b.input((6, 1), t, within=(-9, -1))
    # With a coarser output the runtimes shift small dividends by more than 31 bits, which gives noise.
    fine = [
        b.op("DIV", x, y, out=b.tensor(IMAGE, t, x.scale and 0.003), fused_activation_function=f)
        for y, f in ((positive, "RELU"), (negative, "NONE"))
    ]
    return [*fine, b.binary("DIV", b.input(IMAGE, t, within=(0, 0)), positive)]


@case("f", "f 32", "FLOOR_DIV", "FLOOR_MOD")
def floored(b, t, name):
    x = b.input(IMAGE, t)
    return [b.binary(name, x, b.input((6, 4), t, within=bounds)) for bounds in ((0.6, 3), (-3, -0.6))]


@case("f 8 16 32", "f 8 32")
def squared_difference(b, t):
    return b.binary("SQUARED_DIFFERENCE", b.input(IMAGE, t), b.input((6, 1), t))


@case("f 8 16 32 64", "f 8 u 16 32 64", "MAXIMUM", "MINIMUM")
def extreme(b, t, name):
    x = b.input(IMAGE, t)
    return b.op(name, x, *alike(b, x, (5, 1, 4)))


@case("f 8", "f 32")
def add_n(b, t):
    x = b.input(IMAGE, t, None if t != "int8" else 0.02, 0)  # TFLM is wrong with any other zero point.
    return b.op("ADD_N", x, *alike(b, x, IMAGE, IMAGE), out=b.tensor(IMAGE, t))


@case("", "f", "POW", "ATAN2")
def real_function(b, t, name):
    return b.binary(name, b.input(IMAGE, t, within=(0.1, 3)), b.input(IMAGE, t))


@case("f 8 32 64", "f 8 u 32 64", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
@case("f 8 32 64 b", "f 8 u 32 64 b", "EQUAL", "NOT_EQUAL")
@case("b", "b", "LOGICAL_AND", "LOGICAL_OR")
def comparison(b, t, name):
    x = b.input(MANY, t)
    return [b.op(name, x, y, out=b.tensor(MANY, "bool")) for y in (b.input((64,), t), *alike(b, x, MANY))]


@case("", "32", "BITWISE_XOR", "RIGHT_SHIFT")
def bits(b, t, name):
    return b.op(name, b.input(IMAGE, t), b.input(IMAGE, t, within=(-2, 40)))


@case("f 8 16", "f 8 u 16 32 b")
def select_v2(b, t):
    x = b.input(IMAGE, t)
    return b.op("SELECT_V2", b.input((5, 6, 1), "bool"), x, *alike(b, x, (4,)), out=b.like(x))


@case("", "f 8")
def select(b, t):
    x = b.input(IMAGE, t)
    return b.op("SELECT", b.input((2,), "bool"), x, *alike(b, x, IMAGE), out=b.like(x))


@case("f 8 16", "f 8 u 16", "RELU")
@case("f", "f 8 u 16", "RELU6")
@case("", "f 8 u", "RELU_N1_TO_1", "RELU_0_TO_1")
@case("f 8 16", "f 8 16 32", "ABS")
@case("f 8", "f 8 u", "HARD_SWISH")
@case("f 8", "f 8", "ELU")
@case("f", "f 8 16", "EXP")
@case("f", "f", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SQUARE")
@case("f", "f 32", "NEG")
@case("", "f 32", "SIGN")
@case("b", "b", "LOGICAL_NOT")
@case("f 32 64", "f 32 64", "ZEROS_LIKE")
def unary(b, t, name):
    x = b.input(MANY, t)
    coarse = b.input(MANY, t, x.scale and 4 * x.scale)
    return [b.op(name, x), b.op(name, x, out=b.tensor(MANY, t)), b.op(name, coarse)]


@case("8 16", "")
def relu6_on_one_scale(b, t):
    """TFLM ignores the output's scale."""
    x = b.input(MANY, t)
    return b.op("RELU6", b.input(MANY, t, 4 * x.scale, x.zero_point))


@case("f 8 16", "f 8 16", "RSQRT")
@case("f", "f 8 16", "LOG")
@case("f", "f", "SQRT")
def of_positive(b, t, name):
    return b.op(name, b.input(MANY, t, within=(0.02, 9)), out=b.tensor(MANY, t))


@case("", "16")
def log_near_zero(b, t):
    """Below the first knot of its table, at 0.128, LiteRT is wrong."""
    return b.op("LOG", b.input(MANY, t, 1e-3, within=(0.128, 0.5)), out=b.tensor(MANY, t, 3e-4))


@case("f 8 16", "f 8 u 16", "LOGISTIC", "TANH")
def s_curve(b, t, name):
    fixed = (
        {"int8": (2**-8, -128), "uint8": (2**-8, 0)}
        if name == "LOGISTIC"
        else {"int8": (2**-7, 0), "uint8": (2**-7, 128)}
    )
    out = (fixed | {"int16": (2**-15, 0)}).get(t, ())
    scales = {"float32": [None], "int16": [None, 2**-12, 2**-11, 1e-3]}.get(t, [None, 0.2])
    return [b.op(name, b.input(MANY, t, scale), out=b.tensor(MANY, t, *out)) for scale in scales]


@case("f 8 16", "f 8 u 16")
def leaky_relu(b, t):
    x = b.input(MANY, t)
    return [b.op("LEAKY_RELU", x, out=b.tensor(MANY, t), alpha=alpha) for alpha in (0.2, 1.5, -0.3)]


@case("f 8 16", "f 8 u")
def prelu(b, t):
    slopes = b.weights((1, 1, 4), "int8" if t == "int16" else t, 4)
    return b.op("PRELU", b.input(IMAGE, t), slopes, out=b.tensor(IMAGE, t))


@case("", "f 8 u")
def gelu(b, t):
    x = b.input(MANY, t)
    return [b.op("GELU", x, out=b.tensor(MANY, t), approximate=choice) for choice in (False, True)]


@case("f 8 u 16 32", "f 8 u 16")
def quantize(b, t):
    x = b.input(MANY, t, 0.02 if t == "int32" else None)
    targets = {"int8": "8 u 16", "uint8": "8", "int16": "8 16 32"}.get(t, "8 16").split()
    return [
        b.op("QUANTIZE", x, out=b.tensor(MANY, TYPES[to], 1e-4 if to == "32" else None)) for to in targets
    ]


@case("8 u 16", "8 u 16")
def dequantize(b, t):
    return b.op("DEQUANTIZE", b.input(MANY, t), out=b.tensor(MANY, "float32"))


@case("f 8 16 32 b", "f 8 u 16 32 64 b")
def cast(b, t):
    x = b.input(IMAGE, t, 0)
    return [b.op("CAST", x, out=b.tensor(IMAGE, to, 0)) for to in ("float32", "int8", "int16", "int32")]
