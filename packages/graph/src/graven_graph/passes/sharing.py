"""Computes equal values once."""

from __future__ import annotations

from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Concat, Constant, Learned
from graven_graph.value import Value
from graven_node import fields, replace

_LARGEST_COMPARED_BYTES = 1 << 12
"""Larger constants are left to the linker, which stores equal ones once but keeps each one's name."""
_FEWEST_SHARED_PARTS = 8
"""Reading an earlier concatenation keeps it alive, so it must stand for many parts."""


@graph_pass
def share_equal_values(_: Graph) -> Rule:
    seen: dict[tuple[object, ...], Value] = {}
    joins = _Joins()

    def rule(value: Value, _: Value) -> Value | None:
        if not value.is_pure or isinstance(value, Learned):
            return None
        if isinstance(value, Concat):
            return joins.shared(value)
        if not isinstance(value, Constant):
            parts = (getattr(value, field.name) for field in fields(value) if field.name != "name")
            return seen.setdefault((type(value), *parts), value)
        if value.type.bytes > _LARGEST_COMPARED_BYTES:
            return None
        # A single number becomes an immediate, so its name is of no use to anybody.
        return seen.setdefault((value.type, value.data.tobytes(), value.size > 1 and value.name), value)

    return rule


class _Joins:
    """Concatenations, of which a later one may extend an earlier one.

    Each layer of a dense block joins all the layers before it. Extended, the block has linear size.
    """

    def __init__(self) -> None:
        self._prefixes: dict[tuple[int, Value], int] = {}
        """A trie that numbers lists of parts: by a list's number and one more part, the longer list's."""
        self._joined: dict[tuple[int, int], Value] = {}
        """By the number of the list, and the axis."""

    def shared(self, join: Concat) -> Value:
        prefix, covered = 0, 0
        earlier: Value | None = None
        for count, part in enumerate(join.parts, 1):
            prefix = self._prefixes.setdefault((prefix, part), len(self._prefixes) + 1)
            if count >= _FEWEST_SHARED_PARTS and (prefix, join.axis) in self._joined:
                earlier, covered = self._joined[prefix, join.axis], count
        if earlier is not None:
            join = replace(join, parts=(earlier, *join.parts[covered:]))
        return self._joined.setdefault((prefix, join.axis), join)
