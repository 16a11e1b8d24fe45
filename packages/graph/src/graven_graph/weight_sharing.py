"""Finds the weights that several layers read.

They are found by their contents, because importers and files alike give each layer a copy or a view.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graven_graph.graph import Graph
from graven_graph.primitives import Constant, Conv, Gather
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value, topological_order
from graven_node import children

_FEWEST_BYTES = 128
"""Sharing less would not pay for the code that it takes."""


class Reading(NamedTuple):
    """A convolution's weights or a gather's table, as a matrix with a row for each index of axis 0."""

    reader: Conv | Gather
    words: Constant
    """What is stored, which the reader may still have to decode."""
    is_transposed: bool = False
    """Whether the matrix is the transpose of that of the first reading of the same weights."""

    @property
    def bits(self) -> Array:
        data = self.words.data
        return data.reshape(len(data), -1).view(f"u{data.itemsize}")


def shared_weights(*graphs: Graph) -> list[list[Reading]]:
    """For each matrix that is read more than once, in nested graphs too, all its readings."""
    by_size: dict[object, list[Reading]] = defaultdict(list)
    for value in dict.fromkeys(value for graph in graphs for value in _all_values(graph)):
        if isinstance(value, Conv | Gather) and (words := stored_words(value)) is not None:
            # Tensors of different names may be equal now, and differ after an update.
            by_size[words.dtype, words.size, is_updatable() and words.name].append(Reading(value, words))
    by_checksum: dict[object, list[list[Reading]]] = defaultdict(list)
    for size, readings in by_size.items():
        for reading in readings if len(readings) > 1 else ():
            _join(by_checksum[size, int(reading.bits.sum(dtype=np.uint64))], reading)
    return [group for groups in by_checksum.values() for group in groups if len(group) > 1]


def readers_of_shared_weights(graph: Graph) -> set[Value]:
    """A pass that changed their weights for one of them alone would have them stored twice."""
    return {reading.reader for group in shared_weights(graph) for reading in group}


def stored_words(reader: Conv | Gather) -> Constant | None:
    """The constant that has an element for each weight."""
    weights = reader.weights if isinstance(reader, Conv) else reader.source
    if not weights.is_constant or weights.rank < 2:
        return None
    leaves = [part for part in topological_order([weights]) if isinstance(part, Constant)]
    words = max(leaves, key=lambda leaf: leaf.size)
    return words if words.shape == weights.shape and words.type.bytes >= _FEWEST_BYTES else None


def _all_values(graph: Graph) -> Iterator[Value]:
    for value in graph.values():
        yield value
        for child in children(value):
            if isinstance(child, Graph):
                yield from _all_values(child)


def _join(groups: list[list[Reading]], reading: Reading) -> None:
    bits = reading.bits
    for group in groups:
        first = group[0].bits
        for is_transposed, turned in (False, bits), (True, bits.T):
            is_alike = turned.shape == first.shape and np.array_equal(turned[0], first[0])
            if is_alike and np.array_equal(turned, first):
                group.append(reading._replace(is_transposed=is_transposed))
                return
    groups.append([reading])
