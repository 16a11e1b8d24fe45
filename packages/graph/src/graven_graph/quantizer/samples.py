"""The samples that a quantiser learns from, and those that it sets aside to measure its error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graven_graph.errors import GraphError, require
from graven_graph.graph import Graph
from graven_graph.quantizer.stacks import Evaluator, chunk_length, spread_over
from graven_graph.value import Array, Value

FEWEST_SAMPLES = 8
ENOUGH_SAMPLES = 64
_SHARE_SET_ASIDE = 8
"""One sample in so many."""
_MOST_SET_ASIDE = 256


@dataclass(frozen=True)
class Samples:
    """They are read a few at a time, so that memory does not grow with their number."""

    count: int
    read: Callable[[Array], list[Array]]
    """From the numbers of some samples to a stack for each input."""
    reset_every: int | None = None
    """For a model with state, the length of each sequence. By default all the samples are one."""

    @classmethod
    def of(cls, *stacks: Array, reset_every: int | None = None) -> Samples:
        return cls(len(stacks[0]), lambda numbers: [stack[numbers] for stack in stacks], reset_every)

    def sequence_length(self, graph: Graph) -> int:
        return min(self.reset_every or self.count, self.count) if graph.states else 1

    def checked_ranges(self, graph: Graph) -> list[tuple[float, float] | None]:
        """The least and the greatest value of each input. Refuses samples that nothing can be learnt from."""
        require(
            self.count >= FEWEST_SAMPLES,
            f"--calibrate needs at least {FEWEST_SAMPLES} samples and has {self.count}; "
            f"give {ENOUGH_SAMPLES} or more",
        )
        first, differ = self.read(np.arange(1)), False
        ranges = [(np.inf, -np.inf)] * len(first)
        for numbers in _chunks(np.arange(self.count), chunk_length(graph.inputs)):
            for position, stack in enumerate(self.read(numbers)):
                if not (finite := np.isfinite(stack)).all():
                    raise GraphError(
                        f"calibration sample {numbers[np.argwhere(~finite)[0, 0]]} has "
                        f"{'NaN' if np.isnan(stack[~finite][0]) else 'an infinity'} "
                        f"in the input {graph.inputs[position].name!r}"
                    )
                differ = differ or bool((stack != first[position]).any())
                if stack.size:
                    low, high = ranges[position]
                    ranges[position] = min(low, float(stack.min())), max(high, float(stack.max()))
        require(differ, f"the {self.count} calibration samples are all alike; give a variety of real inputs")
        return [(low, high) if low <= high else None for low, high in ranges]

    def split(self, graph: Graph) -> tuple[list[Array], Array]:
        """The numbers of the samples to learn from and to set aside, with a row for each sequence."""
        length = self.sequence_length(graph)
        whole = self.count - self.count % length
        sequences = np.arange(whole).reshape(-1, length)
        rest = [np.arange(whole, self.count)[None]] if whole < self.count else []
        if len(sequences) < _SHARE_SET_ASIDE:
            cut = length - int(np.clip(length // _SHARE_SET_ASIDE, 1, _MOST_SET_ASIDE))
            return [sequences[:, :cut], *rest], sequences[:, cut:]
        # Drawn by lot, as a regular pattern might follow the order of the classes.
        count = max(min(len(sequences) // _SHARE_SET_ASIDE, _MOST_SET_ASIDE // length), 1)
        aside = np.sort(np.random.default_rng(0).choice(len(sequences), count, replace=False))
        return [np.delete(sequences, aside, 0), *rest], sequences[aside]

    def steps(self, graph: Graph, sequences: Array) -> Iterator[tuple[Array, list[Array]]]:
        """Chunks of samples: their numbers, and stacks of their inputs and of the states that they meet."""
        length = chunk_length(graph.values())
        for group in _chunks(sequences, length):
            states = initial_states(graph)
            for block in _chunks(group.T, max(length // len(group), 1)):
                inputs = [each.reshape(*block.shape, *each.shape[1:]) for each in self.read(block.ravel())]
                met = []
                for step in range(len(block)):
                    met.append([spread_over(state, len(group)) for state in states])
                    if block[step, 0] != group[0, -1]:
                        known = dict[Value, Array](
                            zip(graph.leaves, [*(each[step] for each in inputs), *states], strict=True)
                        )
                        states = Evaluator().evaluate([state.next for state in graph.states], known)
                stacks = [each.reshape(block.size, *each.shape[2:]) for each in inputs]
                yield block.ravel(), [*stacks, *map(np.concatenate, zip(*met, strict=True))]


def initial_states(graph: Graph) -> list[Array]:
    return [state.initial.data[None] for state in graph.states]


def _chunks(rows: Array, length: int) -> Sequence[Array]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]
