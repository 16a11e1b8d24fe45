"""Reads QEMU's log of translated and executed blocks as it is written, keeping only counts."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import BinaryIO

_CHUNK_BYTES = 2**22

# A block that is logged and then not entered, because the emulator had other work, is followed by "Stopped".
_EXECUTED = re.compile(rb"Trace [^/]*/0*([0-9a-f]+)/[^\n]*\n(?!Stopped)")
_TRANSLATED = re.compile(rb"IN:[^\n]*\n((?:0x[^\n]*\n)+)")
_LISTED = re.compile(rb"0x([0-9a-f]+): +((?:[0-9a-f]{2,8} )+)")


def follow(read: Callable[[BinaryIO], None], run: Callable[[int], object]) -> None:
    """Calls `run` with a file descriptor for the emulator's log, which `read` gets as it is written."""
    reading, writing = os.pipe()

    def read_log() -> None:
        with os.fdopen(reading, "rb") as log:
            read(log)

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read_log)
        try:
            run(writing)
        finally:
            os.close(writing)
            reader.result()


def whole_entries(log: BinaryIO) -> Iterator[bytes]:
    """The log in pieces, cut before an execution: no listing is split, and no "Stopped" loses its block."""
    pending = b""
    while chunk := log.read(_CHUNK_BYTES):
        complete, separator, rest = (pending + chunk).rpartition(b"Trace ")
        yield complete
        pending = separator + rest
    yield pending


def listings(text: bytes) -> Iterator[list[tuple[bytes, bytes]]]:
    """For each block that was translated, the address and the encoding of each instruction."""
    return map(_LISTED.findall, _TRANSLATED.findall(text))


class BlockTrace:
    """How often each block followed each other one, from the block at `start` until the one at `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        self._start, self._stop = b"%x" % start, b"%x" % stop
        self._last: list[bytes] = []
        self._finished = False
        self._transitions: Counter[tuple[bytes, bytes]] = Counter()
        self.block_ends: dict[int, int] = {}
        """The address after each block, by its first address."""

    @property
    def transitions(self) -> dict[tuple[int, int], int]:
        return {
            (int(block, 16), int(after, 16)): count for (block, after), count in self._transitions.items()
        }

    def read(self, log: BinaryIO) -> None:
        for text in whole_entries(log):
            self._add(text)

    def _add(self, text: bytes) -> None:
        if self._finished:
            return
        for lines in listings(text):
            last_address, encoding = lines[-1]
            end = int(last_address, 16) + len(encoding.replace(b" ", b"")) // 2
            self.block_ends[int(lines[0][0], 16)] = end

        blocks = self._last + _EXECUTED.findall(text)
        if not self._last:
            if self._start not in blocks:
                return
            del blocks[: blocks.index(self._start)]
        if self._stop in blocks:
            del blocks[blocks.index(self._stop) + 1 :]
            self._finished = True
        self._transitions.update(pairwise(blocks))
        self._last = blocks[-1:]
