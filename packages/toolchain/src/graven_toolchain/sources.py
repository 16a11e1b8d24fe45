"""Source files, with everything beside them that their compilation may read."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .cache import file_digest
from .errors import BuildError
from .processes import decode_paths

CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
_SUFFIXES = (".c", ".S", *CXX_SUFFIXES)
# The text after each quote, up to the next. Inside a C string the closing quote has a backslash before it.
_QUOTED = re.compile(r'(?<=")([^"\\\n]+)\\?"')
_INCLUDE = re.compile(rb'\bINCLUDE\s+("[^"]+"|[^\s;]+)')


@dataclass(frozen=True)
class Sources:
    """Files to compile with `folder` as the working directory, as `cc -c *.c` would."""

    folder: Path
    files: tuple[str, ...]
    contents: tuple[tuple[str, str], ...]
    """The name and digest of every file that counts as part of these sources."""
    stamps: tuple[int, ...]

    @classmethod
    def read(cls, location: str | os.PathLike[str]) -> "Sources":
        """All the sources of a folder, or one source file."""
        path = Path(location).absolute()
        try:
            if path.is_dir():
                folder, members = path, _tree(path)
                files = [file for file in members if file.parent == folder and file.suffix in _SUFFIXES]
            else:
                # The compiler reports what a file includes, but not what the assembler reads for it.
                folder, files = path.parent, [path]
                members = _tree(folder) if b"incbin" in path.read_bytes() else files
                members = sorted({path, *members})
            stamps = _stamps(members)
            contents = tuple((str(file.relative_to(folder)), file_digest(file)) for file in members)
        except OSError as error:
            raise BuildError(f"cannot read {error.filename}: {error.strerror}") from None
        # The dot keeps a name that starts with a dash from being an option.
        return cls(folder, tuple(f"./{file.name}" for file in files), contents, stamps)

    def check_unchanged(self) -> None:
        """Keeps a result out of the cache if it may not be that of the contents in its key."""
        if _stamps([self.folder / name for name, _ in self.contents]) != self.stamps:
            raise BuildError(f"the files in {self.folder} changed while they were compiled; build again")


def included_files(makefile_rule: str) -> list[str]:
    """The headers in a rule that `-MMD` wrote, whose first two words are the object and the source."""
    words = re.findall(r"(?:\\ |\S)+", re.sub(r"\\\r?\n", " ", makefile_rule))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words[2:]]


def embedded_files(source: Path, flags: Sequence[str], folder: Path) -> list[str]:
    """The files that a source with `.incbin` may read: all that it, or a flag, names in quotes."""
    text = source.read_bytes()
    if b"incbin" not in text:
        return []
    names = _QUOTED.findall(" ".join([decode_paths(text), *flags]))
    return sorted(name for name in set(names) if os.path.isfile(folder / name))  # noqa: PTH113 (may be too long)


def included_scripts(script: Path, folders: Sequence[Path]) -> list[Path]:
    """A linker script, and all that it reaches through `INCLUDE` in any of the folders."""
    found = [script]
    for each in found:
        names = map(decode_paths, _INCLUDE.findall(each.read_bytes()))
        paths = [folder / name.strip('"') for name in names for folder in folders]
        found += [path for path in dict.fromkeys(paths) if path.is_file() and path not in found]
    return found


def _tree(folder: Path) -> list[Path]:
    files = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(file for file in files if file.is_file())


def _stamps(files: Sequence[Path]) -> tuple[int, ...]:
    return tuple(file.stat().st_mtime_ns if file.exists() else 0 for file in files)
