"""One model and one series of inputs, on which the C and the references can be run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from graven.artifact import Artifact
from graven.compilation import Request
from graven.link.serial_port import SerialPort
from graven.reference_runtimes.feedback import Feedback
from graven.reference_runtimes.query import Query
from graven.running.ports import Array
from graven.verification.counts import counted_tensors, padded
from graven.verification.differences import as_rows, check_shapes
from graven.verification.references import Reference
from graven.verification.roles import Roles
from graven_graph import Model, TensorType
from graven_target import Target
from graven_toolchain import BuildOptions, RunError, ToolchainError

Values: TypeAlias = dict[str, Array]
"""By the name of a tensor, a row of its elements for each step."""


@dataclass(frozen=True)
class Trial:
    request: Request
    model: Model
    roles: Roles
    build: BuildOptions | None
    steps: Sequence[Sequence[Array]]
    reference: Reference
    second_opinions: Sequence[Reference]
    feedback: Sequence[Feedback] = ()
    start_types: Mapping[str, TensorType] = field(default_factory=dict)
    is_on_board: bool = False

    def narrowed(self, wanted: Sequence[int]) -> tuple[Trial, list[int]]:
        """With the fewest steps that give the results of the wanted ones, and the numbers of those steps."""
        numbers = list(range(max(wanted) + 1) if self.model.graph.states else wanted)
        return replace(self, steps=[self.steps[number] for number in numbers]), numbers

    def outputs_of(self, artifact: Artifact, port: SerialPort | None = None) -> list[Array]:
        """Each with a row for each step."""
        columns = zip(*artifact.run_padded_steps(self.steps, self.build, port=port), strict=True)
        outputs = artifact.manifest["outputs"]
        return [as_rows(column, output["dtype"]) for output, column in zip(outputs, columns, strict=True)]

    def outputs_of_build(self, request: Request, model: Model) -> list[Array]:
        """On this machine. If that cannot build or emulate a board's target, `portable` stands in for it."""
        request = replace(request, has_link=False)
        try:
            return self.outputs_of(request.compile(model))
        except ToolchainError as error:
            if isinstance(error, RunError) or not self.is_on_board:
                raise
        return self.outputs_of(replace(request, target=Target.parse("portable")).compile(model))

    def run_c(self, names: Sequence[str]) -> Values:
        """In a build of its own, which returns these tensors."""
        if not names:
            return {}
        importing = replace(self.request.importing, outputs=[*names, *self.request.states])
        request = replace(self.request, importing=importing, dumped_passes=frozenset())
        return dict(zip(names, self.outputs_of_build(request, request.read()), strict=False))

    def ask(self, reference: Reference, names: Sequence[str], pinned: Mapping[str, Array]) -> Values:
        """The reference's values of these tensors, if the pinned ones have the values given."""
        names, tensors = list(dict.fromkeys(names)), self.model.tensors
        shaped = {name: list(rows.reshape(len(rows), *tensors[name].shape)) for name, rows in pinned.items()}
        class_names = self.model.class_names
        for name in shaped.keys() & class_names.keys():
            shaped[name] = [np.array(class_names[name], object)[step, ...] for step in shaped[name]]
        counted = counted_tensors(self.model)
        asked = list(dict.fromkeys(counted.get(name, name) for name in names))
        has_data_files = bool(self.model.data_files)
        query = Query(
            self.request.path,
            replace(self.request.importing, outputs=asked),
            self.steps,
            shaped,
            reference.form,
            has_data_files,
            self.feedback,
            self.start_types,
        )
        columns = dict(zip(asked, zip(*reference.run(query), strict=True), strict=True))
        return {
            name: self._counts(counted[name], columns) if name in counted else self._rows(name, columns[name])
            for name in names
        }

    def _rows(self, name: str, column: Sequence[Array]) -> Array:
        value, axis = self.model.tensors[name], self.model.counted_axes.get(name)
        if axis is not None:
            column = [padded(name, value.shape, axis, each) for each in column]
        check_shapes(name, value.shape, column)
        rows, class_names = as_rows(column, str(value.dtype)), self.model.class_names.get(name)
        return rows if class_names is None else _indices(rows, class_names)

    def _counts(self, name: str, columns: Mapping[str, Sequence[Array]]) -> Array:
        return np.array([[each.shape[self.model.counted_axes[name]]] for each in columns[name]], np.int32)


def _indices(strings: Array, names: Sequence[str]) -> Array:
    """-1 for a string that is none of the names."""
    positions = {name: index for index, name in enumerate(names)}
    return np.array([positions.get(each, -1) for each in strings.flat], np.int64).reshape(strings.shape)
