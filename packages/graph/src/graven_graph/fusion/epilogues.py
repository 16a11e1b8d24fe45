"""Finds each anchor's epilogue: the elementwise maps that finish its elements before they are stored."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence, Set

from graven_graph.fusion.layer import MOST_TENSORS, MOST_VALUES, Layer, tensor_operands
from graven_graph.traits import Access, Fusion
from graven_graph.value import Value


def anchored_layers(values: Sequence[Value], stored: Set[Value], cheap: Set[Value]) -> dict[Value, Layer]:
    """By root, a layer for each anchor with its epilogue. `values` are in order, operands first.

    Later anchors choose first, so a residual sum joins the branch that is computed last.
    """
    search = _Search(values, stored, cheap)
    layers = {}
    for anchor in reversed(values):
        if anchor.fusion is Fusion.ANCHOR:
            *inner, root = search.claim(anchor)
            layers[root] = Layer(root, anchor, set(inner))
    return layers


class _Search:
    def __init__(self, values: Sequence[Value], stored: Set[Value], cheap: Set[Value]) -> None:
        self._values, self._stored, self._cheap = values, stored, cheap
        self._claimed: set[Value] = set()
        self._readers: dict[Value, set[int]] = defaultdict(set)
        """By their positions in `values`."""
        for position, value in enumerate(values):
            for operand in value.operands:
                self._readers[operand].add(position)

    def claim(self, anchor: Value) -> list[Value]:
        """The anchor and its longest epilogue of which only the last value needs storing."""
        region, length = [anchor], 1
        tensors: set[Value] = set()
        seen = set(self._readers[anchor])
        waiting = sorted(seen)  # A heap of the region's readers that are still outside it.
        while waiting and region[-1] not in self._stored and len(region) < MOST_VALUES:
            reader = self._values[heapq.heappop(waiting)]
            tensors.update(each for each in tensor_operands(reader) if each not in region)
            if not self._can_join(reader, region) or len(tensors) > MOST_TENSORS:
                break
            region.append(reader)
            # A cheap value is a poor root: its narrower source is smaller to store.
            if not waiting and (reader not in self._cheap or reader in self._stored):
                length = len(region)
            for position in self._readers[reader] - seen:
                seen.add(position)
                heapq.heappush(waiting, position)
        self._claimed.update(region[:length])
        return region[:length]

    def _can_join(self, reader: Value, region: Sequence[Value]) -> bool:
        """Whether it needs only the element of the region that is being written."""
        if not reader.is_elementwise or reader.shape != region[0].shape or reader in self._claimed:
            return False
        positions = (position for position, operand in enumerate(reader.operands) if operand in region)
        return all(reader.access(position) is Access.IN_STEP for position in positions)
