"""The public float classifiers keep their answers on samples that they were not calibrated on."""

import shutil
import subprocess
import wave

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graven
from bench.quantizer import CASES, on_this_machine
from graven.costs.benchmark import measured_costs
from testkit.labelled_samples import samples_for, top_classes
from testkit.marks import slow
from testkit.prerequisites import require_program
from testkit.public_models import model_path
from testkit.quantizing import snr_db


@pytest.mark.parametrize(
    "case", [slow(each, when=each.scheme != "w8a8", id=f"{each.model}-{each.scheme}") for each in CASES]
)
def test_a_classifier_keeps_its_answers_within_its_costs(case):
    request, test = case.request(), samples_for(case.model).test
    model = request.read()
    expected = top_classes(graven.compile(case.path, "native"), test)
    assert np.mean(top_classes(on_this_machine(request, model), test) == expected) >= case.least_agreement
    assert not any(layer.reason for layer in model.calibration.layers if case.scheme != "auto")
    if case.most:
        costs = measured_costs(model, request.compile(model), [test[0]], cycles=False)
        assert not {name for name, most in case.most.items() if getattr(costs, name) > most}


def speech(sentences, folder):
    """At 16 kHz, with pauses, several loudnesses and some noise."""
    require_program("espeak-ng")
    random, parts = np.random.default_rng(len(sentences)), []
    for sentence in sentences:
        subprocess.run([shutil.which("espeak-ng"), "-w", folder / "said.wav", sentence], check=True)
        with wave.open(str(folder / "said.wav")) as said:
            rate, pcm = said.getframerate(), np.frombuffer(said.readframes(said.getnframes()), "<i2")
        resampled = np.interp(np.arange(0, len(pcm), rate / 16000), np.arange(len(pcm)), pcm / 32768)
        parts += [np.zeros(8000), resampled * random.uniform(0.3, 0.9)]
    signal = np.concatenate(parts)
    return signal + random.normal(0, 0.003, len(signal))


LEARNT = (
    "The quick brown fox jumps.",
    "Turn off the kitchen light.",
    "What time is it now?",
    "Six, seven, eight.",
)
UNSEEN = ("Please open the garage door.",)
SPEECH_MODELS = {
    "dtln1_lstm.onnx": (
        {"state": "tf_op_layer_stack_2=input_3"},
        lambda signal: np.abs(np.fft.rfft(sliding_window_view(signal, 512)[::256]))[:, None],
    ),
    "silero_vad_16k.onnx": (
        {"shape": ["input=1,576", "state=2,1,128"], "bind": "sr=16000", "state": "stateN=state"},
        lambda signal: sliding_window_view(signal, 576)[::512],
    ),
}


@pytest.mark.parametrize("file", SPEECH_MODELS)
def test_a_model_with_state_calibrates_on_a_sequence_of_speech(file, tmp_path):
    options, frames_of = SPEECH_MODELS[file]
    learnt, unseen = (frames_of(speech(each, tmp_path)).astype(np.float32) for each in (LEARNT, UNSEEN))
    exact = graven.compile(model_path(file), "native", **options)
    integer = graven.compile(model_path(file), "native", quantize="w8a8", calibrate=learnt, **options)
    found, expected = (np.array(each.run_steps([[frame] for frame in unseen])) for each in (integer, exact))
    assert snr_db(found, expected) > 20
    assert integer.manifest["state_bytes"] <= exact.manifest["state_bytes"] / 2
    assert not any(layer["computes_floats"] for layer in integer.manifest["layers"] if layer["macs"] > 70_000)
