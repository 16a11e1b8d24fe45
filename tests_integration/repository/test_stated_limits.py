"""docs/limits.md gives the figures that the layers enforce."""

from importlib import import_module
from pathlib import Path

import pytest

ROWS = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8").splitlines()
LIMITS = {
    "axes of a tensor": "graven_graph.errors.MAX_RANK",
    "bytes of a tensor": "graven_graph.errors.MAX_TENSOR_BYTES",
    "bytes of constants": "graven_graph.folding.MAX_FOLDED_BYTES",
    "arithmetic steps": "graven_graph.folding.MAX_FOLDING_WORK",
    "ONNX: bytes": "graven_onnx.limits.MAX_FILE_BYTES",
    "ONNX: nodes": "graven_onnx.limits.MAX_NODES",
    "ONNX: subgraphs": "graven_onnx.limits.MAX_NESTING",
    "ONNX: tensors": "graven_onnx.limits.MAX_UNROLLED",
    "ONNX: elements": "graven_onnx.limits.MAX_KNOWN_ELEMENTS",
    "TFLite: operators": "graven_tflite.limits.MAX_OPERATORS",
    "TFLite: tensors": "graven_tflite.limits.MAX_TENSORS",
    "TFLite: subgraphs": "graven_tflite.limits.MAX_NESTING",
    "TFLite: height": "graven_tflite.limits.MAX_RESIZED_EXTENT",
    "elements of a range": "graven_graph.ops.positions.MAX_POSITIONS",
    "the product of a transposed": "graven_graph.ops.transposed_convolution.MAX_PHASES",
    "the length of a Fourier": "graven_graph.ops.signal.MAX_FOURIER_LENGTH",
    "TFLite: channels": "graven_tflite.limits.MAX_FILTER_BANK_WEIGHTS",
    "containers inside": "graven_node.kinds.MAX_CONTAINER_DEPTH",
    "sizes in": "graven.options.MAX_SIZES",
    "`--threads`": "graven.options.MAX_THREADS",
    "characters of a target": "graven_target.parsing.MAX_TEXT_LENGTH",
    "steps that": "graven.verification.verifier.MAX_STEPS",
    "seconds for one run of built": "graven_toolchain.programs.DEFAULT_TIMEOUT",
    "seconds for one run of a reference": "graven.verification.references.TIMEOUT_SECONDS",
}


@pytest.mark.parametrize("subject", LIMITS)
def test_the_page_states_the_limit(subject):
    module, _, name = LIMITS[subject].rpartition(".")
    (row,) = (row for row in ROWS if row.startswith(f"| {subject}"))
    assert row.endswith(f"| {getattr(import_module(module), name):,.0f} |")
