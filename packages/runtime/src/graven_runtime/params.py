"""TVM's `.params` files, and the tensor records inside them. docs/runtime.md gives the layout."""

import math
import os
import secrets
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .devices import DeviceType
from .dtypes import DataType
from .errors import GravenError
from .mapped_files import map_file
from .tensors import Tensor, storage_layout

_FILE_MAGIC = 0xF7E58D4F05049CB7
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_MAX_RANK = 63  # NumPy allows 64 axes, and lanes take one.

_COUNT = struct.Struct("<Q")
_FILE_HEADER = struct.Struct("<QQ")
_TENSOR_HEADER = struct.Struct("<QQiiiBBh")
_SMALLEST_ENTRY = _COUNT.size + _TENSOR_HEADER.size + _COUNT.size


class ParamsError(GravenError, ValueError):
    """Parameters cannot be read or written."""


def load_params(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Map a `.params` file into memory. Its tensors are read-only views, in the file's order."""
    try:
        with Path(path).open("rb") as file:
            data = memoryview(map_file(file))
        return params_from_bytes(data)
    except OSError as error:
        raise ParamsError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except ParamsError as error:
        raise ParamsError(f"{os.fspath(path)}: {error}") from None


def save_params(path: str | os.PathLike[str], params: Mapping[str, Tensor | NDArray[Any]]) -> None:
    """Write a `.params` file, one tensor at a time. On any failure an earlier file stays as it was."""
    final = Path(path).resolve()
    draft = final.parent / f".{secrets.token_hex(8)}.params"
    try:
        try:
            with draft.open("xb") as file:
                if final.exists():
                    draft.chmod(final.stat().st_mode)
                file.writelines(_file_pieces(params))
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ParamsError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def params_to_bytes(params: Mapping[str, Tensor | NDArray[Any]]) -> bytes:
    """The contents of a `.params` file."""
    return b"".join(_file_pieces(params))


def params_from_bytes(data: bytes | bytearray | memoryview) -> dict[str, Tensor]:
    """The tensors in the contents of a `.params` file, as views of `data`."""
    reader = _Reader(data)
    magic, _ = reader.unpack(_FILE_HEADER, "the header")
    if magic != _FILE_MAGIC:
        raise ParamsError(f"not a .params file: it starts with {bytes(data[:8])!r}")
    (count,) = reader.unpack(_COUNT, "the name count")
    if count * _SMALLEST_ENTRY > reader.remaining:
        raise ParamsError(f"cut off or damaged: {reader.remaining} bytes cannot hold {count} parameters")
    names = [reader.name(position) for position in range(count)]
    (tensor_count,) = reader.unpack(_COUNT, "the tensor count")
    if tensor_count != count:
        raise ParamsError(f"{count} names, but {tensor_count} tensors")
    params = {}
    for name in names:
        if name in params:
            raise ParamsError(f"two parameters are named {name!r}")
        try:
            params[name] = reader.tensor()
        except GravenError as error:
            raise ParamsError(f"parameter {name!r}: {error}") from None
    reader.finish()
    return params


def tensor_to_bytes(tensor: Tensor) -> bytes:
    """One tensor record."""
    return b"".join(_tensor_pieces(tensor))


def tensor_from_bytes(data: bytes | bytearray | memoryview) -> Tensor:
    """The tensor in one record, as a view of `data`."""
    reader = _Reader(data)
    tensor = reader.tensor()
    reader.finish()
    return tensor


def little_endian_bytes(tensor: Tensor) -> memoryview:
    """The elements in row-major order, copied only if they are not already stored so."""
    storage = tensor.numpy()
    dense = np.ascontiguousarray(storage, storage.dtype.newbyteorder("<"))
    return dense.reshape(-1).view(np.uint8).data


def _file_pieces(params: Mapping[str, Tensor | NDArray[Any]]) -> Iterator[bytes | memoryview]:
    yield _FILE_HEADER.pack(_FILE_MAGIC, 0) + _COUNT.pack(len(params))
    for name in params:
        try:
            encoded = str.encode(name)
        except (TypeError, UnicodeEncodeError):
            raise ParamsError(f"the parameter name {name!r} is not text") from None
        yield _COUNT.pack(len(encoded)) + encoded
    yield _COUNT.pack(len(params))
    for name, value in params.items():
        try:
            yield from _tensor_pieces(value if isinstance(value, Tensor) else Tensor(value))
        except GravenError as error:
            raise ParamsError(f"parameter {name!r}: {error}") from None


def _tensor_pieces(tensor: Tensor) -> Iterator[bytes | memoryview]:
    element, rank = tensor.dtype, len(tensor.shape)
    _check_rank(rank)
    yield _TENSOR_HEADER.pack(
        _TENSOR_MAGIC, 0, DeviceType.CPU, 0, rank, element.code, element.bits, element.lanes
    )
    yield struct.pack(f"<{rank + 1}q", *tensor.shape, tensor.nbytes)
    data = little_endian_bytes(tensor)
    # NumPy takes any non-zero byte as true, and a reader would take such a byte for float8.
    yield (np.frombuffer(data, np.uint8) != 0).tobytes() if element.is_bool else data


def _check_rank(rank: int) -> None:
    if not 0 <= rank <= _MAX_RANK:
        raise ParamsError(f"rank {rank} is not between 0 and {_MAX_RANK}")


class _Reader:
    """A cursor that checks every size against the bytes really there before it uses it."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self._data = memoryview(data)
        self._position = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._position

    def take(self, size: int, what: str) -> memoryview:
        if size > self.remaining:
            raise ParamsError(
                f"cut off at byte {len(self._data)}: {what} needs {size} bytes from byte {self._position}"
            )
        self._position += size
        return self._data[self._position - size : self._position]

    def unpack(self, layout: struct.Struct, what: str) -> tuple[int, ...]:
        return layout.unpack(self.take(layout.size, what))

    def finish(self) -> None:
        if self.remaining:
            raise ParamsError(f"{self.remaining} unexpected bytes follow the last tensor")

    def name(self, position: int) -> str:
        (length,) = self.unpack(_COUNT, f"the length of name {position}")
        try:
            return str(self.take(length, f"name {position}"), "utf-8")
        except UnicodeDecodeError:
            raise ParamsError(f"name {position} is not UTF-8") from None

    def tensor(self) -> Tensor:
        magic, _, device_type, _, rank, *type_fields = self.unpack(_TENSOR_HEADER, "the tensor header")
        if magic != _TENSOR_MAGIC:
            raise ParamsError(f"no tensor record starts at byte {self._position - _TENSOR_HEADER.size}")
        if device_type != DeviceType.CPU:
            raise ParamsError(f"saved for device type {device_type}; only the CPU (1) is valid")
        _check_rank(rank)
        element = DataType(*type_fields)
        word, lane_axis = storage_layout(element)
        *shape, size = self.unpack(struct.Struct(f"<{rank + 1}q"), "the shape")
        # Zero extents aside, NumPy must be able to index the shape.
        if (
            min(shape, default=0) < 0
            or math.prod(filter(None, shape)) * element.bytes > np.iinfo(np.intp).max
        ):
            raise ParamsError(f"impossible shape {shape}")
        if size != (needed := math.prod(shape) * element.bytes):
            raise ParamsError(f"{element}{shape} takes {needed} bytes, but the record declares {size}")
        data = self.take(size, "the data")
        if element.is_bool and np.frombuffer(data, np.uint8).max(initial=0) > 1:
            raise ParamsError(
                "dtype code 6 is bool, but the bytes are not all 0 or 1. This is float8 as TVM v0.18 "
                "saved it; save the tensor again as uint8, or with a current TVM"
            )
        return Tensor(np.frombuffer(data, word.newbyteorder("<")).reshape((*shape, *lane_axis)), element)
