"""The build cache: one folder of results for each key, shared by all processes of a user."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from graven_node import structural_hash

from .errors import ToolchainError

MAX_BYTES = 2**30
_IN_USE_SECONDS = 600
_ABANDONED_SECONDS = 86400
_TRIM_INTERVAL_SECONDS = 60
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_PARTIAL = "partial-"
_RECORD = "record.txt"


def cache_folder() -> Path:
    """`GRAVEN_CACHE`, or else `graven` in the user's cache folder."""
    if override := os.environ.get("GRAVEN_CACHE"):
        return Path(override).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "graven"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(key: object, produce: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `produce` fills the first time.

    An entry appears by one rename, so concurrent builds need no lock. It records its files, and one that no
    longer matches, after a crash or a cleaner's visit, is made again.
    """
    builds = cache_folder() / "builds"
    entry = builds / f"{structural_hash(key):032x}"
    with contextlib.suppress(OSError):
        os.utime(entry)
    if _is_whole(entry):
        return entry
    try:
        builds.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=builds))
    except OSError as error:
        raise ToolchainError(
            f"cannot write to the build cache {builds}: {error.strerror}; set GRAVEN_CACHE to another folder"
        ) from None
    try:
        produce(partial)
        (partial / _RECORD).write_bytes(_record_of(partial))
        _publish(partial, entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _trim_now_and_then(builds)
    return entry


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / _RECORD).read_bytes() == _record_of(entry)
    except OSError:
        return False


def _record_of(entry: Path) -> bytes:
    """The name, contents and right to run of each result."""
    results = sorted(file for file in entry.iterdir() if file.name != _RECORD)
    lines = (f"{file_digest(file)} {os.access(file, os.X_OK)} {file.name}\n" for file in results)
    return os.fsencode("".join(lines))


def _publish(partial: Path, entry: Path) -> None:
    if entry.is_file():
        entry.unlink(missing_ok=True)
    try:
        partial.rename(entry)
    except OSError:
        if _is_whole(entry):
            return  # Another process was quicker. Windows would not replace the files that it has open.
        # Nor does Windows rename a folder while a virus scanner reads in it, though it moves the files.
        entry.mkdir(exist_ok=True)
        # Another process may be reading what is not damaged, so no result goes missing.
        results = {file.name for file in partial.iterdir()}
        for stray in (file for file in entry.iterdir() if file.name not in results):
            stray.unlink(missing_ok=True)
        for name in results:
            (partial / name).replace(entry / name)


def trim_cache(max_bytes: int = MAX_BYTES) -> None:
    """Removes the entries used longest ago until the rest fit, sparing those of the last ten minutes."""
    builds = cache_folder() / "builds"
    now = time.time()
    entries = []
    for folder in builds.glob("*"):
        # Another process may be trimming too.
        with contextlib.suppress(OSError):
            age = now - folder.stat().st_mtime
            if _ENTRY_NAME.fullmatch(folder.name):
                entries.append((age, sum(file.stat().st_size for file in folder.iterdir()), folder))
            elif folder.name.startswith(_PARTIAL) and age > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
    total = 0
    for age, size, folder in sorted(entries):
        total += size
        if total > max_bytes and age > _IN_USE_SECONDS:
            _remove(folder)


def _remove(entry: Path) -> None:
    with contextlib.suppress(OSError):
        if time.time() - entry.stat().st_mtime > _IN_USE_SECONDS:
            # Renamed first, so that nobody finds half an entry.
            shutil.rmtree(entry.rename(entry.with_name(f"{_PARTIAL}{entry.name}")))


def _trim_now_and_then(builds: Path) -> None:
    stamp = builds / "trimmed"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _TRIM_INTERVAL_SECONDS:
        stamp.touch()
        trim_cache()
