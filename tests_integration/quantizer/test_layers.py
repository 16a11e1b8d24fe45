"""Each kind of layer becomes integer, stays near onnxruntime's floats, and has the same bits in C."""

import numpy as np
import pytest

from graven_graph import Conv, Loop
from graven_node import post_order
from testkit.graphs.compiled import assert_runs_as_evaluated, side_by_side
from testkit.marks import slow
from testkit.onnx.models import model_of, save
from testkit.quantizing import float_results, float_values, noise, quantized, snr_db, stored, weights

IMAGE, TOKENS, STEPS = (1, 4, 8, 8), (1, 6, 8), (7, 1, 8)
CONSTANTS = {
    "k": weights(1, 4, 4, 3, 3),
    "k2": weights(2, 4, 4, 1, 1),
    "k8": weights(3, 4, 8, 1, 1),
    "depthwise": weights(4, 8, 1, 3, 3),
    "grouped": weights(5, 6, 2, 3, 3),
    "b": noise(6, 4),
    "gains": np.float32([0.5, -2, 1, 3]),
    "slopes": np.float32([0.1, 0, -0.3, 0.5]).reshape(4, 1, 1),
    "ones": np.ones(4, np.float32),
    "w": weights(7, 8, 8),
    "w2": weights(8, 8, 8),
    "gamma": noise(9, 8) / 4 + 1,
    "beta": noise(10, 8),
    "positions": noise(11, 1, 6, 8),
    "causal": np.triu(np.full((6, 6), -np.inf, np.float32), 1),
    "is_seen": np.tri(6, dtype=bool),
    "lowest": np.finfo(np.float32).min,
    "zero": np.float32(0),
    "one": np.float32(1),
    "six": np.float32(6),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1]),
    "doubled": np.float32([1, 1, 2, 2]),
    **{
        f"{name}_{gates}": weights(gates, gates * 8, 8)[None]
        for name in ("input", "hidden")
        for gates in (3, 4)
    },
    "both_ways": weights(12, 64, 8).reshape(2, 32, 8),
    "bias_3": noise(13, 1, 48) / 2,
    "bias_4": noise(14, 1, 64) / 2,
}
CONV = "Conv<pads=[1,1,1,1]>"
SCORES = "q = MatMul(x, w) t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t)"


def between_convolutions(middle):
    return IMAGE, f"a = {CONV}(x, k, b) {middle} y = Conv(c, k2)"


def between_dense_layers(middle):
    return TOKENS, f"a = MatMul(x, w) {middle} y = MatMul(c, w2)"


CASES = {
    **{
        name: between_convolutions(f"c = {name}(a)")
        for name in (
            "Relu",
            "Sigmoid",
            "Tanh",
            "HardSwish",
            "Gelu",
            "LeakyRelu",
            "Elu",
            "Softplus",
            "Abs",
            "Neg",
        )
    },
    "relu6": between_convolutions("c = Clip(a, zero, six)"),
    "swish": between_convolutions("s = Sigmoid(a) c = Mul(a, s)"),
    "prelu": between_convolutions("c = PRelu(a, slopes)"),
    "norm after relu": between_convolutions("r = Relu(a) c = BatchNormalization(r, gains, b, b, ones)"),
    "instance norm": between_convolutions("c = InstanceNormalization(a, gains, b)"),
    "residual": between_convolutions("s = Add(a, x) c = Relu(s)"),
    "difference": between_convolutions("d = Sub(x, a) c = Sub(one, d)"),
    "maximum": between_convolutions("c = Max(a, x)"),
    "max pool": between_convolutions("p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) c = Relu(p)"),
    "average pool": between_convolutions("c = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)"),
    "excitation": between_convolutions(
        "p = GlobalAveragePool(a) e = Conv(p, k2) s = Sigmoid(e) c = Mul(a, s)"
    ),
    "padding": between_convolutions("c = Pad(a, pads, one)"),
    "reflection": between_convolutions('c = Pad<mode="reflect">(a, pads)'),
    "nearest": between_convolutions('c = Resize(a, "", doubled)'),
    "bilinear": between_convolutions('c = Resize<mode="linear">(a, "", doubled)'),
    "transposed": between_convolutions("c = ConvTranspose<strides=[2,2]>(a, k, b)"),
    "concatenation": (IMAGE, f"a = {CONV}(x, k, b) r = Relu(a) c = Concat<axis=1>(r, x) y = Conv(c, k8)"),
    "depthwise": (IMAGE, "a = Conv<group=4, strides=[2,1], pads=[1,0,1,2]>(x, depthwise) y = Conv(a, k8)"),
    "groups": (IMAGE, "y = Conv<group=2, dilations=[2,1]>(x, grouped)"),
    "shared weights": (IMAGE, f"a = {CONV}(x, k, b) r = Relu(a) y = {CONV}(r, k)"),
    "layer norm": between_dense_layers("c = LayerNormalization(a, gamma, beta)"),
    "norm first": (TOKENS, "n = LayerNormalization(x, gamma, beta) y = MatMul(n, w)"),
    "unit length": between_dense_layers("c = LpNormalization(a)"),
    "positions": between_dense_layers("c = Add(a, positions)"),
    "softmax": (TOKENS, "a = MatMul(x, w) y = Softmax(a)"),
    "attention": (TOKENS, f"{SCORES} p = Softmax(s) y = MatMul(p, x)"),
    "added mask": (TOKENS, f"{SCORES} m = Add(s, causal) p = Softmax(m) y = MatMul(p, x)"),
    "selected mask": (TOKENS, f"{SCORES} m = Where(is_seen, s, lowest) p = Softmax(m) y = MatMul(p, x)"),
    "gru": (STEPS, "y = GRU<hidden_size=8, linear_before_reset=1>(x, input_3, hidden_3, bias_3)"),
    "gru, reset first": (STEPS, "y = GRU<hidden_size=8>(x, input_3, hidden_3, bias_3)"),
    "lstm": (STEPS, "all, last, y = LSTM<hidden_size=8>(x, input_4, hidden_4, bias_4)"),
    "both ways": (STEPS, 'y = LSTM<hidden_size=8, direction="bidirectional">(x, both_ways, both_ways)'),
}
LEAST_SNR_DB = {"w8a8": 24, "w8a16": 33}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The ONNX model and the quantised one, made once for all the tests."""
    folder, cache = tmp_path_factory.mktemp("layers"), {}

    def build(name, scheme):
        if (name, scheme) not in cache:
            shape, body = CASES[name]
            used = {
                key: value
                for key, value in CONSTANTS.items()
                if f" {key}," in body or f" {key})" in body or f"({key}," in body
            }
            model = model_of(body, {"x": noise(0, *shape)}, **used)
            path = save(model, folder, f"{len(cache)}.onnx")
            cache[name, scheme] = model, quantized(path, noise(1, 128, *shape), scheme, io="integer")
        return cache[name, scheme]

    return build


@pytest.mark.parametrize("scheme", LEAST_SNR_DB)
@pytest.mark.parametrize("name", CASES)
def test_a_layer_has_no_floats_and_stays_near_them(built, name, scheme):
    original, model = built(name, scheme)
    assert not float_values(model.graph)
    (given,), (taken,) = model.outline.inputs, model.outline.outputs
    unseen = noise(2, 24, *given.shape)
    found = np.stack([model.graph.evaluate([x])[0] for x in stored(unseen, given)]).astype(np.float64)
    reals = (found - taken.quantization.zero_points[0]) * taken.quantization.scales[0]
    assert snr_db(reals, float_results(original, {"x": unseen})[0]) > LEAST_SNR_DB[scheme]


@pytest.mark.parametrize(
    ("scheme", "target"),
    [("w8a8", "cortex-m4"), ("w8a8", "native"), ("w8a16", "cortex-m55"), slow("w8a16", "ppc32")],
)
def test_the_c_has_the_bits_of_the_graph_even_far_outside_the_samples(built, scheme, target):
    models = [built(name, scheme)[1] for name in CASES]
    ports = [model.outline.inputs[0] for model in models]
    steps = [[stored(noise(3, *port.shape, scale=scale), port) for port in ports] for scale in (0, 1, 100)]
    assert_runs_as_evaluated(side_by_side([model.graph for model in models]), steps, target)


def test_a_cell_is_wider_than_what_the_weights_multiply(built):
    parts = post_order(built("lstm", "w8a8")[1].graph)
    (loop,) = (part for part in parts if isinstance(part, Loop))
    assert sorted(each.dtype.bits for each in loop.carried) == [8, 16]
    assert {part.source.dtype.bits for part in parts if isinstance(part, Conv)} == {8}
