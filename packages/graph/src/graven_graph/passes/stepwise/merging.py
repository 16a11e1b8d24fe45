"""Writes the one loop that computes a cluster. A step of a value keeps its rank."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.compounds import COUNTER, Loop, Result
from graven_graph.graph import Graph
from graven_graph.passes.stepwise.clusters import MOST_VIEWS, Cluster, Member, seen_through
from graven_graph.positions import dependence_of
from graven_graph.primitives import Gather, Input, Map, Reduce, Slice, Splice, View, identity_of, with_extent
from graven_graph.value import Value, named
from graven_node import map_children, replace

_LONGEST_PLAIN_SUM = 1024
"""Beyond so many steps, a float sum carries what it rounds off, so that its error does not grow."""


def merged_loop(cluster: Cluster, outside: Mapping[Value, Value]) -> dict[Value, Value]:
    """What takes the place of each exit. `outside` has the same for what the members read."""
    body = _Body(cluster, outside)
    for value, member in cluster.members.items():
        with named(value.name):
            body.add(value, member)
    with named(next(value.name for value in cluster.members if isinstance(value, Loop))):
        return body.finish()


class _Body:
    def __init__(self, cluster: Cluster, outside: Mapping[Value, Value]) -> None:
        self._cluster, self._outside, self._counter = cluster, outside, Input(COUNTER)
        self._captured: dict[Value, Input] = {}
        self._initial: dict[Input, Value] = {}
        self._next: dict[Input, Value] = {}
        self._steps: dict[Value, Value] = {}
        self._finals: dict[Value, Input] = {}
        """For each member without steps, the carried value that ends as it."""
        self._inner: dict[Value, tuple[list[Input], Sequence[Value]]] = {}
        """For each loop among the members, what it carries and what it collects."""

    def add(self, value: Value, member: Member) -> None:
        if isinstance(value, Loop):
            self._add_loop(value, member)
        elif isinstance(value, Result):
            carried, collected = self._inner[value.source]
            if member.axis is None:
                self._finals[value] = carried[value.position]
            else:
                self._steps[value] = collected[value.position - len(carried)][None]
        elif member.axis is not None:
            dependence = dependence_of(value, member.axis)
            assert dependence is not None
            self._steps[value] = dependence.part(
                range(value.shape[member.axis] // self._cluster.trips),
                lambda position, _: self._step(value.operands[position], member.reads[position]),
                lambda position: self._stand_in(self._outside[value.operands[position]]),
            )
        elif isinstance(value, Slice):
            self._add_last_step(value, member.reads[0])
        else:
            assert isinstance(value, Reduce)
            self._add_reduction(value)

    def finish(self) -> dict[Value, Value]:
        cluster, carried = self._cluster, list(self._initial)
        collected = [value for value in self._steps if value in cluster.exits]
        outputs = (
            ops.constant(True),
            *(self._next[each] for each in carried),
            *(self._steps[each] for each in collected),
        )
        body = Graph((self._counter, *carried, *self._captured.values()), outputs)
        loop = Loop(
            ops.constant(True), tuple(self._initial.values()), tuple(self._captured), body, cluster.trips
        )
        positions = {each: position for position, each in enumerate(carried)}
        results: dict[Value, Value] = {
            value: Result(loop, positions[each]) for value, each in self._finals.items()
        }
        for position, value in enumerate(collected, len(carried)):
            stack = ops.move_axis(Result(loop, position), 0, cluster.members[value].axis or 0)
            results[value] = ops.reshape(stack, value.shape)
        return results

    def _add_loop(self, loop: Loop, member: Member) -> None:
        counter, *stand_ins = loop.body.inputs
        carried = [self._carry(self._outside[first]) for first in loop.carried]
        done: dict[Value, Value] = {counter: self._counter, **dict(zip(stand_ins, carried, strict=False))}
        rows: dict[Value, Value] = {}
        for position in range(1 + len(carried), len(loop.operands)):
            stand_in, captured = loop.body.inputs[position], loop.operands[position]
            if position in member.reads:
                rows[stand_in] = self._step(captured, 0)
            else:
                done[stand_in] = self._stand_in(self._outside[captured])
        for old in loop.body.values():
            with named(old.name):
                if isinstance(old, Gather) and old.source in rows:
                    done[old] = ops.reshape(rows[old.source], old.shape)
                elif old not in done:
                    done[old] = map_children(old, lambda child: done.get(child, child))
        _, *outputs = (done[output] for output in loop.body.outputs)
        self._next.update(zip(carried, outputs, strict=False))
        self._inner[loop] = carried, outputs[len(carried) :]

    def _add_last_step(self, value: Slice, axis: int) -> None:
        step = self._steps[value.source]
        start = value.starts[axis] - (value.source.shape[axis] - step.shape[axis])
        latest = self._finals[value] = self._carry(ops.full(value.shape, 0, value.dtype))
        self._next[latest] = canonical(
            replace(value, source=step, starts=with_extent(value.starts, axis, start))
        )

    def _add_reduction(self, value: Reduce) -> None:
        initial = ops.full(value.shape, identity_of(value.op, value.dtype), value.dtype)
        total = self._finals[value] = self._carry(initial)
        term = ops.reduce(value.op, self._steps[value.source], value.axes)
        if value.op in ("min", "max"):
            self._next[total] = (ops.minimum if value.op == "min" else ops.maximum)(total, term)
        elif value.op == "add" and value.dtype.is_float and self._cluster.trips > _LONGEST_PLAIN_SUM:
            lost = self._carry(initial)
            term += lost
            after = self._next[total] = total + term
            self._next[lost] = ops.where(ops.apply("abs", after) < math.inf, term - (after - total), 0)
        else:
            self._next[total] = ops.apply(value.op, total, term)

    def _carry(self, initial: Value) -> Input:
        carried = Input(initial.type)
        self._initial[carried] = initial
        return carried

    def _stand_in(self, outer: Value) -> Value:
        return (
            outer
            if outer.is_constant
            else self._captured.setdefault(outer, Input(outer.type, name=outer.name))
        )

    def _step(self, value: Value, axis: int) -> Value:
        if value in self._cluster.members:
            return self._steps[value]
        split = with_extent(value.shape, axis, self._cluster.trips, value.shape[axis] // self._cluster.trips)
        return self._read(
            self._outside[value],
            lambda whole: ops.take(ops.reshape(whole, split), self._counter, axis, checked=False),
        )

    def _read(self, outer: Value, pick: Callable[[Value], Value], depth: int = 0) -> Value:
        """`pick` of an outer value. Its views and simple maps move inside, as what is captured is stored."""
        source = seen_through(outer) if depth < MOST_VIEWS else None
        if source is None:
            return pick(self._spliced(outer) if isinstance(outer, Splice) else self._stand_in(outer))
        if isinstance(outer, Map):
            step = self._read(source, pick, depth + 1)
            args = (step if arg is source else ops.reshape(arg, (1,) * step.rank) for arg in outer.args)
            return canonical(replace(outer, args=tuple(args)))
        return self._read(source, lambda whole: pick(canonical(replace(outer, source=whole))), depth + 1)

    def _spliced(self, splice: Splice) -> Value:
        def viewed(part: Value) -> Value:
            return (
                replace(part, source=viewed(part.source)) if isinstance(part, View) else self._stand_in(part)
            )

        return replace(splice, parts=tuple(map(viewed, splice.parts)))
