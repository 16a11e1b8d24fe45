"""The serial port of `--port`, and its settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from graven.errors import BoardError, OptionError
from graven_toolchain import MissingTool

if TYPE_CHECKING:
    from serial import Serial

CREDIT_BYTES = 16
"""The board confirms each so many bytes that it has read."""
MAX_TIMEOUT = 86_400
_MAX_BAUD = 100_000_000
_POLL_SECONDS = 0.01
_WRITE_SECONDS = 5


@dataclass(frozen=True)
class SerialPort:
    url: str
    """A device, or a URL of pyserial."""
    baud: int = 115_200
    buffer_bytes: int = CREDIT_BYTES
    """The most that the board is sent before it has read any of them."""
    timeout: float | None = None
    """Seconds to wait for any answer, in place of the usual limits."""

    def __post_init__(self) -> None:
        if not self.url:
            raise OptionError("--port is empty; name a device, such as /dev/ttyACM0 or COM3")
        if not 0 < self.baud <= _MAX_BAUD:
            raise OptionError(f"--baud must lie between 1 and {_MAX_BAUD:,}, not {self.baud}")
        if self.buffer_bytes < CREDIT_BYTES:
            raise OptionError(f"--port-buffer must be at least {CREDIT_BYTES}, not {self.buffer_bytes}")
        if self.timeout is not None and not 0 < self.timeout <= MAX_TIMEOUT:
            raise OptionError(
                f"--port-timeout takes seconds above 0, up to {MAX_TIMEOUT:,}, not {self.timeout}"
            )

    @classmethod
    def parse(cls, given: PortLike) -> SerialPort:
        """It refuses an absent device or an unknown URL at once, but opens none: that resets many boards."""
        port = given if isinstance(given, SerialPort) else cls(os.fspath(given).strip())
        is_absent = os.name == "posix" and "://" not in port.url and not os.access(port.url, os.F_OK)
        port._handle(opens=is_absent)  # Then this fails, in the system's words.
        return port

    def open(self) -> Serial:
        """A read gives what has come within a moment, which may be nothing."""
        return self._handle(opens=True)

    def _handle(self, *, opens: bool) -> Serial:
        try:
            import serial
        except ImportError:
            remedy = "install Graven's `serial` extra, or run: pip install pyserial"
            raise MissingTool("pyserial, which --port needs,", remedy) from None
        # This one handler of pyserial refuses a limit on writing. Its socket has its own.
        write_timeout = None if self.url.lower().startswith("rfc2217://") else _WRITE_SECONDS
        try:
            return serial.serial_for_url(
                self.url,
                self.baud,
                timeout=_POLL_SECONDS,
                write_timeout=write_timeout,
                exclusive=True,
                do_not_open=not opens,
            )
        except Exception as error:  # Each of pyserial's handlers and systems fails in a way of its own.
            raise BoardError(
                f"cannot open the port {self.url}: {error}\n"
                "`python -m serial.tools.list_ports` lists the ports. Close any monitor of this one."
            ) from None


PortLike: TypeAlias = str | os.PathLike[str] | SerialPort
