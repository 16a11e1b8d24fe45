import json
from importlib.resources import files

import numpy as np
import onnxruntime

from testkit.example_plugins import command_line_with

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
