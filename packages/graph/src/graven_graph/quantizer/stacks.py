"""Evaluates a graph on many samples at once.

A stack is a tensor's arrays along a new first axis. That axis has extent 1 if all the samples agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graven_graph.compounds import Compound, Loop, Result
from graven_graph.emulation import evaluate_value
from graven_graph.graph import Graph, count_uses
from graven_graph.primitives import (
    Concat,
    Gather,
    Map,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    Sliding,
    Transpose,
    array_type,
)
from graven_graph.primitives.reductions import COMBINERS
from graven_graph.value import Array, Value
from graven_node import post_order

Stack: TypeAlias = Any
"""An array or, for a loop or a branch, a list with one for each result."""

_CHUNK_ELEMENTS = 1 << 18
_LONGEST_CHUNK = 256


def chunk_length(values: Sequence[Value]) -> int:
    """How many samples to take together: enough to repay NumPy's calls, and few enough for the cache."""
    largest = max((value.size for value in values if not value.is_constant), default=1)
    return int(np.clip(_CHUNK_ELEMENTS // max(largest, 1), 1, _LONGEST_CHUNK))


def rows_of(stack: Stack, rows: slice) -> Stack:
    if isinstance(stack, list):
        return [rows_of(each, rows) for each in stack]
    return stack if len(stack) == 1 else stack[rows]


def spread_over(stack: Array, count: int) -> Array:
    """With an entry of its own for each sample."""
    return np.broadcast_to(stack, (count, *stack.shape[1:]))


def joined(chunks: Sequence[Stack], counts: Sequence[int]) -> Stack:
    if isinstance(chunks[0], list):
        return [joined(parts, counts) for parts in zip(*chunks, strict=True)]
    return np.concatenate(list(map(spread_over, chunks, counts)))


def count_of(stacks: Sequence[Stack]) -> int:
    return max((count_of(each) if isinstance(each, list) else len(each) for each in stacks), default=1)


class Evaluator:
    """Subclasses watch or disturb a run, also inside loops, by overriding `run` and `compute`."""

    def run(self, graph: Graph, leaves: Sequence[Array]) -> list[Array]:
        """The graph's results from its inputs and then its states."""
        return self.evaluate(graph.results, dict(zip(graph.leaves, leaves, strict=True)))

    def evaluate(self, roots: Sequence[Value], known: Mapping[Value, Stack]) -> list[Stack]:
        order = [value for value in unknown_parts(roots, known) if value not in known]
        readers, stacks = count_uses(order, roots), dict(known)
        with np.errstate(all="ignore"):
            for value in order:
                stacks[value] = self.compute(value, [stacks[operand] for operand in value.operands])
                for operand in value.operands:
                    readers[operand] -= 1
                    if not readers[operand]:
                        del stacks[operand]
        return [stacks[root] for root in roots]

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        if isinstance(value, Result):
            return operands[0][value.position]
        if isinstance(value, Loop):
            return self._loop(value, operands)
        count = count_of(operands)
        together = _together(value, operands, count) if count > 1 else None
        if together is not None:
            return together
        apart = [evaluate_value(value, [each[row % len(each)] for each in operands]) for row in range(count)]
        if isinstance(value, Compound):
            return [np.stack(parts) for parts in zip(*apart, strict=True)]
        return np.asarray(apart[0])[None] if count == 1 else np.stack(apart)

    def _loop(self, loop: Loop, operands: list[Array]) -> Stack:
        count, kept = count_of(operands), len(loop.carried)
        again, carried, captured = operands[0], operands[1 : 1 + kept], operands[1 + kept :]
        stacks = [np.zeros((count, *each.shape), array_type(each.dtype)) for each in loop.results[kept:]]
        for iteration in range(loop.trips):
            if not again.any():
                break
            if not again.all():
                # The samples part ways, so each starts again alone.
                alone = (rows_of(operands, slice(row, row + 1)) for row in range(count))
                return joined([self._loop(loop, each) for each in alone], [1] * count)
            again, *outputs = self.run(loop.body, [np.array([iteration], np.int32), *carried, *captured])
            carried = outputs[:kept]
            for stack, item in zip(stacks, outputs[kept:], strict=True):
                stack[:, iteration] = item
        return [*carried, *stacks]


def unknown_parts(roots: Sequence[Value], known: Mapping[Value, Stack]) -> list[Value]:
    """The roots and what they are computed from, back to the known values, which are included."""
    return post_order(roots, lambda value: () if value in known else value.operands)


def _together(value: Value, operands: Sequence[Array], count: int) -> Stack | None:
    """One NumPy call for all the samples, for the primitives that networks are mostly made of."""
    first = operands[0]
    match value:
        case Map() | MatMul():
            return value.evaluate(*operands)
        case Reshape():
            return first.reshape(count, *value.shape)
        case Transpose():
            return first.transpose(0, *(axis + 1 for axis in value.axes))
        case Slice() if min(value.steps) > 0:
            return first[(slice(None), *(slice(each.start, each.stop, each.step) for each in value.ranges))]
        case Concat():
            return np.concatenate([spread_over(part, count) for part in operands], value.axis + 1)
        case Gather(checked=False) if len(operands[1]) == 1:
            return np.take(first, operands[1][0], value.axis + 1)
        case Gather(checked=False, axis=0) if len(first) == 1:
            return np.take(first[0], operands[1], 0)
        case Reduce():
            axes = tuple(axis + 1 for axis in value.axes)
            return np.asarray(COMBINERS[value.op].reduce(first, axes, first.dtype, keepdims=True))
        case Sliding() if count_of(operands[1:]) == 1:
            images = first.reshape(-1, *value.source.shape[1:])
            return value.evaluate(images, *(each[0] for each in operands[1:])).reshape(count, *value.shape)
    return None


class Frontier:
    """The stacks of the values that a walk through a graph still needs. All others are forgotten."""

    def __init__(self, leaves: Mapping[Value, Array]) -> None:
        self._leaves, self._known = dict(leaves), dict(leaves)
        self.count = count_of(list(leaves.values()))

    def advance(self, needed: Sequence[Value]) -> dict[Value, Stack]:
        needed = list(dict.fromkeys(needed))
        parts = unknown_parts(needed, self._known)
        sources = {value: self._known[value] for value in parts if value in self._known}
        missing, length = [value for value in needed if value not in sources], chunk_length(parts)
        counts, chunks = [], []
        for start in range(0, self.count, length):
            rows = slice(start, start + length)
            known = {value: rows_of(stack, rows) for value, stack in sources.items()}
            chunks.append(Evaluator().evaluate(missing, known))
            counts.append(min(length, self.count - start))
        sources |= zip(missing, joined(chunks, counts), strict=True)
        self._known = self._leaves | {value: sources[value] for value in needed}
        return self._known
