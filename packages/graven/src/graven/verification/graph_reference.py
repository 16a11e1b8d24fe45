"""Graven's own evaluation of a graph as the reference, and how far a machine's floats may move it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graven.running.ports import Array
from graven.verification.differences import as_rows, largest_errors
from graven_graph import Graph, Map, Value
from graven_graph.quantizer import Evaluator, Stack, initial_states
from graven_node import post_order

_AFTER_LAYERS = 0.02
"""In steps. A float so near to a tie may be rounded either way, as sums and functions differ by machine."""
_AFTER_SCALING = 2.0**-19
"""The same after mere scaling of an input, which leaves a few last bits open. Of the tensor's peak."""
_SCALING = ("add", "sub", "mul", "div", "cast", "min", "max")


def graph_outputs(graph: Graph, steps: Sequence[Sequence[Array]]) -> list[Array]:
    """Each with a row for each step."""
    return _outputs(Evaluator(), graph, steps)


def errors_of_near_ties(
    graph: Graph, steps: Sequence[Sequence[Array]], expected: Sequence[Array]
) -> list[Array]:
    """For each output and step, twice what rounding all the near ties one way does to that output.

    A step that no near tie has reached is allowed nothing.
    """
    nudgings = [_Nudging(graph, direction) for direction in (-1, 1)]
    trials = zip(*(_outputs(each, graph, steps) for each in nudgings), strict=True)
    moved = np.any([each.moved for each in nudgings], 0)
    reached = np.maximum.accumulate(moved) if graph.states else moved
    return [
        np.where(reached, 2 * max(largest_errors(rows, theirs).max() for rows in both), 0)
        for both, theirs in zip(trials, expected, strict=True)
    ]


def _outputs(evaluator: Evaluator, graph: Graph, steps: Sequence[Sequence[Array]]) -> list[Array]:
    states, results = initial_states(graph), []
    for step in steps:
        stacks = evaluator.run(graph, [*(array[None] for array in step), *states])
        results.append(stacks[: len(graph.outputs)])
        states = stacks[len(graph.outputs) :]
    columns = zip(graph.outputs, zip(*results, strict=True), strict=True)
    return [as_rows(column, str(value.dtype)) for value, column in columns]


class _Nudging(Evaluator):
    """Moves each float a little before it is rounded, unless all machines agree on its bits."""

    def __init__(self, graph: Graph, direction: int) -> None:
        self._graph, self._direction = graph, direction
        self.moved: list[bool] = []
        """For each step, whether that changed a number."""

    def run(self, graph: Graph, leaves: Sequence[Array]) -> list[Array]:
        if graph is self._graph:
            self.moved.append(False)
        return super().run(graph, leaves)

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        stack = super().compute(value, operands)
        if not (isinstance(value, Map) and value.op in ("rint", "round")):
            return stack
        nudge = np.float32(self._direction * self._margin(value.args[0], operands[0]))
        nudged = super().compute(value, [operands[0] + nudge])
        self.moved[-1] |= not np.array_equal(nudged, stack, equal_nan=True)
        return nudged

    def _margin(self, value: Value, stack: Array) -> float:
        """How far a machine's numbers may lie from these."""
        parts: list[Value] = post_order([value], _scaled_operands)
        sources = [part for part in parts if not _scaled_operands(part)]
        if not all(each.is_constant or each in self._graph.inputs for each in sources):
            return _AFTER_LAYERS
        if sum(isinstance(part, Map) and not part.is_constant for part in parts) <= 1:
            return 0
        return _AFTER_SCALING * float(np.abs(stack).max(initial=0, where=np.isfinite(stack)))


def _scaled_operands(value: Value) -> Sequence[Value]:
    """Empty unless it only moves or scales them."""
    scales = isinstance(value, Map) and value.op in _SCALING
    return value.operands if scales or value.moves_data else ()
