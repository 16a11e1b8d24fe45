"""Opens the samples of `--calibrate`, without reading more than a few at a time."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graven.errors import InputError
from graven.files.arrays import numpy_file
from graven.running.ports import Array, LibraryPort, in_order
from graven_graph import Model
from graven_graph.quantizer import Samples

SampleSource: TypeAlias = str | os.PathLike[str] | ArrayLike | Mapping[str, ArrayLike]
"""An `.npy` or `.npz` file, or what it would hold."""

_Opener: TypeAlias = Callable[[], Array]
"""A file is mapped anew for each read, so that the pages of earlier reads do not count as in use."""


@contextmanager
def open_samples(source: SampleSource, model: Model, reset_every: int | None) -> Iterator[Samples]:
    ports = [
        LibraryPort(port.name, port.name, value.shape, value.dtype.numpy, None)
        for port, value in zip(model.outline.inputs, model.graph.inputs, strict=True)
    ]
    with TemporaryDirectory(prefix="graven-", ignore_cleanup_errors=True) as folder:
        try:
            openers = _in_order(ports, _openers(source, Path(folder)))
            stacks = [_first_repeated(opener()) for opener in openers]
            counts = {port.name: _count(port, stack) for port, stack in zip(ports, stacks, strict=True)}
            if len(set(counts.values())) != 1:
                raise InputError(f"every input needs the same number of samples; they have {counts}")
        except InputError as error:
            raise InputError(f"--calibrate: {error}") from None

        def read(numbers: Array) -> list[Array]:
            return [
                np.stack(port.unstack(opener()[numbers])) for port, opener in zip(ports, openers, strict=True)
            ]

        yield Samples(counts[ports[0].name], read, reset_every)


def _openers(source: SampleSource, folder: Path) -> _Opener | dict[str, _Opener]:
    if isinstance(source, Mapping):
        return {name: _held(stack) for name, stack in source.items()}
    if not isinstance(source, str | os.PathLike):
        return _held(source)
    with numpy_file(source) as file:
        if not file.peek().startswith(b"PK"):
            return partial(_mapped, Path(source).expanduser(), source)
        openers: dict[str, _Opener] = {}
        with zipfile.ZipFile(file) as archive:
            for number, name in enumerate(archive.namelist()):
                with archive.open(name) as member, (folder / f"{number}.npy").open("wb") as copy:
                    shutil.copyfileobj(member, copy)
                openers[name.removesuffix(".npy")] = partial(_mapped, folder / f"{number}.npy", source)
        return openers


def _held(stack: ArrayLike) -> _Opener:
    try:
        array = np.asarray(stack)
    except ValueError as error:
        raise InputError(f"the samples are not one array: {error}") from None
    return lambda: array


def _mapped(path: Path, source: str | os.PathLike[str]) -> Array:
    with numpy_file(source):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def _in_order(ports: Sequence[LibraryPort], openers: _Opener | dict[str, _Opener]) -> list[_Opener]:
    if not isinstance(openers, dict):
        return in_order(ports, [openers], ())
    if list(openers) == [f"arr_{index}" for index in range(len(openers))]:
        return in_order(ports, list(openers.values()), ())
    return in_order(ports, [], openers.items())


def _first_repeated(stack: Array) -> Array:
    """A stack of the same shape that maps no file. An error would keep that mapped, and so undeletable."""
    return np.broadcast_to(np.array(stack[:1] if stack.ndim else stack), stack.shape)


def _count(port: LibraryPort, stack: Array) -> int:
    if not port.holds_series(stack):
        shape = port.shape[1:] if port.shape[:1] == (1,) else port.shape
        is_permuted = stack.ndim > 0 and sorted(stack.shape[1:]) in (sorted(shape), sorted(port.shape))
        advice = "; its axes may be in another order, which --feed can declare" if is_permuted else ""
        wanted = ", ".join(["samples", *map(str, shape)])
        raise InputError(f"the input {port.name!r} takes [{wanted}], not {list(stack.shape)}{advice}")
    port.unstack(stack[:1])
    return len(stack)
