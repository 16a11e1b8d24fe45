"""Small float ONNX networks, each as several trainings would leave it, with samples to calibrate on."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from testkit.onnx.models import parse


class Training(Enum):
    ORDINARY = "normal weights and samples"
    LARGE = "larger weights, on samples that are never negative"
    SMALL = "small weights, on samples that hardly vary"
    UNTOUCHED = "biases and means of 0, gains of 1, a filter of zeros and two equal ones, whole samples"
    DECAYED = "dead channels, whose weights and gains have decayed by up to 36 powers of ten"


class Network(NamedTuple):
    text: str
    shapes: dict[str, tuple[int, ...]]
    """Names start with `w` for weights, `b` for biases and means, `g` for gains and `p` for positive ones."""
    settings: dict[str, np.ndarray]


NETWORKS = {
    "residual": Network(
        """(float[1,3,24] x) => (float[1,4] y) {
            c1 = Conv(x, w1, b1)  r1 = Relu(c1)
            c2 = Conv<dilations=[2], pads=[4,0]>(r1, w2, b2)  r2 = Clip(c2, zero, six)
            sum = Add(r1, r2)
            c3 = Conv<strides=[2]>(sum, w3, b3)  r3 = Relu(c3)
            mean = GlobalAveragePool(r3)  gate = Sigmoid(mean)  flat = Flatten(gate)
            y = Gemm<transB=1>(flat, w4, b4)
        }""",
        {"w1": (8, 3, 3), "w2": (8, 8, 3), "w3": (8, 8, 2), "w4": (4, 8)}
        | {"b1": (8,), "b2": (8,), "b3": (8,), "b4": (4,)},
        {"zero": np.float32(0), "six": np.float32(6)},
    ),
    "normalised": Network(
        """(float[1,1,8,8] x) => (float[1,4] y) {
            centred = Sub(x, b0)  unit = Div(centred, p0)
            c1 = Conv<pads=[1,1,1,1]>(unit, w1, b1)  r1 = Relu(c1)
            n1 = BatchNormalization(r1, g1, b2, b3, p1)  padded = Pad(n1, pads)
            c2 = Conv<strides=[2,2]>(padded, w2)  n2 = BatchNormalization(c2, g2, b4, b5, p2)
            r2 = Clip(n2, low, high)  flat = Flatten(r2)
            y = Gemm<transB=1>(flat, w3, b6)
        }""",
        {"b0": (), "p0": (), "w1": (8, 1, 3, 3), "w2": (8, 8, 3, 3), "w3": (4, 128), "b6": (4,)}
        | dict.fromkeys(("b1", "b2", "b3", "b4", "b5", "g1", "g2", "p1", "p2"), (8,)),
        {"pads": np.int64([0, 0, 1, 1] * 2), "low": np.float32(-4), "high": np.float32(4)},
    ),
    "upsampling": Network(
        """(float[1,2,8,8] x) => (float[1,1,8,8] y) {
            c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
            small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
            c2 = Conv(small, w2, b2)  gate = Sigmoid(c2)  swish = Mul(c2, gate)
            large = ConvTranspose<strides=[2,2]>(swish, w3, b3)
            both = Concat<axis=1>(large, r1)
            y = Conv(both, w4, b4)
        }""",
        {"w1": (4, 2, 3, 3), "w2": (8, 4, 1, 1), "w3": (8, 4, 2, 2), "w4": (1, 8, 1, 1)}
        | {"b1": (4,), "b2": (8,), "b3": (4,), "b4": (1,)},
        {},
    ),
    "attention": Network(
        """(float[1,6,8] x) => (float[1,4] y) {
            n = LayerNormalization(x, g1, b1)
            q = MatMul(n, w1)  k = MatMul(n, w2)  v = MatMul(n, w3)  turned = Transpose<perm=[0,2,1]>(k)
            scores = MatMul(q, turned)  scaled = Mul(scores, temperature)  shares = Softmax(scaled)
            mixed = MatMul(shares, v)  sum = Add(mixed, x)  mean = ReduceMean<keepdims=0>(sum, axes)
            y = Gemm<transB=1>(mean, w4, b4)
        }""",
        {"g1": (8,), "b1": (8,), "w1": (8, 8), "w2": (8, 8), "w3": (8, 8), "w4": (4, 8), "b4": (4,)},
        {"temperature": np.float32(0.1), "axes": np.int64([1])},
    ),
    "gru": Network(
        """(float[4,1,5] x) => (float[1,1,2] y) {
            all, last = GRU<hidden_size=6, linear_before_reset=1>(x, w1, w2, b1, , b2)
            y = MatMul(last, w3)
        }""",
        {"w1": (1, 18, 5), "w2": (1, 18, 6), "b1": (1, 36), "b2": (1, 1, 6), "w3": (6, 2)},
        {},
    ),
    "lstm": Network(
        """(float[6,1,5] x) => (float[1,1,2] y) {
            all, last = LSTM<hidden_size=6>(x, w1, w2, b1)
            y = MatMul(last, w3)
        }""",
        {"w1": (1, 24, 5), "w2": (1, 24, 6), "b1": (1, 48), "w3": (6, 2)},
        {},
    ),
    "dense": Network(
        """(float[1,128] x) => (float[1,4] y) {
            d1 = Gemm<transB=1>(x, w1, b1)  r1 = Relu(d1)
            d2 = Gemm<transB=1>(r1, w2, b2)  r2 = Relu(d2)
            d3 = Gemm<transB=1>(r2, w3, b3)  r3 = Tanh(d3)
            d4 = Gemm<transB=1>(r3, w4, b4)  r4 = Tanh(d4)
            y = Mul(r4, g1)
        }""",
        {"w1": (64, 128), "w2": (64, 64), "w3": (16, 64), "w4": (4, 16)}
        | {"b1": (64,), "b2": (64,), "b3": (16,), "b4": (4,), "g1": (4,)},
        {},
    ),
}


def trained(name: str, training: Training):
    """The model, and a stack of 64 samples."""
    network, random = NETWORKS[name], np.random.default_rng(list(Training).index(training))
    arrays = {key: _parameter(key[0], shape, training, random) for key, shape in network.shapes.items()}
    model = parse(network.text, **arrays, **network.settings)
    noise = random.normal(
        size=(64, *(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    )
    samples = {
        Training.LARGE: np.abs(noise) * 3,
        Training.SMALL: noise / 4 - 0.3,
        Training.UNTOUCHED: np.round(noise * 2),
    }
    return model, np.float32(samples.get(training, noise))


def _parameter(role, shape, training, random):
    if role == "p":
        return np.float32(np.ones(shape) if training is Training.UNTOUCHED else random.uniform(0.5, 2, shape))
    size = {Training.LARGE: 2, Training.SMALL: 0.5}.get(training, 1) * (0.3 if role == "b" else 1)
    numbers = np.asarray(random.normal(0, size / np.sqrt(np.prod(shape[1:])), shape))
    has_channels = role in "wg" and shape[0] >= 4
    if training is Training.UNTOUCHED and role in "bg":
        numbers[...] = role == "g"
    elif training is Training.UNTOUCHED and has_channels:
        numbers[1], numbers[2] = 0, numbers[0]
    elif training is Training.DECAYED and has_channels:
        for channel, factor in enumerate((3e-8, 1e-25, 1e-36), 1):
            numbers[channel] *= factor
    return np.float32(numbers)
