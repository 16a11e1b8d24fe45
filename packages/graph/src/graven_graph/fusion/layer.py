"""A layer: the values that one generated function computes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from graven_graph.primitives import Reshape, View
from graven_graph.value import Value, topological_order

MOST_VALUES = 96
"""Bounds a layer's expression, and with it the C compiler's time."""
MOST_TENSORS = 8
"""A layer that reads this many takes in no more arithmetic: each is a pointer in its stack frame."""

Primitive = TypeVar("Primitive", bound=Value)


@dataclass(eq=False)
class Layer:
    """What becomes one function: the `root`, and the values that exist only inside its computation."""

    root: Value
    anchor: Value
    """The primitive that decides the loops. The elementwise maps from it to the root are its epilogue."""
    inner: set[Value] = field(default_factory=set)
    reads: dict[Value, bool] = field(default_factory=dict)
    """Each stored value that it reads, and whether it reads only the element being written."""

    @property
    def name(self) -> str:
        """That of the operator that does the work: a view at the end may be any neighbour's."""
        value = self.anchor
        while isinstance(value, View) and storage_of(value.source) in self.inner:
            value = storage_of(value.source)
        return value.name or self.root.name

    def anchor_as(self, kind: type[Primitive]) -> Primitive:
        assert isinstance(self.anchor, kind)
        return self.anchor

    def is_known(self, value: Value) -> bool:
        """Whether one of its values is made of constants alone, so that a kernel may rearrange it."""
        return value.is_constant and not any(part in self.reads for part in topological_order([value]))

    @property
    def macs(self) -> int:
        return self.anchor.macs


def storage_of(value: Value) -> Value:
    """The value whose memory holds this one: a reshape moves nothing."""
    while isinstance(value, Reshape):
        value = value.source
    return value


def tensor_operands(value: Value) -> list[Value]:
    """The operands that may take a pointer. Single numbers do not: they are written into the code."""
    return [storage_of(each) for each in value.operands if not (each.is_constant and each.size == 1)]
