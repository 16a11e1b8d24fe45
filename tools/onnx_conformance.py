"""Puts ONNX's own node test cases through compiled C. docs/operators.md gives the method."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from graven import Artifact
from graven_compiler import compile_graph
from graven_graph import BlockedModelError, Graph, ImportOptions, Model, ModelError
from graven_onnx import import_model
from graven_target import Target, TargetLike
from graven_toolchain import BuildOptions, Harness, MissingTool
from testkit.counted_outputs import cut_to_counts
from testkit.graphs.compiled import side_by_side

Building = Callable[[Artifact], Harness]

CORE_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}
RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
TOLERANCES = {"float32": 1e-3, "float64": 1e-3, "float16": 5e-3, "bfloat16": 2**-6}
"""Of the output's largest value. Every other type must be equal."""

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
SHAPE_INPUTS = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "DFT", "Expand", "OneHot", "Reshape", "Split"), (1,)),
    **dict.fromkeys(("SplitToSequence", "Squeeze", "Tile", "TopK", "Unpack", "Unsqueeze", "Upsample"), (1,)),
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS},
    "Col2Im": (1, 2),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}
"""The inputs that determine a shape. Only they, and what they are computed from, are bound as constants."""
_TYPE_INPUTS = {"Shape": 0, "Size": 0, "CastLike": 1, "EyeLike": 0}
"""The inputs whose elements an operator does not read."""


class Verdict(Enum):
    PASSED = "passed"
    REFUSED = "refused by name"
    WRONG = "wrong"
    CRASHED = "crashed"


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: list[np.ndarray]

    @property
    def is_core(self) -> bool:
        """Whether it has only common element types, and no random operator."""
        types = {array.dtype.name for array in (*self.inputs.values(), *self.expected)}
        return types <= CORE_TYPES and RANDOM.isdisjoint(node.op_type for node in self.model.graph.node)

    @property
    def bindings(self) -> dict[str, np.ndarray]:
        needed = _shape_tensors(self.model.graph, set())
        return {name: array for name, array in self.inputs.items() if name in needed}


def _shape_tensors(graph: onnx.GraphProto, needed: set[str]) -> set[str]:
    """Adds to `needed` the tensors of a graph that determine a shape."""
    for node in reversed(graph.node):
        inputs, is_needed = dict(enumerate(node.input)), needed.intersection(filter(None, node.output))
        needed.update(inputs.get(position) for position in SHAPE_INPUTS.get(node.op_type, ()))
        if node.op_type == "DFT" and any(each.name == "onesided" and each.i for each in node.attribute):
            needed.add(inputs.get(2))
        if is_needed:
            needed.update(name for at, name in inputs.items() if at != _TYPE_INPUTS.get(node.op_type))
        for body in (each.g for each in node.attribute if each.HasField("g")):
            needed.update(port.name for port in body.output if is_needed)
            _shape_tensors(body, needed)
    return needed


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: Verdict
    detail: str = ""


def static_cases() -> list[Case]:
    """Those whose inputs and outputs are all numeric or boolean tensors of declared, static shape."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        generated = collect_testcases()
    cases = []
    for each in sorted(generated, key=lambda each: each.name):
        graph = each.model.graph
        if all(map(_is_static, (*graph.input, *graph.output))):
            inputs, expected = (list(map(_as_array, side)) for side in each.data_sets[0])
            named = dict(zip((port.name for port in graph.input), inputs, strict=False))
            cases.append(Case(each.name, each.model, named, expected))
    return cases


def _is_static(port: onnx.ValueInfoProto) -> bool:
    tensor = port.type.tensor_type
    is_numeric = tensor.elem_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
    return (
        is_numeric and tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    )


def _as_array(data: object) -> np.ndarray:
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def run_cases(
    cases: Sequence[Case],
    harness: Building = Artifact.harness,
    target: TargetLike = "portable",
    batch: int = 24,
) -> Iterator[Outcome]:
    """Several cases share one library, as independent parts of its graph, which saves most of the time."""
    for first in range(0, len(cases), batch):
        imported = []
        for case in cases[first : first + batch]:
            try:
                imported.append((case, import_case(case)))
            except ModelError as error:
                # Every case is a valid model, so calling one malformed is a fault too.
                is_named = isinstance(error, BlockedModelError)
                reason = (
                    "; ".join(f"{b.subject}: {b.reason}" for b in error.blockers) if is_named else str(error)
                )
                yield Outcome(case, Verdict.REFUSED if is_named else Verdict.CRASHED, reason)
            except Exception as error:
                yield Outcome(case, Verdict.CRASHED, repr(error))
        if imported:
            yield from _run_together(imported, harness, Target.parse(target))


def import_case(case: Case) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{case.name}.onnx")
        path.write_bytes(case.model.SerializeToString())
        return import_model(path, ImportOptions(bindings=case.bindings))


def arguments_of(case: Case, graph: Graph) -> list[np.ndarray]:
    return [_at_port(case.inputs[each.name]).view(each.dtype.numpy) for each in graph.inputs]


def _at_port(array: np.ndarray) -> np.ndarray:
    """A port gives each integer of 2 or 4 bits a byte."""
    name = array.dtype.name
    return array.astype(f"{name[:-1]}8") if name in ("int2", "uint2", "int4", "uint4") else array


def _run_together(parts: list[tuple[Case, Model]], harness: Building, target: Target) -> Iterator[Outcome]:
    try:
        library = compile_graph(side_by_side([model.graph for _, model in parts]), "model", target)
        inputs = [array for case, model in parts for array in arguments_of(case, model.graph)]
        (step,) = harness(Artifact(library, target)).run([inputs], odd_addresses=True)
        if step.status:
            raise RuntimeError(f"the run returned {step.status}")
    except MissingTool:
        raise
    except Exception as error:
        if len(parts) == 1:
            yield Outcome(parts[0][0], Verdict.CRASHED, repr(error))
        for half in (parts[::2], parts[1::2]) if len(parts) > 1 else ():
            yield from _run_together(half, harness, target)
        return
    outputs = iter(step.outputs)
    for case, model in parts:
        padded = [next(outputs) for _ in model.graph.outputs]
        yield judge(case, model.graph, cut_to_counts(model.outline.outputs, padded))


def judge(case: Case, graph: Graph, outputs: Sequence[np.ndarray]) -> Outcome:
    expected = map(_at_port, case.expected)
    for position, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        value = graph.outputs[position]
        if (str(value.dtype), got.shape) != (want.dtype.name, want.shape):
            return Outcome(
                case, Verdict.WRONG, f"output {position} is {value.type}, not {want.dtype}{want.shape}"
            )
        if not _agrees(got.view(want.dtype), want):
            return Outcome(case, Verdict.WRONG, f"output {position} differs")
    return Outcome(case, Verdict.PASSED)


def _agrees(got: np.ndarray, want: np.ndarray) -> bool:
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    tolerance, got, want = TOLERANCES.get(want.dtype.name, 0), got.astype(float), want.astype(float)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * largest, equal_nan=True)


def summary(outcomes: Sequence[Outcome]) -> str:
    rows = [
        "| Cases | Count | " + " | ".join(v.value.capitalize() for v in Verdict) + " |",
        "|---" + "|--:" * 5 + "|",
    ]
    for title, group in (
        ("common types, not random", [o for o in outcomes if o.case.is_core]),
        ("all static", outcomes),
    ):
        counts = Counter(outcome.verdict for outcome in group)
        cells = [f"{counts[verdict]:,}" for verdict in Verdict]
        cells[0] += f" ({counts[Verdict.PASSED] / max(len(group), 1):.1%})"
        rows.append(f"| {title} | {len(group):,} | {' | '.join(cells)} |")
    return "\n".join(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only cases whose name matches")
    parser.add_argument("--target", default="portable")
    parser.add_argument("--batch", type=int, default=24, help="cases in one library")
    parser.add_argument("--sanitize", action="store_true", help="build with AddressSanitizer and UBSan")
    arguments = parser.parse_args()
    cases = [case for case in static_cases() if re.search(arguments.pattern, case.name)]
    options = BuildOptions(sanitize=arguments.sanitize)
    outcomes = []
    for outcome in run_cases(
        cases, lambda artifact: artifact.harness(options), arguments.target, arguments.batch
    ):
        outcomes.append(outcome)
        if outcome.verdict is not Verdict.PASSED:
            print(f"{outcome.verdict.value}: {outcome.case.name}: {outcome.detail[:300]}", flush=True)
    print(f"\nonnx {onnx.__version__}, target {arguments.target}\n\n{summary(outcomes)}")
    return any(outcome.verdict in (Verdict.WRONG, Verdict.CRASHED) for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
