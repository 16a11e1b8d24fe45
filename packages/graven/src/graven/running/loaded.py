"""A built library that is called with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graven.running.ports import (
    Array,
    LibraryPort,
    conform_step,
    cut_to_length,
    in_order,
    size_of_step,
    without_counts,
)
from graven_codegen import Status
from graven_linker import Manifest
from graven_toolchain import Argument, Harness, Role, RunError, Threads

Sizes: TypeAlias = Sequence[tuple[Manifest, Harness]]
"""Of each size of one library."""

# Several times quicker than an array's own `ctypes`, but only for memory that can be written.
_point_at: Callable[[Any], object] = (ctypes.c_char * 0).from_buffer


class LoadedModel(ABC):
    """Call it with an array for each input, by position or by name. Threads may share it."""

    def __init__(self, sizes: Sizes) -> None:
        manifest, _ = sizes[-1]
        self.name: str = manifest["name"]
        self._inputs = [tuple(map(LibraryPort.read, each["inputs"])) for each, _ in sizes]
        self._outputs = [tuple(map(LibraryPort.read, each["outputs"])) for each, _ in sizes]
        self.inputs, self.outputs = self._inputs[-1], without_counts(self._outputs[-1])
        self.is_stateful = manifest["state_bytes"] > 0

    def __call__(self, /, *listed: ArrayLike, **named: ArrayLike) -> Any:
        """The output, or a tuple of them if the model has several."""
        outputs = self.run(in_order(self.inputs, listed, named.items()) if named else listed)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Sequence[ArrayLike]) -> list[Array]:
        """Takes and gives lists in the model's order, whatever their lengths."""
        size = size_of_step(self._inputs, inputs)
        outputs = self._run(size, conform_step(self._inputs[size], inputs))
        return outputs if len(outputs) == len(self.outputs) else cut_to_length(self.outputs, outputs)

    @abstractmethod
    def reset(self) -> None:
        """Puts a stateful model back into its initial state."""

    @abstractmethod
    def _run(self, size: int, inputs: list[Array]) -> list[Array]: ...


def run_failure(name: str, status: int) -> RunError:
    # An external function may return any code.
    meaning = f": {Status(status).message}" if status in list(Status) else ""
    advice = "; raise --max-rows" if status == Status.TOO_MANY_ROWS else ""
    return RunError(f"{name}_run returned {status}{meaning}{advice}")


class NativeModel(LoadedModel):
    """A shared library in this process. A call releases the GIL."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        _, harness = sizes[-1]
        self._library = ctypes.CDLL(str(harness.toolchain.shared_library(*harness.sources)))
        self._entries = [self._library[each.entry] for _, each in sizes]
        self._reset = self._library[f"{self.name}_reset"]
        self._pool = harness.threads and _ThreadPool(self._library, harness.threads)
        for entry in self._entries:
            entry.restype = ctypes.c_int32
            entry.argtypes = [ctypes.c_void_p] * (bool(self._pool) + len(harness.arguments))
        self._reset_takes_blob = harness.setup_takes_last
        self._reset.restype, self._reset.argtypes = None, [ctypes.c_void_p] * (1 + self._reset_takes_blob)
        self._memories = [each for each in harness.arguments if each.role in (Role.SCRATCH, Role.CONSTANT)]
        # Calls take turns with a stateful model's one workspace. Other models get one per concurrent call.
        self._idle: SimpleQueue[_Memory] = SimpleQueue()
        self._idle.put(_Memory(self._memories))
        self.reset()

    def reset(self) -> None:
        if self.is_stateful:
            memory = self._idle.get()
            try:
                self._reset(memory.workspace, *(memory.extras[-1:] if self._reset_takes_blob else ()))
            finally:
                self._idle.put(memory)

    def _run(self, size: int, inputs: list[Array]) -> list[Array]:
        outputs = [np.empty(each.shape, each.dtype) for each in self._outputs[size]]
        pointers = [
            _point_at(each) if each.flags.writeable else each.ctypes.data for each in inputs + outputs
        ]
        try:
            memory = self._idle.get(self.is_stateful)
        except Empty:
            memory = _Memory(self._memories)
        try:
            threads = (self._pool.address,) if self._pool else ()
            status = self._entries[size](*threads, memory.workspace, *pointers, *memory.extras)
        finally:
            self._idle.put(memory)
        if status:
            raise run_failure(self.name, status)
        return outputs


class _ThreadPool:
    """The library's own pool, for as long as this object lives."""

    def __init__(self, library: ctypes.CDLL, threads: Threads) -> None:
        start, stop = library[f"{threads.tag}_start"], library[f"{threads.tag}_stop"]
        start.restype, start.argtypes = ctypes.c_void_p, [ctypes.c_int32]
        stop.restype, stop.argtypes = None, [ctypes.c_void_p]
        process = self._process = os.getpid()
        address = self._address = start(threads.count)
        # At exit, a daemon thread may still be in a run.
        weakref.finalize(self, lambda: os.getpid() == process and stop(address)).atexit = False

    @property
    def address(self) -> int | None:
        """None in a forked process, which has none of the threads, and so runs on its own."""
        return self._address if os.getpid() == self._process else None


class _Memory:
    """The addresses of the workspace, and of the pools and the blob that follow the outputs."""

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self._blocks = list(map(_allocate, arguments))
        self.workspace, *self.extras = (block.ctypes.data for block in self._blocks)


def _allocate(argument: Argument) -> Array:
    padded = np.zeros(argument.size + argument.alignment, np.uint8)
    block = padded[-padded.ctypes.data % argument.alignment :][: argument.size]
    if argument.data is not None:
        block[:] = argument.data
    return block


class EmulatedModel(LoadedModel):
    """A program that is started anew for each call, with the state that the last call left."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self._harnesses = [harness for _, harness in sizes]
        self._harnesses[-1].program()
        self._state: bytes | None = None
        self._turn = threading.Lock()

    def reset(self) -> None:
        with self._turn:
            self._state = None

    def _run(self, size: int, inputs: list[Array]) -> list[Array]:
        with self._turn:
            (step,) = self._harnesses[size].run([inputs], resume=self._state)
            self._state = step.scratch[0] if self.is_stateful else None
        if step.status:
            raise run_failure(self.name, step.status)
        return list(step.outputs)
