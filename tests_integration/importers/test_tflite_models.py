"""The public TFLite models as compiled C, against their runtimes, over a sequence of varied inputs."""

from functools import cache

import numpy as np
import pytest

import graven
from graven_tflite import import_model
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.marks import slow
from testkit.public_models import model_path, public_models
from testkit.tflite.compiled import run_compiled
from testkit.tflite.references import RUNTIMES, is_hybrid, varied_steps, with_inner_outputs

MODELS = [model for model in public_models() if model.reference in RUNTIMES]
# Their hundreds of layers take long to build, so they are built once.
LARGE = [model for model in MODELS if model.file.startswith(("gtcrn", "face_full_range"))]
SMALL = [model for model in MODELS if model not in LARGE]
# These are slow to emulate or to sanitize.
HEAVY = [model for model in SMALL if model.file.startswith(("vww", "person", "blazeface", "resnet", "ad_"))]
SANITIZED = BuildOptions(sanitize=True, optimization="-O1")


@cache
def reference(model, inner_tensors):
    """The file with that many inner tensors among its outputs, inputs for it, and the runtime's results."""
    content = with_inner_outputs(model.path.read_bytes(), inner_tensors)
    # Only a model with a memory needs a long sequence.
    count = 40 if import_model(model.path).graph.states else 4
    steps = varied_steps(content, count, low=0, high=1)
    return content, steps, RUNTIMES[model.reference](content, steps)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        slow(
            model,
            target,
            when=target == "i686" or (target == "ppc32" and model in HEAVY),
            id=f"{target}-{model.file}",
        )
        for target in ("native", "i686", "ppc32")
        for model in SMALL
    ],
)
def test_outputs_and_logits(model, target, tmp_path):
    content, steps, expected = reference(model, 1)
    if target == "ppc32" and len(steps) < 10:  # Emulated floats are slow.
        steps, expected = steps[:2], expected[:2]
    assert_agree(
        run_compiled(content, steps, tmp_path, target, rounding=model.reference),
        expected,
        0.05 if is_hybrid(content) else 1e-4,
    )


@pytest.mark.parametrize("model", [slow(each, when=each in HEAVY, id=each.file) for each in SMALL])
def test_inner_tensors_under_sanitizers(model, tmp_path):
    content, steps, expected = reference(model, 8)
    actual = run_compiled(content, steps, tmp_path, build=SANITIZED, rounding=model.reference)
    assert_agree(actual, expected, 0.05 if is_hybrid(content) else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", LARGE, ids=lambda model: model.file)
def test_inner_tensors_of_large_models(model, tmp_path):
    content, steps, expected = reference(model, 8)
    assert_agree(run_compiled(content, steps, tmp_path, "native", rounding=model.reference), expected)


def test_a_mediapipe_model_agrees_with_xnnpack():
    """On noise between 0 and 1 it sees nobody, and gives only zeros. Far larger noise is ill-conditioned."""
    random = np.random.default_rng(0)
    steps = [[np.float32(random.uniform(-1, 1, (1, 256, 256, 3)))] for _ in range(2)]
    result = graven.verify(model_path("selfie_segmentation_f16.tflite"), steps=steps)
    assert (result.agrees, result.reference, result.second_opinions) == (True, "xnnpack", [])
    assert result.outputs[0].distinct_results == 2
