"""The two files through which Python and `driver.c` talk. A word is 64 bits in the target's byte order.

`job.bin`: six words of settings; six words of layout per argument; per argument its leading guard, its data
if it is a constant, and its trailing guard; then any scratch to resume from; then the inputs of each step.

`result.bin`: per step any snapshots (an index, then every scratch buffer), the word -1, the status, and each
argument between its guards, though scratch and constants only after the last step. A measurement adds the
cost, the stack bytes, and a cost and a number of calls per section.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, BinaryIO

from numpy.typing import NDArray

from .arguments import Argument, ByteOrder, Data, Role
from .errors import RunError, ToolchainError

_GUARD_BYTES = 256
# No two bytes are equal, so that neither a fill nor a copy from nearby goes unseen.
_GUARD_PATTERN = bytes((167 * position + 91) % 256 for position in range(256))


class Mode(IntEnum):
    RUN = 0
    MEASURE = 1
    SNAPSHOT = 2


@dataclass(frozen=True)
class Snapshot:
    """Each scratch buffer, in the target's byte order, as the section `index` left it."""

    index: int
    scratch: tuple[bytes, ...]


@dataclass(frozen=True)
class CallResult:
    """What one call of the entry point gave."""

    status: int
    outputs: tuple[NDArray[Any], ...]
    snapshots: tuple[Snapshot, ...] = ()
    scratch: tuple[bytes, ...] = ()
    """Each scratch buffer after the call, for the last step only."""


@dataclass(frozen=True)
class Placement:
    """An argument inside an aligned block, between two guards."""

    argument: Argument
    block_alignment: int
    before: bytes
    after: bytes

    @classmethod
    def of(cls, argument: Argument, *, offset: int, guarded: bool) -> "Placement":
        """Puts the argument `offset` bytes past a generously aligned address."""
        block_alignment = max(_GUARD_BYTES, 2 * argument.alignment)
        before = offset + block_alignment if guarded else offset
        pattern = _GUARD_PATTERN * (before // len(_GUARD_PATTERN) + 1)
        return cls(argument, block_alignment, pattern[:before], _GUARD_PATTERN[::-1] if guarded else b"")


class DriverRun:
    """One run of the driver."""

    def __init__(
        self,
        placements: Sequence[Placement],
        steps: Sequence[Sequence[Data]],
        byte_order: ByteOrder,
        resume: bytes | None = None,
    ) -> None:
        self._placements = placements
        self._byte_order = byte_order
        self._word = struct.Struct("<q" if byte_order == "little" else ">q")
        self._constants = {
            argument: argument.encode(argument.data, byte_order)
            for argument in self._with_role(Role.CONSTANT)
            if argument.data is not None
        }
        self._inputs = [self._encode_inputs(step) for step in steps]
        self._resumed = b"" if resume is None else self._with_role(Role.SCRATCH)[0].encode(resume, byte_order)

    def _with_role(self, role: Role) -> list[Argument]:
        return [placement.argument for placement in self._placements if placement.argument.role is role]

    def _encode_inputs(self, step: Sequence[Data]) -> list[bytes]:
        inputs = self._with_role(Role.INPUT)
        if not isinstance(step, list | tuple) or len(step) != len(inputs):
            raise ToolchainError(f"each step is a list with one array per input, and there are {len(inputs)}")
        return [
            argument.encode(value, self._byte_order) for argument, value in zip(inputs, step, strict=True)
        ]

    def write(self, file: BinaryIO, mode: Mode, fill: int, budget_ns: int) -> None:
        words = [mode, len(self._placements), len(self._inputs), fill, budget_ns, len(self._resumed)]
        for placement in self._placements:
            argument = placement.argument
            words += [argument.role, argument.size, placement.block_alignment]
            words += [len(placement.before), len(placement.after), argument.kept_bytes]
        file.writelines(map(self._word.pack, words))
        for placement in self._placements:
            file.writelines([placement.before, self._constants.get(placement.argument, b""), placement.after])
        file.write(self._resumed)
        for inputs in self._inputs:
            file.writelines(inputs)

    def read_steps(self, file: BinaryIO) -> list[CallResult]:
        """Refuses a run that wrote to a guard, an input or a constant."""
        return [self._read_step(file, number) for number in range(len(self._inputs))]

    def read_measures(self, file: BinaryIO) -> list[int]:
        return [word for (word,) in self._word.iter_unpack(file.read())]

    def _read_step(self, file: BinaryIO, number: int) -> CallResult:
        snapshots = []
        while (index := self._read_word(file)) >= 0:
            buffers = (_read(file, argument.size) for argument in self._with_role(Role.SCRATCH))
            snapshots.append(Snapshot(index, tuple(buffers)))
        status = self._read_word(file)

        is_last = number == len(self._inputs) - 1
        given_inputs = iter(self._inputs[number])
        outputs, scratch = [], []
        for placement in self._placements:
            argument = placement.argument
            is_reported = is_last or argument.role in (Role.INPUT, Role.OUTPUT)
            before = _read(file, len(placement.before))
            data = _read(file, argument.size if is_reported else 0)
            after = _read(file, len(placement.after))
            _check_unwritten(before, placement.before, argument, -len(before))
            _check_unwritten(after, placement.after, argument, argument.size)
            if argument.role is Role.OUTPUT:
                outputs.append(argument.decode(data, self._byte_order))
            elif argument.role is Role.INPUT:
                _check_unwritten(data, next(given_inputs), argument, 0)
            elif is_last and argument.role is Role.CONSTANT:
                _check_unwritten(data, self._constants[argument], argument, 0)
            elif is_last:
                scratch.append(data)
        return CallResult(status, tuple(outputs), tuple(snapshots), tuple(scratch))

    def _read_word(self, file: BinaryIO) -> int:
        return int(self._word.unpack(_read(file, self._word.size))[0])


def _read(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise RunError("the program exited in the middle of a call")
    return data


def _check_unwritten(found: bytes, expected: bytes, argument: Argument, start: int) -> None:
    if found != expected:
        offset = start + next(at for at in range(len(found)) if found[at] != expected[at])
        fault = "which is read-only" if 0 <= offset < argument.size else f"which has {argument.size} bytes"
        raise RunError(f"the library wrote to byte {offset} of {argument}, {fault}")
