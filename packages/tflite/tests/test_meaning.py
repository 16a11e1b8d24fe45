"""Every quantised operator against its meaning on real numbers. A runtime's bits do not prove that."""

from fractions import Fraction

import numpy as np
import pytest

from graven_graph import Broadcast, Gather, Map
from graven_tflite import supported_operators
from graven_tflite.schema import OPERATOR_NAMES
from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES, control, elementwise, indexing, movement
from testkit.tflite.cases.registry import MANY, Case
from testkit.tflite.extremes import EXTREMES
from testkit.tflite.meaning import errors_in_steps, with_unequal_scales
from testkit.tflite.references import run_litert, varied_steps

ROUNDED_TWICE = 0.76
"""Half a step, and a quarter for an earlier rounding to half steps."""
# In steps of the output, where more than one rounding or an approximation is involved.
ALLOWED = {
    "div-int8": 1,
    "div-uint8": 1,
    "resize_bilinear-int8": 1.5,
    "log_softmax-int8": 3,
    "log_softmax-uint8": 3,
    "sequence_lstm-int8": 3,
    "coupled_lstm-int8": 3,
    "svdf_with_8_bit_state-int8": 3,
    "logistic-int16": 2,
    "tanh-int16": 3,
    "softmax-int16": 16,
    "squared_difference-int16": 20,
    "sequence_lstm-int16": 64,
    "resize_bilinear-int16": 384,
    **dict.fromkeys(("exp-int16", "gelu-int16", "log-int16", "log_near_zero-int16", "rsqrt-int16"), 512),
}
COARSE_MULTIPLIER = 1.5
"""Sums of int16 are scaled by a factor of 15 bits, which is off by up to a step at the end of the range."""
PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
# States or inner tensors of these saturate, which their float forms do not.
SATURATING = ("lstm_with_a_small_cell", "resource_variable", "if_else", "while_loop")
COMPARISONS = {
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
}


def floored(b, t):
    x, y = b.input(MANY, t), b.input((64,), t, within=(1, 3))
    return [b.binary(name, x, y) for name in ("FLOOR_DIV", "FLOOR_MOD")]


def one_hot(b, t):
    on, off = b.input((), t), b.input((), t)
    return b.op("ONE_HOT", [2, 0], 4, on, off, out=b.tensor((2, 4), t), axis=1)


# No runtime has these types, or none is right on them.
FURTHER_CASES = [
    Case(build.__name__, dtype, "tflm", build)
    for build, dtypes in (
        (floored, "int8 int16"),
        (one_hot, "int8"),
        (indexing.scatter_nd, "int8 int16"),
        (movement.concatenation_of_scales, "int8 int16"),
        (elementwise.gelu, "int16"),
    )
    for dtype in dtypes.split()
] + [Case("zeros_like", "int8", "tflm", lambda b, t: elementwise.unary(b, t, "ZEROS_LIKE"))]
QUANTIZED_CASES = [
    case
    for case in CASES + FURTHER_CASES
    if case.dtype in ("int8", "uint8", "int16")
    and case.name not in (*SATURATING, *map(str.lower, COMPARISONS))
]


@pytest.mark.parametrize("case", QUANTIZED_CASES, ids=str)
def test_an_operator_has_its_meaning(case, builder, evaluate):
    usual = builder.finish(*case.add_to(builder))
    operators = {OPERATOR_NAMES[code.builtinCode] for code in builder.model.operatorCodes}
    is_coarse = case.dtype == "int16" and not operators.isdisjoint(PRODUCTS)
    allowed = ALLOWED.get(f"{case.name}-{case.dtype}", COARSE_MULTIPLIER if is_coarse else ROUNDED_TWICE)
    for content in (usual, with_unequal_scales(usual, seed=len(str(case)))):
        steps = varied_steps(content, 3)
        errors = errors_in_steps(content, steps, evaluate(content, steps, rounding=case.runtime))
        assert max(errors) <= allowed


def test_every_operator_that_takes_int8_is_checked():
    checked = set(COMPARISONS)
    for case in QUANTIZED_CASES:
        builder = Builder()
        case.add_to(builder)
        checked.update(OPERATOR_NAMES[code.builtinCode] for code in builder.model.operatorCodes)
    taking = {name for name, each in supported_operators().items() if "int8" in (each.types or ["int8"])}
    # These work on stored numbers, or only pass tensors on.
    assert taking - checked == {
        *("BITWISE_XOR", "RIGHT_SHIFT", "RANK", "SHAPE"),
        *("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"),
        *("WHILE", "STABLEHLO_COMPOSITE", "DENSIFY", "UNIQUE", "WHERE"),
        # And test_detection.py checks these.
        *("SQRT", "TFLite_Detection_PostProcess"),
    }


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [("int8", (0.02, 0.03)), ("uint8", (1e-4, 7e-4)), ("int8", (1e-3, 1e-3)), ("int16", (1e-4, 3e-4))],
)
def test_numbers_a_step_apart_compare_as_reals(builder, evaluate, dtype, scales):
    stored = np.arange(256) - 128 * (dtype != "uint8")
    zero_points = (0, 0) if dtype == "int16" else (9, 100)
    a, b = map(builder.input, [(256, 1), (256,)], [dtype] * 2, scales, zero_points)
    outputs = [builder.op(name, a, b, out=builder.tensor((256, 256), "bool")) for name in COMPARISONS]
    (results,) = evaluate(builder.finish(*outputs), [[stored[:, None], stored]])
    left, right = (stored[:, None] - a.zero_point) * a.scale, (stored - b.zero_point) * b.scale
    is_clear = np.abs(left - right) > min(scales) / 4
    for compare, result in zip(COMPARISONS.values(), results, strict=True):
        np.testing.assert_array_equal(result[is_clear], compare(left, right)[is_clear])


@pytest.mark.parametrize("rounding", ["tflm", "litert"])
@pytest.mark.parametrize("build", EXTREMES)
def test_an_extreme_has_its_meaning(builder, evaluate, build, rounding):
    output, inputs = build(builder)
    content = builder.finish(output)
    assert errors_in_steps(content, [inputs], evaluate(content, [inputs], rounding=rounding))[0] <= 1


@pytest.mark.parametrize("build", EXTREMES)
def test_an_extreme_needs_nothing_that_differs_between_machines(builder, load, build):
    """That is, no function of `<math.h>` that may be inexact, and no sum of floats."""
    values = load(builder.finish(build(builder)[0])).graph.values()
    floats = [value for value in values if value.dtype.is_float and not value.is_constant]
    assert all(isinstance(value, Map | Gather | Broadcast) for value in floats)
    assert {value.op for value in floats if isinstance(value, Map)}.isdisjoint(
        {"exp", "log", "log1p", "tanh", "sigmoid"}
    )


def test_a_long_softmax_keeps_the_runtimes_bits_where_those_are_right(builder, evaluate):
    content = builder.finish(builder.softmax(builder.input((2, 1000), "int16", 1e-4)))
    steps = [[builder.random.integers(-30_000, 30_000, (2, 1000), np.int16)]]
    assert_agree(evaluate(content, steps, rounding="litert"), run_litert(content, steps))


def test_the_squares_of_a_float_norm_do_not_overflow(builder, evaluate):
    content = builder.finish(builder.op("L2_NORMALIZATION", builder.input((2,), "float32")))
    np.testing.assert_allclose(evaluate(content, [[[3e30, 4e30]]])[0][0], [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "terms"),
    [
        ("int32", [1_700_000_000] * 4),
        ("int32", [-(2**31), -7]),
        ("int64", [2**62 + 1] * 5),
        ("int64", [2**62, -1]),
        ("int64", [-(2**62), 1]),
    ],
)
def test_a_mean_that_fits_does_not_overflow(builder, evaluate, dtype, terms):
    content = builder.finish(builder.op("MEAN", builder.input((len(terms),), dtype), [0], out=()))
    assert evaluate(content, [[terms]])[0][0] == int(Fraction(sum(terms), len(terms)))


def test_subgraphs_take_and_give_numbers_on_their_own_scales(builder, evaluate):
    def passed_on(_, x):
        return [x]

    x = builder.input((64,), within=(-0.8, 0.8))
    outputs = [control.branch(builder, [x], passed_on, passed_on), control.repeat(builder, [x], passed_on)[1]]
    content = with_unequal_scales(builder.finish(*outputs), seed=0)
    steps = varied_steps(content, 5)
    assert max(errors_in_steps(content, steps, evaluate(content, steps))) <= 2


def test_a_variable_keeps_its_real_value_across_scales(builder, evaluate):
    x, handle = builder.input((1,), "int8", 0.5, 3), control.handle(builder, "last")
    reads = [
        builder.op("READ_VARIABLE", handle, out=builder.tensor((1,), "int8", *q))
        for q in ((0.25, -9), (1, 0))
    ]
    builder.op("ASSIGN_VARIABLE", handle, x, out=[])
    first, second = evaluate(builder.finish(*reads), [[[3 + 10]], [[0]]])
    assert [each.item() for each in (*first, *second)] == [-9, 0, -9 + 20, 5]


def test_an_svdf_state_saturates(builder, evaluate):
    """With weights of 1 and a memory of one step, the output is the state."""
    x, one = builder.input((1, 1), "int8", 1.0, 0), builder.constant([[1]], "int8", 1.0, 0)
    state = builder.tensor((1, 1), "int8", 1.0, 50, variable=True)
    content = builder.finish(builder.op("SVDF", x, one, one, None, state, rank=1))
    assert [outputs[0].item() for outputs in evaluate(content, [[-128], [70], [100]])] == [-128, 70, 77]


def test_relu6_has_literts_bits_under_either_rounding(builder, evaluate):
    x = builder.input((256,), "int8", 0.05, -3)
    content = builder.finish(builder.op("RELU6", x, out=builder.tensor((256,), "int8", 6 / 255, -128)))
    steps = [[np.arange(-128, 128, dtype=np.int8)]]
    assert_agree(evaluate(content, steps, rounding="tflm"), run_litert(content, steps))
