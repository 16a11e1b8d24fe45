"""Pairs the rows that two builds of a detector select, since the least error can swap two near scores."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graven.running.ports import Array
from graven_graph import Graph
from graven_graph.quantizer import selected_values

_FEWEST_NUMBERS = 3
"""In a row. With fewer, any row lies near some other, and pairing would hide real errors."""


class Detections:
    """The outputs whose rows NMS, a mask or `TopK` selects.

    Rows lie along an output's first axis that is longer than 1. Outputs that have equally many, such as
    boxes, classes and scores, describe the same detections.
    """

    def __init__(self, graph: Graph) -> None:
        selected = selected_values(graph, graph.inputs)
        self._outputs_by_rows: dict[int, list[int]] = defaultdict(list)
        for position, output in enumerate(graph.outputs):
            if output in selected and output.size > 1:
                self._outputs_by_rows[next(each for each in output.shape if each > 1)].append(position)

    def in_order_of(self, expected: Sequence[Array], found: Sequence[Array]) -> list[Array]:
        """`found` with each detection in the row of its counterpart. Each output is stacked over samples."""
        ordered = list(found)
        for count, positions in self._outputs_by_rows.items():
            theirs, ours = (
                [side[at].reshape(len(side[at]), count, -1) for at in positions] for side in (expected, found)
            )
            if sum(each.shape[2] for each in ours) < _FEWEST_NUMBERS:
                continue
            samples = (np.concatenate(side, 2, dtype=np.float64) for side in (theirs, ours))
            order = np.array(list(map(_counterparts, *samples)))[..., np.newaxis]
            for at, rows in zip(positions, ours, strict=True):
                ordered[at] = np.take_along_axis(rows, order, 1).reshape(found[at].shape)
        return ordered


def _counterparts(expected: Array, found: Array) -> Array:
    """For each expected row, a found one. Rows that are each other's nearest pair up; others go in order."""
    order = np.arange(len(expected))
    # Rows that are equal stay. Most are padding, and the search is quadratic.
    moved = np.flatnonzero((expected != found).any(1))
    nearest, back = _nearest(expected[moved], found[moved]), _nearest(found[moved], expected[moved])
    is_mutual = back[nearest] == np.arange(len(moved))
    nearest[~is_mutual] = np.setdiff1d(np.arange(len(moved)), nearest[is_mutual])
    order[moved] = moved[nearest]
    return order


@np.errstate(all="ignore")
def _nearest(rows: Array, others: Array) -> Array:
    return np.array([np.fmin(np.abs(others - row).sum(1), math.inf).argmin() for row in rows], np.intp)
