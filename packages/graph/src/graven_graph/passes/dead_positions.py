"""Leaves out the positions that no result reads, backwards through the graph.

A causal network that returns its last step needs ever more of each earlier layer, but with dilation only
every second or fourth position. So a value keeps one evenly spaced span of one axis.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.positions import Dependence, Part, covering, cut, dependence_of
from graven_graph.primitives import Gather, Slice, Sliding
from graven_graph.traits import Fusion
from graven_graph.value import Value

_MOST_KEPT = 7 / 8
"""A value that needs more of its positions is computed whole, since its readers may need a copy of a part."""

_Cut = tuple[Dependence[Value], range]


def skip_dead_positions(graph: Graph) -> Graph:
    """One axis at a time, so that a crop of an image takes two rounds."""
    axis = 0
    while axis < _highest_rank(graph):
        graph = _skip_along(axis, graph)
        axis += 1
    return graph


def _highest_rank(graph: Graph) -> int:
    return max(
        (value.rank for value in graph.values() if isinstance(value, Slice | Gather | Sliding)), default=0
    )


def _skip_along(axis: int, graph: Graph) -> Graph:
    cuts = _worthwhile(graph, _cuts(graph, axis))
    if not cuts:
        return graph
    wholes: dict[Value, Value] = {}
    parts: dict[Value, Part] = {}

    def rule(value: Value, old: Value) -> Value | None:
        wholes[old] = value
        if old not in cuts:
            return None
        dependence, span = cuts[old]

        def read(position: int, wanted: range) -> Value:
            operand = old.operands[position]
            if operand in parts:
                return parts[operand].read(wanted)
            return cut(wholes[operand], dependence.axes[position], wanted)

        part = dependence.part(span, read, lambda position: wholes[old.operands[position]])
        if part.shape == old.shape:
            wholes[old] = part
        else:
            # Its readers are all rebuilt on the part, so nothing is left that reads the whole.
            parts[old] = Part(part, dependence.axis, span)
        return wholes[old]

    @graph_pass
    def skip(_: Graph) -> Rule:
        return rule

    return skip(graph)


def _cuts(graph: Graph, axis: int) -> dict[Value, _Cut]:
    """The values of which a span is enough, and the whole ones that read only a span of an operand."""
    cuts: dict[Value, _Cut] = {}
    whole = set(graph.results)
    wanted: dict[Value, list[tuple[int, range]]] = defaultdict(list)
    for value in reversed(graph.values()):
        if value.is_constant:
            continue
        found = None if value in whole else _enough(value, wanted[value])
        if found is None and isinstance(value, Slice | Gather | Sliding) and axis < value.rank:
            dependence = dependence_of(value, axis)
            found = (dependence, range(value.shape[axis])) if dependence else None
        for position, operand in enumerate(value.operands):
            if found and position in found[0].axes:
                needs = found[0].needs(found[1], position)
                wanted[operand] += [(found[0].axes[position], span) for span in needs]
            else:
                whole.add(operand)
        if found:
            cuts[value] = found
    return cuts


def _enough(value: Value, wanted: list[tuple[int, range]]) -> _Cut | None:
    if len(axes := {axis for axis, _ in wanted}) != 1:
        return None
    axis, span = axes.pop(), covering(span for _, span in wanted)
    dependence = dependence_of(value, axis) if 0 < len(span) <= _MOST_KEPT * value.shape[axis] else None
    return (dependence, span) if dependence else None


def _worthwhile(graph: Graph, cuts: Mapping[Value, _Cut]) -> dict[Value, _Cut]:
    """Those that shorten a layer with loops of its own. A fused map computes only what is read anyway."""
    kept: dict[Value, _Cut] = {}
    shortened: set[Value] = set()
    for value in graph.values():
        if value not in cuts:
            continue
        dependence, span = cuts[value]
        is_part = len(span) < value.shape[dependence.axis]
        has_loops = value.fusion is not Fusion.INLINE and not value.moves_data
        if (is_part and has_loops) or not shortened.isdisjoint(value.operands):
            kept[value] = cuts[value]
            if is_part:
                shortened.add(value)
    return kept
