"""Counts the trips of a loop that has no stated bound, by running the counters that end it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

import numpy as np

from graven_graph.errors import GraphError
from graven_graph.graph import Graph, evaluate
from graven_graph.primitives.leaves import Input
from graven_graph.value import Value, topological_order

_MOST_EVALUATIONS = 50_000
"""Of values, for one loop. A count that takes more stops short."""
_LARGEST_COUNTER = 64
"""In elements."""


def count_trips(body: Graph, carried: Sequence[Value]) -> int | None:
    """The trips of a `Loop` with this body once it is entered, or None if they depend on the data."""
    iteration, again = body.inputs[0], body.outputs[0]
    first = dict(zip(body.inputs[1:], carried, strict=False))
    following = dict(zip(first, body.outputs[1:], strict=False))
    # The counters are the carried values that the condition reads, and those that they read in turn.
    counters: list[Input] = []
    while True:
        roots = [again, *(following[each] for each in counters)]
        used = topological_order(roots)
        found = [each for each in used if isinstance(each, Input) and each not in (iteration, *counters)]
        if not all(each in first and first[each].is_constant for each in found):
            return None
        if not found:
            break
        counters += found
    if not all(isinstance(each, Input) or (each.is_pure and each.size <= _LARGEST_COUNTER) for each in used):
        return None
    values = evaluate([first[each] for each in counters])
    for trips in count(1):
        known = {iteration: np.array(trips - 1, np.int32), **dict(zip(counters, values, strict=True))}
        try:
            goes_on, *values = evaluate(roots, known)
        except GraphError:
            return trips  # The compiled model fails here.
        if not goes_on or trips * len(used) > _MOST_EVALUATIONS:
            break
    return trips
