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


WIDE_A, WIDE_B = ops.placeholder("a", (1, 4, 4, 400), "int16"), ops.placeholder("b", (1, 4, 4, 400), "uint16")
WIDE_X, WIDE_Y = quantized.dequantize(WIDE_A, 5e-5, -32768), quantized.dequantize(WIDE_B, 3.1e-5, 900)
DEEP = quantized.dequantize(ops.constant(RANDOM.integers(-127, 128, (2, 3, 3, 400)), "int8"), 1e-4, 0)
SHALLOW = quantized.dequantize(ops.constant(RANDOM.integers(-7, 8, (400, 3)), "int4"), 1e-2, 0)


def exact(x):
    return (ops.cast(x.stored, "float64") - x.zero_point) * np.float64(x.scale)


WIDE_OPERATIONS = {
    "add": (quantized.add(WIDE_X, WIDE_Y), exact(WIDE_X) + exact(WIDE_Y)),
    "subtract": (quantized.subtract(WIDE_Y, WIDE_X), exact(WIDE_Y) - exact(WIDE_X)),
    "add a constant": (quantized.add(WIDE_X, ops.constant(0.37, "float32")), exact(WIDE_X) + 0.37),
    "multiply": (quantized.multiply(WIDE_X, WIDE_Y), exact(WIDE_X) * exact(WIDE_Y)),
    "mean": (quantized.mean(WIDE_X, (1, 2)), ops.mean(exact(WIDE_X), (1, 2))),
    "sums of 64 bits": (quantized.conv(WIDE_X, DEEP, PADDED), ops.conv(exact(WIDE_X), exact(DEEP), PADDED)),
    "sums of 32 bits": (quantized.matmul(WIDE_Y, SHALLOW), exact(WIDE_Y) @ exact(SHALLOW)),
}


@pytest.mark.parametrize("name", WIDE_OPERATIONS)
def test_16_bit_activations_stay_in_integers(name):
    result, meaning = WIDE_OPERATIONS[name]
    step = np.float32(1.3e-4)
    integers = result.requantized(step, np.float64(-900), ir.INT16)
    assert all(value.dtype.is_integer for value in Graph((WIDE_A, WIDE_B), (integers,)).values())
    inputs = [RANDOM.integers(-(2**15), 2**15, WIDE_A.shape), RANDOM.integers(0, 2**16, WIDE_B.shape)]
    inputs[0][0, :3, :3] = np.where(DEEP.stored.data[0] > 0, 2**15 - 1, -(2**15))
    stored, expected = Graph((WIDE_A, WIDE_B), (integers, meaning)).evaluate(inputs)
    np.testing.assert_allclose(stored, np.clip(expected / step - 900, -(2**15), 2**15 - 1), rtol=0, atol=0.52)


def test_a_softmax_takes_its_exponentials_from_a_table():
    stored = ops.placeholder("x", (3, 100), "int8")
    graph = Graph((stored,), (quantized.softmax(quantized.dequantize(stored, 0.25, 7)),))
    assert not any(getattr(value, "op", "") == "exp" for value in graph.values())
    numbers = RANDOM.integers(-128, 128, stored.shape)
    powers = np.exp(numbers * 0.25)
    np.testing.assert_allclose(graph.evaluate([numbers])[0], powers / powers.sum(1, keepdims=True), rtol=1e-6)
