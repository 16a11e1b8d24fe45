"""What users get where a length depends on the data: in C, in Python and from the commands."""

import numpy as np
import pytest

import graven
from testkit.command_line import graven_json, refusal, write_onnx
from testkit.tflite.builder import Builder
from testkit.tflite.detectors import masked_head, pool_and_unpool, post_process, tied_steps

X = np.float32([0, 5, 0, 7, 9])
NMS = "kept = NonMaxSuppression(boxes, scores, most, half, half) which = Gather<axis=1>(kept, last)"
TOP_K = "top, which = TopK(flat, most)"


@pytest.fixture
def model(tmp_path):
    graph = "(float[5] x) => (int64[1, n] places, float[5] negated) { places = NonZero(x) negated = Neg(x) }"
    return write_onnx(tmp_path / "sparse.onnx", graph)


def test_the_c_gives_zeros_and_a_count_and_python_cuts(model):
    artifact = graven.compile(model, "native")
    ports = [
        (each["name"], each["shape"], each["dtype"], each.get("counted_axis"))
        for each in artifact.manifest["outputs"]
    ]
    assert ports == [
        ("places", [1, 5], "int64", 1),
        ("negated", [5], "float32", None),
        ("places_count", [], "int32", None),
    ]
    assert [each.tolist() for each in artifact.run_padded_steps([[X]])[0]] == [
        [[1, 3, 4, 0, 0]],
        (-X).tolist(),
        3,
    ]
    for outputs in artifact.load()(X), artifact.run_steps([[X]])[0]:
        assert [each.tolist() for each in outputs] == [[[1, 3, 4]], (-X).tolist()]


def test_run_cuts_unless_it_stacks(model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "xs.npy", [X, X * 0])
    outputs = graven_json("run", model, "--input", tmp_path / "x.npy")["outputs"]
    assert [(each["name"], each["shape"]) for each in outputs] == [("places", [1, 3]), ("negated", [5])]
    outputs = graven_json("run", model, "--input", tmp_path / "xs.npy", "--stacked")["outputs"]
    assert (outputs[0]["shape"], outputs[2]["values"]) == ([2, 1, 5], [3, 0])


def test_a_run_beyond_max_rows_returns_its_code(model, tmp_path):
    artifact = graven.compile(model, "native", max_rows=2)
    assert artifact.outputs[0].shape == (1, 2)
    assert (
        "#define SPARSE_ERROR_TOO_MANY_ROWS 8" in (artifact.save(tmp_path / "out") / "sparse.h").read_text()
    )
    assert [step.status for step in artifact.harness().run([[X], [X * (X > 5)]])] == [8, 0]
    with pytest.raises(graven.GravenError, match="too many rows; raise --max-rows"):
        artifact.load()(X)
    for bad in "0", "-1", "1.5":
        assert "--max-rows must be a whole number" in refusal("inspect", model, f"--max-rows={bad}")


def test_verify_leaves_out_the_steps_beyond_max_rows(model):
    result = graven.verify(model, steps=[[X], [X * (X > 5)], [X * (X > 7)]], max_rows=2)
    assert (result.agrees, result.steps) == (True, 2)
    assert "1 of 3 steps were left out for exceeding --max-rows." in result.notes
    with pytest.raises(graven.GravenError, match="the inputs need more rows than --max-rows allows"):
        graven.verify(model, steps=[[X]], max_rows=2)


def test_bench_names_max_rows_as_the_cause(model):
    with pytest.raises(graven.GravenError, match="too many rows; raise --max-rows"):
        graven.bench(model, inputs=[X], max_rows=2)


def test_a_dump_keeps_its_counts(model, tmp_path):
    (dump,) = graven.compile(model, dump_ir="import").save(tmp_path / "out").glob("ir/*.json")
    assert graven.compile(dump, "native").load()(X)[0].tolist() == [[1, 3, 4]]


def test_a_quantised_model_keeps_its_counts(tmp_path):
    graph = """(float[5, 2] x, bool[5] wanted) => (float[n, 2] y) {
        all = MatMul(x, w) y = Compress<axis=0>(all, wanted) }"""
    path, random = (
        write_onnx(tmp_path / "m.onnx", graph, w=np.float32([[1, 2], [3, 4]])),
        np.random.default_rng(0),
    )
    x, wanted = np.float32(random.random((64, 5, 2))), random.random((64, 5)) < 0.5
    np.savez(tmp_path / "samples.npz", x=x, wanted=wanted)
    options = {"quantize": "w8a8", "calibrate": tmp_path / "samples.npz"}
    found = graven.compile(path, "native", **options).load()(x[0], wanted[0])
    np.testing.assert_allclose(found, x[0][wanted[0]] @ [[1, 2], [3, 4]], atol=0.05)
    assert graven.verify(path, steps=3, **options).agrees


@pytest.mark.parametrize(
    "selection",
    [
        NMS,
        "high = Greater(flat, half) places = NonZero(high) which = Reshape(places, vector)",
        TOP_K,
    ],
    ids=["nms", "mask", "top_k"],
)
def test_the_quantiser_measures_a_detector_before_its_selection(selection, tmp_path):
    """Of 200 scores some always swap, which moves whole rows."""
    graph = f"""(float[1, 200, 8] x) => (found) {{
        boxes = MatMul(x, to_boxes) logits = MatMul(x, to_scores) chances = Sigmoid(logits)
        scores = Transpose<perm=[0, 2, 1]>(chances) flat = Reshape(chances, vector)
        {selection}
        rows = Gather<axis=1>(boxes, which) found = Tanh(rows) }}"""
    random = np.random.default_rng(0)
    to_boxes, to_scores = (np.float32(random.normal(0, 0.4, (8, columns))) for columns in (4, 1))
    constants = {"most": [50], "half": np.float32([0.5]), "last": 2, "vector": [-1]}
    path = write_onnx(tmp_path / "m.onnx", graph, to_boxes=to_boxes, to_scores=to_scores, **constants)
    samples = np.float32(random.normal(size=(64, 200, 8)))
    calibration = graven.compile(path, quantize="w8a8", calibrate=samples).manifest["calibration"]
    # Rounding a normal distribution to 8 bits leaves about 40 dB, and that happens three times.
    assert all(each["before_selection"] and 30 < each["snr_db"] < 45 for each in calibration["outputs"])
    assert not calibration["warnings"]
    assert [each["input_bits"] for each in calibration["layers"] if each["weight_bits"]] == [8, 8]


def detector(path, lead=0.0, selection=NMS):
    """On `EVEN`, its three boxes lie apart, and the first one's score is `lead` ahead of the second's."""
    graph = f"""(float[1, 3, 5] x) => (found, best) {{
        boxes = MatMul(x, to_boxes) logits = MatMul(x, to_scores) chances = Add(logits, leads)
        scores = Transpose<perm=[0, 2, 1]>(chances) flat = Reshape(chances, vector)
        {selection}
        found = Gather<axis=1>(boxes, which) best = Gather(flat, which) }}"""
    weights = dict(zip(("to_boxes", "to_scores"), np.split(np.eye(5, dtype="f"), [4], 1), strict=True))
    constants = {"most": [3], "half": np.float32([0.5]), "last": 2, "vector": [-1]}
    return write_onnx(path, graph, leads=np.float32([[lead], [0], [0]]), **weights, **constants)


EVEN = np.float32([[[0, 0, 1, 1, 0.8], [2, 2, 3, 3, 0.8], [4, 4, 5, 5, 0.6]]])


@pytest.mark.parametrize("selection", [NMS, TOP_K], ids=["nms", "top_k"])
def test_compare_pairs_detections_that_come_in_another_order(selection, tmp_path):
    first, swapped = (detector(tmp_path / f"{lead}.onnx", lead, selection) for lead in (1e-3, -1e-3))
    _, other = graven.compare_formats(first, EVEN, "portable", other_models=[swapped])
    assert (other.max_error, other.top1_agreement) == (pytest.approx(2e-3, rel=1e-3), 1)


def test_compare_counts_a_detection_that_is_lost(tmp_path):
    first, fewer = (detector(tmp_path / f"{lead}.onnx", lead) for lead in (0.1, -0.5))
    _, other = graven.compare_formats(first, EVEN, "portable", other_models=[fewer])
    # Of 17 numbers, the lost box has two ones and a score, and each of two counts is one less.
    assert (other.max_error, other.mean_error) == (1, pytest.approx((2 + 0.9 + 2) / 17))


def test_verify_pairs_detections_for_the_distance_from_the_runtime(tmp_path):
    """The second box leads by less than a step, so among integers the first comes first."""
    samples = np.float32(EVEN + np.linspace(0, 0.1, 64).reshape(-1, 1, 1))
    path = detector(tmp_path / "m.onnx")
    samples[:, 1, 4] += 1e-5
    options = {"quantize": "w8a8", "calibrate": samples, "steps": [[samples[:1]]]}
    assert graven.verify(path, "portable", tolerance=0.02, **options).agrees


def test_verify_compares_the_lengths_too(model, monkeypatch):
    """The place 0 looks like padding, so only the count shows that it was lost."""
    steps, run = [[X], [X * 0], [np.float32([1, 0, 0, 0, 0])]], graven.Artifact.run_padded_steps

    def losing_a_lone_row(*given, **named):
        return [[*each[:-1], each[-1] * (each[-1] != 1)] for each in run(*given, **named)]

    monkeypatch.setattr(graven.Artifact, "run_padded_steps", losing_a_lone_row)
    result = graven.verify(model, steps=steps, outputs=["places"], reference="onnxruntime")
    assert not result.agrees
    assert [(each.name, each.first_step) for each in result.outputs] == [
        ("places", None),
        ("places_count", 2),
    ]


@pytest.mark.parametrize(
    ("build", "reference", "used"),
    [
        (post_process, "tflm", "tflm"),
        (masked_head, None, "litert"),
        (pool_and_unpool, "litert", "xnnpack"),
    ],
)
def test_verify_takes_the_runtime_that_runs_it_and_ignores_stale_rows(build, reference, used, tmp_path):
    builder, path = Builder(), tmp_path / "model.tflite"
    path.write_bytes(content := builder.finish(*build(builder)))
    result = graven.verify(path, steps=tied_steps(content, 8), reference=reference, layers=used == "xnnpack")
    assert (result.agrees, result.reference, result.second_opinions) == (True, used, [])
