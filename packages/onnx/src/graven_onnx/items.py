"""What flows between nodes while a model is imported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from graven_graph import Array, Value, ops
from graven_graph.bounded import Bounded
from graven_graph.frontend import NotKnownError, UnsupportedError
from graven_graph.quantized import Quantized
from graven_onnx.limits import require_small


@dataclass(frozen=True)
class Labels:
    """A tensor of strings that the file itself lists, such as a classifier's classes, as int64 indices."""

    indices: Value
    names: tuple[str, ...]
    """All different."""

    @staticmethod
    def of(strings: Sequence[str]) -> Labels:
        names = {name: index for index, name in enumerate(dict.fromkeys(strings))}
        return Labels(ops.constant([names[each] for each in strings], np.int64), tuple(names))

    @staticmethod
    def among(strings: Sequence[str], positions: Value) -> Labels:
        """The strings at these positions, none of which is out of range."""
        listed = Labels.of(strings)
        if len(listed.names) == len(strings):
            return Labels(ops.cast(positions, np.int64), listed.names)
        return Labels(ops.take(listed.indices, positions, checked=False), listed.names)

    def indices_in(self, names: tuple[str, ...]) -> Value:
        """Its indices into other names, which include its own."""
        if names[: len(self.names)] == self.names:
            return self.indices
        return ops.take(Labels.of([*names, *self.names]).indices[len(names) :], self.indices, checked=False)


Item: TypeAlias = Value | Quantized | Labels | Bounded | list[Value] | None
"""A tensor, a sequence of tensors (whose length is known), or an optional without a value."""
Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]


@dataclass
class Attempts:
    """How the last import of a loop's body ended. A loop inside another may be imported many times."""

    was_unrolled: bool = False
    was_blocked: bool = False


@runtime_checkable
class Subgraph(Protocol):
    """A graph attribute. Calling it imports its nodes for these inputs."""

    @property
    def attempts(self) -> Attempts:
        """Shared by all the imports of the node that holds it."""

    def repeated(self, trips: int) -> Iterator[int]:
        """Counts trips that will all be made, and refuses as soon as they must pass the limit of nodes."""

    @property
    def passes_condition(self) -> bool:
        """Whether, as a loop's body, its condition is the one that it was given."""

    def __call__(self, *inputs: Item, captured: Mapping[Value, Value] | None = None) -> list[Item]:
        """`captured` puts other values in the place of those of `outer_values`."""

    def outer_values(self) -> list[Value]:
        """The tensors of enclosing graphs that it uses, other than constants."""


def plain(item: Item) -> Value | Bounded | list[Value] | None:
    if isinstance(item, Labels):
        raise UnsupportedError(
            "it computes with strings, which can only be labels that are looked up or moved"
        )
    return item.real if isinstance(item, Quantized) else item


def known(value: Value, what: str) -> Array:
    """The elements of a tensor that decides a shape, and so must not depend on the model's inputs."""
    require_small(value.size, f"its {what}")
    if not value.is_constant:
        raise NotKnownError(what, value)
    is_plain = value.dtype.is_float or value.dtype.is_integer or value.dtype.is_bool
    return ops.constant_value(value if is_plain else ops.cast(value, np.float32))
