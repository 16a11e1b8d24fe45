"""`Artifact.load`, `graven bench` and dumps with TFLite models, state and emulators."""

import numpy as np
import pytest

import graven
from testkit.agreement import assert_agree
from testkit.command_line import graven_json
from testkit.public_models import model_path
from testkit.tflite.references import run_tflm, varied_steps


@pytest.mark.parametrize("target", ["portable", "ppc32", "cortex-m4"])
def test_state_carries_from_call_to_call_until_reset(target):
    path = model_path("mnist_lstm_f32.tflite")
    steps = varied_steps(path.read_bytes(), 3, low=0, high=1)
    expected = run_tflm(path.read_bytes(), steps)
    model = graven.compile(path, target).load()
    assert model.is_stateful
    for _ in range(2):
        assert_agree([model.run(step) for step in steps], expected)
        model.reset()


def test_verify_follows_a_stateful_model_over_many_steps():
    result = graven.verify(model_path("keyword_svdf_int8.tflite"), "portable")
    assert result.agrees
    assert result.steps > 20
    assert result.notes == ["The outputs never changed, so the inner tensors were compared too."]


def test_inspect_gives_a_tflite_files_own_figures():
    found = graven.inspect(model_path("hello_world_int8.tflite"))
    weights, biases = 16 + 16 * 16 + 16, 16 + 16 + 1
    assert (found.macs, found.parameter_bytes) == (weights, weights + 4 * biases)
    assert found.inputs[0]["quantization"]["zero_points"] == [-128]


def test_real_values_for_a_quantised_input_are_refused_with_the_formula():
    model = graven.compile(model_path("hello_world_int8.tflite")).load()
    with pytest.raises(graven.GravenError, match=r"np.round\(x / 0.02448\d+\) \+ -128"):
        model(np.float32([[1]]))


def test_a_dumped_graph_keeps_names_scales_and_results(tmp_path):
    path = model_path("micro_speech_int8.tflite")
    original = graven.compile(path, dump_ir="choose_layouts")
    (dump,) = original.save(tmp_path).glob("ir/*.json")
    again = graven.compile(dump)
    assert (again.inputs, again.outputs) == (original.inputs, original.outputs)
    steps = varied_steps(path.read_bytes(), 5)
    assert_agree(again.run_steps(steps), run_tflm(path.read_bytes(), steps))


def test_bench_on_a_board_adds_up(tmp_path):
    path = model_path("micro_speech_int8.tflite")
    costs = graven_json("bench", path, "--target", "cortex-m4", "--report", tmp_path / "report.html")
    assert [(layer["name"], layer["macs"]) for layer in costs["layers"]] == [
        ("Relu", 25 * 20 * 8 * 10 * 8),
        ("add_1", 4000 * 4),
        ("labels_softmax", 0),
    ]
    assert sum(layer["instructions"] for layer in costs["layers"]) == pytest.approx(
        costs["instructions"], 0.02
    )
    assert costs["estimated_cycles"] > costs["instructions"] > costs["macs"] / 2
    assert costs["flash_bytes"] > costs["parameter_bytes"] > 16000
    assert costs["stack_bytes"] > 0
    assert costs["ram_bytes"] == costs["workspace_bytes"] + 1960 + 4 + costs["stack_bytes"]
    assert f"{costs['instructions']:,}" in (tmp_path / "report.html").read_text()
