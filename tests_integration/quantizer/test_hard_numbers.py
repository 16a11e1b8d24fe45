"""Masks, dead branches, outliers and unlike units: the results stay right, and integer where they can."""

import numpy as np
import pytest

from graven_graph.quantizer import Evaluator
from testkit.graphs.compiled import assert_runs_as_evaluated, side_by_side
from testkit.onnx.models import model_of, save
from testkit.quantizing import float_results, float_values, noise, quantized, snr_db, stored, weights

COUNT, LEARNT = 120, 96
RANDOM = np.random.default_rng(0)
TOKENS = noise(1, COUNT, 1, 6, 8)
SEEN = np.arange(6) < RANDOM.integers(2, 7, (COUNT, 1, 1, 1))
ALLOWED = (RANDOM.random((COUNT, 1, 1, 8)) < 0.6) | (np.arange(8) == 0)
UNITS = np.float32([1e5, 1, 0.01, 100, 1, 1, 1e-3, 5])
CONSTANTS = {
    "w": weights(2, 8, 8) / 2,
    "w2": weights(3, 8, 8),
    "nothing": np.zeros((8, 8), np.float32),
    "deadly": np.full(8, -50, np.float32),
    "faint": np.full(8, 1e-6, np.float32),
    "one": np.float32(1),
    "half": np.float32(1.5),
    "low": np.float32(-1e9),
    "lowest": np.finfo(np.float32).min,
    "banned": np.float32([0, 0, -1e9, 0, 0, -1e9, 0, 0]),
    "units": UNITS,
}


def attention(masking):
    scores = "q = MatMul(x, w) t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t)"
    return f"{scores} {masking} z = Add(s, n) p = Softmax(z) o = MatMul(p, x) y = MatMul(o, w2)"


INVERTED_MASK = attention("f = Cast<to=1>(m) i = Sub(one, f) n = Mul(i, lowest)")
CAST = "f = Cast<to=1>(m) c = Sub(f, half) a = MatMul(x, w) p = Mul(a, c) y = MatMul(p, w2)"
INTEGER_CASES = {
    "dead layer": (
        "a = MatMul(x, w) b = Add(a, deadly) r = Relu(b) c = MatMul(r, w2) d = Add(c, x) y = MatMul(d, w)",
        None,
    ),
    "offset of a dead layer": (
        "a = MatMul(x, w) b = Add(a, deadly) r = Relu(b) c = Add(r, one) d = Mul(c, x) y = MatMul(d, w)",
        None,
    ),
    "zero weights": ("a = MatMul(x, w) c = MatMul(a, nothing) d = Add(c, a) y = MatMul(d, w2)", None),
    "layer scale": ("a = MatMul(x, w) c = Mul(a, faint) d = Add(c, x) y = MatMul(d, w2)", None),
    "log softmax": ("a = MatMul(x, w) y = LogSoftmax(a)", None),
    "masking bias": ("a = MatMul(x, w2) z = Add(a, banned) p = Softmax(z) y = MatMul(p, w)", None),
    "int64 mask": (INVERTED_MASK, SEEN.astype(np.int64)),
    "boolean mask": (INVERTED_MASK, SEEN),
    "float mask": (attention("i = Sub(one, m) n = Mul(i, low)"), SEEN.astype(np.float32)),
    "small int16": (CAST, RANDOM.integers(4, size=TOKENS.shape, dtype=np.int16)),
    "whole int32": (CAST, RANDOM.integers(-(2**31), 2**31, TOKENS.shape, np.int32)),
}


def build(folder, body, stacks, scheme="w8a8", **options):
    """The quantised model, and on unseen samples its first output and onnxruntime's."""
    used = {name: each for name, each in CONSTANTS.items() if f" {name})" in body or f"({name}," in body}
    original = model_of(body, {name: stack[0] for name, stack in stacks.items()}, **used)
    learnt = {name: stack[:LEARNT] for name, stack in stacks.items()}
    unseen = {name: stack[LEARNT:] for name, stack in stacks.items()}
    model = quantized(save(original, folder), learnt, scheme, **options)
    (found,) = Evaluator().run(model.graph, list(map(stored, unseen.values(), model.outline.inputs)))
    if known := model.outline.outputs[0].quantization:
        found = (found.astype(np.float64) - known.zero_points[0]) * known.scales[0]
    return model, found, float_results(original, unseen)[0]


@pytest.mark.parametrize(("scheme", "target"), [("w8a8", "cortex-m0plus"), ("w8a16", "native")])
def test_they_take_no_floats(tmp_path, scheme, target):
    graphs, steps = [], []
    for name, (body, second) in INTEGER_CASES.items():
        stacks = {"x": TOKENS} if second is None else {"x": TOKENS, "m": second}
        model, found, expected = build(tmp_path, body, stacks, scheme, io="integer")
        assert not float_values(model.graph), name
        assert snr_db(found, expected) > 22, name
        graphs.append(model.graph)
        steps += map(stored, stacks.values(), model.outline.inputs)
    assert_runs_as_evaluated(side_by_side(graphs), [[each[row] for each in steps] for row in (0, -1)], target)


def test_a_large_pool_of_sixteen_bits_takes_none(tmp_path):
    original = model_of(
        "p = GlobalAveragePool(x) y = Conv(p, k)", {"x": noise(0, 1, 2, 130, 130)}, k=weights(1, 4, 2, 1, 1)
    )
    stack = noise(2, 1, 1, 2, 130, 130) + noise(3, 16, 1, 2, 1, 1)
    model = quantized(save(original, tmp_path), stack, "w8a16", io="integer")
    assert not float_values(model.graph)
    assert model.calibration.outputs[0].snr_db > 40


def test_a_mask_that_the_samples_never_use_still_works(tmp_path):
    mask = np.concatenate([np.ones_like(SEEN[:LEARNT]), SEEN[LEARNT:]]).astype(np.int64)
    model, found, expected = build(tmp_path, INVERTED_MASK, {"x": TOKENS, "m": mask})
    assert snr_db(found, expected) > 22
    assert any("'m' is 1 in all the samples" in layer.reason for layer in model.calibration.layers)


@pytest.mark.parametrize(
    ("masking", "mask"),
    [
        ("y = Where(m, a, low)", ALLOWED),
        ("y = Add(a, m)", np.where(ALLOWED, 0, -1e9).astype(np.float32)),
        ("y = Add(a, banned)", ALLOWED),
    ],
)
def test_scores_survive_beside_masked_ones(tmp_path, masking, mask):
    model, found, expected = build(tmp_path, f"a = MatMul(x, w) {masking}", {"x": TOKENS, "m": mask})
    is_open = expected > -1e6
    assert snr_db(found[is_open], expected[is_open]) > 25
    assert (found[~is_open] < -1e6).all()
    assert 25 < model.calibration.outputs[0].snr_db < 60


@pytest.mark.parametrize("last", ["Tanh(a)", "MatMul(a, w2)"])
def test_outputs_of_unlike_units_all_survive(tmp_path, last):
    _, found, expected = build(tmp_path, f"a = MatMul(x, w) b = {last} y = Mul(b, units)", {"x": TOKENS})
    assert all(snr_db(found[..., column], expected[..., column]) > 20 for column in range(8))


def test_glitches_in_a_few_samples_do_not_ruin_the_others(tmp_path):
    stack = TOKENS.copy()
    stack[[5, 6, 7], 0, 1, 2] = 400
    _, found, expected = build(tmp_path, "a = MatMul(x, w) r = Relu(a) y = MatMul(r, w2)", {"x": stack})
    assert snr_db(found, expected) > 25


def test_labels_are_counted_and_have_no_noise(tmp_path):
    original = model_of("s = MatMul(x, w) y = ArgMax<axis=-1>(s)", {"x": noise(0, 300, 8)}, w=CONSTANTS["w"])
    calibration = quantized(save(original, tmp_path), noise(1, 64, 300, 8)).calibration
    assert calibration.outputs[0].snr_db is None
    assert 0.95 < calibration.outputs[0].top1_agreement < 1
    assert not calibration.warnings


def test_a_float16_file_has_integer_layers(tmp_path):
    stack = TOKENS.astype(np.float16)
    original = model_of("y = MatMul(x, w)", {"x": stack[0]}, w=CONSTANTS["w"].astype(np.float16))
    model = quantized(save(original, tmp_path), stack[:LEARNT])
    assert [(layer.weight_bits, layer.reason) for layer in model.calibration.layers] == [(8, "")]
    (found,) = Evaluator().run(model.graph, [stack[LEARNT:]])
    assert snr_db(found, float_results(original, {"x": stack[LEARNT:]})[0]) > 30
