"""Builds the graph that carries out a plan."""

from __future__ import annotations

from functools import partial, reduce

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.graph import Graph, evaluate
from graven_graph.hops.history import Store
from graven_graph.hops.plan import HopPlan
from graven_graph.positions import Part, clipped, cut
from graven_graph.primitives import Reduce
from graven_graph.value import Value, named
from graven_node import map_children, replace


def incremental_graph(plan: HopPlan) -> Graph:
    """It takes hops, and has the outputs of the graph that takes windows."""
    return _Builder(plan).graph()


class _Builder:
    def __init__(self, plan: HopPlan) -> None:
        self._plan, self._network, self._store = plan, plan.network, Store()
        self._wholes: dict[Value, Value] = {}
        self._parts: dict[Value, list[Part]] = {}
        self._kept: dict[Value, dict[range, list[Value]]] = {}
        self._reads: dict[tuple[Value, range], Value] = {}

    def graph(self) -> Graph:
        network, histories = self._network, self._plan.histories
        responses = dict(zip(histories, evaluate(list(histories), network.windows.initial), strict=True))
        names = {layer.root: layer.name for layer in network.layers}
        for value in network.values:
            with named(names.get(value, value.name)):
                if value in network.windows.shifts:
                    shift = network.windows.shifts[value]
                    self._parts[value] = [
                        Part(shift.newest, shift.axis, network.whole_span(value)[-shift.hop :])
                    ]
                elif value in self._plan.computed:
                    self._compute(value)
                if value in histories:
                    new = self._computed(value, histories[value].new)
                    self._kept[value] = self._store.keep(histories[value], new, responses[value])
        outputs = tuple(map(self._whole, network.whole.outputs))
        return Graph(network.windows.inputs_for(network.whole), outputs, states=tuple(self._store.states))

    def _compute(self, value: Value) -> None:
        if isinstance(value, Reduce) and value in self._plan.summed_apart:
            spans = self._plan.summed_apart[value]
            totals = (canonical(replace(value, source=self._read(value.source, span))) for span in spans)
            self._wholes[value] = reduce(partial(ops.apply, value.op), totals)
        elif dependence := self._network.dependences.get(value):

            def whole(position: int) -> Value:
                return self._whole(value.operands[position])

            def read(position: int, span: range) -> Value:
                if self._network.is_followed(value, position):
                    return self._read(value.operands[position], span)
                return cut(whole(position), dependence.axes[position], span)

            spans = self._plan.computed[value]
            self._parts[value] = [
                Part(dependence.part(span, read, whole), dependence.axis, span) for span in spans
            ]
        else:
            rebuilt = map_children(
                value, lambda child: self._whole(child) if isinstance(child, Value) else child
            )
            self._wholes[value] = value if rebuilt is value else canonical(rebuilt)

    def _whole(self, value: Value) -> Value:
        if value.is_constant:
            return value
        if value in self._wholes:
            return self._wholes[value]
        return self._read(value, self._network.whole_span(value))

    def _read(self, value: Value, span: range) -> Value:
        """Some positions of the streamed axis, from the value's past and from what this run computes."""
        axis = self._network.tracks[value].axis
        if not span:
            return cut(value, axis, span)
        if (value, span) not in self._reads:
            held = self._plan.histories[value].held if value in self._kept else range(0)
            if inside := clipped(span, held.start, held.stop):
                first, last = clipped(span, 0, held.start), clipped(span, held.stop, span.stop)
                pieces = [
                    self._computed(value, first),
                    *self._kept[value][inside],
                    self._computed(value, last),
                ]
                self._reads[value, span] = ops.concat(pieces, axis)
            else:
                self._reads[value, span] = self._computed(value, span)
        return self._reads[value, span]

    def _computed(self, value: Value, span: range) -> Value:
        axis = self._network.tracks[value].axis
        if not span or value in self._wholes:
            return cut(self._wholes.get(value, value), axis, span)
        return min(
            (part for part in self._parts[value] if part.holds(span)), key=lambda part: len(part.span)
        ).read(span)
