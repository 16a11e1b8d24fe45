"""Which rows of its inputs a layer needs for one row of its output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graven_compiler.kernels.transposes import rows_before_transpose
from graven_graph import ONE_TO_ONE, Layer, Reduce, Sweep, Value

_ROWS = 1
"""The axis of an image or a sequence that streams advance along."""


@dataclass(frozen=True)
class RowNeeds:
    rows: int
    """How many the layer works through."""
    row_pixels: int
    sweeps: dict[Value, set[Sweep | None]]
    """How each stored value's rows are read. None stands for any order, so the value must be complete."""
    is_sink: bool
    """Whether it reduces or transposes the rows, so that its output exists only after the last call."""


def row_needs(layer: Layer) -> RowNeeds | None:
    """None if the layer cannot work a row at a time."""
    root, anchor = layer.root, layer.anchor
    is_reduced = isinstance(anchor, Reduce) and _ROWS in anchor.axes
    consumed = anchor.operands[0] if is_reduced else rows_before_transpose(layer)
    is_sink, paced = consumed is not None, root if consumed is None else consumed
    if (
        paced.rank < 3
        or paced.size == 0
        or paced.shape[0] != 1
        or paced.shape[1] < 2
        or not anchor.splits_along(_ROWS)
    ):
        return None
    sweeps: dict[Value, set[Sweep | None]] = {read: set() for read in layer.reads}
    pending: list[tuple[Value, Sweep | None]] = [(root, None if is_sink else ONE_TO_ONE)]
    seen = set(pending)
    while pending:
        value, sweep = pending.pop()
        if value in sweeps:
            sweeps[value].add(sweep)
            continue
        steps = [(paced, ONE_TO_ONE)] if is_sink and value is anchor else _operand_sweeps(value, sweep)
        for step in steps:
            if step not in seen:
                seen.add(step)
                pending.append(step)
    return RowNeeds(paced.shape[1], math.prod(paced.shape[2:-1]), sweeps, is_sink)


def _operand_sweeps(value: Value, sweep: Sweep | None) -> Iterator[tuple[Value, Sweep | None]]:
    """How each operand's rows are read, if the value's own are read by `sweep`."""
    for position, operand in enumerate(value.operands):
        own = value.sweep_along(_ROWS, position) if value.rank >= 3 else None
        if own == ONE_TO_ONE:
            yield operand, sweep
        else:
            yield operand, own if sweep == ONE_TO_ONE else None
