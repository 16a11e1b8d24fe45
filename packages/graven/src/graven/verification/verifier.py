"""`graven.verify`: chooses inputs and a reference, and gives the verdict."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, Unpack

from numpy.typing import ArrayLike

from graven.compilation import Request
from graven.errors import InputError, OptionError, VerificationError
from graven.files.models import Format, model_format
from graven.options import Options, choice
from graven.running.ports import Array, conform_step
from graven.running.sample_inputs import FLOAT_RANGES, Range, sample_steps
from graven.verification.differences import APPROXIMATE_SHARE, Difference, ShapeMismatch, Tolerance
from graven.verification.references import LITERT, REFERENCES, Reference, candidates, is_approximate
from graven.verification.self_test import with_self_test
from graven.verification.trial import DifferingLayer, Trial
from graven_node import structural_equal
from graven_runtime import GravenError
from graven_target import TargetLike
from graven_toolchain import BuildOptions, MissingTool, RunError

Steps: TypeAlias = int | Sequence[Sequence[ArrayLike]] | None
"""The inputs of each call, or how many to generate."""

MAX_STEPS = 100_000
_STEPS = 14
_STATEFUL_STEPS = 42
_SELF_TEST_BYTES = 64 * 1024


@dataclass(kw_only=True)
class Verification:
    agrees: bool = False
    name: str
    target: str
    reference: str
    steps: int
    outputs: list[Difference] = field(default_factory=list)
    first_differing_layer: DifferingLayer | None = None
    self_test_steps: int = 0
    notes: list[str]


def verify(
    path: str | os.PathLike[str],
    target: TargetLike = "native",
    *,
    steps: Steps = None,
    input_range: Range | None = None,
    reference: str | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    self_test: str | os.PathLike[str] | None = None,
    build: BuildOptions | None = None,
    **options: Unpack[Options],
) -> Verification:
    """Compares the built C with the format's own runtime. A mismatch is a result, not an error."""
    verifier = Verifier(Request.parse(path, target, options), build, reference, tolerance)
    return verifier.verify(steps, input_range, layers=layers, self_test=self_test)


class Verifier:
    def __init__(
        self, request: Request, build: BuildOptions | None, reference: str | None, tolerance: float | None
    ) -> None:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise OptionError(f"--tolerance is a share of the largest value, such as 0.01, not {tolerance}")
        file_format = model_format(request.path)
        if file_format is Format.DUMP:
            raise VerificationError(f"{request.path} is a dump, which no other runtime reads; give the model")
        self._request, self._build, self._model = request, build, request.read()
        self._chooses_reference = reference is None
        if reference is None:
            self._references = candidates(file_format, self._model, request.importing.rounding)
        else:
            names = [each.name for each in REFERENCES.values() if each.format is file_format]
            self._references = [REFERENCES[choice("reference", reference, names)]]
        self._is_approximate = is_approximate(file_format, self._model)
        self._tolerance = Tolerance(
            APPROXIMATE_SHARE if tolerance is None and self._is_approximate else tolerance
        )
        self.artifact = request.compile(self._model)

    def verify(
        self,
        steps: Steps,
        input_range: Range | None,
        *,
        layers: bool,
        self_test: str | os.PathLike[str] | None,
    ) -> Verification:
        inputs, artifact = self._inputs(steps, input_range), self.artifact
        reference, expected, notes = self._run_a_reference(inputs)
        trial = Trial(self._request, self._model, reference, inputs, self._tolerance, self._build)
        result = Verification(
            name=artifact.name,
            target=artifact.target.name,
            reference=reference.name,
            steps=len(inputs),
            notes=notes,
        )
        try:
            result.outputs = trial.differences(artifact, expected)
        except (RunError, ShapeMismatch) as error:
            notes.append(f"The C failed where the reference did not: {error}")
            return result
        outputs_agree = not any(each.differing_values for each in result.outputs)
        if outputs_agree and layers:
            result.first_differing_layer = trial.first_among_all_layers()
        elif outputs_agree and len(inputs) > 2 and all(each.distinct_results == 1 for each in result.outputs):
            self._look_inside(result, trial)
        result.agrees = outputs_agree and result.first_differing_layer is None
        if not result.agrees:
            self._explain(result, trial)
            return result
        if self_test is not None:
            step_bytes = max(sum(array.nbytes for array in (*inputs[0], *expected[0])), 1)
            count = (
                len(inputs) if steps is not None else min(max(_SELF_TEST_BYTES // step_bytes, 1), len(inputs))
            )
            with_self_test(artifact, inputs, expected, self._tolerance, count).save(self_test)
            result.self_test_steps = count
        return result

    def _inputs(self, steps: Steps, input_range: Range | None) -> list[list[Array]]:
        if steps is None:
            steps = _STATEFUL_STEPS if self._model.graph.states else _STEPS
        if not isinstance(steps, int):
            if not len(steps):
                raise InputError("there must be at least one step")
            return [conform_step(self.artifact.inputs, step) for step in steps]
        if not 1 <= steps <= MAX_STEPS:
            raise OptionError(f"--steps must lie between 1 and {MAX_STEPS}, not {steps}")
        # On wide inputs, the runtimes of an approximate model drift far apart among themselves.
        ranges = [input_range] if input_range else FLOAT_RANGES[:1] if self._is_approximate else FLOAT_RANGES
        return sample_steps(self._model.graph, steps, ranges)

    def _run_a_reference(self, inputs: list[list[Array]]) -> tuple[Reference, list[list[Array]], list[str]]:
        """The first that can run the model, its outputs, and why those before it could not."""
        failures: list[GravenError] = []
        for reference in self._references:
            try:
                expected = reference.run(self._request.path, self._request.importing, inputs)
            except (MissingTool, VerificationError) as failure:
                failures.append(failure)
            else:
                return reference, expected, list(map(str, failures))
        if all(isinstance(failure, MissingTool) for failure in failures):
            raise failures[0]
        causes = "".join(f"\n  {failure}" for failure in failures)
        advice = "If the inputs are the cause, give others with --input or --range."
        raise VerificationError(f"there is nothing to compare the C with:{causes}\n{advice}")

    def _look_inside(self, result: Verification, trial: Trial) -> None:
        """Outputs that never changed prove little."""
        note = "The outputs never changed, so the inner tensors"
        try:
            result.first_differing_layer = trial.first_among_all_layers()
            result.notes.append(f"{note} were compared too.")
        except GravenError as error:
            result.notes.append(f"{note} matter, and they could not be compared: {error}")

    def _explain(self, result: Verification, trial: Trial) -> None:
        if self._chooses_reference and trial.reference is LITERT and self._rounds_unlike_litert():
            cause = "only LiteRT could run the model, and it does not round as --rounding tflm does"
            raise VerificationError(
                "\n  ".join([f"{cause}; use --rounding litert throughout", *result.notes])
            )
        datatypes = self._request.compiling.datatypes
        if datatypes.weights or datatypes.compute:
            result.notes.append("--weights and --compute change results; allow for that with --tolerance.")
        if result.first_differing_layer is None:
            last = min(each.first_step for each in result.outputs if each.first_step is not None)
            trial = replace(trial, steps=trial.steps[0 if self._model.graph.states else last : last + 1])
            try:
                result.first_differing_layer = trial.first_among_all_layers() or trial.first_fused_layer()
            except GravenError as error:
                result.notes.append(f"The layers could not be compared: {error}")

    def _rounds_unlike_litert(self) -> bool:
        importing = replace(self._request.importing, rounding="litert")
        other = replace(self._request, importing=importing).read()
        return not self._is_approximate and not structural_equal(other.graph, self._model.graph)
