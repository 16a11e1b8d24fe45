"""What a reference runtime is asked to compute."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graven.reference_runtimes.feedback import Feedback
from graven_graph import Array, ImportOptions, TensorType

Results: TypeAlias = Iterator[list[Array]]

LONGEST_SUM = 1024
"""The most terms that TFLite's runtimes, which add one after another, are trusted with."""


class Form(Enum):
    """How the model is rewritten before it is run."""

    AS_STORED = auto()
    FLOAT64 = auto()
    """ONNX: float32 becomes float64."""
    FLOAT_WEIGHTS = auto()
    """TFLite: the integer weights of float layers are dequantised, so that their inputs stay float."""
    STAGED_SUMS = auto()
    """TFLite: the same, and a long float SUM or MEAN becomes several short ones."""
    CONVERTED_SCALES = auto()
    """TFLite: a QUANTIZE joins the unequal scales that a runtime would ignore around subgraphs and states."""
    REAL_VALUED = auto()
    """TFLite: all that is quantised becomes float. Such a result is given in steps, but not rounded."""


@dataclass(frozen=True)
class Query:
    path: Path
    options: ImportOptions
    steps: Iterable[Sequence[Array]]
    """Each has an array for every input that is neither bound nor fed back."""
    pinned: Mapping[str, Sequence[Array]]
    """The values, in each step, that the readers of these inner tensors get in place of the runtime's own.

    Where such a tensor is asked for, the result is still what its operator computed.
    """
    form: Form
    has_data_files: bool
    feedback: Sequence[Feedback] = ()
    """In the order of their inputs."""
    start_types: Mapping[str, TensorType] = field(default_factory=dict)
    """With `--inputs`, of each tensor that it names."""

    def answer(self, runner: str) -> list[list[Array]]:
        """The wanted tensors after each step, from the function `MODULE:FUNCTION` of this package."""
        run = resolve_name(f"{__package__}.{runner}")
        if not self.feedback:
            return [list(map(np.array, tensors)) for tensors in run(self)]
        wanted = list(self.options.outputs or ())
        names = list(dict.fromkeys([*wanted, *(each.output for each in self.feedback)]))
        results: list[dict[str, Array]] = []
        # A runner asks for a step only after it has given the results of the one before.
        steps = (self._with_states(step, results) for step in self.steps)
        for tensors in run(replace(self, options=replace(self.options, outputs=names), steps=steps)):
            results.append(dict(zip(names, map(np.array, tensors), strict=True)))
        return [[each[name] for name in wanted] for each in results]

    def _with_states(self, step: Sequence[Array], earlier: Sequence[Mapping[str, Array]]) -> list[Array]:
        arrays = list(step)
        for each in self.feedback:
            state = each.initial
            if earlier:
                pinned = self.pinned.get(each.output)
                state = each.next_input(pinned[len(earlier) - 1] if pinned else earlier[-1][each.output])
            arrays.insert(each.position, state)
        return arrays

    def bound(self, names: Sequence[str], shape: Sequence[int], element: DTypeLike) -> Array | None:
        """The value, if any, of the input that goes by these names. An open extent is negative."""
        bindings, shapes = self.options.bindings, self.options.shapes
        value = next((np.asarray(bindings[name], element) for name in names if name in bindings), None)
        if value is None:
            return None
        shape = next((shapes[name] for name in names if name in shapes), shape)
        if min(shape, default=0) < 0:
            return value
        if value.size == math.prod(shape):
            return value.reshape(shape)
        return np.full(shape, value.item(), element) if value.size == 1 else value

    def feeds(self, bound: Sequence[Array | None]) -> Iterator[list[Array]]:
        """Each step, with the bound values in their places. Pinned tensors are the last inputs."""
        for number, step in enumerate(self.steps):
            given = iter([*step, *(values[number] for values in self.pinned.values())])
            yield [next(given) if value is None else value for value in bound]
