"""The external blob and the C that checks it. docs/parameters.md gives the layout."""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from graven_codegen import BLOB_ERRORS, banner, c_comment, define, initialiser, join_sections
from graven_linker.c_data import byte_order_guard
from graven_linker.layout import Linked, StoredArray, align_up
from graven_linker.manifest_types import BlobEntry, BlobTraits

BLOB_FORMAT = 1
_MAGIC = b"GRVB"
# Magic, format, byte order, layout hash, size and checksum. The header itself is always little-endian.
_HEADER = struct.Struct("<4sHBx8sQ4xI")
_CHECKSUM_BYTES = 4


def lay_out_blob(arrays: Sequence[StoredArray]) -> None:
    end = _HEADER.size
    for array in arrays:
        array.offset = align_up(end, array.alignment)
        end = array.offset + array.bytes


def blob_bytes(arrays: Sequence[StoredArray]) -> int:
    return max((array.offset + array.bytes for array in arrays), default=_HEADER.size)


class Blob:
    """`readers` is all else that must stay the same for a blob to fit: a model's C, or the tensors' names."""

    def __init__(self, linked: Linked, readers: str) -> None:
        self._linked = linked
        self._arrays = [array for array in linked.arrays if array.in_blob]
        self.file_name = f"{linked.name}_blob.bin"
        self.size = blob_bytes(self._arrays)
        self.alignment = max((array.alignment for array in self._arrays), default=1)
        slots = [
            [
                str(each.dtype),
                list(map(int, each.shape)),
                slot.array.offset if slot.array.in_blob else slot.array.digest.hex(),
            ]
            for each, slot in linked.slots.items()
        ]
        self.layout_hash = hashlib.sha256(f"{slots}{readers}".encode()).digest()[:8]

    def contents(self) -> Iterator[bytes | memoryview]:
        checksum = zlib.crc32(self._header(0)[:-_CHECKSUM_BYTES])
        for piece in self._body():
            checksum = zlib.crc32(piece, checksum)
        yield self._header(checksum)
        yield from self._body()

    def _header(self, checksum: int) -> bytes:
        order = {"little": 1, "big": 2}[self._linked.byte_order] if self._linked.has_wide_words else 0
        return _HEADER.pack(_MAGIC, BLOB_FORMAT, order, self.layout_hash, self.size, checksum)

    def _body(self) -> Iterator[bytes | memoryview]:
        end = _HEADER.size
        for array in self._arrays:
            yield bytes(array.offset - end)
            yield from array.parameter.raw_chunks(self._linked.byte_order)
            end = array.offset + array.bytes

    def manifest_entry(self) -> BlobEntry:
        traits: BlobTraits = {"updatable": True} if self._linked.options.updatable else {}
        return {
            "file": self.file_name,
            "format": BLOB_FORMAT,
            "bytes": self.size,
            "alignment": self.alignment,
            "byte_order": self._linked.byte_order,
            "layout_hash": self.layout_hash.hex(),
            **traits,
        }

    def error_macros(self) -> str:
        prefix = self._linked.name.upper()
        return "\n".join(define(f"{prefix}_ERROR_{status.name}", int(status)) for status in BLOB_ERRORS)

    def declarations(self) -> str:
        name, prefix = self._linked.name, self._linked.name.upper()
        return "\n".join(
            [
                c_comment(f"The parameters are in {self.file_name}, which you put in memory yourself."),
                define(f"{prefix}_BLOB_BYTES", self.size),
                define(f"{prefix}_BLOB_ALIGN", self.alignment),
                "/* Returns 0 if the `size` bytes at `blob` start with a whole blob that fits this code. */",
                f"int32_t {name}_check_blob(const void *blob, size_t size);",
                "/* The part of that check which reads only the header. */",
                f"int32_t {name}_check_blob_header(const void *blob);",
            ]
        )

    def check_source(self) -> str:
        name = self._linked.name
        template = Template(files("graven_linker").joinpath("check_blob.c.in").read_text(encoding="ascii"))
        header = initialiser(self._header(0)[:-_CHECKSUM_BYTES])
        source = template.substitute(name=name, NAME=name.upper(), header=header)
        guard = byte_order_guard(self._linked, checked_at_run_time=True)
        return join_sections([banner(f"Checks {self.file_name}"), guard, source.rstrip()])
