"""`--updatable`: however a model is trained and calibrated again, its blob is right on the first firmware."""

import logging
import re

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from testkit.agreement import assert_agree
from testkit.marks import slow
from testkit.onnx.models import model_of, quantization_step, save
from testkit.onnx.retraining import NETWORKS, Training, trained
from testkit.pitfall_trials import EXHAUSTIVE
from testkit.quantizing import float_results, noise, snr_db, weights
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES
from testkit.tflite.references import RUNTIMES, run_tflm, varied_steps
from testkit.tflite.retraining import Numbers, retrained
from testkit.updates import compiled, with_blob_of


def network(b):
    x = b.conv(b.input((1, 12, 10, 3)), 16, 3, activation="RELU6")
    y = b.conv(b.depthwise(x, activation="RELU"), 16, 1, activation="RELU_N1_TO_1")
    total = b.binary("ADD", x, y, "RELU")
    gated = b.binary("MUL", total, b.conv(total, 16, 1), "NONE")
    padded = b.op("PAD", gated, [[0, 0], [1, 1], [1, 1], [0, 0]], out=(1, 14, 12, 16))
    small = b.depthwise(padded, 3, 2, "VALID", activation="RELU6")
    pooled = b.pool("AVERAGE_POOL_2D", small, 2, 1, "SAME", activation="RELU6")
    both = b.conv(b.op("CONCATENATION", pooled, small, out=(1, 6, 5, 32), axis=3), 8, 3, padding="VALID")
    mean = b.op("MEAN", both, [1, 2], out=b.tensor((1, 8), "int8"))
    return b.finish(y, small, both, b.softmax(b.dense(b.dense(mean, 20, "RELU"), 5)))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("cortex-m4", {"optimize": "ram"}),
        *(
            slow(target, {})
            for target in (
                "cortex-m0plus",
                "cortex-m55",
                "riscv32-vector",
                "armv7-neon",
                "aarch64",
                "ppc32",
                "wasm32",
            )
        ),
        slow("native", {"threads": 3}),
        slow("cortex-m4", {"optimize": "size"}),
        slow("cortex-m4", {"flash_budget": "24K"}),
        slow("cortex-m4", {"scope": ["dtcm", "sram"], "pin": {"*": "dtcm"}, "optimize": "ram"}),
        slow("native", {"scope": ["fast", "sram"], "pin": {"*": "fast"}, "threads": 2}),
    ],
)
def test_a_tflite_network(tmp_path, target, options):
    first = network(Builder(1))
    firmware = compiled(tmp_path, first, target, **options)
    for numbers in Numbers if EXHAUSTIVE else (Numbers.DEGENERATE, Numbers.LOWEST):
        model = retrained(first, numbers)
        updated, steps = (
            with_blob_of(firmware, compiled(tmp_path, model, target, **options)),
            varied_steps(model, 5),
        )
        assert_agree(updated.run_steps(steps), run_tflm(model, steps))


@pytest.mark.parametrize(
    "name",
    ["cumsum-int8-tflm", "rsqrt-int16-tflm", "log_near_zero-int16-litert", slow("sequence_lstm-int8-tflm")],
)
def test_tflite_operators_whose_arithmetic_follows_their_scales(tmp_path, name):
    (case,) = (each for each in CASES if str(each) == name)
    first = (b := Builder(1)).finish(*case.add_to(b))
    # TFLM's CUMSUM is right only for a zero point of 0.
    model = retrained(first, Numbers.DEGENERATE if "cumsum" in name else Numbers.ORDINARY, seed=2)
    firmware, other = (compiled(tmp_path, each, "portable", rounding=case.runtime) for each in (first, model))
    steps = varied_steps(model, 3)
    assert_agree(with_blob_of(firmware, other).run_steps(steps), RUNTIMES[case.runtime](model, steps))


@pytest.mark.parametrize("target", ["cortex-m4", "native", slow("cortex-m55"), slow("cortex-m0plus")])
def test_a_dead_channel_beside_one_whose_sums_are_shifted_left(tmp_path, target):
    def layer(last_scale, last_bias, first_scale):
        b = Builder(1)
        x, scales = (
            b.input((1, 6, 5, 4), "int8", 0.02, -3),
            np.float32([first_scale, *[1e-3] * 6, last_scale]),
        )
        taps = b.random.integers(-127, 128, (8, 1, 1, 4))
        taps[0, 0, 0] = 1, 0, 0, 0
        bias = b.constant([*range(7), last_bias], "int32", np.float32(0.02) * scales)
        options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
        out = b.tensor((1, 6, 5, 8), "int8", 0.01, 5)
        return b.finish(b.op("CONV_2D", x, b.constant(taps, "int8", scales), bias, out=out, **options))

    # The converter gives a dead channel the scale at which its bias is 2**30.
    first, model = layer(1e-3, 7, 1e-3), layer(2e-8, 2**30, 0.6)
    updated, steps = (
        with_blob_of(*(compiled(tmp_path, each, target) for each in (first, model))),
        varied_steps(model, 5),
    )
    assert_agree(updated.run_steps(steps), run_tflm(model, steps))


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = ({"x": sample} for sample in samples)

    def get_next(self):
        return next(self._samples, None)


def in_qdq_form(folder, model, samples, **options):
    path = folder / "qdq.onnx"
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(save(model, folder), path, Reader(samples[:16]), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(path)


def assert_within_a_step(updated, model, samples):
    found = [outputs[0] for outputs in updated.run_steps([[sample] for sample in samples])]
    (expected,) = float_results(model, {"x": samples})
    np.testing.assert_allclose(found, expected, rtol=0, atol=1.01 * quantization_step(model, "y"))


@pytest.mark.parametrize(("name", "target"), [("residual", "cortex-m4"), slow("upsampling", "native")])
def test_qdq_models_with_dead_channels(tmp_path, name, target):
    firmware = None
    for training in Training.ORDINARY, Training.UNTOUCHED, Training.DECAYED:
        model, samples = trained(name, training)
        model = in_qdq_form(tmp_path, model, samples, per_channel=True)
        artifact = compiled(tmp_path, model.SerializeToString(), target)
        firmware = firmware or artifact
        if artifact is not firmware:
            assert_within_a_step(with_blob_of(firmware, artifact), model, samples[:8])


def qdq_model(body, shape, **initializers):
    text = f"""q = QuantizeLinear(x, step, zero)  a = DequantizeLinear(q, step, zero)  {body}
        last = QuantizeLinear(real, coarse, zero)  y = DequantizeLinear(last, coarse, zero)"""
    return model_of(text, {"x": np.zeros(shape, np.float32)}, **initializers)


@pytest.mark.parametrize("finer", [0.9, 1])
def test_a_sum_of_two_large_terms_is_not_cut_short(tmp_path, finer):
    body = "b = DequantizeLinear(q, finer, zero)  turned = Transpose(b)  real = Add(a, turned)"
    numbers = {"step": np.float32(1), "coarse": np.float32(2)}
    models = [
        qdq_model(body, (16, 16), **numbers, finer=np.float32(scale), zero=np.int8(zero))
        for scale, zero in ((0.3, 0), (finer, -128))
    ]
    firmware, other = (compiled(tmp_path, each.SerializeToString(), "portable") for each in models)
    every_number = np.arange(256, dtype=np.float32).reshape(1, 16, 16)
    assert_within_a_step(with_blob_of(firmware, other), models[1], every_number)


def test_unsigned_weights_may_have_their_zero_point_at_128(tmp_path):
    numbers = {"step": np.float32(0.02), "coarse": np.float32(0.1), "zero": np.uint8(100)}
    models = [
        qdq_model(
            "b = DequantizeLinear(w, step, middle)  real = MatMul(a, b)",
            (2, 16),
            w=np.random.default_rng(middle).integers(256, size=(16, 8), dtype=np.uint8),
            middle=np.uint8(middle),
            **numbers,
        )
        for middle in (128, 97)
    ]
    firmware, other = (compiled(tmp_path, each.SerializeToString(), "cortex-m4") for each in models)
    assert_within_a_step(with_blob_of(firmware, other), models[1], noise(0, 4, 2, 16))


W8A8, W8A16 = {"quantize": "w8a8"}, {"quantize": "w8a16", "io": "integer"}


def compiled_from_floats(folder, model, samples, options):
    calibration = {"calibrate": samples} if "quantize" in options else {}
    return compiled(folder, model.SerializeToString(), "portable", **options, **calibration)


def real_results(firmware, artifact, samples):
    """Of the artifact's blob on the firmware."""
    (source,), (result,) = artifact.inputs, artifact.outputs
    steps = with_blob_of(firmware, artifact).run_steps([[source.nearest(sample)] for sample in samples])
    return np.stack([result.reals(outputs[0]) for outputs in steps])


@pytest.mark.parametrize(
    ("name", "options", "least_db"),
    [
        ("normalised", W8A8, 20),
        ("residual", W8A8, 20),
        *(slow(name, W8A8, 20) for name in ("upsampling", "attention", "gru", "lstm", "dense")),
        *(slow(name, W8A16, 20) for name in NETWORKS),
        slow("dense", {"quantize": "w4a8"}, 12),
        slow("normalised", {}, 100),
        slow("residual", {"weights": "int4"}, 12),
        slow("dense", {"weights": "float16"}, 50),
        slow("residual", {"compute": "bfloat16"}, 20),
    ],
)
def test_float_models(tmp_path, name, options, least_db):
    firmware = compiled_from_floats(tmp_path, *trained(name, Training.ORDINARY), options)
    for training in Training.LARGE, Training.SMALL, Training.UNTOUCHED, Training.DECAYED:
        model, samples = trained(name, training)
        artifact = compiled_from_floats(tmp_path, model, samples, options)
        assert artifact.manifest["blob"]["layout_hash"] == firmware.manifest["blob"]["layout_hash"], training
        if training in (Training.LARGE, Training.DECAYED):
            (expected,) = float_results(model, {"x": samples})
            assert snr_db(real_results(firmware, artifact, samples), expected) > least_db, training


@pytest.mark.parametrize(("options", "least_db"), [(W8A8, 20), slow({}, 100)])
def test_a_stream_starts_from_the_new_models_response(tmp_path, options, least_db):
    twins = [trained("residual", each) for each in (Training.ORDINARY, Training.LARGE)]
    firmware, other = (
        compiled_from_floats(tmp_path, *each, options | {"stream": ["x:2=4"]}) for each in twins
    )
    model, samples = twins[1]
    hops = samples[:16, ..., :4]
    signal = np.concatenate([np.zeros_like(samples[0]), *hops], -1)
    windows = np.stack([signal[..., start : start + 24] for start in range(4, 68, 4)])
    assert snr_db(real_results(firmware, other, hops), *float_results(model, {"x": windows})) > least_db


def test_the_gain_of_a_channel_that_is_always_zero_does_not_raise_the_others(tmp_path):
    samples, taps = noise(0, 64, 1, 2, 16, scale=3000), weights(1, 8, 2, 3)
    taps[0] = 0
    means, variances = (np.float32([0, *[each] * 7]) for each in (1200, 3e6))
    model = model_of(
        "c = Conv(x, w)  r = Relu(c)  n = BatchNormalization(r, g, b, m, v)  y = Conv<pads=[1,1]>(n, last)",
        {"x": samples[0]},
        w=taps,
        g=np.ones(8, np.float32),
        b=noise(2, 8),
        m=means,
        v=variances,
        last=weights(3, 4, 8, 3),
    )
    artifact = compiled_from_floats(tmp_path, model, samples, W8A8)
    assert snr_db(real_results(artifact, artifact, samples), *float_results(model, {"x": samples})) > 30


def test_delicate_layers_are_named_for_keep_float(tmp_path):
    samples, body = noise(1, 96, 1, 6, 8), "a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, w)"
    samples[5:8, 0, 1, 2] = 400
    model = model_of(body, {"x": samples[0]}, w=weights(2, 8, 8))
    plain = compiled_from_floats(tmp_path, model, samples, W8A8)
    names = re.findall(r"--keep-float (\w+)", plain.manifest["calibration"]["warnings"][0])
    spared = compiled_from_floats(tmp_path, model, samples, W8A8 | {"keep_float": names})
    (expected,) = float_results(model, {"x": samples[8:]})
    before, after = (snr_db(real_results(each, each, samples[8:]), expected) for each in (plain, spared))
    assert before < 15 < 25 < after
