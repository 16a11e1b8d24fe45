from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

from graven_graph import Constant, Conv, Map, Transpose, passes
from graven_onnx import import_model
from testkit.agreement import assert_close, assert_within_steps
from testkit.onnx.models import model_of, parse, quantization_step, save, session_of
from testkit.onnx.quantizer import STATIC_FORMS, network, quantized, samples, weights

EVERY_INT8 = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 16, 16)
RANDOM = np.random.default_rng(0)


def optimized(path):
    graph = import_model(path).graph
    for each in passes.PIPELINE:
        graph = each(graph)
    return graph


def assert_agrees(path, feeds, tolerance):
    graph, session = optimized(path), session_of(onnx.load(path))
    for feed in feeds:
        assert_close(graph.evaluate(list(feed.values())), session.run(None, feed), tolerance)
    return graph


def assert_agrees_in_steps(path, feeds):
    model = onnx.load(path)
    if not any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        return assert_agrees(path, feeds, 1e-5)  # The quantiser left it in floats.
    graph, session, step = (
        optimized(path),
        session_of(model),
        quantization_step(model, model.graph.output[0].name),
    )
    for feed in feeds:
        assert_within_steps(graph.evaluate(list(feed.values()))[0], session.run(None, feed)[0], step)
    return graph


def stored_bytes(graph):
    return sum(value.type.bytes for value in graph.values() if isinstance(value, Constant))


@pytest.mark.parametrize("form", STATIC_FORMS)
def test_the_quantisers_network_stays_integer_from_end_to_end(form, tmp_path):
    graph = assert_agrees_in_steps(quantized(network(), tmp_path, **STATIC_FORMS[form]), samples(6))
    computed = [value for value in graph.values() if not value.is_constant]
    convolutions = [index for index, value in enumerate(computed) if isinstance(value, Conv)]
    between = computed[convolutions[0] : convolutions[-1]]
    assert [str(computed[index].source.dtype) for index in convolutions] == ["int8"] * 5
    assert {str(value.dtype) for value in between} == {"int8", "int32"}
    assert not any(isinstance(value, Transpose) for value in between)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=1>(x)",
        "c = Conv(x, w) p = Pad(c, pads) y = Resize(p, , scales)",
        "c = Conv(x, w) a, b = Split<axis=2, num_outputs=2>(c) y = MatMul(a, b)",
        "c = ConvTranspose<strides=[2,2], group=2>(x, t, bias) y = HardSwish(c)",
        "c = Conv(x, w) s = Sub(c, x) y = ReduceMean(s, axes)",
    ],
)
def test_other_quantised_layers(body, form, tmp_path):
    constants = weights(w=(4, 4, 1, 1), t=(4, 2, 3, 3), bias=(4,)) | {"axes": [2]}
    constants |= {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "scales": np.float32([1, 1, 2, 2])}
    model = parse(f"(float[1,4,6,3] x) => (float[?,?,?,?] y) {{ {body} }}", **constants)
    assert_agrees_in_steps(quantized(model, tmp_path, quant_format=form), samples(3, (1, 4, 6, 3)))


@pytest.mark.parametrize(
    ("activations", "weight_type"), [(QuantType.QInt16, QuantType.QInt8), (QuantType.QInt8, QuantType.QInt4)]
)
def test_other_widths(activations, weight_type, tmp_path):
    path = quantized(network(), tmp_path, activation_type=activations, weight_type=weight_type)
    assert stored_bytes(assert_agrees_in_steps(path, samples(3))) < 5000


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_quantisation_keeps_the_weights_small(weight_type, tmp_path):
    text = """(float[1,3,12,12] x) => (float[6,1,1,8] y) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b) r = Reshape(c, shape) m = MatMul(r, d)
        y = LSTM<hidden_size=8>(m, lw, lr) }"""
    constants = weights(w=(4, 3, 3, 3), b=(4,), d=(24, 64), lw=(1, 32, 64), lr=(1, 32, 8))
    path = quantized(
        parse(text, shape=[6, 1, 24], **constants), tmp_path, dynamic=True, weight_type=weight_type
    )
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(path).graph.node}
    graph = assert_agrees(path, samples(3), 0.02)
    assert all(value.dtype.is_integer for value in graph.values() if isinstance(value, Conv))
    assert stored_bytes(graph) < sum(array.nbytes for array in constants.values()) / 2


@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_four_bit_blocks_stay_packed(zero_points, tmp_path):
    body = f"y = com.microsoft.MatMulNBits<K=120, N=40, bits=4, block_size=32>(x, w, s{zero_points})"
    packed = {
        "w": RANDOM.integers(0, 256, (40, 4, 16), np.uint8),
        "z": RANDOM.integers(0, 256, (40, 2), np.uint8),
    }
    (feed,) = samples(1, (3, 120))
    path = save(model_of(body, feed, **packed, **weights(s=(40, 4))), tmp_path)
    assert stored_bytes(assert_agrees(path, [feed], 1e-5)) < 120 * 40


@pytest.mark.parametrize(
    "body",
    [
        "y = QLinearConv(x, one, zero, w, one, zero, scale, offset, b)",
        """a = DequantizeLinear(x, one) k = DequantizeLinear(w, one) d = DequantizeLinear(b, one)
           c = Conv(a, k, d) y = QuantizeLinear(c, scale, offset)""",
    ],
    ids=["QOperator", "QDQ"],
)
@pytest.mark.parametrize("scale", [0.5, 2, 4, 8])
def test_ties_round_once_and_to_even(body, scale, tmp_path):
    constants = {"one": np.float32(1), "zero": np.int8(0), "w": np.int8([[[[3]]]]), "b": np.int32([5])}
    model = model_of(body, {"x": EVERY_INT8}, scale=np.float32(scale), offset=np.int8(-3), **constants)
    graph = optimized(save(model, tmp_path))
    exact = [min(max(round((3 * x + 5) / Fraction(scale)) - 3, -128), 127) for x in range(-128, 128)]
    assert graph.evaluate([EVERY_INT8])[0].ravel().tolist() == exact
    assert "requantize_even" in {value.op for value in graph.values() if isinstance(value, Map)}


def test_each_output_channel_has_its_own_scale(tmp_path):
    body = "y = QLinearMatMul(x, one, zero, w, scales, zeros, one, zero)"
    constants = {
        "w": np.int8([[100, 1], [100, 2]]),
        "scales": np.float32([0.01, 1]),
        "zeros": np.int8([0, 0]),
    }
    x = np.int8([[10, 20]])
    path = save(model_of(body, {"x": x}, one=np.float32(1), zero=np.int8(0), **constants), tmp_path)
    assert optimized(path).evaluate([x])[0].tolist() == [[30, 50]]


@pytest.mark.parametrize(("of", "depth"), [(np.int16, 1024), (np.int8, 140_000)])
def test_long_sums_do_not_overflow(of, depth, tmp_path):
    body = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    x = np.full((1, depth), np.iinfo(of).max, of)
    path = save(model_of(body, {"x": x}, s=np.float32(1), w=np.full((depth, 1), 127, np.int8)), tmp_path)
    assert optimized(path).evaluate([x])[0].item() == pytest.approx(depth * 127 * int(x[0, 0]))


@pytest.mark.parametrize("step", [1.0, 2.0**-10])
def test_a_float_bias_between_the_steps_of_the_sum_is_kept(step, tmp_path):
    body = """a = DequantizeLinear(x, one) k = DequantizeLinear(w, step) c = Conv(a, k, b) z = Relu(c)
        y = QuantizeLinear(z, scale, zero)"""
    constants = {
        "one": np.float32(1),
        "step": np.float32(step),
        "scale": np.float32(0.25),
        "zero": np.int8(0),
    }
    model = model_of(body, {"x": EVERY_INT8}, "y, z", w=np.int8([[[[5]]]]), b=np.float32([0.3]), **constants)
    assert_agrees(save(model, tmp_path), [{"x": EVERY_INT8}], 1e-6)


def test_integer_ports_have_their_scale_and_zero_point(tmp_path):
    body = "f = Flatten(x) a = DequantizeLinear(f, s, z) t = Tanh(a) y = QuantizeLinear(t, r)"
    model = model_of(body, {"x": EVERY_INT8}, s=np.float32(0.5), z=np.int8(-7), r=np.float32(0.25))
    outline = import_model(save(model, tmp_path)).outline
    found = [
        (p.quantization.scales.item(), p.quantization.zero_points.item())
        for p in outline.inputs + outline.outputs
    ]
    assert found == [(0.5, -7), (0.25, 0)]
