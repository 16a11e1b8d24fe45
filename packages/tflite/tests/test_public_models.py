"""The public models, evaluated, with every tensor that they compute."""

import pytest

from graven_graph import Constant
from graven_tflite import import_model
from testkit.agreement import assert_agree
from testkit.public_models import model_path, public_models
from testkit.tflite.references import RUNTIMES, is_hybrid, varied_steps, with_inner_outputs

MODELS = [model for model in public_models() if model.reference in RUNTIMES]
# LiteRT refuses the axis that the first gives its biases, crashes on the second's 8-bit SVDF state, and lacks
# the third's operators.
TFLM_ONLY = ("person_detect_int8.tflite", "keyword_svdf_int8.tflite", "tflm_audio_preprocessor_int8.tflite")
RUNS = [(model, model.reference) for model in MODELS] + [
    (model, "litert") for model in MODELS if model.reference == "tflm" and model.file not in TFLM_ONLY
]


@pytest.mark.parametrize(("model", "runtime"), RUNS, ids=lambda part: getattr(part, "file", part))
def test_every_tensor_agrees(model, runtime, evaluate):
    content = with_inner_outputs(model.path.read_bytes(), 1000)
    steps = varied_steps(content, 3, low=0, high=1)
    actual = evaluate(content, steps, rounding=runtime)
    assert_agree(actual, RUNTIMES[runtime](content, steps), 0.05 if is_hybrid(content) else 1e-4)


def stored_constants(path):
    return [value for value in import_model(path).graph.values() if isinstance(value, Constant)]


@pytest.mark.parametrize("file", ["kws_hybrid.tflite", "blazeface_f16.tflite"])
def test_narrow_weights_stay_narrow(file):
    path = model_path(file)
    assert sum(constant.type.bytes for constant in stored_constants(path)) < path.stat().st_size


def test_weights_are_views_of_the_file():
    largest = max(stored_constants(model_path("ad_float.tflite")), key=lambda constant: constant.size)
    assert not largest.data.flags.owndata
    assert not largest.data.flags.writeable
    assert largest.name.endswith("MatMul")
