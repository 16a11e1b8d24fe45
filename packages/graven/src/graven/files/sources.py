"""The identity of a file that a library is made from."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from graven_runtime import GravenError


class SourceError(GravenError):
    """A file could not be read, or did not stay the same while it was in use."""


@dataclass(frozen=True)
class SourceFile:
    path: Path
    sha256: str
    stamp: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> SourceFile:
        try:
            with path.open("rb") as file:
                stamp = _stamp(os.fstat(file.fileno()))
                return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), stamp)
        except OSError as error:
            raise SourceError(f"cannot read {path}: {error.strerror}") from None

    def check_unchanged(self) -> None:
        """Large files are mapped, so one that is rewritten while in use would give a mix of both contents."""
        if not self.path.exists() or _stamp(self.path.stat()) != self.stamp:
            raise SourceError(f"{self.path} changed while Graven read it; try again")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
