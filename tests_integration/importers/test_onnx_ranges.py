"""No intermediate overflows or vanishes where the result fits. Expected values are exact or in float64."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

from graven_graph import passes
from graven_onnx import import_model
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.onnx.models import model_of, save

LARGEST = float(np.finfo(np.float32).max)
ROWS = np.array([[5, -4, 12, 1], [1, 2, 2, 4], [0, 0, 0, 0]], np.float64)
ONES = np.ones(4, np.float32)


class Case(NamedTuple):
    name: str
    body: str
    x: np.ndarray
    expected: object
    constants: dict
    opset: int


def case(name, body, x, expected, opset=23, **constants):
    return Case(name, body, x, expected, constants, opset)


def standardized(x):
    deviation = x - x.mean(-1, keepdims=True)
    return deviation / np.sqrt(np.mean(deviation**2, -1, keepdims=True) + 1e-5)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def integer_cases():
    for of in (np.int32, np.uint32, np.int64, np.uint64):
        low, high = int(np.iinfo(of).min), int(np.iinfo(of).max)
        rows = [[high] * 3, [low] * 3, [high, high - 1, high], [low, low + 1, low], [low, high, 0], [1, 0, 1]]
        means = [[math.trunc(Fraction(sum(row), 3))] for row in rows]
        yield case(f"mean {of.__name__}", "y = ReduceMean(x, last)", np.array(rows, of), means, last=[1])
        k = 429_496_729
        rows = [[3 * k, 4 * k], [3 * k, 4 * k - 1], [2**31 - 2, 1], [60_000, 60_000], [0, 0]]
        rows += [[-3 * k, 4 * k]] if low else []
        roots = [[math.isqrt(a * a + b * b)] for a, b in rows]
        yield case(f"l2 {of.__name__}", "y = ReduceL2(x, last)", np.array(rows, of), roots, last=[1])
    large = np.full((1, 4), 1_700_000_001, np.int32)
    yield case("l2 of huge int64", "y = ReduceL2(x)", np.int64([3 << 60, 4 << 60]), [5 << 60])
    yield case("log sum", "y = ReduceLogSum(x)", large, [[22]])
    yield case("gemm", "y = Gemm<alpha=0.25, transB=1>(x, w)", large, large[:, :1], w=np.int32([[1] * 4]))
    yield case("resize", 'y = Resize<mode="linear">(x, , s)', large, large[:, :2], s=np.float32([1, 0.5]))


def norm_cases():
    for size in (1e37, 1e30, 1e18, 4e17, 1, 3e-11, 2e-11, 1e-30):
        x = np.float32(ROWS * size)
        exact = x.astype(np.float64)
        norms = np.sqrt(np.sum(exact**2, 1, keepdims=True))
        units = exact / np.where(norms, norms, 1)
        yield case(f"l2 of {size}", "y = ReduceL2(x, last)", x, norms, last=[1])
        yield case(f"unit vectors of {size}", "y = LpNormalization(x)", x, units)
        yield case(f"layer norm of {size}", "y = LayerNormalization(x, g)", x, standardized(exact), g=ONES)
    for size in (1e30, 1e-30):
        x = np.float32(ROWS[:2] * size)
        exact = x.astype(np.float64)
        norms = np.sqrt(np.sum(exact**2, 1, keepdims=True))
        yield case(f"normalizer {size}", 'y = ai.onnx.ml.Normalizer<norm="L2">(x)', x, exact / norms)
        yield case(f"rms {size}", "y = RMSNormalization<epsilon=0.0>(x, g)", x, 2 * exact / norms, g=ONES)
        yield case(f"global pool {size}", "y = GlobalLpPool(x)", x[None], norms[None])
        yield case(f"pool {size}", "y = LpPool<kernel_shape=[4]>(x)", x[None], norms[None])
    x, pair = np.float32(ROWS[None, :2] * 1e30), {"g": ONES[:2], "b": 0 * ONES[:2]}
    expected = standardized(x.astype(np.float64))
    yield case("instance norm", "y = InstanceNormalization(x, g, b)", x, expected, **pair)
    yield case("group norm", "y = GroupNormalization<num_groups=2>(x, g, b)", x, expected, **pair)
    yield case("variance", "y = MeanVarianceNormalization<axes=[2]>(x)", x, expected)
    body = "y, m, v = BatchNormalization<training_mode=1>(x, g, b, b, g)"
    yield case("batch statistics", body, x, expected, **pair)
    yield case("l2 of doubles", "y = ReduceL2(x)", np.array([3e200, 4e200]), [5e200])


def other_float_cases():
    wild = np.float32([1e30, 1e30, 1e-30, 1e-30])
    yield case("product", "y = ReduceProd(x)", wild, [1])
    yield case("running product", "y = CumProd(x, axis)", wild, [1e30, np.inf, 1e30, 1], 26, axis=0)
    yield case("determinant", "y = Det(x)", np.diag(wild), 1)
    top = np.float32([LARGEST, LARGEST])
    yield case("float log sum", "y = ReduceLogSum(x)", top, [math.log(2 * LARGEST)])
    yield case("log sum exp", "y = ReduceLogSumExp(x)", np.float32([1000, 1000]), [1000 + math.log(2)])
    yield case("softplus", "y = Softplus(x)", np.float32([1000, -50]), [1000, math.exp(-50)])
    yield case("mean of tensors", "y = Mean(x, x, x)", top, top)
    yield case("range", "q, y, z = DynamicQuantizeLinear(x)", top * np.float32([1, -1]), 2 * LARGEST / 255)


def half_cases():
    x = np.float16(ROWS[:2] * 5000)
    exact = x.astype(np.float64)
    body = "y = com.microsoft.SkipLayerNormalization(x, x, g)"
    yield case("half skip", body, x[None], standardized(exact)[None], g=np.float16(ONES))
    yield case("half bias gelu", "y = com.microsoft.BiasGelu(x, x)", np.float16([-60000]), [0])
    yield case("half mean", "y = ReduceMean(x)", np.float16([60000] * 3), [60000])
    yield case("half l2", "y = ReduceL2(x)", np.float16([300, 400]), [500])
    updates = {"i": [0, 0], "u": np.float16([60000, -60000])}
    body = 'y = ScatterElements<reduction="add">(x, i, u)'
    yield case("half scatter", body, np.float16([60000]), [60000], **updates)
    attended = softmax(exact @ exact.T / 2) @ exact
    yield case("half attention", "y = Attention(x, x, x)", x[None, None], attended[None, None])
    losses = np.float16([[-40000, 0]] * 2)
    yield case("half loss", "y = NegativeLogLikelihoodLoss(x, labels)", losses, 40000, labels=[0, 0])


def rewrite_cases():
    """Constants that a rewrite would fold into an infinity or a zero."""
    x, step = np.int8([[-128, 0, 64, 127], [1, 2, 3, 4]]), np.float32(0.05)
    real = x * np.float64(step)
    mask = np.float32([[0], [-LARGEST]])
    body = "r = DequantizeLinear(x, s) m = Add(r, mask) y = Softmax(m)"
    yield case("masked row", body, x, softmax(real + mask), s=step, mask=mask)
    for tiny in np.float32([1e-6, 1e-20]):
        body = "r = DequantizeLinear(x, s, z) y = Add(r, tiny)"
        expected = (x + 128.0) * np.float64(step) + np.float64(tiny)
        yield case(f"epsilon {tiny:g}", body, x, expected, s=step, z=np.int8(-128), tiny=tiny)
    body = "r = DequantizeLinear(x, s) m = DequantizeLinear(q, huge) y = Add(r, m)"
    steps = np.int8([[0, 0, 0, 0], [-1, 0, 0, 0]])
    yield case("quantised mask", body, x, real + steps * 1e30, s=step, q=steps, huge=np.float32(1e30))
    for operation in ("Mul", "MatMul"):
        body = f"r = DequantizeLinear(x, s) y = {operation}(r, r)"
        yield case(f"{operation} of huge scales", body, np.int8([[0]]), [[0]], s=np.float32(1e25))

    def image(number):
        return np.full((1, 1, 1, 1), number, np.float32)

    body = "c = Conv(x, w) y = Mul(c, k)"
    yield case("vanishing weight", body, image(1e30), image(1e-25), w=image(1e-30), k=image(1e-25))
    body = "c = Conv(x, w) s = Add(c, b) y = Mul(s, k)"
    yield case("huge bias", body, image(-1e30), image(0), w=image(1), b=image(1e30), k=image(1e20))
    body = "c = Conv(x, w) s = Add(c, b) y = Add(s, b)"
    yield case("two huge biases", body, image(-3e38), image(3e38), w=image(1), b=image(3e38))
    body, numbers = "y = BatchNormalization(x, g, z, z, z)", {"g": np.float32([1e37]), "z": np.float32([0])}
    yield case("huge gain", body, image(1e-10), image(1e27 / math.sqrt(1e-5)), **numbers)


CASES = [*integer_cases(), *norm_cases(), *other_float_cases(), *half_cases(), *rewrite_cases()]


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    models = (model_of(each.body, {"x": each.x}, opset=each.opset, **each.constants) for each in CASES)
    return [import_model(save(model, folder)).graph for model in models]


@pytest.fixture(scope="module", params=["NumPy", "portable", "native"])
def results(request, graphs):
    graph, inputs = side_by_side(graphs), [each.x for each in CASES]
    if request.param == "NumPy":
        for graph_pass in passes.PIPELINE:
            graph = graph_pass(graph)
        outputs = graph.evaluate(inputs)
    else:
        outputs = harness_for(graph, request.param).run([inputs])[0].outputs
    return {each.name: output for each, output in zip(CASES, outputs, strict=True)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_result_is_right(case, results):
    result = results[case.name]
    assert result.shape == np.shape(case.expected)
    if result.dtype.kind == "f":
        assert result.dtype == (case.x.dtype if case.x.dtype.kind == "f" else np.float32)
        np.testing.assert_allclose(result, case.expected, rtol=1e-3 if result.itemsize == 2 else 5e-6)
    else:
        np.testing.assert_array_equal(result, np.array(case.expected, case.x.dtype), strict=True)
