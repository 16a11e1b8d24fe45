"""Shared by the tests of this folder, each of which rules out a kind of fault that other tools' users met.

With GRAVEN_EXHAUSTIVE set, as `nox -s pitfalls` does, they run on every tag and every mix of options.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import graven
from graven_target import Target, list_tags
from graven_toolchain import BuildOptions, only_generates_code
from testkit.agreement import assert_agree
from testkit.onnx.models import parse, session_of
from testkit.tflite.builder import Builder
from testkit.tflite.references import RUNTIMES, varied_steps

EXHAUSTIVE = bool(os.environ.get("GRAVEN_EXHAUSTIVE"))
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


def _tags_with_code_of_their_own():
    """The first of those that differ only in their flags."""
    by_features = {}
    for target in map(Target.parse, list_tags()):
        if not only_generates_code(target):
            by_features.setdefault(replace(target.features, cflags=()), target.name)
    return tuple(by_features.values())


TAGS = _tags_with_code_of_their_own()


def on(*targets):
    """Runs a test on the targets where its kind of fault could hide."""
    return pytest.mark.parametrize("target", TAGS if EXHAUSTIVE else targets)


on_every_kernel_family = on("portable", "native", "cortex-m0plus", "cortex-m4", "cortex-m55")


def onnx_model(text: str, opset: int = 13, **initializers) -> onnx.ModelProto:
    """By default at the opset that most exported models have."""
    return parse(text, opset, **initializers)


def network(dtype: str = "int8") -> bytes:
    """A small image model with a layer for each tuned kernel, a residual sum and odd channel counts."""
    builder = Builder(seed=7)
    first = builder.conv(builder.input((1, 12, 7, 3), dtype), 9, 3, activation="RELU")
    block = builder.binary("ADD", first, builder.conv(builder.depthwise(first), 9))
    pooled = builder.reshape(builder.pool("AVERAGE_POOL_2D", block, 3, 3), (1, 72))
    return builder.finish(builder.dense(pooled, 5))


def write(model: bytes | onnx.ModelProto, folder: Path) -> Path:
    path = folder / ("net.tflite" if isinstance(model, bytes) else "net.onnx")
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def compiled(model: bytes | onnx.ModelProto, target: str = "portable", **options) -> graven.Artifact:
    with tempfile.TemporaryDirectory() as folder:
        return graven.compile(write(model, Path(folder)), target, **options)


def harness(artifact: graven.Artifact):
    """With guard bytes around every buffer, or for `portable`, as strict C99 under the sanitizers."""
    if artifact.target.name == "portable":
        return artifact.harness(
            BuildOptions(
                optimization="-O1", flags=("-std=c99", "-Wcast-align=strict", *STRICT), sanitize=True
            )
        )
    return artifact.harness()


def outputs(artifact: graven.Artifact, steps, **conditions):
    results = harness(artifact).run(steps, **conditions)
    assert [step.status for step in results] == [0] * len(steps)
    return [step.outputs for step in results]


def reference(model: bytes | onnx.ModelProto, steps, rounding: str = "tflm"):
    if isinstance(model, bytes):
        return RUNTIMES[rounding](model, steps)
    session = session_of(model)
    names = [each.name for each in session.get_inputs()]
    return [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in steps]


def agrees_with_its_runtime(model, target="portable", steps=None, **options):
    """Asserts that, and gives the first step's outputs. A TFLite model needs no steps."""
    steps = steps or varied_steps(model, 5)
    actual = outputs(compiled(model, target, **options), steps, odd_addresses=True)
    assert_agree(actual, reference(model, steps, options.get("rounding", "tflm")))
    return actual[0]


def noise(*shape: int):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")
