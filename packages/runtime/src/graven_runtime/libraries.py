"""Shared libraries as modules, and the parameters linked into them."""

import ctypes
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import dtypes
from .abi import CModule
from .dtypes import DataTypeLike
from .memory import Handle, tensor_at
from .modules import ENTRY_NAME, Module, ModuleError
from .packed import PackedFunction
from .tensors import Tensor

_REGISTRY_SYMBOL = "TVMSystemLibEntryPoint"
_LOOKUP_NAME = "_lookup_linked_param"

# Path -> the state of the file when it was last opened, and the library that it gave.
_opened: dict[Path, tuple[tuple[int, ...], ctypes.CDLL]] = {}


class Library(Module):
    """A loaded shared library. It stays loaded until the process ends, so views of it never dangle.

    A library with a function registry offers exactly the functions in it. In one without, any symbol
    that it exports is taken to be a packed function.
    """

    def __init__(self, path: Path, prefix: str) -> None:
        self._library = _open(path)
        self._prefix = prefix
        registry = self._symbol(_REGISTRY_SYMBOL)
        self._has_registry = registry is not None
        super().__init__(str(path), _read_registry(registry) if registry else {})

    def linked_param(self, param_id: int, shape: Sequence[int], dtype: DataTypeLike) -> Tensor:
        """A read-only view of one linked parameter. The library's manifest gives the three arguments.

        A 4-bit integer parameter is stored two elements to a byte, and comes back as those bytes.
        """
        element = dtypes.dtype(dtype)
        if element.is_integer and element.bits == 4:
            shape, element = [(math.prod(shape) * element.lanes + 1) // 2], dtypes.dtype("uint8")
        found = self[_LOOKUP_NAME](param_id)
        if not isinstance(found, Handle):
            raise ModuleError(f"{self.name} has no linked parameter with id {param_id}")
        return tensor_at(found.address, shape, element, writable=False)

    def linked_params(self, entries: Iterable[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Views of all the `parameters` of the library's manifest, by name."""
        return {e["name"]: self.linked_param(e["id"], e["shape"], e["dtype"]) for e in entries}

    def _own_function(self, name: str) -> Callable[..., Any] | None:
        if name == ENTRY_NAME and name not in self._functions:
            # This symbol is no function but a string: the entry function's name.
            address = self._symbol(name)
            if address is None:
                return None
            name = ctypes.string_at(address).decode(errors="replace")
        if self._has_registry:
            return self._functions.get(name) or self._functions.get(self._prefix + name)
        address = self._symbol(name)
        return PackedFunction(address, name) if address else None

    def _symbol(self, name: str) -> int | None:
        address = _address(self._library, self._prefix + name)
        # The loader also searches dependencies, and libc's `free` is no packed function.
        if os.name == "posix" and address == _address(ctypes.CDLL(None), self._prefix + name):
            return None
        return address


def load_module(path: str | os.PathLike[str], *, prefix: str = "") -> Library:
    """Load a shared library. `prefix` goes before each symbol, for one built without TVM's bare names."""
    try:
        return Library(Path(path).resolve(), prefix)
    except OSError as error:
        raise ModuleError(f"cannot load {os.fspath(path)}: {error.strerror or error}") from None


def _open(path: Path) -> ctypes.CDLL:
    status = path.stat()
    state = status.st_ino, status.st_mtime_ns, status.st_size
    if path not in _opened:
        _opened[path] = state, ctypes.CDLL(str(path))
    elif _opened[path][0] != state:
        # The loader knows libraries by path, and would answer with the code from before the rebuild.
        # Windows does not delete a loaded library, so there the copy stays behind.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _opened[path] = state, ctypes.CDLL(shutil.copy(path, folder))
    return _opened[path][1]


def _address(library: ctypes.CDLL, name: str) -> int | None:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    except ValueError:
        return None


def _read_registry(entry_point: int) -> dict[str, PackedFunction]:
    module = ctypes.CFUNCTYPE(ctypes.POINTER(CModule))(entry_point)()
    if not module or not module.contents.registry:
        raise ModuleError(f"{_REGISTRY_SYMBOL} returned no function registry")
    registry = module.contents.registry.contents
    count = ctypes.c_uint16.from_address(registry.names)
    position = registry.names + ctypes.sizeof(count)
    names = []
    while name := ctypes.string_at(position):
        names.append(name.decode(errors="replace"))
        position += len(name) + 1
    if len(names) != count.value:
        raise ModuleError(
            f"the function registry counts {count.value} names, but holds {len(names)}; "
            "the count must be a 16-bit integer in this machine's byte order"
        )
    return {name: PackedFunction(registry.funcs[index], name) for index, name in enumerate(names)}
