"""A named constant tensor, and the words that store it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graven_codegen import word_type
from graven_linker.errors import LinkError
from graven_runtime import DataType, DataTypeLike, GravenError, TypeCode
from graven_runtime import dtype as to_dtype
from graven_target import UNCONSTRAINED, VirtualDevice

_CHUNK_ELEMENTS = 1 << 17


@dataclass(frozen=True)
class DeferredArray:
    """An array that is read each time it is needed, so that only one is in memory at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]


class Parameter:
    """A constant tensor. `data` may be in any memory order and byte order, and is read a piece at a time.

    Where NumPy lacks `dtype`, the array holds its bits in words. A 4-bit integer takes one byte of the array,
    and is stored two to a byte, low nibble first. `alignment` is the width of the widest read of it.
    Its identifier in C is made from `label`, which is its name unless given.
    """

    def __init__(
        self,
        name: str,
        data: NDArray[Any] | DeferredArray,
        dtype: DataTypeLike | None = None,
        alignment: int = 1,
        device: VirtualDevice = UNCONSTRAINED,
        *,
        label: str | None = None,
    ) -> None:
        self.label = label or name
        self.name, self.data, self.alignment, self.device = name, data, alignment, device
        try:
            self.dtype: DataType = to_dtype(data.dtype if dtype is None else dtype)
            self.word: DataType = word_type(self.dtype)
        except GravenError as error:
            raise self._refusal(str(error)) from None
        if self.dtype.code in (TypeCode.COMPLEX, TypeCode.HANDLE):
            raise self._refusal(f"{self.dtype} cannot be stored; convert it to a real type first")
        if not _can_hold(data.dtype, self.dtype):
            raise self._refusal(f"an array of {data.dtype} does not hold elements of {self.dtype}")
        if alignment < 1 or alignment.bit_count() != 1:
            raise self._refusal(f"alignment {alignment} is not a power of two")

    def _refusal(self, cause: str) -> LinkError:
        return LinkError(f"parameter {self.name!r}: {cause}")

    def __repr__(self) -> str:
        return f"<Parameter {self.name!r} {self.dtype}{list(self.shape)}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """Without the last axis of the array if that holds the lanes of a vector type."""
        return tuple(self.data.shape if self.dtype.lanes == 1 else self.data.shape[:-1])

    @property
    def is_packed(self) -> bool:
        return self.dtype.is_integer and self.dtype.bits == 4

    @property
    def word_count(self) -> int:
        count = math.prod(self.data.shape)
        return (count + 1) // 2 if self.is_packed else count

    @property
    def bytes(self) -> int:
        return self.word_count * self.word.bytes

    def array(self) -> NDArray[Any]:
        """The elements as words, in the array's own byte order."""
        array = self.data.load() if isinstance(self.data, DeferredArray) else np.asarray(self.data)
        return array.view(self.word.numpy.newbyteorder(array.dtype.byteorder))

    def element_chunks(self) -> Iterator[NDArray[Any]]:
        """The elements in row-major order and this machine's byte order, a bounded number at a time."""
        array = self.array()
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for start in range(0, array.size, _CHUNK_ELEMENTS):
            yield flat[start : start + _CHUNK_ELEMENTS].astype(self.word.numpy, copy=False)

    def chunks(self) -> Iterator[NDArray[Any]]:
        """The same as stored words: 4-bit integers are packed, and a bool is 0 or 1."""
        for chunk in self.element_chunks():
            if self.is_packed:
                nibbles = np.pad(chunk, (0, chunk.size % 2)) & 15
                chunk = nibbles[::2] | nibbles[1::2] << 4
            # NumPy takes any non-zero byte as true, but C does not.
            yield chunk.view(np.uint8) != 0 if self.dtype.is_bool else chunk

    def raw_chunks(self, byte_order: str) -> Iterator[memoryview]:
        """The bytes as they lie in the memory of a `little` or `big` endian machine."""
        word = self.word.numpy.newbyteorder("<" if byte_order == "little" else ">")
        return (chunk.astype(word, copy=False).view(np.uint8).data for chunk in self.chunks())


def _can_hold(array_type: np.dtype[Any], element: DataType) -> bool:
    if array_type.itemsize != element.numpy.itemsize:
        return False
    is_word = array_type.kind in "iu" and word_type(element) != element.scalar
    return is_word or array_type.name == str(element.scalar)
