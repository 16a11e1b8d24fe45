"""The bytes of a large file, without a copy where the system allows that."""

import mmap
import sys
from typing import BinaryIO, TypeAlias

FileBytes: TypeAlias = bytes | mmap.mmap


def map_file(file: BinaryIO) -> FileBytes:
    """All of an open file, read-only. It may be closed afterwards.

    On Windows it is read instead: a mapped file could be neither written nor replaced while a view lives.
    """
    file.seek(0)
    is_empty = not file.read(1)
    if is_empty or sys.platform == "win32":
        file.seek(0)
        return file.read()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
