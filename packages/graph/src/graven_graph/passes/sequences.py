"""Turns images of one row, such as the tensors of 1-D layers, into images of one column.

Streams advance along axis 1, so that is where time must be. No element moves.
"""

from __future__ import annotations

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv, Gather, Map, Sliding
from graven_graph.sweep import ONE_TO_ONE
from graven_graph.value import Value
from graven_node import replace

_TURNED_AXES = (0, 2, 1, 3)


@graph_pass
def turn_sequences(_: Graph) -> Rule:
    def rule(value: Value, _: Value) -> Value | None:
        has_one_row = value.rank == 4 and value.shape[1] == 1 and value.size > 0
        if not has_one_row or value.is_constant or not any(map(_is_sequence, value.operands)):
            return None
        upright = _upright(value)
        return None if upright is None else _turned(canonical(upright))

    return rule


def _is_sequence(value: Value) -> bool:
    return value.rank == 4 and value.shape[1] == 1 < value.shape[2] and not value.is_constant


def _turned(value: Value) -> Value:
    return ops.transpose(value, _TURNED_AXES)


def _upright(value: Value) -> Value | None:
    """The same computation, on turned operands."""
    match value:
        case Sliding() if value.rows == ONE_TO_ONE:
            weights = {"weights": _turned(value.weights)} if isinstance(value, Conv) else {}
            source = _turned(value.source)
            return replace(value, source=source, rows=value.columns, columns=value.rows, **weights)
        case Map():
            return replace(value, args=tuple(map(_turned, value.args)))
        case Gather() if value.is_lookup:
            return replace(value, indices=_turned(value.indices))
    if any(operand.rank == 4 and operand.shape[1] != 1 for operand in value.operands):
        return None
    return value.in_layout(_TURNED_AXES, _turned)
