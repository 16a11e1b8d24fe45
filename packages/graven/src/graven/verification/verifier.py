"""Chooses inputs and a reference, and gives the verdict."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

from numpy.typing import ArrayLike

from graven.artifact import Artifact
from graven.compilation import Request
from graven.errors import InputError, OptionError, VerificationError
from graven.files.models import Format, model_format
from graven.link.serial_port import SerialPort
from graven.options import choice
from graven.running.ports import Array, conform_step
from graven.running.sample_inputs import FLOAT_RANGES, Range, sample_steps
from graven.verification.counts import steps_within_max_rows
from graven.verification.differences import Comparison, Difference, ShapeMismatch, Tolerance
from graven.verification.judging import Judgement, SecondOpinion, Side, judge
from graven.verification.layers import DifferingLayer, first_among_all_layers, first_fused_layer, layer_of
from graven.verification.references import (
    LITERT,
    REFERENCES,
    TFLM,
    XNNPACK,
    candidates,
    needs_xnnpack,
    second_opinions,
)
from graven.verification.roles import Roles
from graven.verification.rounding import rounds_unlike_litert
from graven.verification.self_test import with_self_test
from graven.verification.shared_mistakes import shared_mistakes
from graven.verification.starts import with_every_input_named
from graven.verification.states import split_outputs
from graven.verification.trial import Trial, Values
from graven.verification.windows import Hopping
from graven.verification.wiring import read_wiring
from graven_compiler import CompileOptions
from graven_graph import Model, OutputError
from graven_graph.hops import stream_inputs
from graven_runtime import GravenError
from graven_toolchain import BuildOptions, MissingTool, RunError

Steps: TypeAlias = int | Sequence[Sequence[ArrayLike]] | None
"""The inputs of each call, or how many to generate."""

MAX_STEPS = 100_000
_STEPS = 14
_STATEFUL_STEPS = 42
_WINDOWS = 3
_MOST_HOPS = 1000
_SELF_TEST_BYTES = 64 * 1024


@dataclass(kw_only=True)
class Verification:
    agrees: bool = False
    name: str
    target: str
    reference: str
    steps: int
    outputs: list[Difference] = field(default_factory=list)
    off: Side | None = None
    """Which side the second opinions find wrong, if any was needed and could be had."""
    second_opinions: list[SecondOpinion] = field(default_factory=list)
    first_differing_layer: DifferingLayer | None = None
    runtime: str | None = None
    """Where the reference is the converted graph, the file's own runtime."""
    distances: list[OutputError] = field(default_factory=list)
    """Of that graph from that runtime."""
    self_test_steps: int = 0
    notes: list[str]
    port: str | None = None
    """Of the board that gave the outputs."""
    dims: dict[str, int] = field(default_factory=dict)
    """Which size of a library that has several."""
    sizes: list[Verification] = field(default_factory=list)
    """If every size was verified, each one's result. The rest is the first that differs, or the last."""


class Verifier:
    def __init__(
        self,
        request: Request,
        build: BuildOptions | None,
        reference: str | None,
        tolerance: float | None,
        artifact: Artifact | None = None,
        port: SerialPort | None = None,
    ) -> None:
        """`artifact` is the library to check, if it is not the request's own but one size of another."""
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise OptionError(f"--tolerance is a share of the largest value, such as 0.01, not {tolerance}")
        file_format = model_format(request.path)
        if file_format is Format.DUMP:
            raise VerificationError(f"{request.path} is a dump, which no other runtime reads; give the model")
        request, self._start_types = with_every_input_named(request)
        self._request, self._build, self._model = request, build, request.read_whole()
        self._port, self._named_reference, self._tolerance = port, reference, tolerance
        if reference is None:
            self._references = candidates(file_format, self._model, request.importing.rounding)
        else:
            names = [each.name for each in REFERENCES.values() if each.format is file_format]
            self._references = [REFERENCES[choice("reference", reference, names)]]
            if self._references == [LITERT] and needs_xnnpack(self._model):
                self._references = [XNNPACK]
        streamed = stream_inputs(self._model, request.streams)
        self._hopping = Hopping(self._model, streamed)
        self._library, self._compile = artifact, partial(request.compile, streamed)
        if request.streams:
            # Builds that look inside take whole windows, for which the limits on memory were not meant.
            self._request = replace(
                request, streams=(), compiling=CompileOptions(datatypes=request.compiling.datatypes)
            )
        wiring = read_wiring(request.path, file_format, request.importing)
        outputs, self._feedback = split_outputs(request, wiring.outputs)
        wiring = replace(wiring, outputs=outputs, fed_back=tuple(each.output for each in self._feedback))
        self._roles = Roles(wiring, self._model, file_format, tolerance)

    @cached_property
    def artifact(self) -> Artifact:
        """Compiled at first use, which `runtime_outputs` is not."""
        return self._library or self._compile()

    def verify(
        self,
        steps: Steps,
        input_range: Range | None,
        *,
        layers: bool,
        self_test: str | os.PathLike[str] | None,
    ) -> Verification:
        inputs, artifact, names = self._inputs(steps, input_range), self.artifact, self._roles.outputs
        kept, left_out = self._within_max_rows(inputs)
        inputs = [inputs[number] for number in kept]
        result = Verification(
            name=artifact.name,
            target=artifact.target.name,
            reference="",
            steps=len(inputs),
            notes=[],
            port=self._port.url if self._port else None,
        )
        try:
            trial, expected = self._run_a_reference(self._hopping.windows(inputs), result)
            found = dict(zip(names, self._outputs_of_c(trial, inputs), strict=True))
        except (RunError, ShapeMismatch) as error:
            result.notes.append(f"The C failed where the reference did not: {error}")
            return result
        result.notes += left_out
        judgement = judge(trial, found, expected)
        self._report(result, judgement)
        if not judgement.wrong:
            self._look_for_shared_mistakes(result, trial)
            self._look_inside(result, trial, always=layers)
        result.agrees = not judgement.wrong and result.first_differing_layer is None
        if self._port and (layers or not result.agrees):
            result.notes.append(
                "The board gave the outputs. Inner tensors come from a build on this machine."
            )
        if not result.agrees:
            self._explain(result, trial, judgement)
        elif self_test is not None:
            comparisons = [
                self._hopping.cut(at, judgement.comparisons[name]) for at, name in enumerate(names)
            ]
            self._write_self_test(result, inputs, comparisons, self_test, is_whole=steps is not None)
        return result

    def runtime_outputs(self, inputs: list[list[Array]], notes: list[str]) -> tuple[str, list[Array]]:
        """The name of the runtime that could run the model, and its outputs with a row for each step."""
        scratch = Verification(name="", target="", reference="", steps=len(inputs), notes=[])
        trial, values = self._run_a_reference(inputs, scratch)
        notes += scratch.notes
        return trial.reference.name, [values[name] for name in self._roles.outputs]

    def output_tolerance(self, position: int) -> Tolerance:
        return self._roles.tolerance(self._roles.outputs[position])

    def _write_self_test(
        self,
        result: Verification,
        inputs: list[list[Array]],
        comparisons: Sequence[Comparison],
        folder: str | os.PathLike[str],
        *,
        is_whole: bool,
    ) -> None:
        manifest = self.artifact.manifest
        step_bytes = max(sum(port["bytes"] for port in (*manifest["inputs"], *manifest["outputs"])), 1)
        fitting = min(max(_SELF_TEST_BYTES // step_bytes, 1), len(inputs))
        result.self_test_steps = len(inputs) if is_whole else fitting
        with_self_test(self.artifact, inputs[: result.self_test_steps], comparisons).save(folder)

    @property
    def model(self) -> Model:
        """As it takes whole windows."""
        return self._model

    @property
    def default_steps(self) -> int:
        if hops := self._hopping.hops_per_window:
            return min(max(_WINDOWS * hops, _STATEFUL_STEPS), _MOST_HOPS)
        return _STATEFUL_STEPS if self._model.graph.states else _STEPS

    def _outputs_of_c(self, trial: Trial, inputs: list[list[Array]]) -> list[Array]:
        """Those of the whole model. An unstreamed build supplies the positions that the library omits."""
        given = replace(trial, steps=inputs).outputs_of(self.artifact, self._port)
        if not self._hopping.cuts_outputs:
            return given
        return self._hopping.spliced(trial.outputs_of_build(self._request, self._model), given)

    def _inputs(self, steps: Steps, input_range: Range | None) -> list[list[Array]]:
        steps = self.default_steps if steps is None else steps
        if not isinstance(steps, int):
            if not len(steps):
                raise InputError("there must be at least one step")
            return [conform_step(self.artifact.inputs, step) for step in steps]
        if not 1 <= steps <= MAX_STEPS:
            raise OptionError(f"--steps must lie between 1 and {MAX_STEPS}, not {steps}")
        return self._hopping.hops(
            sample_steps(self._model.graph, steps, [input_range] if input_range else FLOAT_RANGES)
        )

    def _within_max_rows(self, inputs: list[list[Array]]) -> tuple[Sequence[int], list[str]]:
        """The numbers of the steps to compare, and a note on any others. There an error code is right."""
        if self._request.importing.max_rows is None:
            return range(len(inputs)), []
        graph = self._model.graph
        are_sequence = bool(graph.states or self._hopping.hops_per_window)
        kept = steps_within_max_rows(graph, self._hopping.windows(inputs), are_sequence)
        if not kept:
            advice = "raise it, or give other inputs with --input or --range"
            raise VerificationError(f"the inputs need more rows than --max-rows allows; {advice}")
        note = f"{len(inputs) - len(kept)} of {len(inputs)} steps were left out for exceeding --max-rows."
        return kept, [note] if len(kept) < len(inputs) else []

    def _run_a_reference(self, inputs: list[list[Array]], result: Verification) -> tuple[Trial, Values]:
        """The first that can run the model, and its outputs. The notes say why those before it could not."""
        failures: list[GravenError] = []
        for reference in self._references:
            others = second_opinions(reference, self._model, same_runtime=self._named_reference is not None)
            trial = Trial(
                self._request,
                self._model,
                self._roles,
                self._build,
                inputs,
                reference,
                others,
                self._feedback,
                self._start_types,
                is_on_board=self._port is not None,
            )
            result.reference, result.notes = reference.name, list(map(str, failures))
            try:
                return trial, trial.ask(reference, self._roles.outputs, {})
            except ShapeMismatch:
                raise
            except (MissingTool, VerificationError) as failure:
                failures.append(failure)
        if all(isinstance(failure, MissingTool) for failure in failures):
            # The advice is for a runtime that every system can have, if there is one.
            raise min(self._references, key=lambda each: bool(each.only_for)).missing()
        causes = "".join(f"\n  {failure}" for failure in failures)
        advice = "If the inputs are the cause, give others with --input or --range."
        raise VerificationError(f"there is nothing to compare the C with:{causes}\n{advice}")

    def _report(self, result: Verification, judgement: Judgement) -> None:
        # The manifest has the file's names, which tensors may share.
        result.outputs = [
            replace(self._hopping.cut(at, judgement.comparisons[name]).difference(), name=port.name)
            for at, (name, port) in enumerate(zip(self._roles.outputs, self.artifact.outputs, strict=True))
        ]
        result.second_opinions = judgement.opinions
        result.notes += judgement.notes
        sides = {each.sides_with for each in judgement.opinions}
        if sides:
            result.off = "c" if judgement.wrong else "reference" if "c" in sides else "neither"

    def _look_for_shared_mistakes(self, result: Verification, trial: Trial) -> None:
        try:
            mistakes = shared_mistakes(trial)
        except GravenError as error:
            result.notes.append(f"The layers could not be compared with their real-valued meaning: {error}")
            return
        for mistake in mistakes:
            layer = layer_of(trial, mistake.comparison)
            note = (
                f'In {layer.operator} "{layer.name}", the C and {trial.reference.title} lie up to '
                f"{layer.difference.largest_error:.0f} steps from the real result"
            )
            if mistake.right_runtime is None:
                result.notes.append(f"{note}, and no other runtime does better.")
                continue
            result.notes.append(f"{note}, which {mistake.right_runtime} gives.")
            result.off, result.first_differing_layer = "both", result.first_differing_layer or layer

    def _look_inside(self, result: Verification, trial: Trial, *, always: bool) -> None:
        """At every inner tensor, if that is asked for, or if outputs that never changed prove little."""
        if result.first_differing_layer:
            return
        if always:
            result.first_differing_layer = first_among_all_layers(trial)
        elif result.steps > 2 and all(each.distinct_results == 1 for each in result.outputs):
            note = "The outputs never changed, so the inner tensors"
            try:
                result.first_differing_layer = first_among_all_layers(trial)
                result.notes.append(f"{note} were compared too.")
            except GravenError as error:
                result.notes.append(f"{note} matter, and they could not be compared: {error}")
        if result.first_differing_layer:
            result.off = "c" if trial.second_opinions else None

    def _explain(self, result: Verification, trial: Trial, judgement: Judgement) -> None:
        stands_in = self._references[0] is TFLM and trial.reference is LITERT
        if stands_in and rounds_unlike_litert(self._request, self._model):
            cause = "only LiteRT could run the model, and it does not round as --rounding tflm does"
            raise VerificationError(
                "\n  ".join([f"{cause}; use --rounding litert throughout", *result.notes])
            )
        datatypes = self._request.compiling.datatypes
        if datatypes.weights or datatypes.compute:
            result.notes.append("--weights and --compute change results; allow for that with --tolerance.")
        if result.first_differing_layer is None:
            trial, _ = trial.narrowed([judgement.first_wrong_step])
            try:
                result.first_differing_layer = first_among_all_layers(trial) or first_fused_layer(trial)
            except GravenError as error:
                result.notes.append(f"The layers could not be compared: {error}")
