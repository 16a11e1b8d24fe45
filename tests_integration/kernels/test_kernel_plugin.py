import json
import platform
from importlib.resources import files

import numpy as np
import onnxruntime
import pytest

from testkit.example_plugins import command_line_with
from testkit.public_models import model_path

DEMO = files("graven") / "demo_data"


def test_an_installed_kernel_outranks_the_built_in_ones(tmp_path):
    run, model = command_line_with("vendor_kernel", tmp_path), str(DEMO / "digits.onnx")
    run("compile", model, "--target", "native", "-o", "library")
    layers = json.loads((tmp_path / "library" / "digits.json").read_text())["layers"]
    kernels = [layer["kernel"] for layer in layers if layer["macs"]]
    assert kernels[-1] == "vendor.dense" != kernels[0]

    image = np.load(DEMO / "digits.npz")["images"][0].reshape(1, 1, 8, 8)
    np.save(tmp_path / "image.npy", image)
    run("run", model, "--input", "image.npy", "--output", "result.npz")
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"image": image})
    np.testing.assert_allclose(np.load(tmp_path / "result.npz")["probabilities"], expected, atol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the example's code is for x86-64")
@pytest.mark.parametrize("name", ["kws_int8.tflite", "mnist_cntk.onnx"])
def test_an_installed_machine_gets_the_vector_kernels(name, tmp_path):
    run, model = command_line_with("sse2_machine", tmp_path), str(model_path(name))
    target = "--target", "c -mtriple=x86_64-linux-gnu"
    run("compile", model, *target, "--name", "model", "-o", "library")
    layers = json.loads((tmp_path / "library" / "model.json").read_text())["layers"]
    assert all(layer["kernel"].startswith("outer_product.") for layer in layers if layer["macs"])
    assert ("_mm_madd_epi16" in (tmp_path / "library" / "model.c").read_text()) == ("int8" in name)
    assert run("verify", model, *target)["agrees"]
