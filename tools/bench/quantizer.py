"""What `--quantize` keeps of a model's answers and what it costs on a Cortex-M4, beside ai-edge-quantizer.

Both learn from the calibration samples alone, and both results run as Graven's C on the test samples.
"""

import argparse
import contextlib
import io
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import graven
from graven.compilation import Request
from graven.costs.benchmark import measured_costs
from graven_target import Target
from testkit.labelled_samples import samples_for, top_classes
from testkit.public_models import model_path


class Case(NamedTuple):
    model: str
    scheme: str
    least_agreement: float
    most: dict[str, int] = {}  # Of the figures of `graven.bench`.  # noqa: RUF012
    flash_budget: str | None = None

    @property
    def path(self) -> Path:
        return model_path(f"{self.model}.tflite")

    def request(self) -> Request:
        options = {
            "quantize": self.scheme,
            "calibrate": samples_for(self.model).calibration,
            "reset_every": 1,
        }
        return Request.parse(self.path, "cortex-m4", {**options, "flash_budget": self.flash_budget})


CASES = (
    Case("resnet_float", "w8a8", 0.975, {"instructions": 13_000_000}),
    Case("resnet_float", "w4a8", 0.94, {"instructions": 15_800_000, "parameter_bytes": 47_000}),
    Case("resnet_float", "auto", 0.955, {"flash_bytes": 80 * 1024}, "80K"),
    Case("vww_float", "w8a8", 0.98),
    Case("vww_float", "w4a8", 0.95, {"parameter_bytes": 46_000}),
    Case("mnist_lstm_f32", "w8a8", 0.99, {"instructions": 300_000}),
)


def on_this_machine(request: Request, model) -> graven.Artifact:
    """Integers have the same bits everywhere, so the test samples need no emulator."""
    native = replace(
        request, target=Target.parse("native"), compiling=replace(request.compiling, flash_budget=None)
    )
    return native.compile(model)


def with_signature(path: Path) -> bytearray:
    """The peer calibrates only through a signature, which these files lack."""
    model, builder = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0), flatbuffers.Builder()
    graph = model.subgraphs[0]
    ends = [schema.TensorMapT("x", int(graph.inputs[0]))], [schema.TensorMapT("y", int(graph.outputs[0]))]
    model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="main")]
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


def peer_classes(case: Case, folder: Path) -> list[np.ndarray]:
    """With min-max ranges and, for four bits, with OCTAV too. The peer cannot quantise an LSTM."""
    from ai_edge_quantizer import qtyping, quantizer

    if case.scheme == "auto" or "lstm" in case.model:
        return []
    samples, operators, results = samples_for(case.model), qtyping.TFLOperationName, []
    for algorithm in ["min_max_uniform_quantize", *(["OCTAV"] if case.scheme == "w4a8" else [])]:
        peer = quantizer.Quantizer(with_signature(case.path))
        peer.add_static_config(".*", operators.ALL_SUPPORTED, 8, 8)
        for operator in (operators.CONV_2D, operators.FULLY_CONNECTED) if case.scheme == "w4a8" else ():
            peer.add_static_config(".*", operator, 8, 4, algorithm_key=algorithm)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            ranges = peer.calibrate({"main": [{"x": x[None]} for x in samples.calibration]}, num_threads=1)
            (folder / "peer.tflite").write_bytes(peer.quantize(ranges).quantized_model)
        results.append(
            top_classes(graven.compile(folder / "peer.tflite", "native", rounding="litert"), samples.test)
        )
    return results


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Model | `--quantize` | the peer | Graven | accuracy | instructions | parameters | flash | s |")
    print("|---|---|" + "--:|" * 7)
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            samples, request, start = samples_for(case.model), case.request(), time.process_time()
            model = request.read()
            seconds = time.process_time() - start
            expected = top_classes(graven.compile(case.path, "native"), samples.test)
            found = top_classes(on_this_machine(request, model), samples.test)
            peer = max((np.mean(each == expected) for each in peer_classes(case, Path(folder))), default=None)
            costs = measured_costs(model, request.compile(model), [samples.test[0]], cycles=False)
            scheme = f"{case.scheme} --flash-budget {case.flash_budget}" if case.flash_budget else case.scheme
            cells = [
                f"`{case.model}`",
                f"`{scheme}`",
                f"{peer:.1%}" if peer else "",
                f"{np.mean(found == expected):.1%}",
                f"{np.mean(found == samples.labels):.1%} of {np.mean(expected == samples.labels):.1%}",
                *(f"{figure:,}" for figure in (costs.instructions, costs.parameter_bytes, costs.flash_bytes)),
                f"{seconds:.0f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)
            figures = [name for name, most in case.most.items() if getattr(costs, name) > most]
            figures += ["agreement"] * bool(np.mean(found == expected) < case.least_agreement)
            missed += [f"{case.model} {scheme}: {figure}" for figure in figures]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"\nAt most {megabytes} MB, with the peer and the samples.")
    if missed:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
