"""IR dumps that the first release wrote load whole, and its graphs still compile to the right values."""

import gzip
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graven
import graven_ir as ir
from graven_codegen import print_c
from graven_node import from_json, to_json
from testkit.agreement import assert_agree
from testkit.pitfall_trials import reference
from testkit.tflite.references import varied_steps

FOLDER = Path(__file__).with_name("dumps_format_1")
MODELS = sorted([*FOLDER.glob("*.tflite"), *FOLDER.glob("*.onnx")])
GRAPHS = [(model, dump) for model in MODELS for dump in sorted(FOLDER.glob(f"{model.stem}.*.json"))]
LOOPS = sorted(FOLDER.glob("*.json.gz"))


def test_no_dump_is_missing():
    assert (len(GRAPHS), len(LOOPS)) == (12, 6)


def steps_and_results(path, inputs):
    """From the model's own runtime. There are several steps, so that state shows."""
    if path.suffix == ".tflite":
        model = path.read_bytes()
        steps = varied_steps(model, 3)
    else:
        model, random = onnx.load(path), np.random.default_rng(0)
        steps = [[random.normal(size=port.shape).astype(np.float32) for port in inputs] for _ in range(3)]
    return steps, reference(model, steps)


@pytest.mark.parametrize(("model", "dump"), GRAPHS, ids=[dump.name for _, dump in GRAPHS])
def test_a_graph_computes_what_its_model_does(model, dump):
    artifact = graven.compile(dump, "native" if dump.name.endswith("import.json") else "portable")
    steps, expected = steps_and_results(model, artifact.inputs)
    tolerance = 5e-3 if "store_weights_in" in dump.name else 1e-4  # Its weights are float16.
    assert_agree([result.outputs for result in artifact.harness().run(steps)], expected, tolerance)


@pytest.mark.parametrize("dump", LOOPS, ids=lambda dump: dump.name)
def test_loop_ir_loads_whole_and_prints(dump):
    text = gzip.decompress(dump.read_bytes())
    loaded = from_json(text)
    assert json.loads(to_json(loaded)) == json.loads(text)
    function = loaded["ir"]
    assert f"def {function.name}(" in ir.print_ir(function)
    assert f"int32_t {function.name}(" in print_c(function, dump.name.split(".")[1])
