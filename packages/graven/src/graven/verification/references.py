"""Which runtime a model is compared with, which others give a second opinion, and how to ask them."""

from __future__ import annotations

import logging
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from graven.errors import VerificationError
from graven.files.models import Format
from graven.reference_runtimes.query import LONGEST_SUM, Form, Query
from graven.running.ports import Array
from graven_graph import Constant, Conv, MatMul, Model, Reduce, Value, topological_order
from graven_node import post_order
from graven_toolchain import MissingTool

_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 600
_ONLY_IN_XNNPACK = frozenset(("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"))
_IGNORE_SCALES = frozenset(
    ("IF", "WHILE", "STABLEHLO_COMPOSITE", "READ_VARIABLE", "UNIDIRECTIONAL_SEQUENCE_LSTM")
)


@dataclass(frozen=True)
class Reference:
    name: str
    title: str
    format: Format
    module: str
    distribution: str
    runner: str
    """Its function in `graven.reference_runtimes`."""
    form: Form = Form.AS_STORED
    only_for: str = ""
    """The system that its builds are limited to."""

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    def missing(self) -> MissingTool:
        where = f"on {self.only_for}, the one system that it is built for, " if self.only_for else ""
        return MissingTool(self.title, f"{where}install it with: pip install {self.distribution}")

    def run(self, query: Query) -> list[list[Array]]:
        """In a process of its own."""
        if not self.is_installed:
            raise self.missing()
        _log.info("running %s", self.title)
        with tempfile.TemporaryDirectory(prefix="graven-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / "query").write_bytes(pickle.dumps(query))
            program = [sys.executable, "-P", "-m", "graven.reference_runtimes"]
            if cause := _failure([*program, self.runner, name]):
                raise VerificationError(f"{self.title} cannot run {query.path.name}: {cause}")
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
    "tflm",
    "TensorFlow Lite Micro",
    Format.TFLITE,
    "tflite_micro",
    "tflite-micro",
    "tflite_files:run_tflm",
    only_for="x86-64 Linux",
)
LITERT = Reference(
    "litert", "LiteRT", Format.TFLITE, "ai_edge_litert", "ai-edge-litert", "tflite_files:run_litert"
)
ONNXRUNTIME = Reference(
    "onnxruntime", "onnxruntime", Format.ONNX, "onnxruntime", "onnxruntime", "onnx_files:run_onnxruntime"
)
ONNX = Reference("onnx", "ONNX's reference evaluator", Format.ONNX, "onnx", "onnx", "onnx_files:run_onnx")
REFERENCES = {each.name: each for each in (TFLM, LITERT, ONNXRUNTIME, ONNX)}

FLOAT64 = replace(ONNX, name="float64", title="the model in float64", form=Form.FLOAT64)
FLOAT_WEIGHTS = replace(
    LITERT, name="dequantized", title="LiteRT with the weights dequantised", form=Form.FLOAT_WEIGHTS
)
XNNPACK = replace(
    FLOAT_WEIGHTS, name="xnnpack", title="LiteRT's optimised kernels", runner="tflite_files:run_xnnpack"
)
STAGED_SUMS = replace(
    LITERT, name="staged", title="LiteRT with long sums taken in stages", form=Form.STAGED_SUMS
)
REAL_VALUED = replace(LITERT, name="real", title="the same operators on real numbers", form=Form.REAL_VALUED)


CONVERTED_GRAPH = "graph"
TITLES = {each.name: each.title for each in (*REFERENCES.values(), FLOAT_WEIGHTS, XNNPACK)}
"""Of all that can be a model's reference."""
TITLES[CONVERTED_GRAPH] = "its converted graph"


def candidates(file_format: Format, model: Model, rounding: str) -> list[Reference]:
    """The best first. Each of the others stands in only if those before it cannot run the model."""
    if file_format is Format.ONNX:
        if not ONNXRUNTIME.is_installed:
            raise ONNXRUNTIME.missing()
        return [ONNXRUNTIME, ONNX]
    if _only_tflm_runs(model):
        return [TFLM]
    if needs_xnnpack(model):
        return [XNNPACK]
    if model.counted_axes:
        return [LITERT]  # TFLM follows the shapes that the file declares.
    if _is_hybrid(model):
        return [LITERT, FLOAT_WEIGHTS]  # TFLM would read the integer weights as floats.
    if not _is_quantized(model):
        return [LITERT, TFLM]
    return [TFLM, LITERT] if rounding == "tflm" else [LITERT]


def second_opinions(first: Reference, model: Model, *, same_runtime: bool) -> list[Reference]:
    """Those to ask, in this order, where the C and `first` differ."""
    if first.format is Format.ONNX:
        opinions = [FLOAT64, ONNX]
    elif _only_tflm_runs(model) or first is XNNPACK:
        opinions = []
    elif _is_quantized(model):
        opinions = [*([FLOAT_WEIGHTS] if _is_hybrid(model) else []), REAL_VALUED, TFLM, LITERT]
        if not _IGNORE_SCALES.isdisjoint(model.outline.operators.values()):
            title = f"{first.title} with conversions between unequal scales"
            opinions.insert(0, replace(first, name="rescaled", title=title, form=Form.CONVERTED_SCALES))
    else:
        opinions = [FLOAT_WEIGHTS, XNNPACK] if _is_hybrid(model) else [LITERT, XNNPACK, TFLM]
        if _has_long_sums(model):
            opinions.append(STAGED_SUMS)
    if same_runtime:
        return [each for each in opinions if each is FLOAT_WEIGHTS and first is LITERT]
    return [each for each in opinions if each is not first and each.is_installed]


def _only_tflm_runs(model: Model) -> bool:
    """Whether it uses TFLM's signal library, which LiteRT lacks."""
    return any(
        step.operator.startswith("Signal") for step in (*model.outline.steps, *model.outline.inner_steps)
    )


def needs_xnnpack(model: Model) -> bool:
    """LiteRT has MediaPipe's operators only among its optimised kernels."""
    return not _ONLY_IN_XNNPACK.isdisjoint(model.outline.operators.values())


def _is_quantized(model: Model) -> bool:
    computed = (value for value in model.tensors.values() if not value.is_constant)
    return any(value.dtype.is_integer and value.dtype.bits <= 16 for value in computed)


def _has_long_sums(model: Model) -> bool:
    sums = (each for each in model.graph.values() if isinstance(each, Reduce) and each.op == "add")
    return any(each.source.size > LONGEST_SUM * each.size for each in sums)


def _is_hybrid(model: Model) -> bool:
    """Float activations meet integer weights, so a runtime may quantise the activations as it goes."""

    def is_integer_data(value: Value) -> bool:
        parts = topological_order([value]) if value.is_constant else ()
        return any(isinstance(part, Constant) and part.dtype.is_integer for part in parts)

    products = (part for part in post_order(model.graph) if isinstance(part, Conv | MatMul))
    return any(each.dtype.is_float and any(map(is_integer_data, each.operands)) for each in products)
