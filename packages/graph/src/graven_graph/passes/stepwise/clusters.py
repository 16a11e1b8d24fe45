"""Decides which values are computed a step at a time, inside the loop of a recurrent layer.

A value may have steps along any axis whose extent is a multiple of the loop's trips. Each is an equal share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from graven_graph.canonical import number_of
from graven_graph.compounds import UNBOUNDED, Loop, Result
from graven_graph.graph import Graph
from graven_graph.positions import dependence_of
from graven_graph.primitives import Gather, Input, Map, Reduce, Slice, Splice, View
from graven_graph.value import Value

MOST_VIEWS = 16
"""Between a step and the stored tensor that it is read from."""


class Member(NamedTuple):
    axis: int | None
    """That of its steps. None if it exists only after the last one, as a sum over time does."""
    reads: Mapping[int, int]
    """By position, the operands of which it reads one step at a time, each with its axis."""


@dataclass(eq=False)
class Cluster:
    """The values of one loop. It runs after all those of a lower `stage`."""

    stage: int
    trips: int
    members: dict[Value, Member] = field(default_factory=dict)
    """Each after its operands."""
    exits: set[Value] = field(default_factory=set)
    """The members that something outside reads."""


def is_sequential(value: Value) -> TypeGuard[Loop]:
    """Whether it is a loop that takes all its trips."""
    if not (isinstance(value, Loop) and 1 < value.trips < UNBOUNDED):
        return False
    return bool(number_of(value.enter) and number_of(value.body.outputs[0]))


def seen_through(value: Value) -> Value | None:
    """The operand of a view, or of a map with single numbers. A step is read straight from that."""
    if value.is_constant or not isinstance(value, View | Map):
        return None
    first, *others = {each for each in value.operands if not (each.is_constant and each.size == 1)}
    return None if others else first


def in_order_of_building(graph: Graph) -> list[Value | Cluster]:
    """The clusters and all other values, each after what it reads."""
    clustering = _Clustering(graph)
    others = [value for value in clustering.values if value not in clustering.cluster_of]
    parts: list[Value | Cluster] = [*others, *clustering.clusters.values()]
    return sorted(parts, key=lambda part: part.stage if isinstance(part, Cluster) else clustering.ready[part])


class _Clustering:
    def __init__(self, graph: Graph) -> None:
        self.values, self._results = graph.values(), set(graph.results)
        self.clusters: dict[tuple[int, int], Cluster] = {}
        self.cluster_of: dict[Value, Cluster] = {}
        self.ready: dict[Value, int] = {}
        """The first stage that can read each value whole. Loops of one stage cannot wait for each other."""
        self._members: dict[Value, Member] = {}
        self._readers: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for value in self.values:
            for position, operand in enumerate(value.operands):
                self._readers[operand].append((value, position))
            self._follow(value)
        for value in reversed(self.values):
            if value in self._members and self._is_better_outside(value):
                del self._members[value], self.cluster_of[value]
        self._pull_in_producers()
        for value in self.values:
            if cluster := self.cluster_of.get(value):
                cluster.members[value] = self._members[value]
                if value in self._results or not self._is_only_read_by(cluster, value):
                    cluster.exits.add(value)

    def _follow(self, value: Value) -> None:
        """Joins the value to the loop whose steps it reads, unless it also needs what that loop ends with."""
        stage = max((self.ready[operand] for operand in value.operands), default=0)
        self.ready[value] = stage
        for cluster in dict.fromkeys(filter(None, map(self.cluster_of.get, value.operands))):
            for member in self._ways(value, cluster):
                if all(
                    self._is_at_hand(cluster, each, member.reads.get(at))
                    for at, each in enumerate(value.operands)
                ):
                    self._join(value, cluster, member)
                    return
        if is_sequential(value):
            cluster = self.clusters.setdefault((stage, value.trips), Cluster(stage, value.trips))
            self._join(value, cluster, Member(None, _rows_read_by(value)))

    def _join(self, value: Value, cluster: Cluster, member: Member) -> None:
        self.cluster_of[value], self._members[value], self.ready[value] = cluster, member, cluster.stage + 1

    def _ways(self, value: Value, cluster: Cluster) -> Iterator[Member]:
        """In which a value might be computed inside the loop."""
        trips = cluster.trips
        if isinstance(value, Result):
            is_collected = isinstance(value.source, Loop) and value.position >= len(value.source.carried)
            yield Member(0 if is_collected else None, {})
        elif isinstance(value, Loop):
            if is_sequential(value) and value.trips == trips:
                yield Member(None, _rows_read_by(value))
        elif (axis := self._axis_that_it_ends(value, trips)) is not None:
            yield Member(None, {0: axis})
        else:
            yield from filter(None, (_in_steps(value, each, trips) for each in range(value.rank)))

    def _axis_that_it_ends(self, value: Value, trips: int) -> int | None:
        """That of its source's steps, if it reduces them all or takes only from the last."""
        axis = self._members[value.source].axis if isinstance(value, Reduce | Slice) else None
        if axis is None or value.size == 0:
            return None
        if isinstance(value, Slice):
            extent, picked = value.source.shape[axis], value.ranges[axis]
            return axis if min(picked[0], picked[-1]) >= extent - extent // trips else None
        return axis if isinstance(value, Reduce) and axis in value.axes else None

    def _is_at_hand(self, cluster: Cluster, operand: Value, axis: int | None) -> bool:
        """Whether the loop can read the operand's steps along this axis or, for None, all of it."""
        if self.cluster_of.get(operand) is not cluster:
            return self.ready[operand] <= cluster.stage
        return isinstance(operand, Loop) or (axis is not None and self._members[operand].axis == axis)

    def _is_only_read_by(self, cluster: Cluster, value: Value) -> bool:
        return all(self.cluster_of.get(reader) is cluster for reader, _ in self._readers[value])

    def _is_better_outside(self, value: Value) -> bool:
        """Whether it must be stored for all steps anyway, and what it is made from takes no more."""
        cluster = self.cluster_of[value]
        if self._members[value].axis is None or isinstance(value, Result) or value in self._results:
            return False
        if any(self.cluster_of.get(reader) is cluster for reader, _ in self._readers[value]):
            return False
        inside = {operand for operand in value.operands if self.cluster_of.get(operand) is cluster}
        return sum(operand.type.bytes for operand in inside) <= value.type.bytes

    def _pull_in_producers(self) -> None:
        """Moves into each loop what only it reads, as far back as leaves the fewest bytes stored."""
        possible = [
            value for value in reversed(self.values) if value not in self._members and self._pull(value)
        ]
        stored: dict[Value, int] = {}
        gains = set()
        for value in reversed(possible):
            followed = {value.operands[position] for position in self._members.pop(value).reads}
            before = sum(stored[each] if each in stored else _stored_bytes(each) for each in followed)
            stored[value] = min(before, _stored_bytes(value))
            if before < _stored_bytes(value):
                gains.add(value)
            del self.cluster_of[value]
        for value in possible:
            if value in gains:
                self._pull(value)

    def _pull(self, value: Value) -> bool:
        """Joins the value to the loop that reads its steps, if nothing else reads it."""
        readers = self._readers[value]
        if (
            value.is_constant
            or value in self._results
            or any(each not in self._members for each, _ in readers)
        ):
            return False
        match list({(self.cluster_of[each], self._members[each].reads.get(at)) for each, at in readers}):
            case [(cluster, int(axis))] if member := _in_steps(value, axis, cluster.trips):
                self.cluster_of[value], self._members[value] = cluster, member
                return True
        return False


def _rows_read_by(loop: Loop) -> dict[int, int]:
    """The captured values of which each trip reads only its own row."""
    counter, first = loop.body.inputs[0], 1 + len(loop.carried)
    otherwise_read = set(loop.body.outputs)
    for value in loop.body.values():
        if not (isinstance(value, Gather) and value.indices is counter and value.axis == 0):
            otherwise_read.update(value.operands)
    return {
        position: 0
        for position, stand_in in enumerate(loop.body.inputs[first:], first)
        if stand_in not in otherwise_read and stand_in.shape[:1] == (loop.trips,)
    }


def _in_steps(value: Value, axis: int, trips: int) -> Member | None:
    """How each step of the value is computed alike from the same step of its operands, if it is."""
    dependence = None if value.shape[axis] % trips else dependence_of(value, axis)
    if dependence is None or (isinstance(value, Gather) and dependence.axes.get(0) == value.axis):
        return None

    def step(number: int, extent: int) -> range:
        return range(number * extent // trips, (number + 1) * extent // trips)

    for position, own_axis in dependence.axes.items():
        extent = value.operands[position].shape[own_axis]
        # Positions move evenly, so what holds at both ends holds between them.
        needs = (
            (dependence.needs(step(n, value.shape[axis]), position), step(n, extent))
            for n in (0, 1, trips - 1)
        )
        if extent % trips or not extent or any(needed != [own] for needed, own in needs):
            return None
        # Of just two steps, each may read its own and some padding, but on different sides.
        if dependence.within(range(extent), position, 0) != range(value.shape[axis]):
            return None
    return Member(axis, dependence.axes)


def _stored_bytes(value: Value) -> int:
    """What the workspace must hold for a loop to read the steps of a value that it does not compute."""
    for _ in range(MOST_VIEWS):
        source = seen_through(value)
        if source is None:
            break
        value = source
    if isinstance(value, Splice):
        return sum(map(_bytes_under_views, value.parts))
    return _bytes_under_views(value)


def _bytes_under_views(value: Value) -> int:
    while isinstance(value, View):
        value = value.source
    return 0 if value.is_constant or isinstance(value, Input) else value.type.bytes
