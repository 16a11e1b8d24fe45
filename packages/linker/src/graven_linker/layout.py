"""What linking decides: the arrays that are stored, and which of them holds each parameter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import graven_ir as ir
from graven_linker.options import LinkOptions, Storage
from graven_linker.parameter import Parameter
from graven_target import MemoryScope, Target, VirtualDevice


def align_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


@dataclass(eq=False)
class StoredArray:
    """The storage of one parameter, and of all that are identical to it."""

    symbol: str
    parameter: Parameter
    digest: bytes
    reserved_bytes: int
    """Its size in C, which has no empty arrays and ends a string with a NUL."""
    alignment: int
    scope: MemoryScope | None
    storage: Storage
    as_words: bool = False
    """Whether it holds floats that C has no constants for."""
    offset: int = 0
    """Where it starts in a blob."""

    @property
    def bytes(self) -> int:
        return self.parameter.bytes

    @property
    def in_blob(self) -> bool:
        return self.storage is Storage.BLOB


@dataclass(frozen=True)
class Slot:
    """How C reaches a parameter."""

    id: int
    c_name: str
    array: StoredArray
    device: VirtualDevice


@dataclass(frozen=True, kw_only=True)
class Linked:
    """The result of `link`."""

    name: str
    target: Target
    options: LinkOptions
    storage: Storage
    """The form of all but resident parameters, and short ones among strings. Never `AUTO`."""
    slots: Mapping[Parameter, Slot]
    arrays: tuple[StoredArray, ...]
    scope_bytes: Mapping[str, int]
    """How much of each memory scope the parameters take, padding included."""

    @property
    def in_blob(self) -> bool:
        return self.storage is Storage.BLOB

    @property
    def byte_order(self) -> str:
        """That of every form but the typed one, which has none. `portable` gets the common one."""
        return self.target.features.byte_order or "little"

    @property
    def has_wide_words(self) -> bool:
        """Whether byte order matters to any array."""
        return any(array.parameter.word.bytes > 1 for array in self.arrays)

    @property
    def parameter_bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)

    def address(self, parameter: Parameter, blob: ir.Buffer | None = None) -> ir.Expr:
        """Where the parameter starts. `blob` is that parameter of `run`, if it has one."""
        array = self.slots[parameter].array
        if not array.in_blob:
            return ir.Symbol(ir.HANDLE, array.symbol)
        if blob is None:
            raise ir.IRError(f"{parameter.name!r} is in the blob, so its address needs the blob's")
        return blob.address(array.offset)
