"""Suppression and lengths that depend on the data, as compiled C."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import graven
from graven_tflite import import_model
from graven_toolchain import BuildOptions
from testkit.agreement import assert_close
from testkit.counted_outputs import cut_to_counts
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.onnx.bounded_cases import bounded_model, bounded_steps
from testkit.onnx.models import parse, save, session_of
from testkit.tflite.builder import Builder
from testkit.tflite.compiled import compile_tflite, outputs_of
from testkit.tflite.detectors import DETECTORS, OF_MEDIAPIPE, litert_outputs, post_process, tied_steps

EXPORTS = Path(__file__).parent / "detectors"
TARGETS = ["portable", "native", "i686", "ppc32", "cortex-m4", "cortex-m55"]


def some_of(*usual):
    return TARGETS if os.environ.get("GRAVEN_EXHAUSTIVE") else usual


def build_for(target):
    return BuildOptions(sanitize=True, optimization="-O0") if target == "portable" else None


@pytest.mark.parametrize("target", some_of("portable", "ppc32", "cortex-m4"))
def test_tflite_s_operators_agree_with_litert(target, tmp_path):
    models, steps, expected = [], [], []
    for number, (name, build) in enumerate((DETECTORS | OF_MEDIAPIPE).items()):
        builder, path = Builder(), tmp_path / f"{number}.tflite"
        path.write_bytes(content := builder.finish(*build(builder)))
        models.append(import_model(path))
        steps.append(tied_steps(content, 8))
        expected.append(
            [litert_outputs(content, each, with_xnnpack=name in OF_MEDIAPIPE) for each in steps[-1]]
        )
    harness = harness_for(side_by_side([each.graph for each in models]), target, build=build_for(target))
    joined = [[array for inputs in step for array in inputs] for step in zip(*steps, strict=True)]
    for outputs, wanted in zip(
        map(iter, outputs_of(harness, joined)), zip(*expected, strict=True), strict=True
    ):
        for model, theirs in zip(models, wanted, strict=True):
            ports = model.outline.outputs
            assert_close(cut_to_counts(ports, [next(outputs) for _ in ports]), theirs, 1e-5)


def assert_agrees_with_onnxruntime(path, steps, target):
    """Gives the lengths of the first output."""
    artifact, session = graven.compile(path, target), session_of(onnx.load(path))
    results = outputs_of(artifact.harness(build_for(target)), [list(step.values()) for step in steps])
    found = [cut_to_counts(artifact.outputs, outputs) for outputs in results]
    for step, outputs in zip(steps, found, strict=True):
        for port, ours, theirs in zip(artifact.outputs, outputs, session.run(None, step), strict=False):
            assert_close([ours], [theirs], label=port.name)
    return [np.count_nonzero(outputs[0]) for outputs in found]


@pytest.mark.parametrize("target", some_of("portable"))
def test_onnx_s_rules_agree_with_onnxruntime(target, tmp_path):
    assert_agrees_with_onnxruntime(save(bounded_model(), tmp_path), bounded_steps(), target)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        (name, target)
        for name, usual in {
            "grid": "cortex-m4",
            "padded_grid": "ppc32",
            "ssd": "i686",
            "faster_rcnn": "native",
        }.items()
        for target in some_of(usual)
    ],
)
def test_pytorch_s_exports_compile_whole(name, target):
    random = np.random.default_rng(0)
    steps = [
        {"image": np.float32(random.normal(0, size, (1, 3, 32, 32)))} for size in (0.02, 0.2, 0.4, 0.7, 1, 1)
    ]
    assert len(set(assert_agrees_with_onnxruntime(EXPORTS / f"{name}.onnx", steps, target))) > 1


def instructions(artifact, *inputs):
    return artifact.harness().measure(list(inputs)).instructions


def test_time_follows_the_candidates_and_other_boxes_are_not_decoded(tmp_path):
    anchors, builder = 2000, Builder()
    content = builder.finish(
        *post_process(builder, classes=1, background=0, anchors=anchors, max_detections=8)
    )
    artifact, encodings = compile_tflite(content, tmp_path, "cortex-m4"), np.ones((1, anchors, 6), np.float32)
    none, few, every = (
        instructions(artifact, encodings, np.float32(np.arange(anchors) < count).reshape(1, -1, 1) * 3)
        for count in (0, 20, anchors)
    )
    # Decoding a box takes two exponentials, and so over 100 instructions.
    assert none < few < 25 * anchors and every < 1500 * anchors
    assert artifact.manifest["workspace_bytes"] < 7 * anchors


def test_an_onnx_head_decodes_only_its_candidates(tmp_path):
    anchors = 2000
    graph = f"""(float[1, {anchors}, 4] raw, float[1, 1, {anchors}] scores) => (found) {{
        shifts, growth = Split<axis=2, num_outputs=2>(raw)
        sizes = Exp(growth)
        near = Sub(shifts, sizes) far = Add(shifts, sizes)
        boxes = Concat<axis=2>(near, far)
        kept = NonMaxSuppression(boxes, scores, most, half, half)
        which = Gather<axis=1>(kept, last)
        found = Gather<axis=1>(boxes, which) }}"""
    artifact = graven.compile(
        save(parse(graph, most=[10], half=np.float32(0.5), last=2), tmp_path), "cortex-m4"
    )
    scores = np.float32(np.arange(anchors) < 20).reshape(1, 1, -1)
    assert instructions(artifact, np.ones((1, anchors, 4), np.float32), scores) < 25 * anchors
