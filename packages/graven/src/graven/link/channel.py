"""Requests and answers over a line that may lose, change or add bytes.

One request is under way at a time. When its answer is late, the host sends a *probe*: a lone flag, which
an idle board answers at once. So a damaged frame is soon sent again, and a busy board gets few bytes.
"""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from graven.errors import BoardError
from graven.link.frames import FLAG, MOST_DATA, Answer, Kind, Outcome, Receiver, Request
from graven.link.serial_port import CREDIT_BYTES, SerialPort

ANSWER_SECONDS = 10
_PROBES = 12
"""In one wait. Fewer than the smallest receive buffer holds."""
_LEAST_PAUSE, _MOST_LATENCY = 0.05, 1.0
_LEAST_DATA = 8
_BITS_OF_LONGEST_FRAME = 10 * 2 * (MOST_DATA + 16)
_SLOW_KINDS = (Kind.START, Kind.RUN, Kind.RUN_TIMING_LAYERS, Kind.SPIN)


class Restarted(Exception):
    """The board has forgotten the session, and with it the inputs and the state."""


class Reply(NamedTuple):
    data: bytes
    seconds: float
    """On this machine's clock, from the first request to the answer."""
    was_retried: bool


class Channel:
    def __init__(self, port: SerialPort, work_seconds: float) -> None:
        """`work_seconds` is how long the board may take for a run."""
        self._port, self._serial, self._receiver = port, port.open(), Receiver()
        self._answer_limit, self._work_limit = port.timeout or ANSWER_SECONDS, port.timeout or work_seconds
        self._number, self._session = secrets.randbits(8), 0
        self._data_bytes = MOST_DATA
        """Of one frame. Fewer get through a bad line more often."""
        self._latency = 0.0
        self._failing_since: float | None = None
        self._answered_at = 0.0

    def close(self) -> None:
        self._serial.close()

    def start(self) -> bytes:
        """Waits for the board to listen, and opens a new session."""
        self._await_answer(None, self._answer_limit, probes_at_once=True)
        self._session = secrets.randbits(32) or 1
        return self.ask(Request(Kind.START)).data

    def ask(self, request: Request) -> Reply:
        start, was_retried = perf_counter(), False
        while (data := self._attempt(request)) is None:
            was_retried = True
        return Reply(data, self._answered_at - start, was_retried)

    def write(self, offset: int, data: bytes) -> None:
        done = 0
        while piece := data[done : done + self._data_bytes]:
            if self._attempt(Request(Kind.WRITE, offset + done, data=piece)) is not None:
                done += len(piece)

    def read(self, offset: int, size: int, kind: Kind = Kind.READ) -> bytes:
        """The description may end before `size`."""
        data = bytearray()
        while count := min(size - len(data), self._data_bytes):
            piece = self._attempt(Request(kind, offset + len(data), count))
            if piece is not None:
                data += piece
                if len(piece) != count:
                    break
        return bytes(data)

    def _attempt(self, request: Request) -> bytes | None:
        """The answer's data, or None if the request must be sent again."""
        self._number = (self._number + 1) % 256
        was_sent = self._send(request.frame(self._number, self._session))
        is_slow = was_sent and request.kind in _SLOW_KINDS
        answer = self._await_answer(
            self._number,
            self._work_limit if is_slow else self._answer_limit,
            probes_at_once=not was_sent,
            is_working=is_slow,
        )
        if answer is None:
            self._note_failure()
            return None
        self._failing_since, self._latency = None, 0.9 * self._latency
        self._data_bytes = min(self._data_bytes + _LEAST_DATA // 2, MOST_DATA)
        if answer.outcome is Outcome.NO_SESSION:
            raise Restarted
        if answer.outcome is Outcome.REFUSED:
            raise BoardError(
                f"the board on {self._port.url} refused a request; was its link's source edited?"
            )
        return answer.data

    def _note_failure(self) -> None:
        self._data_bytes = max(self._data_bytes // 2, _LEAST_DATA)
        self._failing_since = self._failing_since or perf_counter()
        if perf_counter() - self._failing_since > self._answer_limit:
            raise BoardError(
                f"the line to the board on {self._port.url} is too bad: nothing got through intact "
                f"for {self._answer_limit:g} s. Check the wiring, that nothing else uses the port, "
                "and that the firmware keeps up with --baud and --port-buffer."
            )

    @property
    def _pause(self) -> float:
        """How long a prompt answer may take."""
        return _LEAST_PAUSE + _BITS_OF_LONGEST_FRAME / self._port.baud + 2 * self._latency

    def _send(self, frame: bytes) -> bool:
        """With never more unread bytes than the board's buffer holds. False if a credit did not come."""
        receiver, window = self._receiver, self._port.buffer_bytes // CREDIT_BYTES
        receiver.credits = 0
        for sent, start in enumerate(range(0, len(frame), CREDIT_BYTES)):
            if not self._await_credits(sent + 1 - window):
                return False
            self._write(frame[start : start + CREDIT_BYTES])
        return True

    def _await_credits(self, count: int) -> bool:
        return self._listen_until(lambda: self._receiver.credits >= count, perf_counter() + self._pause)

    def _await_answer(
        self, number: int | None, limit: float, *, probes_at_once: bool, is_working: bool = False
    ) -> Answer | None:
        """None once a probe shows that the board is idle, so that no answer will come."""
        start, answers = perf_counter(), self._receiver.answers
        delays = np.geomspace(min(self._pause, limit / 2), 0.9 * limit, _PROBES)
        if probes_at_once:
            delays[0] = 0
        moments = deque([*(start + delays), start + limit])
        probed_at: list[float] = []
        while moments:
            if not self._listen_until(lambda: bool(answers), moments[0]):
                moments.popleft()
                if moments:
                    self._write(FLAG)
                    probed_at.append(perf_counter())
                continue
            answer = answers.popleft()
            is_idle = answer.outcome is Outcome.IDLE
            if (is_idle and probed_at) or (not is_idle and answer.number == number):
                self._answered_at = perf_counter()
                if probed_at and not is_working:
                    self._latency = max(self._latency, min(self._answered_at - probed_at[0], _MOST_LATENCY))
                self._await_idle(len(probed_at) - is_idle)
                return None if is_idle else answer
            if perf_counter() > moments[-1]:
                break
        raise self._silence(limit, is_working=is_working)

    def _await_idle(self, probes: int) -> None:
        """Lets the board answer the probes that wait in its buffer, before it is sent more."""
        answers = self._receiver.answers
        for _ in range(probes):
            if not self._listen_until(lambda: bool(answers), perf_counter() + self._pause):
                return
            answers.popleft()

    def _silence(self, limit: float, *, is_working: bool) -> BoardError:
        if is_working:
            cause = (
                f"did not finish within {limit:.4g} s. It may have crashed; "
                "if it is only slow, raise --port-timeout."
            )
        else:
            cause = (
                f"did not answer for {limit:g} s. Check that its firmware was compiled with --link "
                f"and calls the server in a loop, and that it uses {self._port.baud} baud."
            )
        noise = self._receiver.noise.decode("ascii", "backslashreplace").strip()
        return BoardError(
            f"the board on {self._port.url} {cause}" + (f"\nIt last sent {noise!r}" if noise else "")
        )

    def _listen_until(self, condition: Callable[[], bool], deadline: float) -> bool:
        while not condition():
            # One more read follows the deadline, in case it was this process that stalled.
            is_late = perf_counter() > deadline
            try:
                self._receiver.feed(self._serial.read(self._serial.in_waiting or 1))
            except UnboundLocalError:
                pass  # So pyserial 3.5's PosixPollSerial ends a read that found nothing.
            except OSError as error:
                raise self._loss(error) from None
            if is_late:
                return condition()
        return True

    def _write(self, data: bytes) -> None:
        try:
            self._serial.write(data)
        except OSError as error:
            raise self._loss(error) from None

    def _loss(self, error: OSError) -> BoardError:
        return BoardError(
            f"the port {self._port.url} failed, as when a board is unplugged or restarts: {error}"
        )
