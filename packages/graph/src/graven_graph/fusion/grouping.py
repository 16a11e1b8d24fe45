"""Decides which values are stored, and puts each of the others into the layers that read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graven_graph.fusion.epilogues import anchored_layers
from graven_graph.fusion.layer import MOST_TENSORS, MOST_VALUES, Layer, storage_of, tensor_operands
from graven_graph.primitives import Concat, Constant, Map, Ramp, Repeat, Reshape, Splice, View
from graven_graph.traits import Access, Fusion
from graven_graph.value import Value, topological_order

_MOST_WITH_DECODING = 128
"""A full layer still decodes its narrow constants, which would otherwise be widened into memory."""
_LONGEST_WIDENING = 5
_MOST_SPARSE_USES = 16
_MOST_SPARSE_PARTS = 4
"""An element of a concatenation that is not stored may compute one of each part, and choose among them."""


def fuse(results: Sequence[Value]) -> list[Layer]:
    """The layers that store the results, each after those that it reads."""
    values = topological_order(results)
    grouping = _Grouping(values, results)
    for value in reversed(values):
        grouping.place(value)
    return grouping.layers[::-1]


class _Use(NamedTuple):
    """One way in which a layer reads a value."""

    layer: Layer
    access: Access
    route: tuple[Value, ...] = ()
    """For `ONCE` and `SPARSE`, the values whose indexing lies between. Two routes read each element twice."""

    def of_operand(self, value: Value, position: int) -> _Use:
        """How the layer reads an operand, if it computes the value for this use."""
        access = value.access(position)
        if access is Access.IN_STEP:
            return self
        if Access.SPARSE in (access, self.access) and access is not Access.STORED:
            return _Use(self.layer, Access.SPARSE, (*self.route, value))
        if access is not Access.ONCE:
            return _Use(self.layer, access)
        return self if self.access is Access.REPEATED else _Use(self.layer, access, (*self.route, value))


class _Grouping:
    def __init__(self, values: Sequence[Value], results: Sequence[Value]) -> None:
        self.layers: list[Layer] = []
        """The last one first."""
        self._results = {storage_of(result) for result in results}
        self._cheap = _cheap_values(values)
        self._anchored = anchored_layers(values, self._results, self._cheap)
        self._inside_anchored = {value for layer in self._anchored.values() for value in layer.inner}
        self._uses: dict[Value, dict[_Use, None]] = defaultdict(dict)
        """Ordered sets, so that a layer's parameters have the same order in every compilation."""
        self._tensors: dict[Layer, set[Value]] = defaultdict(set)
        """What each layer would read if it took in nothing more."""

    def place(self, value: Value) -> None:
        """Stores a value or leaves it to its readers, all of which must have been placed."""
        uses = list(self._uses.pop(value, ()))
        if isinstance(value, Reshape):
            self._uses[value.source].update(dict.fromkeys(uses))
        elif value in self._inside_anchored or self._is_inlined(value, uses):
            for use in uses:
                use.layer.inner.add(value)
                self._tensors[use.layer].discard(value)
            self._read_operands(value, uses)
        else:
            self._store(value, uses)

    def _store(self, value: Value, uses: Sequence[_Use]) -> None:
        if not isinstance(value, Constant):
            for layer, access, _ in uses:
                layer.reads[value] = layer.reads.get(value, True) and access is Access.IN_STEP
        if value.fusion is not Fusion.LEAF:
            layer = self._anchored.get(value) or Layer(value, value)
            self.layers.append(layer)
            self._read_operands(value, [_Use(layer, Access.IN_STEP)])

    def _read_operands(self, value: Value, uses: Sequence[_Use]) -> None:
        for use in uses:
            self._tensors[use.layer].update(tensor_operands(value))
            for position, operand in enumerate(value.operands):
                self._uses[operand][use.of_operand(value, position)] = None

    def _is_inlined(self, value: Value, uses: Sequence[_Use]) -> bool:
        """Whether its readers compute it: it is cheap, few elements are needed, or each only once."""
        is_sparse = len(uses) <= _MOST_SPARSE_USES and all(use.access is Access.SPARSE for use in uses)
        is_short_join = isinstance(value, Concat) and len(value.parts) <= _MOST_SPARSE_PARTS
        is_expression = value.fusion is Fusion.INLINE or (is_sparse and is_short_join)
        if not is_expression or value in self._results or value in self._anchored:
            return False
        if any(use.access is Access.STORED for use in uses):
            return False
        fullest = max(len(use.layer.inner) for use in uses)
        if value.is_constant and isinstance(value, Map | Repeat):
            return fullest < _MOST_WITH_DECODING
        if fullest >= MOST_VALUES:
            return False
        if value in self._cheap:
            return True
        is_read_once = len(uses) == 1 and uses[0].access is not Access.REPEATED
        return (is_read_once or is_sparse) and all(
            len(self._tensors[use.layer]) < MOST_TENSORS for use in uses
        )


class _Widening(NamedTuple):
    """How a value derives from a tensor of narrower elements."""

    source_bits: int
    steps: int


def _cheap_values(values: Sequence[Value]) -> set[Value]:
    """Values that are better computed again than stored: views, and a few steps from a narrower value."""
    widenings: dict[Value, _Widening] = {}
    for value in values:
        sources = [
            each for each in value.operands if each.size == value.size and not isinstance(each, Constant)
        ]
        if len(sources) == 1 and (value.is_elementwise or isinstance(value, View)):
            bits, steps = widenings.get(sources[0], _Widening(sources[0].dtype.bits, 0))
            if bits < value.dtype.bits and steps < _LONGEST_WIDENING:
                widenings[value] = _Widening(bits, steps + 1)
    return {value for value in values if isinstance(value, View | Splice | Ramp) or value in widenings}
