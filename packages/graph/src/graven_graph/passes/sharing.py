"""Computes equal values once."""

from __future__ import annotations

from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Constant
from graven_graph.value import Value
from graven_node import fields

_LARGEST_COMPARED_BYTES = 1 << 12
"""Larger constants are left to the linker, which stores equal ones once but keeps each one's name."""


@graph_pass
def share_equal_values(_: Graph) -> Rule:
    seen: dict[tuple[object, ...], Value] = {}

    def rule(value: Value, _: Value) -> Value | None:
        if not value.is_pure:
            return None
        if not isinstance(value, Constant):
            parts = (getattr(value, field.name) for field in fields(value) if field.name != "name")
            return seen.setdefault((type(value), *parts), value)
        if value.type.bytes > _LARGEST_COMPARED_BYTES:
            return None
        # A single number becomes an immediate, so its name is of no use to anybody.
        return seen.setdefault((value.type, value.data.tobytes(), value.size > 1 and value.name), value)

    return rule
