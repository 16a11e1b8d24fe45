"""Runs the float graph on the samples, and notes how the numbers of each tensor are spread."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

import graven_ir as ir
from graven_graph.compounds import Loop
from graven_graph.graph import Graph, count_uses
from graven_graph.primitives import Reshape
from graven_graph.quantizer.samples import Samples
from graven_graph.quantizer.stacks import Evaluator, Stack, count_of
from graven_graph.value import Array, Value

_DROPPED_BITS = 19
"""A bin is a float32's sign, exponent and first four bits: so the bins suit any range, without knowing it."""
_BINS = 1 << (32 - _DROPPED_BITS)
_CENTERS = ((np.arange(_BINS, dtype=np.uint32) * 2 + 1) << (_DROPPED_BITS - 1)).view(np.float32)

_KEPT_BYTES = 96 << 20
"""Of the tensors that are alive together, for all the samples that weights are fitted to."""
_FEWEST_KEPT, _MOST_KEPT = 8, 4096


@dataclass
class Spread:
    """The range of a tensor's numbers, which is NaN if one was, and a histogram of those that are not 0."""

    low: float = np.inf
    high: float = -np.inf
    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.float32))
    is_whole: bool = True
    """Whether none had a fraction, as in a mask."""

    @classmethod
    def of(cls, numbers: Array) -> Spread:
        spread = cls()
        spread.add(numbers)
        return spread

    @classmethod
    def union(cls, parts: Iterable[Spread]) -> Spread:
        union = cls()
        for part in parts:
            union._include(part.low, part.high, part.counts)
            union.is_whole &= part.is_whole
        return union

    def add(self, numbers: Array) -> None:
        if numbers.size:
            counts = np.bincount((numbers.view(np.uint32) >> _DROPPED_BITS).ravel("K"), minlength=_BINS)
            counts[[0, _BINS // 2]] = 0
            self._include(numbers.min(), numbers.max(), counts)
            self.is_whole = self.is_whole and np.array_equal(numbers, np.rint(numbers))

    def _include(self, low: float, high: float, counts: Array) -> None:
        self.low, self.high = float(np.minimum(self.low, low)), float(np.maximum(self.high, high))
        self.counts += counts

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def histogram(self) -> tuple[Array, Array]:
        """A number for each bin of finite numbers that is not empty, and its count."""
        used = (self.counts > 0) & np.isfinite(_CENTERS)
        return np.clip(_CENTERS[used].astype(np.float64), self.low, self.high), self.counts[used]

    def points(self) -> Array:
        """Rising numbers from one end of the range to the other, at most 6% apart."""
        inside = np.sort(_CENTERS[(self.low < _CENTERS) & (self.high > _CENTERS)])
        return np.concatenate([[self.low], inside, [self.high]], dtype=np.float32)


class Reservoir:
    """A bounded choice, by lot, among the arguments that a graph was run on."""

    def __init__(self, graph: Graph) -> None:
        self._capacity = int(np.clip(_KEPT_BYTES // max(_peak_bytes(graph), 1), _FEWEST_KEPT, _MOST_KEPT))
        self._random = np.random.default_rng(0)
        self._kept: list[tuple[float, list[Array]]] = []

    def add(self, stacks: Sequence[Array]) -> None:
        for row, lot in enumerate(self._random.random(count_of(stacks)).tolist()):
            is_full = len(self._kept) == self._capacity
            if not is_full or lot > self._kept[0][0]:
                entry = lot, [np.array(stack[row % len(stack)]) for stack in stacks]
                (heapq.heapreplace if is_full else heapq.heappush)(self._kept, entry)

    def stacks(self) -> list[Array]:
        """In a random order, so that the first few are a fair choice too."""
        rows = [row for _, row in sorted(self._kept, key=lambda entry: entry[0])]
        return [np.stack(column) for column in zip(*rows, strict=True)]


def _peak_bytes(graph: Graph) -> int:
    values = [value for value in graph.values() if not value.is_constant]
    readers = count_uses(values, [*graph.results, *graph.leaves])
    live = peak = 0
    for value in values:
        live += value.type.bytes
        peak = max(peak, live)
        for operand in value.operands:
            readers[operand] -= 1
            if not readers[operand] and not operand.is_constant:
                live -= operand.type.bytes
    return peak


@dataclass(frozen=True)
class Statistics:
    spreads: dict[Value, Spread]
    """Of each float32 tensor that was computed. One in a loop that never ran has none."""
    arguments: dict[Graph, list[Array]]
    """For the graph and each loop's body, the stacks of its inputs and states in some of its runs."""
    numbers: Array
    """Of the samples in those runs of the outermost graph."""


def observe(graph: Graph, samples: Samples, learnt: Sequence[Array]) -> Statistics:
    """`learnt` has the numbers of the samples, as `Samples.split` gives them."""
    observer = _Observer(graph)
    numbers, arguments = observer.sample(samples, learnt, runs_graph=True)
    return Statistics(dict(observer.spreads), arguments, numbers)


def sampled_arguments(graph: Graph, samples: Samples, learnt: Sequence[Array]) -> dict[Graph, list[Array]]:
    """`Statistics.arguments` alone."""
    has_loops = any(isinstance(value, Loop) for value in graph.values())
    return _Sampler(graph).sample(samples, learnt, runs_graph=has_loops)[1]


class _Sampler(Evaluator):
    def __init__(self, outermost: Graph) -> None:
        self._outermost = outermost
        self._reservoirs: dict[Graph, Reservoir] = {}

    def sample(
        self, samples: Samples, learnt: Sequence[Array], *, runs_graph: bool
    ) -> tuple[Array, dict[Graph, list[Array]]]:
        graph, reservoir = self._outermost, Reservoir(self._outermost)
        for sequences in learnt:
            for numbers, leaves in samples.steps(graph, sequences):
                reservoir.add([numbers, *leaves])
                if runs_graph:
                    self.run(graph, leaves)
        numbers, *leaves = reservoir.stacks()
        return numbers, {body: kept.stacks() for body, kept in self._reservoirs.items()} | {graph: leaves}

    def run(self, graph: Graph, leaves: Sequence[Array]) -> list[Array]:
        if graph is not self._outermost:
            if graph not in self._reservoirs:
                self._reservoirs[graph] = Reservoir(graph)
            self._reservoirs[graph].add(leaves)
        return super().run(graph, leaves)


class _Observer(_Sampler):
    def __init__(self, outermost: Graph) -> None:
        super().__init__(outermost)
        self.spreads: dict[Value, Spread] = defaultdict(Spread)

    def run(self, graph: Graph, leaves: Sequence[Array]) -> list[Array]:
        for leaf, stack in zip(graph.leaves, leaves, strict=True):
            self._note(leaf, stack)
        return super().run(graph, leaves)

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        stack = super().compute(value, operands)
        self._note(value, stack)
        return stack

    def _note(self, value: Value, stack: Stack) -> None:
        if value.dtype == ir.FLOAT32 and not value.is_constant:
            if isinstance(value, Reshape):
                self.spreads[value] = self.spreads[value.source]
            else:
                self.spreads[value].add(stack)
