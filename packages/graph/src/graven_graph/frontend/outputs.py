"""A model's outputs, and the counts of those whose length depends on the data."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from graven_graph import ops
from graven_graph.bounded import Bounded, Tensor, extents_of, filled, open_axes, padded_of, value_of
from graven_graph.frontend.blockers import Blocker
from graven_graph.frontend.model import Port
from graven_graph.value import Value, named


def count_blockers(name: str, x: Tensor) -> list[Blocker]:
    axes = open_axes(extents_of(x))
    reason = f"the lengths of its axes {axes} depend on the data, and an output has only one count"
    return [Blocker("output", f'"{name}"', reason)] if len(axes) > 1 else []


def with_counts(outputs: Sequence[tuple[Port, Tensor]]) -> list[tuple[Port, Value]]:
    """Each bounded output in its largest size, with zeros past its length. Their counts come last."""
    own, counts, taken = [], [], {port.name for port, _ in outputs}
    for port, x in outputs:
        if isinstance(x, Bounded):
            axis = open_axes(x.extents)[0]
            with named(x.padded.name):
                count, x = ops.reshape(value_of(x.extents[axis]), ()), filled(x, 0)
            counts.append((Port(_count_name(port.name, taken), (), count.dtype), count))
            port = replace(port, counted_axis=axis)
        own.append((port, x))
    return own + counts


def _count_name(output: str, taken: Container[str]) -> str:
    """With a number, if the model has an output of that name already."""
    name, number = f"{output}_count", 1
    while name in taken:
        number += 1
        name = f"{output}_count_{number}"
    return name


def returnable(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Value], dict[str, int]]:
    """A `Model`'s `tensors` and `counted_axes`: all that could be outputs."""
    axes = {name: open_axes(extents_of(x)) for name, x in tensors.items()}
    values = {name: padded_of(x) for name, x in tensors.items() if len(axes[name]) < 2}
    return values, {name: axes[name][0] for name in values if axes[name]}
