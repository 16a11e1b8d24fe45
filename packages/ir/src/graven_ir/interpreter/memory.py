"""The interpreter's memory: separate blocks of bytes, and pointers that remember their block."""

from __future__ import annotations

from typing import NamedTuple

from graven_ir.datatypes import IRError


class Fault(IRError):
    """A run broke a rule that the generated C relies on."""


class Block:
    """One allocation. Its address is a multiple of `alignment`, and of nothing larger.

    A byte that was never written reads as `poison`. Such a read is only noted, because a kernel may load
    a whole vector and discard some lanes. If one matters, another `poison` gives another result.
    """

    def __init__(self, name: str, size: int, alignment: int = 1, poison: int = 0xFF) -> None:
        self.name, self.size, self.alignment, self.poison = name, size, alignment, poison
        self.writable = True
        self.first_poison_read: int | None = None
        """The offset of the first byte that was read before it was written."""
        self.accesses: list[tuple[int, int, bool]] | None = None
        """If it is a list, the start and end of each access join it, with whether that was a write."""
        self.forget()

    @staticmethod
    def holding(name: str, data: bytes, alignment: int = 1, *, writable: bool = False) -> Block:
        block = Block(name, len(data), alignment)
        block.write(0, data)
        block.writable = writable
        return block

    def forget(self) -> None:
        """Makes every byte unwritten again."""
        self._data = bytearray([self.poison]) * self.size
        self._written = bytearray(self.size)

    def contents(self) -> bytes:
        """All the bytes, each of which must have been written."""
        if (gap := self._written.find(0)) >= 0:
            raise Fault(f"byte {gap} of {self.name!r} was never written")
        return bytes(self._data)

    def read(self, offset: int, size: int, alignment: int = 1) -> bytearray:
        end = offset + size
        if offset < 0 or end > self.size or (offset | self.alignment) % alignment:
            raise self._bad_access("read", offset, size, alignment)
        if self.first_poison_read is None and (gap := self._written.find(0, offset, end)) >= 0:
            self.first_poison_read = gap
        if self.accesses is not None:
            self.accesses.append((offset, end, False))
        return self._data[offset:end]

    def write(self, offset: int, data: bytes | bytearray, alignment: int = 1) -> None:
        end = offset + len(data)
        if offset < 0 or end > self.size or (offset | self.alignment) % alignment:
            raise self._bad_access("write", offset, len(data), alignment)
        if not self.writable:
            raise Fault(f"a write to {self.name!r}, which is constant")
        if self.accesses is not None:
            self.accesses.append((offset, end, True))
        self._data[offset:end] = data
        self._written[offset:end] = b"\1" * len(data)

    def _bad_access(self, kind: str, offset: int, size: int, alignment: int) -> Fault:
        access = f"a {kind} of {size} bytes at offset {offset} of {self.name!r}"
        if offset < 0 or offset + size > self.size:
            return Fault(f"{access} lies outside its {self.size} bytes")
        return Fault(f"{access}, which is aligned to {self.alignment}, needs an alignment of {alignment}")


class Pointer(NamedTuple):
    """An address. It may leave its block, but nothing can be read or written there."""

    block: Block
    offset: int = 0

    def moved(self, distance: int) -> Pointer:
        return Pointer(self.block, self.offset + distance)

    @property
    def number(self) -> int:
        """The address as an integer, of which only the alignment has a meaning."""
        return self.block.alignment + self.offset


def memcpy(destination: Pointer, source: Pointer, size: int) -> None:
    if destination.block is source.block and abs(destination.offset - source.offset) < size:
        raise Fault(f"a memcpy within {source.block.name!r} overlaps its source")
    destination.block.write(destination.offset, source.block.read(source.offset, size))


def memset(destination: Pointer, byte: int, size: int) -> None:
    destination.block.write(destination.offset, bytes([byte & 255]) * size)
