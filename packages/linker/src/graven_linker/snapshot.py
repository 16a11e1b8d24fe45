"""Private copies of parameters, so that a library is not changed by what later happens to its sources.

A parameter's data may be a caller's array or a mapping of a file. Large copies go to a temporary file and
are mapped one at a time, so they cost no memory while the library waits to be written.
"""

from __future__ import annotations

import tempfile
import weakref
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graven_linker.errors import LinkError
from graven_linker.layout import Linked, align_up
from graven_linker.parameter import DeferredArray, Parameter

_MOST_BYTES_IN_MEMORY = 1 << 20
_WIDEST_WORD = 8


def snapshot(linked: Linked) -> Linked:
    """The same layout, with a copy of every parameter."""
    try:
        is_large = sum(parameter.bytes for parameter in linked.slots) > _MOST_BYTES_IN_MEMORY
        copy_data = _Spool().append if is_large else _copy_in_memory
        copies = {
            each: Parameter(each.name, copy_data(each), each.dtype, each.alignment, each.device)
            for each in linked.slots
        }
    except OSError as error:
        raise LinkError(
            f"cannot copy the parameters to a temporary file: {error.strerror or error}; "
            "set TMPDIR to a folder with room for them"
        ) from None
    arrays = {array: replace(array, parameter=copies[array.parameter]) for array in linked.arrays}
    slots = {copies[each]: replace(slot, array=arrays[slot.array]) for each, slot in linked.slots.items()}
    return replace(linked, slots=slots, arrays=tuple(arrays.values()))


def _copy_in_memory(parameter: Parameter) -> NDArray[Any]:
    return np.array(parameter.array())


class _Spool:
    """A temporary file of arrays. It has no name, so not even a killed process leaves it behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="graven-")  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self.file.close)

    def append(self, parameter: Parameter) -> NDArray[Any] | DeferredArray:
        if parameter.bytes == 0:
            return _copy_in_memory(parameter)
        offset = self.file.seek(align_up(self.file.tell(), _WIDEST_WORD))
        for chunk in parameter.element_chunks():
            self.file.write(chunk.view(np.uint8).data)
        self.file.flush()
        shape, word = tuple(parameter.data.shape), parameter.word.numpy
        return DeferredArray(shape, word, _Region(self, offset, shape, word))


@dataclass(frozen=True)
class _Region:
    """Maps one array of a spool when it is called."""

    spool: _Spool
    offset: int
    shape: tuple[int, ...]
    word: np.dtype[Any]

    def __call__(self) -> NDArray[Any]:
        return np.memmap(self.spool.file, self.word, "r", self.offset, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot open the file, so a pickle carries the array."""
        return partial, (np.asarray, np.asarray(self()))
