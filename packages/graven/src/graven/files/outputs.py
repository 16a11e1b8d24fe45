"""Writes a single file, such as a report, all or nothing, and never over a file that is not Graven's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graven_linker import OutputError, draft_folder

MARK = "Written by Graven, which may replace this file."
"""Each file has this among its last bytes."""


def check_replaceable(path: Path) -> None:
    """Call it before long work, so that the refusal comes first."""
    with _refusing(path):
        if not path.exists():
            return
        if not path.is_file():
            raise OutputError(f"cannot write {path}: it is not a file")
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 2 * len(MARK), 0))
            ending = file.read()
    if ending and MARK.encode() not in ending:
        raise OutputError(f"{path} is not a file that Graven wrote; move it, or choose another path")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended well."""
    check_replaceable(path)
    final = Path(os.path.realpath(path))
    with _refusing(path), draft_folder(final.parent) as draft:
        with (draft / "new").open("xb") as file:
            yield file
        (draft / "new").replace(final)


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None
