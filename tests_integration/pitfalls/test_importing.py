"""Faults in reading a model that is valid but unusual."""

import numpy as np
import onnx
import pytest

import graven
from graven.cli import main
from testkit.agreement import assert_agree
from testkit.pitfall_trials import (
    agrees_with_its_runtime,
    compiled,
    noise,
    on,
    on_every_kernel_family,
    onnx_model,
    outputs,
    reference,
    write,
)
from testkit.tflite.builder import Builder


@on_every_kernel_family
def test_unusual_rank_of_a_dense_layer(target):
    builder = Builder()
    shapes = [(1, 3, 5), (5,), (2, 1, 2, 1, 5)]
    layers = [
        builder.dense(builder.input(shape, dtype), 4) for dtype in ("int8", "float32") for shape in shapes
    ]
    x = builder.input((1, 3, 5))
    flattened = builder.op(
        "FULLY_CONNECTED", x, *builder.parameters(x, (4, 5)), out=builder.tensor((3, 4), "int8")
    )
    agrees_with_its_runtime(builder.finish(*layers, flattened), target)


@on("portable", "native", "cortex-m55")
def test_unusual_rank_of_scalars_and_tensors_without_elements(target):
    model = onnx_model(
        """(float[3] x, float s, float[0, 3] none)
        => (int8[3] q, float square, float[0, 2] empty, float[1, 3] joined, float[3] sums, float[3, 3] gram) {
            scale = Constant<value = float {0.01}>()    zero = Constant<value = int8 {-2}>()
            q = QuantizeLinear(x, scale, zero)
            square = Mul(s, s)
            empty = MatMul(none, w)
            row = Unsqueeze(x, first)    joined = Concat<axis = 0>(none, row, none)
            sums = ReduceSum<keepdims = 0>(none, first)
            turned = Transpose(none)    gram = MatMul(turned, none)
        }""",
        w=noise(3, 2),
        first=np.int64([0]),
    )
    agrees_with_its_runtime(model, target, [[noise(3), np.array(1.5, "float32"), noise(0, 3)]])


def test_shape_arithmetic_folds_once_the_batch_is_pinned():
    model = onnx_model(
        """(float[batch, 3, 4] x) => (float[batch, 5] y) {
            shape = Shape(x)    count = Gather(shape, first)
            narrow = Cast<to = 6>(count)    wide = Cast<to = 7>(narrow)
            flat = Concat<axis = 0>(wide, rest)    rows = Reshape(x, flat)
            y = MatMul(rows, w)
        }""",
        first=np.int64([0]),
        rest=np.int64([-1]),
        w=noise(12, 5),
    )
    with pytest.raises(graven.GravenError, match="--dim batch="):
        compiled(model)
    assert len(compiled(model, dim={"batch": 2}).manifest["layers"]) == 1
    agrees_with_its_runtime(model, steps=[[noise(2, 3, 4)]], dim={"batch": 2})


# Before opset 13 Softmax flattens from its axis on, and its default axis is 1.
OPSETS = {
    9: """a = Slice<starts = [1], ends = [99], axes = [3]>(x)
          b = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5>(a)
          c = Squeeze<axes = [0]>(b)    d = Clip<min = -0.5>(c)""",
    11: """a = Slice(x, one, far, three)    b = Pad(a, pads, half)
           c = Squeeze<axes = [0]>(b)    d = Clip(c, least)""",
    13: """a = Slice(x, one, far, three)    b = Pad(a, pads, half)
           c = Squeeze(b, zero)    d = Clip(c, least)""",
}


@pytest.mark.parametrize("opset", OPSETS)
def test_opset_drift_is_followed(opset):
    model = onnx_model(
        f"""(float[1, 2, 3, 4] x) => (float[2, 4, 5] d, float[2, 4, 5] usual, float[2, 4, 5] along) {{
            {OPSETS[opset]}    usual = Softmax(d)    along = Softmax<axis = 1>(d)
        }}""",
        opset,
        **{name: np.int64([value]) for name, value in {"zero": 0, "one": 1, "three": 3, "far": 99}.items()},
        pads=np.int64([0, 0, 1, 0, 0, 0, 0, 2]),
        half=np.float32(0.5),
        least=np.float32(-0.5),
    )
    agrees_with_its_runtime(model, steps=[[noise(1, 2, 3, 4)]])


def three_unsupported_onnx():
    model = onnx_model(
        """(float[4] x) => (float[4] y) {
            a = com.example.Mystery(x)    b = Relu(a)    c = com.example.Enigma(b)    y = Bernoulli(c)
        }"""
    )
    model.opset_import.add(domain="com.example", version=1)
    return model, ["Mystery", "Enigma", "Bernoulli"]


def three_unsupported_tflite():
    builder, names = Builder(), ["Mystery", "FlexErf", "LSH_PROJECTION"]
    x = builder.input((4,), "float32")
    for name in names:
        x = builder.op(name, builder.op("RELU", x))
    return builder.finish(x), names


@pytest.mark.parametrize("make", [three_unsupported_onnx, three_unsupported_tflite])
def test_a_refusal_names_more_than_the_first_error(make, tmp_path, capsys):
    model, operators = make()
    assert main(["compile", str(write(model, tmp_path)), "-o", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert [name for name in operators if name not in message] == []


def test_a_slice_start_is_not_assumed_constant_in_tflite():
    builder = Builder()
    x, start = builder.input((6,), "float32"), builder.input((1,), "int32", name="begin")
    model = builder.finish(builder.op("SLICE", x, start, [2], out=(2,)))
    steps = [[noise(6), np.int32([begin])] for begin in (0, 3)]
    try:
        artifact = compiled(model)
    except graven.GravenError as refusal:
        assert "SLICE" in str(refusal) and "begin" in str(refusal)
    else:
        assert_agree(outputs(artifact, steps), reference(model, steps))


def test_a_slice_start_is_not_assumed_constant_in_onnx():
    """Here the start decides the length, so the model is refused until it is bound."""
    model = onnx_model(
        "(float[6] x, int64[1] begin) => (float[?] y) { y = Slice(x, begin, end) }", end=np.int64([5])
    )
    with pytest.raises(graven.GravenError, match=r"(?s)Slice.*--bind begin"):
        compiled(model)
    assert_agree(outputs(compiled(model, bind={"begin": [3]}), [[noise(6)]]), [[noise(6)[3:5]]])


@on("portable", "native", "cortex-m55")
def test_weights_are_not_assumed_constant(target):
    model = onnx_model(
        """(float[1, 2, 4, 4] x, float[3, 2, 3, 3] w, float[3] b, float[2, 5] m) => (float[1, 3, 2, 5] y) {
            convolved = Conv(x, w, b)    y = MatMul(convolved, m)
        }"""
    )
    agrees_with_its_runtime(model, target, [[noise(1, 2, 4, 4), noise(3, 2, 3, 3), noise(3), noise(2, 5)]])


def hybrid_tflite():
    builder = Builder()
    return builder.finish(builder.dense(builder.input((1, 64), "float32"), 64, weights="int8", bias=False))


def half_tflite():
    builder = Builder()
    stored = builder.weights((64, 64), "float16", 64)
    weights = builder.op("DEQUANTIZE", stored, out=builder.tensor(stored.shape, "float32"))
    return builder.finish(builder.op("FULLY_CONNECTED", builder.input((1, 64), "float32"), weights, None))


def widened_onnx(widening, stored):
    text = f"(float[1, 64] x) => (float[1, 64] y) {{ w = {widening}    y = MatMul(x, w) }}"
    return onnx_model(text, stored=stored, scales=np.abs(noise(64)))


MIXED_TYPES = {
    "tflite-int8": (1, hybrid_tflite),
    "tflite-float16": (2, half_tflite),
    "onnx-int8": (1, lambda: widened_onnx("DequantizeLinear(stored, scales)", np.int8(noise(64, 64) * 127))),
    "onnx-float16": (2, lambda: widened_onnx("Cast<to = 1>(stored)", np.float16(noise(64, 64)))),
}


@on("native", "cortex-m4")
@pytest.mark.parametrize("case", MIXED_TYPES)
def test_mixed_types_run_and_keep_their_weights_small(target, case):
    weight_bytes, make = MIXED_TYPES[case]
    model = make()
    artifact, steps = compiled(model, target), [[noise(1, 64)]]
    assert artifact.manifest["parameter_bytes"] < 1.2 * 64 * 64 * weight_bytes
    # For int8 weights LiteRT also rounds the input to 8 bits, so it is only that exact itself.
    tolerance = 2e-2 if case == "tflite-int8" else 1e-4
    assert_agree(outputs(artifact, steps), reference(model, steps, "litert"), tolerance)


@pytest.mark.parametrize("linked", [False, True], ids=["files", "links"])
def test_external_weights_are_found(linked, tmp_path, monkeypatch):
    """From another folder, which holds a decoy. The links are those of a Hugging Face cache."""
    model = onnx_model("(float[1, 8] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=noise(8, 4))
    steps = [[noise(1, 8)]]
    expected = reference(model, steps)
    snapshot, blobs, elsewhere = (tmp_path / name for name in ("snapshots/main", "blobs", "elsewhere"))
    for folder in (snapshot, blobs, elsewhere):
        folder.mkdir(parents=True)
    onnx.save(model, snapshot / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    for number, path in enumerate(sorted(snapshot.iterdir()) if linked else ()):
        path.rename(blobs / str(number))
        path.symlink_to(f"../../blobs/{number}")
    (elsewhere / "net.data").write_bytes(bytes(8 * 4 * 4))
    monkeypatch.chdir(elsewhere)
    assert_agree(outputs(graven.compile("../snapshots/main/net.onnx"), steps), expected)
