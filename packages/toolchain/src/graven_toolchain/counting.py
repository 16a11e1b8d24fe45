"""Counts the instructions of a program under qemu-user, which has no clock that does.

The driver runs twice. The first run is traced, which shows how many instructions had run each time that it
asked for the time. The second run is told those numbers, and does its sums as it does with a board's clock.
"""

import re
from typing import BinaryIO, NamedTuple

from graven_target import Target

from .errors import ToolchainError
from .register_groups import VectorType, weigh
from .tracing import listings, whole_entries

CLOCK_FUNCTION = "graven_harness_clock"

# QEMU translates a block anew for each state that affects it, such as a vector type, and logs that state.
_EXECUTED = re.compile(rb"Trace [^/]*/([0-9a-f]+/[0-9a-f]+)/[^\n]*\n(?!Stopped)")


class _Block(NamedTuple):
    instructions: int
    weight: int
    leaves: VectorType
    is_clock: bool


class InstructionClock:
    """The instructions that had run whenever the function at `address` began."""

    def __init__(self, address: int, target: Target) -> None:
        self._address, self._has_groups = address, target.features.vector_bits is not None
        self._encodings: dict[int, list[bytes]] = {}
        self.readings: list[int] = []
        self.weighted_readings: list[int] = []
        """The same with `register_groups`' weights. Empty on a machine that has no groups."""

    def read(self, log: BinaryIO) -> None:
        known: dict[bytes, _Block] = {}
        count, weighted, setting = 0, 0, VectorType()
        for text in whole_entries(log):
            for lines in listings(text):
                self._encodings[int(lines[0][0], 16)] = [encoding for _, encoding in lines]
            for key in _EXECUTED.findall(text):
                if key not in known:
                    known[key] = self._block(int(key.partition(b"/")[0], 16), setting)
                instructions, weight, setting, is_clock = known[key]
                if is_clock:
                    self.readings.append(count)
                    if self._has_groups:
                        self.weighted_readings.append(weighted)
                count += instructions
                weighted += weight

    def _block(self, address: int, setting: VectorType) -> _Block:
        if address not in self._encodings:
            raise ToolchainError("this build of QEMU has no disassembler (capstone), which counting needs")
        encodings, weight = self._encodings[address], 0
        if self._has_groups:
            weight, setting = weigh((int(each, 16) for each in encodings), setting)
        return _Block(len(encodings), weight, setting, address == self._address)
