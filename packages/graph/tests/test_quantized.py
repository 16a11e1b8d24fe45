"""Each operation on quantised tensors against the same operation on their real values."""

import numpy as np
import pytest

import graven_ir as ir
from graven_graph import Graph, Sweep, ops, quantized

RANDOM = np.random.default_rng(0)
A, B = ops.placeholder("a", (1, 4, 4, 3), "int8"), ops.placeholder("b", (1, 4, 4, 3), "uint8")
INPUTS = [RANDOM.integers(-128, 128, A.shape), RANDOM.integers(0, 256, B.shape)]
X, Y = quantized.dequantize(A, 0.05, -20), quantized.dequantize(B, 0.03, 100)
STORED_WEIGHTS = ops.constant(RANDOM.integers(-127, 128, (2, 3, 3, 3)), "int8")
WEIGHTS = quantized.dequantize(STORED_WEIGHTS, np.reshape([0.001, 0.003], (2, 1, 1, 1)), 3)
MATRIX = quantized.dequantize(STORED_WEIGHTS[0, 0], [[0.01, 0.02, 0.005]], 0)
BIAS = ops.constant([0.25, -1.5], "float32")
PADDED, STRIDED = [Sweep(3, before=1, after=1)] * 2, [Sweep(3, 2)] * 2

OPERATIONS = {
    "add": (quantized.add(X, Y), X.real + Y.real),
    "subtract": (quantized.subtract(X, Y), X.real - Y.real),
    "add a constant": (quantized.add(ops.constant(0.37, "float32"), X), X.real + 0.37),
    "multiply": (quantized.multiply(X, Y), X.real * Y.real),
    "scale": (quantized.scaled(X, 0.3), X.real * 0.3),
    "clip": (quantized.clip(X, -1, 2), ops.clip(X.real, -1, 2)),
    "relu": (quantized.relu(Y), ops.clip(Y.real, 0, None)),
    "mean": (quantized.mean(X, (1, 2)), ops.mean(X.real, (1, 2))),
    "pool": (
        quantized.average_pool(X, PADDED, np.full((1, 1, 1, 1), 9)),
        ops.window("add", X.real, PADDED) / 9,
    ),
    "concat": (
        quantized.transpose(quantized.concat([X, Y], 3)),
        ops.transpose(ops.concat([X.real, Y.real], 3)),
    ),
    "conv": (
        quantized.with_bias(quantized.conv(X, WEIGHTS, PADDED), BIAS),
        ops.conv(X.real, WEIGHTS.real, PADDED) + BIAS,
    ),
    "transposed conv": (
        quantized.conv_transpose(Y, WEIGHTS, STRIDED, (9, 9)),
        ops.conv_transpose(Y.real, WEIGHTS.real, STRIDED, (9, 9)),
    ),
    "matmul": (quantized.matmul(X, MATRIX), X.real @ MATRIX.real),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_stays_in_integers_and_rounds_once(name):
    result, meaning = OPERATIONS[name]
    step = np.float32(0.07)
    integers = result.requantized(step, np.float64(5), ir.INT8)
    assert all(value.dtype.is_integer for value in Graph((A, B), (integers,)).values())
    stored, real, expected = Graph((A, B), (integers, result.real, meaning)).evaluate(INPUTS)
    np.testing.assert_allclose(real, expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(stored, np.clip(expected / step + 5, -128, 127), rtol=0, atol=0.52)


def test_an_operation_declines_where_integers_would_be_wrong():
    by_input = quantized.dequantize(STORED_WEIGHTS, np.reshape([1, 2, 3], (1, 1, 1, 3)), 0)
    assert quantized.conv(X, by_input, PADDED) is None
    assert quantized.multiply(quantized.clip(X, 0, 1), Y) is None
    assert quantized.add(X, quantized.dequantize(B, 1e6, 0)) is None
    assert quantized.add(X, ops.constant(-3e38, "float32")) is None
    assert quantized.add(X, ops.constant(1e-20, "float32")) is None
    assert quantized.scaled(X, 1e-38) is None
