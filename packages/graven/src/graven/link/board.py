"""Runs and times a library on the board that has it in its firmware."""

from __future__ import annotations

import logging
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeVar

from graven.errors import BoardError
from graven.link.channel import Channel, Restarted
from graven.link.frames import PROTOCOL, Kind, Request
from graven.link.identity import DIGEST_BYTES, Identity
from graven.link.layout import LAYER_BYTES, Entry, Layout
from graven.link.serial_port import SerialPort
from graven.link.wraps import PERIOD, Reading, least_cycles
from graven.running.loaded import run_failure
from graven.running.ports import Array, LibraryPort
from graven_codegen import BLOB_ERRORS, Status
from graven_linker import PortEntry, SizeEntry
from graven_toolchain import Argument

T = TypeVar("T")

MAX_RESTARTS = 3
_TIMED_RUNS = 3
_LONGEST_DESCRIPTION = 4096
_BLOB_HEADER_BYTES = 32
# The protocol, whether layers can be timed, the byte order, the status, the digest and the blob's header.
_GREETING = struct.Struct(f"<B?Bi{DIGEST_BYTES}s{_BLOB_HEADER_BYTES}s")
_RESULT = struct.Struct("<iI")
# Ample for a Cortex-M0 at 16 MHz, which has no FPU.
_LEAST_SECONDS, _SECONDS_PER_INTEGER, _SECONDS_PER_FLOAT = 15, 2e-6, 20e-6

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    cycles: int | None
    """None if the firmware's counter stands still."""
    layers: dict[int, int]
    """By their position in the manifest. Empty unless the firmware was built with the hooks."""


class Board:
    """A connection, for a `with` block. A size is None unless the library has several."""

    def __init__(self, identity: Identity, port: SerialPort) -> None:
        self._identity, self._manifest, self._url = identity, identity.library.manifest, port.url
        self._layout = Layout(self._manifest)
        self._channel = Channel(port, max(map(_time_limit, self._layout.entries)))
        self._byte_order: Literal["little", "big"] = "little"
        self._times_layers, self._runs = False, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._channel.close()

    def run(self, steps: Sequence[tuple[SizeEntry | None, Sequence[Array]]]) -> list[list[Array]]:
        """The outputs of each size and its inputs, from the initial state."""
        results: list[list[Array]] = []

        def run_the_rest() -> None:
            # After a restart, the state is built up again from the first step.
            for number in range(0 if self._manifest["state_bytes"] else len(results), len(steps)):
                _log.info("running step %d of %d on %s", number + 1, len(steps), self._url)
                size, inputs = self._position(steps[number][0]), steps[number][1]
                self._write_inputs(size, inputs)
                self._call(size)
                if number == len(results):
                    results.append(self._read_outputs(size))

        self._in_session(run_the_rest, progress=results.__len__)
        return results

    def measure(self, size: SizeEntry | None, inputs: Sequence[Array]) -> Timing:
        _log.info("measuring %s on %s", self._manifest["name"], self._url)
        return self._in_session(lambda: self._measure(self._position(size), inputs))

    def _position(self, size: SizeEntry | None) -> int:
        """`N_run` is the last size's."""
        functions = [entry.function for entry in self._layout.entries]
        return functions.index(size["entry"]) if size else len(functions) - 1

    def _in_session(self, work: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Does the work again after each restart, until there have been several with no progress."""
        restarts = 0
        while restarts < MAX_RESTARTS:
            before = progress()
            try:
                self._start()
                return work()
            except Restarted:
                _log.info("the board on %s restarted", self._url)
                restarts = 1 if progress() > before else restarts + 1
        raise BoardError(
            f"the board on {self._url} restarted {MAX_RESTARTS} times before it got any further. Look for a "
            "watchdog, a stack that is too small, weak power, or firmware that changes the link's memory."
        )

    def _start(self) -> None:
        greeting = self._channel.start()
        if len(greeting) != _GREETING.size or greeting[0] != PROTOCOL:
            raise BoardError(
                f"the firmware on {self._url} is from another version of Graven; compile it again"
            )
        _, self._times_layers, order, status, digest, blob_header = _GREETING.unpack(greeting)
        self._byte_order, self._runs = "little" if order == 1 else "big", 0
        if digest != self._identity.digest:
            description = self._channel.read(0, _LONGEST_DESCRIPTION, Kind.DESCRIBE).decode(
                "ascii", "replace"
            )
            raise BoardError(f"the board on {self._url} runs {self._identity.contrast(description)}")
        self._check_memory(status)
        blob = self._manifest["blob"]
        if blob and blob_header != self._identity.library.read(blob["file"])[:_BLOB_HEADER_BYTES]:
            raise BoardError(
                f"the board on {self._url} has a blob of other weights; flash this library's {blob['file']}"
            )

    def _check_memory(self, status: int) -> None:
        """Refuses memory or a blob that the firmware got wrong. Neither says anything of the model's C."""
        if status == Status.MISALIGNED_WORKSPACE:
            raise BoardError(
                f"the firmware on {self._url} passes misaligned memory to the link's server; "
                "give it the workspace's alignment, and each pool its own"
            )
        if status in BLOB_ERRORS and (blob := self._manifest["blob"]):
            raise BoardError(
                f"the board on {self._url} has a {Status(status).message}; flash this library's "
                f"{blob['file']}, and pass its address to the server (BLOBADDRESS in a package's firmware)"
            )

    def _write_inputs(self, size: int, inputs: Sequence[Array]) -> None:
        for port, offset, array in zip(
            self._layout.entries[size].inputs, self._layout.inputs, inputs, strict=True
        ):
            self._channel.write(offset, _argument(port).encode(array, self._byte_order))

    def _read_outputs(self, size: int) -> list[Array]:
        return [
            _argument(port).decode(self._channel.read(offset, port["bytes"]), self._byte_order)
            for port, offset in zip(self._layout.entries[size].outputs, self._layout.outputs, strict=True)
        ]

    def _call(self, size: int, kind: Kind = Kind.RUN) -> Reading:
        self._runs += 1
        data, seconds, was_retried = self._channel.ask(Request(kind, self._runs, size))
        status, cycles = _RESULT.unpack(data)
        self._check_memory(status)
        if status:
            raise run_failure(self._manifest["name"], status)
        return Reading(cycles, seconds, was_retried)

    def _first_call(self, size: int, inputs: Sequence[Array], kind: Kind = Kind.RUN) -> Reading:
        """From the initial state, as under an emulator, since a later call may do other work or fail."""
        if self._runs and self._manifest["state_bytes"]:
            self._start()
        if not self._runs:
            self._write_inputs(size, inputs)
        return self._call(size, kind)

    def _spin(self, turns: int) -> Reading:
        data, seconds, was_retried = self._channel.ask(Request(Kind.SPIN, turns))
        return Reading(int.from_bytes(data, "little"), seconds, was_retried)

    def _measure(self, size: int, inputs: Sequence[Array]) -> Timing:
        runs = [self._first_call(size, inputs) for _ in range(_TIMED_RUNS)]
        if not any(each.cycles for each in runs):
            return Timing(None, {})
        cycles = least_cycles(runs, self._spin)
        layers = self._measure_layers(size, inputs) if self._times_layers else {}
        # A layer that outlasts the counter has lost whole periods.
        return Timing(cycles, layers if sum(layers.values()) > cycles - PERIOD // 2 else {})

    def _measure_layers(self, size: int, inputs: Sequence[Array]) -> dict[int, int]:
        entry = self._layout.entries[size]
        self._first_call(size, inputs, Kind.RUN_TIMING_LAYERS)
        start = self._layout.outputs_end + LAYER_BYTES * entry.first_layer
        table = self._channel.read(start, LAYER_BYTES * len(entry.layers))
        return {number: cycles for number, (cycles,) in enumerate(struct.iter_unpack("<Q", table))}


def _argument(entry: PortEntry) -> Argument:
    port = LibraryPort.read(entry)
    return Argument.input(port.dtype, port.shape, port.name)


def _time_limit(entry: Entry) -> float:
    """In seconds, for one run. A crashed board is as silent as a busy one, so it follows the model's work."""
    return _LEAST_SECONDS + sum(
        (layer["macs"] + layer.get("elements", 0))
        * (_SECONDS_PER_FLOAT if layer.get("computes_floats") else _SECONDS_PER_INTEGER)
        for layer in entry.layers
    )
