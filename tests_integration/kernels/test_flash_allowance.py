"""A library that meets `--flash-budget` takes no more flash than that once it is built."""

import pytest

import graven
from bench.flash_allowance import least_budget
from testkit.public_models import model_path


@pytest.mark.parametrize(
    ("model", "target", "options", "spare_bytes"),
    [
        ("kws_int8", "cortex-m4", {}, 4000),
        ("mnist_lstm_f32", "cortex-m0plus", {}, 0),
        ("ad_float", "cortex-m3", {"compute": "posit16"}, 0),
    ],
)
def test_real_flash_is_within_a_tight_budget(model, target, options, spare_bytes):
    path = model_path(f"{model}.tflite")
    budget = least_budget(path, target, **options) + spare_bytes
    artifact = graven.compile(path, target, flash_budget=budget, **options)
    assert artifact.manifest["parameter_bytes"] < artifact.harness().footprint().flash_bytes <= budget
