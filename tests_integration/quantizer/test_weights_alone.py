"""`--weights` with `--calibrate`, against onnxruntime's floats."""

import json

import numpy as np
import pytest

import graven
from graven.cli import main
from graven.compilation import Request
from testkit.labelled_samples import samples_for, top_classes
from testkit.onnx.models import model_of, save
from testkit.public_models import model_path
from testkit.quantizing import float_results, noise, snr_db, weights


def correlated(seed, *shape):
    """Like real activations: off centre, and varying in fewer directions than they have channels."""
    return noise(seed, *shape[:-1], 6) @ noise(99, 6, shape[-1]) + noise(seed + 1, *shape, scale=0.1) + 1


def two_layers():
    body = "[first] h = Gemm<transB=1>(x, w1, b1) r = Relu(h) [second] y = MatMul(r, w2)"
    constants = {"w1": weights(1, 48, 150), "b1": noise(2, 48), "w2": weights(3, 12, 48).T}
    return model_of(body, {"x": np.zeros((4, 150), np.float32)}, **constants), (4, 150)


def convolutions():
    body = """i = Transpose<perm=[0, 3, 1, 2]>(x) a = Conv<pads=[1, 1, 1, 1]>(i, w1)
        n = BatchNormalization(a, gain, shift, shift, gain) r = Relu(n)
        d = Conv<group=16, pads=[1, 1, 1, 1]>(r, w2) s = Add(d, r) y = Conv<group=2>(s, w3)"""
    constants = {"w1": weights(1, 16, 20, 3, 3), "w2": weights(2, 16, 1, 3, 3), "w3": weights(3, 8, 8, 2, 2)}
    constants |= {"gain": 1 + abs(noise(4, 16)), "shift": noise(5, 16)}
    return model_of(body, {"x": np.zeros((1, 5, 5, 20), np.float32)}, **constants), (1, 5, 5, 20)


def recurrent():
    constants = {"w": weights(1, 48, 24)[None] / 3, "r": weights(2, 48, 16)[None]}
    model = model_of("y = GRU<hidden_size=16>(x, w, r)", {"x": np.zeros((6, 1, 24), np.float32)}, **constants)
    return model, (6, 1, 24)


def calibrated(path, samples, name="int4", **options):
    return Request.parse(path, "portable", {"weights": name, "calibrate": samples, **options}).read()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (two_layers, "int4"),
        (two_layers, "int8"),
        (two_layers, "float4_e2m1fn"),
        (two_layers, "posit8"),
        (two_layers, "bfloat16"),
        (convolutions, "int4"),
        (convolutions, "float8_e4m3fn"),
        (recurrent, "int4"),
    ],
)
def test_samples_lower_the_error_on_other_inputs_at_the_same_size(make, name, tmp_path):
    model, shape = make()
    path, samples, tests = save(model, tmp_path), correlated(0, 128, *shape), correlated(7, 16, *shape)
    plain, fitted = (graven.compile(path, weights=name, calibrate=each) for each in (None, samples))
    (expected,) = float_results(model, {"x": tests})
    before, after = (snr_db(list(map(each.load(), tests)), expected) for each in (plain, fitted))
    assert after > before + 4
    assert fitted.manifest["calibration"]["outputs"][0]["snr_db"] == pytest.approx(after, abs=2)
    # A layer without a bias gains one.
    assert fitted.manifest["parameter_bytes"] <= plain.manifest["parameter_bytes"] + 4 * 96


def test_the_same_samples_give_the_same_weights_and_a_kept_layer_stays(tmp_path):
    model, shape = two_layers()
    path, samples = save(model, tmp_path), correlated(0, 64, *shape)
    first, second = (calibrated(path, samples, keep_float=["second"]) for _ in range(2))
    np.testing.assert_array_equal(*(each.graph.evaluate([samples[0]]) for each in (first, second)))
    assert [(layer.name, layer.weight_bits) for layer in first.calibration.layers] == [("first", 4)]


def test_inputs_that_never_vary_or_overflow_leave_the_weights_sound(tmp_path):
    body = "zero = Mul(x, nothing) y = MatMul(zero, w1) huge = Exp(x) z = MatMul(huge, w2)"
    constants = {"nothing": np.float32(0), "w1": weights(1, 20, 100).T, "w2": weights(2, 20, 100).T}
    model = model_of(body, {"x": np.zeros((1, 100), np.float32)}, "y, z", **constants)
    graph = calibrated(save(model, tmp_path), noise(0, 64, 1, 100, scale=100)).graph
    y, z = graph.evaluate([noise(1, 1, 100)])
    assert not y.any()
    assert snr_db(z, np.exp(noise(1, 1, 100)) @ constants["w2"]) > 15


def test_compile_prints_the_error_and_why_a_tied_table_keeps_eight_bits(tmp_path, capsys):
    body = "[embed] e = Gather(table, x) [mix] h = MatMul(e, w) [head] y = Gemm<transB=1>(h, table)"
    model = model_of(body, {"x": np.zeros(5, np.int64)}, table=noise(1, 40, 32), w=weights(2, 32, 32))
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(40, size=(64, 5)))
    words = ["--weights", "INT4", "--calibrate", tmp_path / "tokens.npy", "-o", tmp_path / "out"]
    assert main(["compile", *map(str, [save(model, tmp_path), *words])]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "int4 weights on 56 samples" in printed
    assert "y: signal to noise" in printed
    assert "Has weights of 8 bits, because its table is both an embedding and a dense layer" in printed
    manifest = json.loads((tmp_path / "out" / "model.json").read_text())
    assert manifest["parameter_bytes"] < 1.25 * (40 * 32 + 32 * 32 / 2)


def test_compare_calibrates_the_weights(tmp_path):
    model, shape = two_layers()
    path, tests = save(model, tmp_path), correlated(7, 8, *shape)
    plain, fitted = (
        graven.compare_formats(path, tests, "portable", weight_formats=["int4"], **options)
        for options in ({}, {"calibrate": correlated(0, 128, *shape)})
    )
    assert fitted[1].mean_error < plain[1].mean_error / 1.5


def test_verify_holds_the_c_to_the_fitted_weights_and_tells_their_distance(tmp_path):
    model, shape = two_layers()
    found = graven.verify(save(model, tmp_path), weights="int4", calibrate=correlated(0, 64, *shape))
    assert found.agrees
    assert 15 < found.distances[0].snr_db < 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "--calibrate needs --quantize or --weights"),
        ({"weights": "int4", "compute": "float16"}, "leave out --compute"),
        ({"weights": "float32"}, "nothing to round"),
        ({"weights": "uint16"}, "cannot store weights in uint16"),
        ({"weights": "int4", "keep_float": ["third"]}, "'third'"),
        ({"weights": "int4", "calibrate": np.ones((64, 4, 150), np.float32)}, "all alike"),
    ],
)
def test_refusals(options, cause, tmp_path):
    model, shape = two_layers()
    with pytest.raises(graven.GravenError, match=cause):
        graven.compile(save(model, tmp_path), **{"calibrate": correlated(0, 64, *shape), **options})


def test_resnet_keeps_its_top_class_in_four_bits():
    path, samples = model_path("resnet_float.tflite"), samples_for("resnet_float")
    builds = {}, {"weights": "int4"}, {"weights": "int4", "calibrate": samples.calibration}
    exact, plain, fitted = (
        top_classes(graven.compile(path, "native", **each), samples.test) for each in builds
    )
    assert np.mean(plain == exact) >= 0.9
    assert np.mean(fitted == exact) >= 0.95
