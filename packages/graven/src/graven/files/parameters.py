"""Reads the parameter files that `graven embed` takes. Nothing is unpickled, and no file is held whole."""

from __future__ import annotations

import math
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from graven.files.arrays import NUMPY_DAMAGE
from graven_linker import DeferredArray, Parameter
from graven_runtime import GravenError, ParamsError, dtype, load_params

_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SAFETENSORS_LENGTH_BYTES = 8
_DAMAGE = (*NUMPY_DAMAGE, SafetensorError)


class ParameterFileError(GravenError, ValueError):
    """A file does not hold parameters that can be embedded."""


def read_parameters(path: str | os.PathLike[str]) -> list[Parameter]:
    """The tensors of an `.npz`, `.npy`, `.safetensors` or `.params` file."""
    file = Path(path)
    suffix = file.suffix.lower()
    try:
        if file.stat().st_size == 0:
            raise ParameterFileError("the file is empty")
        if suffix not in _READERS:
            raise ParameterFileError(f"only {', '.join(_READERS)} files can be embedded{_advice(suffix)}")
        parameters = list(_READERS[suffix](file))
    except ParamsError:
        raise
    except GravenError as error:
        raise ParameterFileError(f"{file}: {error}") from None
    except OSError as error:
        raise ParameterFileError(f"cannot read {file}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise ParameterFileError(f"{file} is cut off, damaged or not a {suffix} file: {error}") from None
    if not parameters:
        raise ParameterFileError(f"{file} holds no tensors")
    return parameters


def _advice(suffix: str) -> str:
    if suffix in (".onnx", ".tflite"):
        return "; for a model, use `graven compile`"
    if suffix in (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".bin"):
        return "; a pickle can run code when it is read, so save its tensors with safetensors instead"
    return ""


def _read_npy(file: Path) -> Iterator[Parameter]:
    with file.open("rb") as stream:
        _refuse_objects(stream, file.stem)
    yield Parameter(file.stem, np.lib.format.open_memmap(file, "r"))


def _read_npz(file: Path) -> Iterator[Parameter]:
    # The archive stays open for as long as a parameter may be loaded from it.
    archive = zipfile.ZipFile(file)
    for member, count in Counter(archive.namelist()).items():
        name = member.removesuffix(".npy")
        if count > 1:
            raise ParameterFileError(f"two arrays are named {name!r}")
        if name == member:
            raise ParameterFileError(f"its member {member!r} is not a NumPy array")
        with archive.open(member) as stream:
            _refuse_objects(stream, name)
        load = partial(_load_member, archive, member)
        array = load()
        yield Parameter(name, DeferredArray(array.shape, array.dtype, load))


def _load_member(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _refuse_objects(stream: IO[bytes], name: str) -> None:
    """NumPy's own refusal of these suggests unpickling them."""
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    if read(stream)[2].hasobject:
        raise ParameterFileError(
            f"{name!r} holds pickled Python objects, which Graven never loads; "
            "save numeric arrays, as in np.savez(path, **arrays)"
        )


def _read_safetensors(file: Path) -> Iterator[Parameter]:
    # The library checks the file and describes it. Mapping the data here avoids its copy of each tensor,
    # and serves the types that NumPy lacks. The tensors follow the header with no gaps.
    with file.open("rb") as stream:
        offset = _SAFETENSORS_LENGTH_BYTES + int.from_bytes(stream.read(_SAFETENSORS_LENGTH_BYTES), "little")
    parameters = []
    with safe_open(file, "numpy") as tensors:
        for name in tensors.offset_keys():
            described = tensors.get_slice(name)
            if described.get_dtype() not in _SAFETENSORS_TYPES:
                raise ParameterFileError(
                    f"{name!r} has the type {described.get_dtype()}, which cannot be embedded"
                )
            element, shape = dtype(_SAFETENSORS_TYPES[described.get_dtype()]), tuple(described.get_shape())
            word = element.numpy.newbyteorder("<")
            data = DeferredArray(shape, word, partial(_map, file.absolute(), offset, word, shape))
            parameters.append(Parameter(name, data, element))
            offset += math.prod(shape) * word.itemsize
    yield from sorted(parameters, key=lambda parameter: parameter.name)


def _map(file: Path, offset: int, word: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    count = math.prod(shape)
    return np.memmap(file, word, "r", offset, count).reshape(shape) if count else np.empty(0, word)


def _read_params(file: Path) -> Iterator[Parameter]:
    return (Parameter(name, tensor.numpy(), tensor.dtype) for name, tensor in load_params(file).items())


_READERS: dict[str, Callable[[Path], Iterator[Parameter]]] = {
    ".npz": _read_npz,
    ".npy": _read_npy,
    ".safetensors": _read_safetensors,
    ".params": _read_params,
}
