"""The hidden folders in which outputs are written before they take their place.

A process locks its draft while it works. The system drops the lock when the process dies, so a draft that
can be locked is one that a killed process left.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PREFIX = ".graven-"
_DRAFT_MEMBER = re.compile(r"new|new\.tar|old\d+")


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """A temporary folder inside another, so on the same disk. A failure leaves no new folder behind.

    Name what you put into it `new`, `new.tar` or `old<number>`: abandoned drafts are known by that.
    """
    with ExitStack() as undo:
        make_folder(folder, undo)
        _remove_abandoned(folder)
        with _locked_draft(folder) as draft:
            yield draft
        undo.pop_all()


def make_folder(folder: Path, undo: ExitStack) -> None:
    undo.callback(remove_empty, [path for path in (folder, *folder.parents) if not os.path.lexists(path)])
    folder.mkdir(parents=True, exist_ok=True)


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _locked_draft(folder: Path) -> Iterator[Path]:
    while True:
        with ExitStack() as stack:
            temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=folder, ignore_cleanup_errors=True)
            draft = Path(stack.enter_context(temporary))
            if sys.platform == "win32":
                # Python makes it private, and there the files that are moved out would stay so.
                draft.rmdir()
                draft.mkdir()
            stack.enter_context(_lock(draft, wait=True))
            # Until it was locked, another process could take it for abandoned.
            if draft.is_dir():
                yield draft
                return


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError), _lock(draft, wait=False) as is_locked:
            if is_locked and all(_DRAFT_MEMBER.fullmatch(member.name) for member in draft.iterdir()):
                shutil.rmtree(draft)


@contextmanager
def _lock(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock is held. Windows and some network disks lock no folders, so their drafts are kept."""
    with ExitStack() as stack:
        is_locked = False
        if sys.platform != "win32":
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
        yield is_locked
