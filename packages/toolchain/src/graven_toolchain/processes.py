"""Finding and starting other programs."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .errors import MissingTool

_SHOWN_CHARACTERS = 6000


def split_command(text: str) -> list[str]:
    """The words of a command line. On Windows, backslashes and apostrophes belong to paths, so they stay."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape, words.quotes = "", '"'
    return list(words)


def locate(name: str) -> str | None:
    """Python 3.11 adds Windows' suffix to a bare name, but not to a path."""
    return shutil.which(name) or (shutil.which(f"{name}.exe") if sys.platform == "win32" else None)


def find_program(name: str, remedy: str) -> str:
    """The absolute path of `name`, because builds change the working directory."""
    path = locate(name)
    if path is None:
        raise MissingTool(name, remedy)
    return str(Path(path).absolute())


def execute(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    errors_to: int | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Runs `command` without a shell or any input, and captures what does not go to `errors_to`."""
    return subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if errors_to is None else errors_to,
        timeout=timeout,
        check=False,
    )


def decode_paths(output: bytes) -> str:
    """Text that names files. On Windows, `os.fsdecode` would refuse what is not UTF-8."""
    return output.decode(sys.getfilesystemencoding(), "surrogateescape")


def excerpt(output: bytes) -> str:
    """The start of a program's messages, where the first cause is."""
    text = output[:_SHOWN_CHARACTERS].decode(errors="replace").strip()
    return f"{text}\n..." if len(output) > _SHOWN_CHARACTERS else text
