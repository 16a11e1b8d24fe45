"""`--inputs`, and the refusal that says which cut would compile."""

import shlex

import numpy as np
import pytest

import graven
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.public_models import model_path
from testkit.tflite.builder import Builder
from testkit.tflite.cases.control import accumulate, initialized_variable, repeat

W = np.float32(np.arange(9).reshape(3, 3))


def onnx_model(tmp_path, body, inputs="float[1, 3] x", declared="<float[1, 3] h>"):
    return write_onnx(tmp_path / "m.onnx", f"({inputs}) => (float[1, 3] y) {declared} {{ {body} }}", w=W)


def advised(path):
    """The options at the end of the refusal."""
    advice = refusal("compile", path, "-o", path.parent / "out").splitlines()[-1]
    assert advice == graven.inspect(path).advice
    return shlex.split(advice.removeprefix("The rest compiles with"))


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("h = com.example.Decode(x) m = MatMul(h, w) y = Relu(m)", "--inputs h"),
        (
            "m = MatMul(x, w) r = Relu(m) s = Shape(m) y = com.example.Draw(r, s, m)",
            "--outputs m --outputs r",
        ),
        ("h = com.example.Decode(x) m = MatMul(h, w) y = com.example.Draw(m)", "--inputs h --outputs m"),
        ("n = Neg(x) a = Abs(n) h = com.example.Middle(a) y = MatMul(h, w)", "--inputs h"),
    ],
)
def test_the_refusal_gives_a_cut_that_compiles(body, options, tmp_path):
    path = onnx_model(tmp_path, body)
    assert advised(path) == options.split()
    assert graven_command("compile", path, "-o", tmp_path / "out", *options.split()).status == 0


def test_no_cut_is_advised_where_nothing_would_be_left(tmp_path):
    assert graven.inspect(onnx_model(tmp_path, "y = com.example.All(x)", declared="")).advice is None


def test_an_input_that_is_still_needed_follows_those_named(tmp_path):
    body = "h = com.example.Decode(x) m = MatMul(h, w) y = Add(m, skip)"
    path = onnx_model(tmp_path, body, "float[1, 3] skip, uint8[9] x")
    loaded = graven.compile(path, "native", inputs="h").load()
    assert [port.name for port in loaded.inputs] == ["h", "skip"]
    assert loaded([[1, 0, 0]], [[5, 5, 5]]).tolist() == [[5, 6, 7]]
    assert graven.verify(path, inputs=["h"], bind={"h": 2}, layers=True, steps=2).agrees
    assert graven.bench(path, "cortex-m4", inputs=["h", W[:1], W[:1]], cycles=False).macs == 9


def test_a_start_takes_its_shape_from_the_head_or_from_the_user(tmp_path):
    path = onnx_model(tmp_path, "h = Neg(x) y = MatMul(h, w)", "float[batch, 3] x", "")
    for options in ["--dim", "batch=2"], ["--shape", "x=2,3"], ["--shape", "h=2,3"]:
        assert graven_json("inspect", path, "--inputs", "h", *options)["inputs"][0]["shape"] == [2, 3]
    assert "has no tensor 'H'" in refusal("inspect", path, "--inputs", "H")
    path = onnx_model(tmp_path, "h = com.example.Decode(x) y = MatMul(h, w)", declared="")
    assert (
        graven.inspect(path).advice == "The rest compiles, once its inputs have fixed shapes, with --inputs h"
    )
    assert graven.compile(path, inputs="h", shape={"h": (1, 3)}).outputs[0].shape == (1, 3)


def test_a_tflite_model_is_cut_on_both_sides_and_loses_the_state_that_it_no_longer_reads(tmp_path):
    b, path = Builder(), tmp_path / "m.tflite"
    x = b.input((1, 4), "float32")
    features = b.op("Frontend", accumulate(b, initialized_variable(b, x), x), out=b.like(x, name="it's"))
    scores = b.op("TANH", b.dense(features, 4), out=b.like(x, name="scores"))
    path.write_bytes(b.finish(repeat(b, [scores], lambda s, y: [s.op("Track", y)])[1]))
    options = advised(path)
    assert options == ["--inputs", "it's", "--outputs", "scores"]
    found = graven_json("inspect", path, *options)
    assert ([each["name"] for each in found["inputs"]], found["state_bytes"]) == (["it's"], 0)
    assert graven_json("verify", path, *options, "--steps", 2)["agrees"]


def test_the_halves_of_a_quantised_model_give_the_bits_of_the_whole():
    path, x = model_path("hello_world_int8.tflite"), np.int8([[40]])
    middle = graven.compile(path).manifest["layers"][0]["name"]
    head, tail = (graven.compile(path, "native", **{end: [middle]}).load() for end in ("outputs", "inputs"))
    assert tail.inputs[0].quantization == head.outputs[0].quantization
    assert tail(head(x)) == graven.compile(path, "native").load()(x)
    assert graven.verify(path, inputs=[middle], steps=2, reference="tflm").agrees
    assert graven.compile(path, inputs=[middle], shape={head.inputs[0].name: (3, 1)}).inputs[0].shape == (
        3,
        16,
    )


def test_a_cut_that_still_reads_an_input_with_a_symbolic_dimension(tmp_path):
    graph = "(float[n, 3] x) => (float[n, 3] y) { h = Relu(x) y = Add(h, x) }"
    path = write_onnx(tmp_path / "net.onnx", graph)
    assert graven.verify(path, inputs=["h"], dim={"n": 2}, steps=2).agrees
    assert "--dim names 'm'" in refusal("inspect", path, "--inputs", "x", "--dim", "n=2", "--dim", "m=2")


def test_the_shape_of_a_named_input_still_fixes_the_dimensions_of_others(tmp_path):
    graph = "(float[n, t] x, float[n, 1] b) => (float[n, t] y) { y = Add(x, b) }"
    path = write_onnx(tmp_path / "net.onnx", graph)
    assert graven.verify(path, inputs=["x"], shape={"x": (2, 3)}, steps=2).agrees
    assert "it has 'n', 't'" in refusal("inspect", path, "--inputs", "x", "--dim", "t=3", "--dim", "m=2")
