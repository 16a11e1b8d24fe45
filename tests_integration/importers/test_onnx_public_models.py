"""Each public ONNX model through compiled C, on every host, with inner tensors checked beside the outputs."""

from functools import cache

import numpy as np
import onnx
import pytest

import graven
from graven.options import import_options
from graven_onnx import import_model
from graven_toolchain import BuildOptions
from testkit.agreement import assert_close, assert_within_steps
from testkit.marks import slow
from testkit.onnx.models import quantization_step, session_of
from testkit.public_models import public_models

MODELS = [model for model in public_models() if model.file.endswith(".onnx")]
STEPS = 6
INNER_TENSORS = 5
LARGEST_INPUT = {"kws_qdq.onnx": 24}
"""The range on which the model was calibrated, where that is not 1."""
SIGMOID_ERROR = 2.0**-22
"""onnxruntime's sigmoid is off by this much, however small its result."""


def options_of(model):
    options = {}
    for flag, value in zip(model.options[::2], model.options[1::2], strict=True):
        options.setdefault(flag.removeprefix("--"), []).append(value)
    return options


@cache
def reference_run(model):
    """The tensors to compare, and each step's inputs and expected values. An output feeds a state input."""
    options = import_options(options_of(model))
    imported, proto = import_model(model.path, options), onnx.load(model.path)
    own = [port.name for port in imported.outline.outputs]
    is_quantized = any(node.op_type == "QuantizeLinear" for node in proto.graph.node)
    written = [
        s.outputs[0] for s in imported.outline.steps if not is_quantized or s.operator == "DequantizeLinear"
    ]
    inner = [
        name
        for name in written
        if name not in own and not (value := imported.tensors[name]).is_constant and value.dtype.is_float
    ]
    # The last ones hold the logits.
    names = own + list(dict.fromkeys([*inner[:: -(-len(inner) // INNER_TENSORS)], *inner[-2:]]))
    session, random = session_of(proto, names), np.random.default_rng(0)
    steps, previous = [], []
    for step in range(STEPS):
        feed = {}
        for position, port in enumerate(imported.outline.inputs):
            if position and position < len(previous[: len(own)]) and previous[position].shape == port.shape:
                feed[port.name] = previous[position]
            else:
                density = random.random(port.shape) < (step + 1) / STEPS
                feed[port.name] = np.float32(
                    random.random(port.shape) * density * LARGEST_INPUT.get(model.file, 1)
                )
        previous = session.run(None, feed | dict(options.bindings))
        steps.append((list(feed.values()), previous))
    return names, len(own), steps, {name: quantization_step(proto, name) for name in names if is_quantized}


@pytest.mark.parametrize("model", [slow(each, when="yunet" in each.file, id=each.file) for each in MODELS])
@pytest.mark.parametrize(
    ("target", "sanitize", "with_inner"),
    [("native", False, False), ("portable", True, True), ("i686", False, True), ("ppc32", False, True)],
)
def test_a_public_model_agrees_with_onnxruntime(model, target, sanitize, with_inner):
    names, own, steps, step_sizes = reference_run(model)
    count = len(names) if with_inner else own
    artifact = graven.compile(model.path, target, outputs=names[:count], **options_of(model))
    results = artifact.harness(BuildOptions(sanitize=sanitize)).run([inputs for inputs, _ in steps])
    nodes = onnx.load(model.path).graph.node
    sigmoids = {node.output[0] for node in nodes if node.op_type == "Sigmoid"}
    for result, (_, expected) in zip(results, steps, strict=True):
        assert result.status == 0
        for name, got, want in zip(names, result.outputs, expected, strict=False):
            if name in step_sizes:
                # A half that rounds the other way grows in the layers after it.
                assert_within_steps(got, want, step_sizes[name], 1 if name in names[:own] else 2, name)
                continue
            share = SIGMOID_ERROR / max(want.max(), SIGMOID_ERROR) if name in sigmoids else 0
            assert_close([got], [want], 1e-4 + share, name)
