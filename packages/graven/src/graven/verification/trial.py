"""Runs the C beside a reference, and finds the layer at which they part."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from graven.artifact import Artifact
from graven.compilation import Request
from graven.running.ports import Array
from graven.verification.differences import Difference, Tolerance, compare
from graven.verification.references import Reference
from graven_graph import Model, Step
from graven_toolchain import BuildOptions


@dataclass(frozen=True)
class DifferingLayer:
    name: str
    operator: str
    difference: Difference
    only_when_fused: bool


@dataclass(frozen=True)
class Trial:
    request: Request
    model: Model
    reference: Reference
    steps: list[list[Array]]
    tolerance: Tolerance
    build: BuildOptions | None

    def differences(self, artifact: Artifact, expected: list[list[Array]]) -> list[Difference]:
        """One for each output."""
        found = zip(*artifact.run_steps(self.steps, self.build), strict=True)
        columns = zip(artifact.manifest["outputs"], found, zip(*expected, strict=True), strict=True)
        return [
            compare(port["name"], port["dtype"], ours, theirs, self.tolerance)
            for port, ours, theirs in columns
        ]

    def first_among_all_layers(self) -> DifferingLayer | None:
        """From one build that returns every tensor."""
        differences = self._tensor_differences(list(self._writers)) if self._writers else []
        first = next((each for each in differences if each.differing_values), None)
        return self._layer(first, only_when_fused=False) if first else None

    def first_fused_layer(self) -> DifferingLayer | None:
        """Returning every tensor prevents fusion and hides its faults. This bisects, with one at a time."""
        found: dict[str, Difference] = {}

        def differs(tensor: str) -> bool:
            (found[tensor],) = self._tensor_differences([tensor])
            return found[tensor].differing_values > 0

        tensors = list(self._writers)
        position = bisect_left(tensors, True, key=differs)
        return (
            self._layer(found[tensors[position]], only_when_fused=True) if position < len(tensors) else None
        )

    def _layer(self, difference: Difference, *, only_when_fused: bool) -> DifferingLayer:
        writer = self._writers[difference.name]
        return DifferingLayer(writer.name, writer.operator, difference, only_when_fused)

    @cached_property
    def _writers(self) -> dict[str, Step]:
        """The tensors that can be outputs, in the model's order, each with the operator that writes it."""
        values = self.model.tensors
        return {
            name: step
            for step in self.model.outline.steps
            for name in step.outputs
            if name in values and not values[name].is_constant and values[name].dtype.bits >= 8
        }

    def _tensor_differences(self, tensors: list[str]) -> list[Difference]:
        importing = replace(self.request.importing, outputs=tensors)
        request = replace(self.request, importing=importing, dumped_passes=frozenset())
        expected = self.reference.run(request.path, importing, self.steps)
        differences = self.differences(request.compile(request.read()), expected)
        # The manifest has the file's names, which tensors may share.
        return [replace(each, name=tensor) for each, tensor in zip(differences, tensors, strict=True)]
