"""Writes a library into a folder that may hold other things, all or nothing.

The manifest lists the digest of every file, which is how a later run knows the files that it may replace.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from graven_linker.drafts import draft_folder, make_folder, remove_empty
from graven_linker.errors import OutputError
from graven_linker.files import Contents, stays_inside, write_files
from graven_linker.manifest_types import Manifest
from graven_linker.origin import GENERATOR
from graven_runtime import json_text


def save_folder(
    folder: Path, name: str, files: Mapping[str, Contents], manifest: Manifest, last_check: Callable[[], None]
) -> None:
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder} is a file; name a folder, or an archive that ends in .tar")
    manifest_name = f"{name}.json"
    earlier = _earlier_files(folder / manifest_name)
    with draft_folder(folder) as draft:
        digests = write_files(draft / "new", files)
        write_files(draft / "new", {manifest_name: json_text({**manifest, "files": digests})})
        last_check()
        _check_ownership(folder, earlier, digests)
        # In this order, even a killed process leaves no file that the manifest beside it does not list.
        leaving = [*sorted({*earlier, *digests}), manifest_name]
        _exchange(folder, draft, leaving, arriving=[manifest_name, *digests])
    for stale in earlier.keys() - digests.keys():
        remove_empty(folder / parent for parent in Path(stale).parents[:-1])


def _earlier_files(manifest: Path) -> dict[str, str]:
    if not os.path.lexists(manifest):
        return {}
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, IsADirectoryError):
        earlier = json.loads(manifest.read_bytes())
        if earlier["generator"] == GENERATOR and all(map(stays_inside, earlier["files"].keys())):
            return dict(earlier["files"])
    raise OutputError(f"{manifest} is not a manifest of Graven's; move it, or choose another folder or name")


def _check_ownership(folder: Path, earlier: Mapping[str, str], new: Mapping[str, str]) -> None:
    obstacles = [
        f"\n  {name} " + ("was changed after Graven wrote it" if name in earlier else "is not this library's")
        for name in sorted({*earlier, *new})
        if os.path.lexists(folder / name)
        and not _has_digest(folder / name, {earlier.get(name), new.get(name)})
    ]
    if obstacles:
        raise OutputError(
            f"writing to {folder} would lose files; move or delete them, or choose another folder or name:"
            + "".join(obstacles)
        )


def _has_digest(path: Path, digests: set[str | None]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() in digests:
            return True
        # Version control may have changed the line ends, and nothing else.
        file.seek(0)
        digest = hashlib.sha256()
        for line in file:
            digest.update(line.replace(b"\r\n", b"\n"))
    return digest.hexdigest() in digests


def _exchange(folder: Path, draft: Path, leaving: Iterable[str], arriving: Iterable[str]) -> None:
    with ExitStack() as undo:
        for index, name in enumerate(leaving):
            if os.path.lexists(folder / name):
                _move(folder / name, draft / f"old{index}", undo)
        for name in arriving:
            make_folder((folder / name).parent, undo)
            _move(draft / "new" / name, folder / name, undo)
        undo.pop_all()


def _move(source: Path, destination: Path, undo: ExitStack) -> None:
    def move_back() -> None:
        if not os.path.lexists(source):
            destination.replace(source)

    # The undoing comes first, because Ctrl-C can strike between any two steps.
    undo.callback(move_back)
    source.replace(destination)
