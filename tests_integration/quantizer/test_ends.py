"""`--io integer` on models that are quantised already, and `--feed` on any."""

import numpy as np
import pytest

import graven
from graven.compilation import Request
from graven_graph import Map
from testkit.command_line import files_in, graven_json, refusal
from testkit.onnx.models import model_of, save, session_of
from testkit.public_models import model_path
from testkit.quantizing import float_results, float_values, quantized, snr_db, weights

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CAMERA = "uint8,channels-last,divide=255,mean=0.485,0.456,0.406,std=0.229,0.224,0.225"
BYTES = np.random.default_rng(0).integers(256, size=(80, 1, 6, 5, 3), dtype=np.uint8)
NORMALISED = ((BYTES / np.float32(255) - MEAN) / STD).transpose(0, 1, 4, 2, 3)
FILTERS = weights(1, 4, 3, 3, 3)


def read(path, **options):
    return Request.parse(path, "portable", options).read()


def qdq_model(of, zero_point, scale):
    body = """t = Transpose<perm=[0,1,3,2]>(x) q = QuantizeLinear(t, s, z) a = DequantizeLinear(q, s, z)
        k = DequantizeLinear(w, ws) c = Conv<pads=[1,1,1,1]>(a, k)
        r = QuantizeLinear(c, s, z) d = DequantizeLinear(r, s, z) y = Flatten(d)"""
    constants = {"s": np.float32(scale), "z": of(zero_point), "ws": np.float32(0.005)}
    return model_of(body, {"x": NORMALISED[0]}, w=np.int8(FILTERS * 200), **constants)


@pytest.mark.parametrize(
    ("of", "zero_point", "scale"), [(np.int8, -7, 0.03), (np.uint8, 100, 0.03), (np.int16, 9, 2e-4)]
)
def test_integer_ends_give_onnxruntimes_results(tmp_path, of, zero_point, scale):
    original = qdq_model(of, zero_point, scale)
    path = save(original, tmp_path)
    assert not float_values(read(path, io="integer").graph)
    artifact = graven.compile(path, "native", io="integer")
    (given,), (taken,) = artifact.inputs, artifact.outputs
    assert given.dtype.itemsize == taken.dtype.itemsize == np.dtype(of).itemsize
    found = taken.reals(artifact.load()(given.nearest(NORMALISED[0])))
    assert np.abs(found - session_of(original).run(None, {"x": NORMALISED[0]})[0]).max() < 1.01 * scale


def test_an_input_that_is_also_read_as_floats_stays_float(tmp_path):
    body = "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) y = Add(a, x) z = Identity(a)"
    model = read(
        save(model_of(body, {"x": NORMALISED[0]}, "y, z", s=np.float32(0.1)), tmp_path), io="integer"
    )
    assert [str(port.dtype) for port in (*model.outline.inputs, *model.outline.outputs)] == [
        "float32",
        "float32",
        "int8",
    ]


def test_a_model_with_integer_ends_stays_as_it_is(tmp_path):
    path = model_path("hello_world_int8.tflite")
    first, second = (files_in(graven.compile(path, io=io).save(tmp_path / io)) for io in ("model", "integer"))
    assert first == second


def test_verify_follows_integer_ends(tmp_path):
    found = graven_json("verify", save(qdq_model(np.int8, -7, 0.03), tmp_path), "--io", "integer")
    assert found["agrees"]
    assert found["distances"][0]["largest_error"] < 0.031


@pytest.fixture
def convolution(tmp_path):
    original = model_of("y = Conv<pads=[1,1,1,1]>(x, k)", {"x": NORMALISED[0]}, k=FILTERS)
    return save(original, tmp_path), float_results(original, {"x": NORMALISED[64:]})[0]


@pytest.mark.parametrize(
    "text",
    [CAMERA, f"x:{CAMERA}", "x: UINT8, NHWC, divide=255, mean=[.485, .456, .406], std=(.229 .224 .225)"],
)
def test_a_float_model_takes_camera_bytes(convolution, text):
    path, expected = convolution
    model = graven.compile(path, "native", feed=text).load()
    np.testing.assert_allclose(list(map(model, BYTES[64:])), expected, atol=1e-5)


def test_a_quantised_model_takes_them_without_floats(convolution):
    path, expected = convolution
    assert not float_values(quantized(path, BYTES[:64], feed=CAMERA, io="integer").graph)
    model = graven.compile(path, "native", feed=CAMERA, quantize="w8a8", calibrate=BYTES[:64]).load()
    assert snr_db(list(map(model, BYTES[64:])), expected) > 38


def test_signed_bytes_with_one_mean_go_straight_into_the_first_layer(convolution):
    path, _ = convolution
    graph = quantized(path, BYTES.view(np.int8), feed="int8,nhwc,mean=0.5,std=128").graph
    assert not any(isinstance(value, Map) and graph.inputs[0] in value.args for value in graph.values())


def test_a_file_that_is_quantised_already_takes_them_without_floats(tmp_path):
    original = qdq_model(np.uint8, 100, 0.03)
    model = read(save(original, tmp_path), feed=CAMERA, io="integer")
    assert not float_values(model.graph)
    (port,) = model.outline.outputs
    found = (model.graph.evaluate([BYTES[0]])[0] - port.quantization.zero_points[0].astype(np.float32)) * 0.03
    assert np.abs(found - session_of(original).run(None, {"x": NORMALISED[0]})[0]).max() < 0.031


def test_an_image_that_is_flattened_first_takes_them_too(tmp_path):
    original = model_of("f = Flatten(x) y = Gemm<transB=1>(f, w)", {"x": NORMALISED[0]}, w=weights(1, 4, 90))
    (found,) = read(save(original, tmp_path), feed=CAMERA).graph.evaluate([BYTES[0]])
    np.testing.assert_allclose(found, float_results(original, {"x": NORMALISED[:1]})[0][0], atol=1e-5)


def test_a_model_whose_channels_are_last_is_not_turned():
    path, options = model_path("resnet_float.tflite"), {"feed": "uint8,channels-last"}
    assert read(path, **options).graph.inputs[0].shape == (1, 32, 32, 3)
    assert read(path, feed="uint8,channels-first").graph.inputs[0].shape == (1, 3, 32, 32)
    assert graven.verify(path, **options).agrees


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("uint8,chanels-last", "did you mean 'channels-last'"),
        ("image:uint8", "no input 'image'"),
        ("uint8,mean=1,2", "2 numbers for 3 channels"),
        ("uint8,std=0", "std takes positive numbers"),
        ("uint8,int8", "twice"),
        ("x:", "needs settings"),
    ],
)
def test_a_wrong_feed_is_refused_by_its_cause(convolution, tmp_path, text, message):
    assert message in refusal("compile", convolution[0], "--feed", text, "-o", tmp_path / "out")
