"""TFLM's signal library as compiled C, against TFLM."""

import numpy as np
import pytest

import graven
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.public_models import model_path
from testkit.tflite.compiled import run_compiled
from testkit.tflite.references import run_tflm
from testkit.tflite.signal_cases import SIGNAL_CASES, clipped_frames, signal_model, unwritten_outputs


@pytest.mark.parametrize("target", ["portable", "x86-64-v3", "cortex-m55"])
def test_every_operator_has_the_bits_of_tflm(target, tmp_path):
    names = SIGNAL_CASES if target == "portable" else ("int16 transforms", "auto_scale", "gain_control")
    model = signal_model(*map(SIGNAL_CASES.get, names), seed=1)
    build = BuildOptions(sanitize=True, optimization="-O0") if target == "portable" else None
    found = run_compiled(model.content, model.steps, tmp_path, target, build=build)
    assert_agree(found, run_tflm(model.content, model.steps), 1e-6)


def test_verify_compares_only_what_tflm_writes(tmp_path):
    model, path = signal_model(unwritten_outputs), tmp_path / "model.tflite"
    path.write_bytes(model.content)
    result = graven.verify(path, "portable", steps=model.steps, rounding="litert")
    assert (result.agrees, result.reference, result.notes) == (True, "tflm", [])
    assert result.outputs[-1].distinct_results == 2  # The stacker's flag.


def test_the_preprocessor_has_the_bits_of_tflm_for_a_fading_tone(tmp_path):
    time, content = np.arange(480 * 12), model_path("tflm_audio_preprocessor_int8.tflite").read_bytes()
    tone = 30000 * np.sin(time * (0.1 + time / 9000)) * np.exp(-time / 700)
    steps = [[frame] for frame in tone.astype(np.int16).reshape(-1, 1, 480)]
    expected = run_tflm(content, steps)
    assert_agree(run_compiled(content, steps, tmp_path, "cortex-m4"), expected)
    assert len({features.tobytes() for (features,) in expected}) > 6


def test_a_frame_that_holds_the_least_sample_is_not_shifted(tmp_path):
    model = signal_model(clipped_frames)
    unshifted = [[frame, np.int32(0)] for (frame,) in model.steps]
    assert_agree(run_compiled(model.content, model.steps, tmp_path, "portable"), unshifted)
    assert all(bits > 0 for _, bits in run_tflm(model.content, model.steps))


def test_verify_finds_tflm_off_where_it_overflows_a_frame(tmp_path):
    model, path = signal_model(clipped_frames), tmp_path / "model.tflite"
    scaled, model.outputs = model.outputs[0], []
    model.add("SignalEnergy", [scaled], [((2,), "uint32")], start_index=0, end_index=2)
    path.write_bytes(model.content)
    result = graven.verify(path, "portable", steps=model.steps)
    assert (result.agrees, result.off) == (True, "reference")
