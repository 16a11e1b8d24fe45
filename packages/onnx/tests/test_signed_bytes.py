"""The factors are extreme, so a processor without VNNI would saturate. Sums come from NumPy."""

from itertools import product

import numpy as np
import onnx
import pytest

from graven_onnx import unsign_mixed_products
from testkit.onnx.models import model_of, parse, session_of

STEP = 2**14
MATRIX_PRODUCTS = {
    "MatMulInteger(x, w)": 1,
    "MatMulInteger(x, w, x_zero, w_zero)": 1,
    "QLinearMatMul(x, one, x_zero, w, one, w_zero, step, x_zero)": STEP,
    "com.microsoft.QGemm(x, one, x_zero, w, one, w_zero)": 1,
    "com.microsoft.MatMulIntegerToFloat(x, w, one, one)": 1,
}
CONVOLUTIONS = {
    "ConvInteger(x, w)": 1,
    "ConvInteger(x, w, x_zero, w_zero)": 1,
    "QLinearConv(x, one, x_zero, w, one, w_zero, step, x_zero)": STEP,
}
CALLS = MATRIX_PRODUCTS | CONVOLUTIONS
CASES = [
    *product(CALLS, ["uint8", "int8"], ["int8"]),
    *product([call for call in CALLS if "Integer(" in call], ["int8"], ["uint8"]),
]


def extremes(of, *shape):
    return np.random.default_rng(shape).choice([np.iinfo(of).min, np.iinfo(of).max], shape).astype(of)


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(("call", "x_type", "w_type"), CASES)
def test_onnxruntime_gives_exact_sums(call, x_type, w_type, is_stored):
    x, w = extremes(x_type, 16, 64), extremes(w_type, 64, 32)
    x_zero, w_zero = (100, 3) if "zero" in call else (0, 0)
    expected = (np.int64(x) - x_zero) @ (np.int64(w) - w_zero)
    if CALLS[call] == STEP:
        expected = np.clip(np.rint(expected / STEP) + x_zero, np.iinfo(x_type).min, np.iinfo(x_type).max)
    if call in CONVOLUTIONS:
        x, w = x[..., None, None], w.T[..., None, None].copy()
    constants = {"one": np.float32(1), "step": np.float32(STEP)}
    constants |= {"x_zero": np.array(x_zero, x_type), "w_zero": np.array(w_zero, w_type)}
    feed = {"x": x}
    (constants if is_stored else feed)["w"] = w
    (found,) = session_of(model_of(f"y = {call}", feed, **constants)).run(None, feed)
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)


def test_weights_from_outside_a_branch_and_an_input_quantised_inside_the_operator():
    branch = "() => (float[16,32] sums) { sums = com.microsoft.DynamicQuantizeMatMul(x, w, one) }"
    body = f"y = If<then_branch = first {branch}, else_branch = second {branch}>(flag)"
    feed, w = {"x": np.float32(extremes("uint8", 16, 64)), "flag": np.array(True)}, extremes("int8", 64, 32)
    model = model_of(body, feed, w=w, one=np.float32(1))
    np.testing.assert_array_equal(session_of(model).run(None, feed)[0], feed["x"] @ w)
    unsign_mixed_products(model)
    assert not any("w" in each.g.node[-1].input for each in model.graph.node[0].attribute)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(w)  y = MatMulInteger(x, t)",
        "y = local.Product(x, w)",
        """y, last = Loop<body = turn (int64 i, bool go, a, b) => (bool on, c, d) {
            on = Identity(go)  d = Transpose(b)  c = MatMulInteger(x, d) }>(once, , zeros, w)""",
    ],
)
def test_a_signed_factor_that_declares_no_type(body):
    x, w = extremes("uint8", 16, 64), extremes("int8", 64, 64)
    function = """<domain: "local", opset_import: ["": 20]>
        Product(a, b) => (c) { t = Transpose(b)  c = MatMulInteger(a, t) }"""
    constants = {"w": w, "once": np.int64(1), "zeros": np.zeros((16, 64), np.int32)}
    model = parse(f"(uint8[16,64] x) => (y) {{ {body} }} {function}", **constants)
    np.testing.assert_array_equal(session_of(model).run(None, {"x": x})[0], np.int64(x) @ w.T)


@pytest.mark.parametrize("body", ["y = MatMulInteger(x, w)", "t = Identity(x)  y = MatMulInteger(t, w)"])
def test_two_signed_factors_are_left_alone(body):
    model = model_of(body, {"x": extremes("int8", 2, 4)}, w=extremes("int8", 4, 2))
    before = onnx.ModelProto.FromString(model.SerializeToString())
    unsign_mixed_products(model)
    assert model == before
