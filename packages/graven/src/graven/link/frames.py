"""The link's frames, as `server.c.in` reads and writes them. docs/boards.md has the format."""

from __future__ import annotations

import re
import struct
import zlib
from collections import deque
from enum import IntEnum
from typing import NamedTuple

PROTOCOL = 1
MOST_DATA = 128
FLAG, CREDIT = b"\x7e", b"\x06"
_ESCAPE, _ESCAPE_BIT = 0x7D, 0x20
_SPECIAL = re.compile(rb"[\x7e\x7d\x06\n\r\x11\x13]")
_ESCAPED = re.compile(rb"\x7d(.)", re.DOTALL)
_HEADER, _CRC = struct.Struct("<BBIIB"), struct.Struct("<I")
_LONGEST_FRAME = 1024
_NOISE_KEPT = 160


class Kind(IntEnum):
    """Of a request."""

    START = ord("S")
    DESCRIBE = ord("D")
    WRITE = ord("W")
    READ = ord("R")
    RUN = ord("X")
    RUN_TIMING_LAYERS = ord("T")
    SPIN = ord("C")


class Outcome(IntEnum):
    DONE = 0x80
    IDLE = 0x81
    """The answer to a frame that is empty or damaged."""
    NO_SESSION = 0x82
    REFUSED = 0x83


class Request(NamedTuple):
    kind: Kind
    argument: int = 0
    detail: int = 0
    data: bytes = b""

    def frame(self, number: int, session: int) -> bytes:
        body = _HEADER.pack(self.kind, number, session, self.argument, self.detail) + self.data
        body += _CRC.pack(zlib.crc32(body))
        return _SPECIAL.sub(lambda found: bytes([_ESCAPE, found[0][0] ^ _ESCAPE_BIT]), body) + FLAG


class Answer(NamedTuple):
    outcome: Outcome
    number: int
    data: bytes


class Receiver:
    """Sorts the board's bytes into credits, intact answers and noise."""

    def __init__(self) -> None:
        self.credits = 0
        self.answers: deque[Answer] = deque()
        self._unfinished = self._discarded = b""

    @property
    def noise(self) -> bytes:
        """The end of what has come since the last answer, such as a message of a crash."""
        return (self._discarded + self._unfinished)[-_NOISE_KEPT:]

    def feed(self, received: bytes) -> None:
        self.credits += received.count(CREDIT)
        *frames, rest = (self._unfinished + received.replace(CREDIT, b"")).split(FLAG)
        self._unfinished = rest[-_LONGEST_FRAME:]
        for frame in frames:
            if answer := _answer_in(frame):
                self.answers.append(answer)
            self._discarded = b"" if answer else (self._discarded + frame)[-_NOISE_KEPT:]


def _answer_in(frame: bytes) -> Answer | None:
    plain = _ESCAPED.sub(lambda found: bytes([found[1][0] ^ _ESCAPE_BIT]), frame)
    body, crc = plain[: -_CRC.size], plain[-_CRC.size :]
    # The echo of a request is intact too, but its kind is no outcome.
    if len(body) < 2 or crc != _CRC.pack(zlib.crc32(body)) or body[0] not in tuple(Outcome):
        return None
    return Answer(Outcome(body[0]), body[1], body[2:])
