"""Finds the tensors whose rows are selected by value, as by non-maximum suppression.

There the least error can swap two near scores, and so move whole rows. A comparison row by row then says
nothing about precision, so errors are measured on what the selection reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graven_graph.graph import Graph
from graven_graph.primitives import Gather, Sort, Suppress, TruePositions, View
from graven_graph.value import Value


def selected_values(graph: Graph, inexact: Iterable[Value]) -> set[Value]:
    """The masks and positions that follow from these values and pick rows, and all that comes after them."""
    values = graph.values()
    integers = [value for value in values if not value.dtype.is_float]
    orders = following(integers, (value for value in values if isinstance(value, Sort)))
    selections: set[Value] = set()
    for value in values:
        if isinstance(value, Suppress):
            selections.add(value)
        elif isinstance(value, Gather) and value.dtype.is_float and value.indices in orders:
            selections.add(value.indices)
        elif isinstance(value, TruePositions):
            mask = value.mask
            while isinstance(mask, View):  # The count of the rows need not go through these.
                mask = mask.source
            selections.add(mask)
    return following(values, selections & following(values, inexact))


def following(values: Sequence[Value], starts: Iterable[Value]) -> set[Value]:
    """The starts, and those of the values that are computed from them. The values are in order."""
    found = set(starts)
    for value in values:
        if not found.isdisjoint(value.operands):
            found.add(value)
    return found
