"""Layers go by the model's names, and their MACs are those of a whole run."""

import numpy as np
import pytest

import graven
from testkit.command_line import graven_command, write_onnx
from testkit.public_models import model_path
from testkit.tflite.builder import Builder
from testkit.tflite.cases.control import count_to

WEIGHTS = np.ones((4, 4, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("conv = Conv(x, w)  y = Softmax<axis=1>(conv)", ["conv", "y"]),
        ("soft = Softmax<axis=1>(x)  y = Conv(soft, w)", ["soft", "y"]),
        ("conv = Conv(x, w)  soft = Softmax(conv)  y = Conv(soft, w)", ["conv", "soft", "y"]),
    ],
)
def test_a_change_of_layout_does_not_take_a_neighbours_work(body, names, tmp_path):
    path = write_onnx(tmp_path / "net.onnx", f"(float[1,4,3,3] x) => (y) {{ {body} }}", w=WEIGHTS)
    functions = [layer["name"] for layer in graven.compile(path).manifest["layers"]]
    assert functions == sorted(functions, key=names.index)
    # A maximum, exponentials, their sum and a division.
    assert functions.count("soft" if "soft" in names else "y") == 4


def test_an_operator_of_several_functions_is_one_layer():
    layers = graven.inspect(model_path("kws_int8.tflite")).compiled.layers
    assert [layer.operator for layer in layers[-3:]] == ["AVERAGE_POOL_2D", "FULLY_CONNECTED", "SOFTMAX"]


def test_a_recurrent_layer_counts_every_step():
    found = graven.inspect(model_path("mnist_lstm_f32.tflite"))
    steps, gates, width, units, classes = 28, 4, 28, 20, 10
    lstm = steps * gates * units * (width + units)
    assert found.compiled.layers[0].macs == lstm
    assert found.macs == found.compiled.macs == lstm + steps * units * classes


@pytest.mark.parametrize(("count", "trips"), [("five", 5), ('""', 1)])
def test_a_loop_counts_its_trips_or_once_if_only_the_data_ends_it(count, trips, tmp_path):
    graph = f"""(float[1,4] x, bool enter) => (y) {{
        y = Loop({count}, enter, x) <body = step (int64 i, bool c, float[1,4] h) => (again, next) {{
            next = MatMul(h, w)
            most = ReduceMax<keepdims=0>(next)
            again = Less(most, limit)
        }}>
    }}"""
    path = write_onnx(tmp_path / "net.onnx", graph, w=WEIGHTS[..., 0, 0], five=5, limit=np.float32(9))
    found = graven.inspect(path)
    assert found.macs == found.compiled.macs == 16 * trips
    assert (found.operators[0].operator, found.operators[0].macs) == ("MatMul", found.macs)
    assert [layer.operator for layer in found.compiled.layers if layer.macs] == ["MatMul"]


def test_a_while_loop_with_a_counter_counts_every_trip(tmp_path):
    builder = Builder()
    outputs = count_to(builder, 49, [builder.input((1, 4), "float32")], lambda body, _, x: [body.dense(x, 4)])
    (path := tmp_path / "net.tflite").write_bytes(builder.finish(*outputs))
    found = graven.inspect(path)
    assert found.macs == found.compiled.macs == 49 * 16


def test_layers_of_a_tflite_subgraph_have_their_operators(tmp_path):
    builder = Builder()
    x, body = builder.input((1, 4), "float32"), builder.subgraph()
    body.finish(body.dense(body.input((1, 4), "float32"), 3))
    sides = {"then_subgraph_index": body.index, "else_subgraph_index": body.index}
    y = builder.op("IF", builder.input((1,), "bool"), x, out=builder.like(x, (1, 3)), **sides)
    (path := tmp_path / "net.tflite").write_bytes(builder.finish(y))
    found = graven.inspect(path)
    assert [(use.operator, use.macs) for use in found.operators] == [("FULLY_CONNECTED", 12), ("IF", 0)]
    assert [layer.operator for layer in found.compiled.layers] == ["FULLY_CONNECTED"]


def test_every_view_says_why_a_layer_missed_a_faster_kernel(tmp_path):
    path = write_onnx(tmp_path / "net.onnx", "(float[1,4,3,3] x) => (y) { y = Conv(x, w) }", w=WEIGHTS)
    reason, report = "the machine has no floating-point unit", tmp_path / "report.html"
    (layer, *_) = (each for each in graven.inspect(path, "cortex-m3").compiled.layers if each.macs)
    assert layer.missed == {"scalar_tile.convolution": reason}
    for command in "inspect", "bench":
        shown = graven_command(command, path, "--target", "cortex-m3", "--report", report).out
        assert f"Not scalar_tile.convolution, because {reason}:\n  y\n" in shown
        assert reason in report.read_text()
    assert "Not " not in graven_command("inspect", path, "--target", "cortex-m4").out
