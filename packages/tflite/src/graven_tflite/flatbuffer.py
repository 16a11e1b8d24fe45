"""Access to a flatbuffer that trusts none of its offsets, counts and indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from graven_graph import Array, ModelError
from graven_runtime import FileBytes
from graven_tflite.limits import MAX_TENSORS

T = TypeVar("T")


def require_sound(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def require_few(count: int, what: str, limit: int) -> None:
    require_sound(count <= limit, f"it has {count} {what}; the limit is {limit}")


def item(items: Sequence[T], index: int, what: str) -> T:
    require_sound(0 <= index < len(items), f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class Source:
    """Takes vectors and strings from a file, up to an allowance.

    Tables can share their parts, so a small file could otherwise unfold into a huge one.
    """

    def __init__(self, content: FileBytes) -> None:
        self._bytes = np.frombuffer(content, np.uint8)
        self._allowance = 4 * len(content) + (1 << 20)

    def spend(self, size: int) -> None:
        self._allowance -= size
        require_sound(self._allowance >= 0, "the file is cut off or damaged: it lists more than it can hold")

    def tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, field + "Length")()
        self.spend(16 * count)
        require_few(count, field.lower(), MAX_TENSORS)
        return [getattr(owner, field)(index) for index in range(count)]

    def numbers(self, vector: Array | int) -> Array:
        """The generated methods give 0 for a vector that is absent."""
        numbers = np.zeros(0, np.int32) if isinstance(vector, int) else vector
        self.spend(numbers.size)
        return numbers

    def text(self, text: bytes | None) -> str:
        self.spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def span(self, offset: int, size: int) -> Array:
        """Data that a model of more than 2 GB keeps behind the flatbuffer."""
        require_sound(offset + size <= self._bytes.size, "the file is cut off: a buffer lies past its end")
        return self._bytes[offset : offset + size]


class Slots:
    """A table's fields by their numbers, for the parts of the schema that the `tflite` package lacks."""

    def __init__(self, table: Any, source: Source) -> None:
        """`table` is a plain one, or an object of a generated class."""
        self._table, self._source = getattr(table, "_tab", table), source

    @classmethod
    def of_root(cls, content: Array, source: Source) -> Slots:
        return cls(Table(content.tobytes(), int(content[:4].view("<u4")[0])), source)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def number(self, slot: int, kind: Any = number_types.Int32Flags, default: int = 0) -> int:
        offset = self._offset(slot)
        return int(self._table.Get(kind, self._table.Pos + offset)) if offset else default

    def numbers(self, slot: int, kind: Any = number_types.Int32Flags) -> Array:
        offset = self._offset(slot)
        return self._source.numbers(offset and self._table.GetVectorAsNumpy(kind, offset))

    def text(self, slot: int) -> str:
        offset = self._offset(slot)
        return self._source.text(self._table.String(self._table.Pos + offset) if offset else None)

    def tables(self, slot: int) -> list[Slots]:
        table, offset = self._table, self._offset(slot)
        if not offset:
            return []
        start, count = table.Vector(offset), table.VectorLen(offset)
        self._source.spend(16 * count)
        positions = (table.Indirect(start + 4 * index) for index in range(count))
        return [Slots(Table(table.Bytes, position), self._source) for position in positions]
