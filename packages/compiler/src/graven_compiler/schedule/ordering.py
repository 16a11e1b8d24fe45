"""Orders layers for the lowest peak of live memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from graven_graph import Layer, Value

_BEAM = 8
_CHOICES = 6
"""How many ready layers, the earliest in the model's order, each partial order is extended by."""


class _Partial(NamedTuple):
    peak: int
    live: int
    done: int
    """One bit for each layer."""
    ready: tuple[int, ...]
    last: int
    previous: _Partial | None


def order_layers(layers: Sequence[Layer], external: Collection[Value]) -> list[Layer]:
    """A beam search, whose order is taken only if it beats the given one. `external` values cost nothing."""
    search = _Search(layers, external)
    start = _Partial(0, 0, 0, tuple(index for index, needs in enumerate(search.needs) if not needs), -1, None)
    given, beam = start, [start]
    for index in range(len(layers)):
        given = search.extended(given, index)
        best: dict[int, _Partial] = {}
        candidates = (
            search.extended(partial, ready) for partial in beam for ready in partial.ready[:_CHOICES]
        )
        for candidate in sorted(candidates, key=lambda partial: partial[:2]):
            best.setdefault(candidate.done, candidate)
        beam = list(best.values())[:_BEAM]
    chosen = beam[0] if beam[0].peak < given.peak else given
    order = []
    while chosen.previous is not None:
        order.append(layers[chosen.last])
        chosen = chosen.previous
    return order[::-1]


class _Group:
    """Layers, as bits that start at the first of them, so that neighbours take little memory."""

    def __init__(self, layers: Collection[int]) -> None:
        self._first = min(layers, default=0)
        self._bits = sum(1 << (layer - self._first) for layer in layers)

    def is_within(self, done: int) -> bool:
        return (done >> self._first) & self._bits == self._bits


class _Search:
    def __init__(self, layers: Sequence[Layer], external: Collection[Value]) -> None:
        position = {layer.root: index for index, layer in enumerate(layers)}
        self.needs = [[position[read] for read in layer.reads if read in position] for layer in layers]
        self._sizes = [0 if layer.root in external else layer.root.type.bytes for layer in layers]
        self._readers: list[list[int]] = [[] for _ in layers]
        for index, needs in enumerate(self.needs):
            for need in needs:
                self._readers[need].append(index)
        self._all_needs = [_Group(needs) for needs in self.needs]
        self._all_readers = [_Group(readers) for readers in self._readers]

    def extended(self, partial: _Partial, index: int) -> _Partial:
        done = partial.done | 1 << index
        during = partial.live + self._sizes[index]
        freed = sum(
            self._sizes[need] for need in self.needs[index] if self._all_readers[need].is_within(done)
        )
        unblocked = [reader for reader in self._readers[index] if self._all_needs[reader].is_within(done)]
        ready = sorted([*partial.ready, *unblocked])
        ready.remove(index)
        return _Partial(max(partial.peak, during), during - freed, done, tuple(ready), index, partial)
