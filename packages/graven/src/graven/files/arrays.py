"""The `.npy` and `.npz` files that hold a model's inputs and outputs. Nothing is unpickled."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graven.errors import InputError
from graven.files.outputs import MARK
from graven.running.ports import Array, LibraryPort, in_order, size_taking
from graven.running.signals import hops_of, in_steps, is_signal

NUMPY_DAMAGE = (
    ValueError,
    TypeError,
    EOFError,
    OverflowError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What NumPy and the zip reader raise for a damaged file."""


def read_array(path: str | os.PathLike[str]) -> Array:
    arrays = read_arrays(path)
    if isinstance(arrays, dict):
        raise InputError(f"{path} is an .npz archive where one array is needed; save that with np.save")
    return arrays


def read_arrays(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    with numpy_file(path) as file:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else {n: np.asarray(a) for n, a in loaded.items()}


@contextmanager
def numpy_file(path: str | os.PathLike[str]) -> Iterator[BufferedReader]:
    """Opens it, and turns whatever goes wrong in reading it into a refusal."""
    try:
        with Path(path).expanduser().open("rb") as file:
            if not file.peek().startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
                raise InputError(f"{path} is not a NumPy file; save inputs with np.save or np.savez")
            yield file
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except NUMPY_DAMAGE as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise InputError(f"{path} holds pickled Python objects; save numeric arrays") from None
        raise InputError(f"{path} is cut off or damaged: {error}") from None


def read_steps(
    files: Sequence[str],
    inputs: Sequence[LibraryPort],
    *,
    stacked: bool,
    sizes: Sequence[Sequence[LibraryPort]] = (),
) -> list[list[Array]]:
    """The arrays of each call. A file is `X.npy`, `INPUT=X.npy`, or an `.npz` with the inputs' names.

    Where there are several `sizes` of the inputs, the arrays may have any one.
    """
    listed: list[tuple[Path, Array]] = []
    named: list[tuple[str, tuple[Path, Array]]] = []
    for text in files:
        name, path = _split(text)
        arrays = read_arrays(path) if name is None else {name: read_array(path)}
        if not isinstance(arrays, dict):
            listed.append((path, arrays))
        elif list(arrays) == [f"arr_{index}" for index in range(len(arrays))]:
            # These are np.savez's own names for arrays that it got by position.
            listed += [(path, array) for array in arrays.values()]
        else:
            named += [(name, (path, array)) for name, array in arrays.items()]
    try:
        sources = in_order(inputs, listed, named)
        if len(sizes) > 1:
            inputs = sizes[size_taking(sizes, [array.shape[int(stacked) :] for _, array in sources])]
    except InputError as error:
        raise InputError(f"{', '.join(files) or '--input'}: {error}") from None
    columns = [_entries(each, *source, stacked) for each, source in zip(inputs, sources, strict=True)]
    try:
        return in_steps(inputs, columns)
    except InputError as error:
        raise InputError(f"{', '.join(files)}: {error}") from None


def _split(text: str) -> tuple[str | None, Path]:
    name, sign, path = text.partition("=")
    return (name.strip(), Path(path.strip())) if sign and not os.path.lexists(text) else (None, Path(text))


def _entries(port: LibraryPort, path: Path, array: Array, stacked: bool) -> list[Array]:
    is_series = port.holds_series(array) and len(array) > 0
    try:
        if not stacked and is_signal(port, array):
            return hops_of(port, array)
        if stacked and not is_series:
            shape = ", ".join(["steps", *map(str, port.shape)])
            raise InputError(f"with --stacked, {port.name!r} takes [{shape}], not {list(array.shape)}")
        return port.unstack(array) if stacked else [port.conform(array)]
    except InputError as error:
        lacks_flag = is_series and not stacked and len(array) > 1
        advice = "; add --stacked to run its entries in turn" if lacks_flag else ""
        raise InputError(f"{path}: {error}{advice}") from None


def write_arrays(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which cannot take every name as a keyword."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = MARK.encode()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
