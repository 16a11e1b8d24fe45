"""Finds the plans that trade time against state, by giving up one layer's past after another."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Sequence

from graven_graph.canonical import canonical
from graven_graph.graph import Graph
from graven_graph.hops.plan import HopPlan, Keeping, Network, plan_hops
from graven_graph.hops.windows import Windows
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Reduce
from graven_graph.value import Value

_MOST_GROUPS = 16
"""Each plan takes a walk over the graph, so in a deep one neighbouring layers decide together."""
_MOST_HANDOVERS = 4
_FEWEST_SUMMED = 4


def plans(whole: Graph, windows: Windows) -> list[HopPlan]:
    """The fastest first. Each of the others has less state than those before it."""
    network = Network(_with_sums_by_position(whole, windows), windows)
    fullest = plan_hops(network, {})
    groups = _groups([value for value in network.keepers if value in fullest.histories])
    found = [fullest, *_ever_leaner(fullest, groups)]
    # What follows a layer that keeps nothing often gains little from keeping anything.
    for first in (*(network.keepers.index(group[0]) for group in groups), 0):
        found.append(plan_hops(network, dict.fromkeys(network.keepers[first:], Keeping.NOTHING)))
    best: list[HopPlan] = []
    for plan in sorted(found, key=lambda plan: (plan.cost, plan.state_bytes)):
        if not best or plan.state_bytes < best[-1].state_bytes:
            best.append(plan)
    return best


def _groups(values: Sequence[Value]) -> list[Sequence[Value]]:
    size = max(math.ceil(len(values) / _MOST_GROUPS), 1)
    return [values[start : start + size] for start in range(0, len(values), size)]


def _ever_leaner(plan: HopPlan, groups: Sequence[Sequence[Value]]) -> Iterator[HopPlan]:
    """Always takes the step that costs the least time for each byte that it saves.

    A step's price changes little with the others, so it is worked out again only when it seems the lowest.
    """
    steps = [
        (-math.inf, index, level) for index in range(len(groups)) for level in Keeping if level < Keeping.ALL
    ]
    while steps:
        _, index, level = heapq.heappop(steps)
        leaner = _with_less(plan, groups[index], level)
        if leaner is None:
            continue
        price = (leaner.cost - plan.cost) / (plan.state_bytes - leaner.state_bytes)
        if steps and price > steps[0][0]:
            heapq.heappush(steps, (price, index, level))
        else:
            plan = leaner
            yield plan


def _with_less(plan: HopPlan, values: Sequence[Value], level: Keeping) -> HopPlan | None:
    """None if that saves nothing. An earlier layer that would take over the bytes gives them up too."""
    keeping, leaner = dict(plan.keeping), plan
    for _ in range(_MOST_HANDOVERS):
        lowered = {value: level for value in values if level < keeping.get(value, Keeping.ALL)}
        if not lowered:
            return None
        keeping = keeping | lowered
        leaner = plan_hops(plan.network, keeping)
        if leaner.state_bytes < plan.state_bytes:
            return leaner
        values = [value for value in leaner.histories if value not in plan.histories and value.operands]
    return None


def _with_sums_by_position(whole: Graph, windows: Windows) -> Graph:
    """A pool over time and other axes first combines each position, since that leaves less to keep."""
    tracks = windows.tracks(whole)

    def rule(value: Value, old: Value) -> Value | None:
        if not (isinstance(value, Reduce) and isinstance(old, Reduce) and old.source in tracks):
            return None
        track = tracks[old.source]
        others = tuple(axis for axis in value.axes if axis != track.axis)
        is_worthwhile = math.prod(value.source.shape[axis] for axis in others) >= _FEWEST_SUMMED
        if track.axis not in value.axes or len(track.steady) <= track.shift or not is_worthwhile:
            return None
        return Reduce(value.op, canonical(Reduce(value.op, value.source, others)), (track.axis,))

    @graph_pass
    def split_sums(_: Graph) -> Rule:
        return rule

    return split_sums(whole)
