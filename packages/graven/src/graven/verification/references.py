"""Which runtime's results count as right for a model, how closely, and how to get them."""

from __future__ import annotations

import logging
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from graven.errors import VerificationError
from graven.files.models import Format
from graven.reference_runtimes.job import Job
from graven.running.ports import Array
from graven_graph import Constant, Conv, ImportOptions, MatMul, Model, Value, topological_order
from graven_node import post_order
from graven_toolchain import MissingTool

_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 600
_QUANTISING_ONNX_OPERATOR = re.compile(r"QuantizeL|DynamicQuantize|\bQ(Linear|Gemm|Attention)")


@dataclass(frozen=True)
class Reference:
    name: str
    title: str
    format: Format
    module: str
    distribution: str
    runner: str
    """Its function in `graven.reference_runtimes`."""

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    def missing(self) -> MissingTool:
        return MissingTool(self.title, f"install it with: pip install {self.distribution}")

    def run(self, path: Path, options: ImportOptions, steps: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The outputs of each step."""
        if not self.is_installed:
            raise self.missing()
        _log.info("running %s", self.title)
        with tempfile.TemporaryDirectory(prefix="graven-") as name:
            folder = Path(name)
            (folder / "job").write_bytes(pickle.dumps(Job(path, options, steps)))
            program = [sys.executable, "-P", "-m", "graven.reference_runtimes"]
            if cause := _failure([*program, self.runner, name]):
                raise VerificationError(f"{self.title} cannot run {path.name}: {cause}")
            results: list[list[Array]] = pickle.loads((folder / "results").read_bytes())
        return results


def _failure(command: Sequence[str]) -> str | None:
    try:
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"it did not finish in {TIMEOUT_SECONDS} s"
    if ended.returncode == 0:
        return None
    lines = [
        line.strip()[:400] for line in ended.stderr.decode(errors="replace").splitlines() if line.strip()
    ]
    crash = [f"it crashed ({signal.strsignal(-ended.returncode)})"] if ended.returncode < 0 else []
    return "; ".join([*crash, *lines[-3:]]) or f"it ended with status {ended.returncode}"


TFLM = Reference(
    "tflm", "TensorFlow Lite Micro", Format.TFLITE, "tflite_micro", "tflite-micro", "tflite_files:run_tflm"
)
LITERT = Reference(
    "litert", "LiteRT", Format.TFLITE, "ai_edge_litert", "ai-edge-litert", "tflite_files:run_litert"
)
ONNXRUNTIME = Reference(
    "onnxruntime", "onnxruntime", Format.ONNX, "onnxruntime", "onnxruntime", "onnx_files:run_onnxruntime"
)
ONNX = Reference("onnx", "ONNX's reference evaluator", Format.ONNX, "onnx", "onnx", "onnx_files:run_onnx")
REFERENCES = {each.name: each for each in (TFLM, LITERT, ONNXRUNTIME, ONNX)}


def candidates(file_format: Format, model: Model, rounding: str) -> list[Reference]:
    """The best first. Each of the others stands in only if those before it cannot run the model."""
    if file_format is Format.ONNX:
        if not ONNXRUNTIME.is_installed:
            raise ONNXRUNTIME.missing()
        return [ONNXRUNTIME, ONNX]
    if _is_hybrid(model):
        return [LITERT]  # TFLM would read the integer weights as floats.
    computed = (value for value in model.tensors.values() if not value.is_constant)
    is_quantised = any(value.dtype.is_integer and value.dtype.bits <= 16 for value in computed)
    if not is_quantised:
        return [LITERT, TFLM]
    return [TFLM, LITERT] if rounding == "tflm" else [LITERT]


def is_approximate(file_format: Format, model: Model) -> bool:
    """Whether the format leaves rounding open, so that its runtimes differ by whole quantisation steps."""
    if file_format is Format.TFLITE:
        return _is_hybrid(model)
    return any(_QUANTISING_ONNX_OPERATOR.search(step.operator) for step in model.outline.steps)


def _is_hybrid(model: Model) -> bool:
    """Float activations meet integer weights, so a runtime may quantise the activations as it goes."""

    def is_integer_data(value: Value) -> bool:
        parts = topological_order([value]) if value.is_constant else ()
        return any(isinstance(part, Constant) and part.dtype.is_integer for part in parts)

    products = (part for part in post_order(model.graph) if isinstance(part, Conv | MatMul))
    return any(each.dtype.is_float and any(map(is_integer_data, each.operands)) for each in products)
