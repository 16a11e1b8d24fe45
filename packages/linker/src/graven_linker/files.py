"""Files whose contents are produced only while they are written."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeAlias

from graven_linker.errors import OutputError

Contents: TypeAlias = str | bytes | Callable[[], Iterable[bytes | memoryview]]


def pieces(contents: Contents) -> Iterable[bytes | memoryview]:
    if isinstance(contents, str):
        return [contents.encode()]
    return [contents] if isinstance(contents, bytes) else contents()


def stays_inside(name: str) -> bool:
    """Whether a path names something below the folder that it is relative to, on every system."""
    paths = PurePosixPath(name), PureWindowsPath(name)
    return all(path.parts and not path.anchor and ".." not in path.parts for path in paths)


def write_files(folder: Path, files: Mapping[str, Contents]) -> dict[str, str]:
    """Writes new files, and returns the SHA-256 of each."""
    digests = {}
    for name, contents in sorted(files.items()):
        if not stays_inside(name):
            raise OutputError(f"the file name {name!r} leads out of the library's folder")
        path, digest = folder / name, hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            for piece in pieces(contents):
                file.write(piece)
                digest.update(piece)
        digests[name] = digest.hexdigest()
    return digests
