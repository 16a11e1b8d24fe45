"""A library that meets `--flash-budget` takes no more flash than that once it is built."""

import pytest

import graven
from bench.flash_allowance import least_budget
from graven_toolchain import BuildOptions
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


def test_clang_does_not_unroll_past_the_budget():
    """Left to itself, it makes the short loops of this model four times as long."""
    path = model_path("resnet_float.tflite")
    budget = least_budget(path, "cortex-m55")
    artifact = graven.compile(path, "cortex-m55", flash_budget=budget)
    assert artifact.harness(BuildOptions(compiler="clang")).footprint().flash_bytes <= budget
