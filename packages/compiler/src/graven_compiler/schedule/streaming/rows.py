"""Which rows of its inputs a layer needs for one row of its output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graven_graph import (
    Concat,
    Gather,
    Layer,
    Map,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Sliding,
    Sweep,
    Value,
    View,
    is_elementwise,
)

_SAME_ROW = Sweep()


@dataclass(frozen=True)
class RowNeeds:
    rows: int
    """How many calls the layer takes."""
    sweeps: dict[Value, set[Sweep | None]]
    """How each stored value's rows are read. None stands for any order, so the value must be complete."""
    is_sink: bool
    """Whether it reduces the rows, so that its output exists only after the last call."""


def row_needs(layer: Layer) -> RowNeeds | None:
    """None if the layer cannot work a row at a time."""
    root, anchor = layer.root, layer.anchor
    is_sink = isinstance(anchor, Reduce) and 1 in anchor.axes
    paced = anchor.operands[0] if is_sink else root
    if paced.rank != 4 or paced.shape[0] != 1 or paced.shape[1] < 2 or not _has_row_kernel(anchor):
        return None
    sweeps: dict[Value, set[Sweep | None]] = {read: set() for read in layer.reads}
    pending: list[tuple[Value, Sweep | None]] = [(root, None if is_sink else _SAME_ROW)]
    seen = set(pending)
    while pending:
        value, sweep = pending.pop()
        if value in sweeps:
            sweeps[value].add(sweep)
            continue
        steps = [(paced, _SAME_ROW)] if is_sink and value is anchor else _operand_sweeps(value, sweep)
        for step in steps:
            if step not in seen:
                seen.add(step)
                pending.append(step)
    return RowNeeds(paced.shape[1], sweeps, is_sink)


def _has_row_kernel(anchor: Value) -> bool:
    if isinstance(anchor, Concat | Pad):
        return anchor.operands[0].shape[:2] == anchor.shape[:2]
    return isinstance(anchor, Sliding | Reduce | Map | View) or (
        isinstance(anchor, Gather) and not anchor.checked
    )


def _operand_sweeps(value: Value, sweep: Sweep | None) -> Iterator[tuple[Value, Sweep | None]]:
    for position, operand in enumerate(value.operands):
        if isinstance(value, Sliding):
            yield operand, value.rows if position == 0 else None
        else:
            same_rows = operand.rank == value.rank == 4 and operand.shape[:2] == value.shape[:2]
            yield operand, sweep if same_rows and _keeps_rows(value, position) else None


def _keeps_rows(value: Value, position: int) -> bool:
    if isinstance(value, Gather):
        return position == 1 if is_elementwise(value) else position == 0 and value.axis > 1
    if isinstance(value, Slice):
        return value.steps[1] == 1
    return isinstance(value, Map | Reshape | Concat | Pad | Reduce)
