"""Tensors whose length depends on the data are compared as the C holds them: padded, and with a count."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graven.running.ports import Array
from graven.verification.differences import ShapeMismatch
from graven_graph import Graph, Input, Model, TooManyRowsError
from graven_runtime import GravenError


def count_names(model: Model, names: Iterable[str]) -> list[str]:
    """Of those among these tensors that have a count, in the order in which a library returns them."""
    return [f"{name} (count)" for name in names if name in model.counted_axes]


def counted_tensors(model: Model) -> dict[str, str]:
    """By the name of its count."""
    return dict(zip(count_names(model, model.counted_axes), model.counted_axes, strict=True))


def padded(name: str, shape: Sequence[int], axis: int, array: Array) -> Array:
    """A reference's tensor, with zeros up to the largest size."""
    if array.ndim != len(shape) or array.shape[axis] > shape[axis]:
        sizes = f"at most {list(shape)} in Graven, and {list(array.shape)} in the reference"
        raise ShapeMismatch(f"{name!r} has the shape {sizes}")
    return np.pad(array, [(0, (shape[axis] - array.shape[axis]) * (at == axis)) for at in range(len(shape))])


def steps_within_max_rows(graph: Graph, steps: Sequence[Sequence[Array]], are_sequence: bool) -> list[int]:
    """The numbers of the steps that the C must finish. A sequence ends at the first that has too many rows.

    Graven's own evaluation decides, not the C, so that a library which wrongly gives up is still caught.
    """
    numbers, memory = [], dict[Input, Array]()
    for number, step in enumerate(steps):
        try:
            graph.evaluate(step, memory)
        except TooManyRowsError:
            if are_sequence:
                break
            continue
        except GravenError:
            pass  # Any other failure is for the comparison to report.
        numbers.append(number)
    return numbers
