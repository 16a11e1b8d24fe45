"""Verifies a model that `--calibrate`, `--io` or `--feed` has changed, or that no runtime here rounds alike.

The C must have the bits of the changed graph. How far that is from the file's runtime is told apart.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graven.errors import VerificationError
from graven.quantizing.settings import Quantizing
from graven.running.detections import Detections
from graven.running.ports import Array
from graven.running.sample_inputs import Range
from graven.verification import rounding
from graven.verification.differences import Comparison, Tolerance, as_rows
from graven.verification.graph_reference import errors_of_near_ties, graph_outputs
from graven.verification.references import CONVERTED_GRAPH, TFLM, TITLES
from graven.verification.verifier import Steps, Verification, Verifier
from graven_compiler import CompileOptions
from graven_graph import evaluate
from graven_graph.quantizer import Deviation, feed_conversion
from graven_linker import LinkOptions, Storage
from graven_target import Target
from graven_toolchain import RunError


class ConvertedVerifier(Verifier):
    @property
    def _quantizing(self) -> Quantizing:
        return self._request.quantizing

    @cached_property
    def _borrows_rounding(self) -> bool:
        return self._named_reference is None and rounding.lacks_its_runtime(self._request)

    @cached_property
    def _original(self) -> Verifier:
        """Of the model as its file has it."""
        # `--updatable` imports another graph, which only this verifier holds against a runtime.
        is_updatable = not self._quantizing.changes_layers and self.artifact.library.is_updatable
        link = LinkOptions(storage=Storage.BLOB, updatable=True) if is_updatable else LinkOptions()
        plain = replace(
            self._request,
            # This one is never on the board, whose target this machine may be unable to run.
            target=Target.parse("portable") if self._port else self._request.target,
            quantizing=Quantizing(),
            compiling=CompileOptions(datatypes=self._request.compiling.datatypes, link=link),
        )
        if self._borrows_rounding:
            plain = rounding.with_litert_rounding(plain)
        return Verifier(plain, self._build, self._named_reference, self._tolerance)

    def verify(
        self,
        steps: Steps,
        input_range: Range | None,
        *,
        layers: bool,
        self_test: str | os.PathLike[str] | None,
    ) -> Verification:
        samples = self._samples() if steps is None and input_range is None else []
        inputs = [*samples, *self._inputs(steps, input_range or self._seen_range())]
        kept, notes = self._within_max_rows(inputs)
        inputs, sample_count = [inputs[number] for number in kept], sum(at < len(samples) for at in kept)
        windows = self._hopping.windows(inputs)
        # Past its first sequence, a state would be one that the model was never meant to have.
        sequence = self._quantizing.reset_every if self._model.graph.states else None
        original_inputs = self._original_inputs(windows[: sample_count or None][:sequence])
        if not self._quantizing.changes_layers:
            # Only the ends or the rounding differ, so the layers must still agree with the runtime.
            verdict = self._verify_original(original_inputs, layers)
            if not verdict.agrees:
                return verdict
            notes += verdict.notes
        artifact = self.artifact
        result = Verification(
            name=artifact.name,
            target=artifact.target.name,
            reference=CONVERTED_GRAPH,
            steps=len(inputs),
            notes=notes,
            port=self._port.url if self._port else None,
        )
        try:
            columns = zip(*artifact.run_padded_steps(inputs, self._build, port=self._port), strict=True)
        except RunError as error:
            result.notes.append(f"The C failed: {error}")
            return result
        found = [
            as_rows(column, str(port.dtype)) for port, column in zip(artifact.outputs, columns, strict=True)
        ]
        expected = graph_outputs(self._model.graph, windows)
        comparisons = self._comparisons(self._hopping.spliced(expected, found), expected, windows, result)
        result.outputs = [each.difference() for each in comparisons]
        result.agrees = all(each.agrees for each in comparisons)
        self._measure_distance(result, original_inputs, expected)
        if layers and self._quantizing.changes_layers:
            result.notes.append(
                "No runtime has these inner tensors; `graven inspect` gives each layer's error."
            )
        if result.agrees and self_test is not None:
            self._write_self_test(result, inputs, comparisons, self_test, is_whole=steps is not None)
        return result

    def _verify_original(self, inputs: list[list[Array]], layers: bool) -> Verification:
        try:
            verdict = self._original.verify(inputs, None, layers=layers, self_test=None)
        except VerificationError as error:
            if self._borrows_rounding:
                raise VerificationError(f"{error}\n{TFLM.missing()}") from None
            raise
        if self._borrows_rounding:
            verdict.notes.insert(0, rounding.NOTE)
        if verdict.off == "reference":
            title = TITLES[verdict.reference]
            verdict.notes.append(f"{title} is off on this model: a second opinion sides with the C.")
        return verdict

    def _samples(self) -> list[list[Array]]:
        """The first calibration samples, since the distance from the runtime means most on real inputs."""
        if not self._quantizing.changes_layers:
            return []
        with self._quantizing.open_samples(self._quantizing.fed(self._original.model)) as samples:
            stacks = samples.read(np.arange(min(samples.count, self.default_steps)))
        stacks = [port.nearest(stack) for port, stack in zip(self.artifact.inputs, stacks, strict=True)]
        return self._hopping.hops([list(map(np.asarray, step)) for step in zip(*stacks, strict=True)])

    def _seen_range(self) -> Range | None:
        seen = [port.seen_range for port in self._model.outline.inputs if port.seen_range]
        return (min(low for low, _ in seen), max(high for _, high in seen)) if seen else None

    def _original_inputs(self, windows: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """As the file takes them."""
        original, columns = self._original.model, []
        feeds = self._quantizing.feeds_of(original)
        for position, (taken, port) in enumerate(
            zip(original.graph.inputs, original.outline.inputs, strict=True)
        ):
            column, feed = [step[position] for step in windows], feeds.get(port.name)
            if (feed.dtype if feed else port.dtype) != self._model.outline.inputs[position].dtype:
                column = list(map(self.artifact.inputs[position].reals, column))
            if feed:
                fed, converted = feed_conversion(original.graph, taken, port, feed)
                column = [evaluate([converted], {fed: array})[0] for array in column]
            columns.append(column)
        return list(map(list, zip(*columns, strict=True)))

    def _comparisons(
        self,
        found: Sequence[Array],
        expected: Sequence[Array],
        windows: Sequence[Sequence[Array]],
        result: Verification,
    ) -> list[Comparison]:
        graph, ports = self._model.graph, self._model.outline.outputs
        comparisons = [
            Comparison.of(port.name, self._tolerance_of(position), ours, theirs)
            for position, (port, ours, theirs) in enumerate(zip(ports, found, expected, strict=True))
        ]
        if not all(each.agrees for each in comparisons):
            allowances = errors_of_near_ties(graph, windows, expected)
            comparisons = [
                replace(each, allowed=each.allowed + allowance)
                for each, allowance in zip(comparisons, allowances, strict=True)
            ]
            if any(allowance.any() for allowance in allowances):
                result.notes.append(
                    "Float layers come before integer ones, so their last bits can move a number by a step. "
                    "What that does to the outputs is allowed."
                )
        return [self._hopping.cut(position, each) for position, each in enumerate(comparisons)]

    def _tolerance_of(self, position: int) -> Tolerance:
        """Of an output against the graph. `--tolerance` counts for what the graph lacks: the datatypes."""
        element = str(self._model.outline.outputs[position].dtype)
        if self._quantizing.changes_layers:
            return Tolerance(element)
        own, datatypes = self._original.output_tolerance(position), self._request.compiling.datatypes
        # The steps of a dequantised int16 are finer than what floats are allowed.
        step = own.quantization_step if own.element == element else None
        share = self._tolerance if datatypes.weights or datatypes.compute else None
        return Tolerance(element, own.is_label, step, share=share)

    def _measure_distance(
        self, result: Verification, inputs: list[list[Array]], expected: Sequence[Array]
    ) -> None:
        result.runtime, outputs = self._original.runtime_outputs(inputs, result.notes)
        result.notes = list(dict.fromkeys(result.notes))
        # The distance between two runtimes' roundings is no error of the C.
        is_rounding = self._borrows_rounding and not self._quantizing.changes_layers
        share = None if is_rounding else self._tolerance
        graph, ports = self._original.model.graph, self.artifact.outputs

        def reals(columns: Sequence[Array]) -> list[Array]:
            """An output that the file quantises keeps its scale."""
            stacks = (
                rows[: len(inputs)].reshape(len(inputs), *value.shape)
                for rows, value in zip(columns, graph.outputs, strict=True)
            )
            return [
                port.reals(stack) if stack.dtype == port.dtype else stack
                for port, stack in zip(ports, stacks, strict=True)
            ]

        wanted = reals(outputs)
        paired = Detections(graph).in_order_of(wanted, reals(expected))
        for port, ours, theirs in zip(ports, paired, wanted, strict=True):
            deviation = Deviation()
            deviation.add(ours, theirs)
            result.distances.append(deviation.of_output(port.name))
            allowed = None if share is None else share * np.abs(theirs).max(initial=0)
            if allowed is not None and theirs.dtype.kind == "f" and deviation.largest > allowed:
                result.agrees = False
                result.notes.append(f"{port.name!r} is further from the runtime than --tolerance allows.")
