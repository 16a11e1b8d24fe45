"""Firmware that answers `--port`, emulated or on this machine, behind a pseudo-terminal."""

import os
import random
import select
import subprocess
import threading
import tty
from collections.abc import Callable, Sequence
from pathlib import Path

from graven_toolchain import BuildOptions, Toolchain
from testkit.prerequisites import require_program

UART_FLAGS = ("-Wl,--wrap=_read,--wrap=_write",)
UART_SOURCE = Path(__file__).with_name("mps2_uart.c")
TICKS_PER_INSTRUCTION = 3.2
"""Of the emulated board's counter: 25 MHz, and 128 ns for each instruction."""

Filter = Callable[[bytes], bytes]


def cortex_m4(*locations: Path, flags: Sequence[str] = (), float_abi: str = "hard") -> list[str]:
    """The command that runs these sources or objects, with standard input and output on the board's UART."""
    options = BuildOptions(flags=[*flags, f"-mfloat-abi={float_abi}"], link_flags=UART_FLAGS)
    toolchain = Toolchain("cortex-m4", options)
    objects = [each for each in locations if each.suffix == ".o"]
    sources = [each for each in locations if each not in objects]
    program = toolchain.link([*objects, *toolchain.objects(*sources, UART_SOURCE)])
    return [
        require_program("qemu-system-arm"),
        *("-M", "mps2-an386", "-display", "none", "-monitor", "none", "-icount", "shift=7,align=off"),
        *("-chardev", "stdio,id=uart,signal=off", "-serial", "chardev:uart"),
        *("-semihosting-config", "enable=on,target=native", "-kernel", str(program.path)),
    ]


def damaging(share: float, seed: int) -> Filter:
    """Loses, changes or doubles that share of the bytes."""
    chance = random.Random(seed)

    def damaged(byte: int) -> list[int]:
        if chance.random() >= share:
            return [byte]
        return chance.choice([[], [byte ^ 1 << chance.randrange(8)], [byte, byte]])

    return lambda data: bytes(each for byte in data for each in damaged(byte))


class Relay:
    """Joins the device `port` to a program's standard input and output, through two filters."""

    def __init__(self, command: Sequence[object], *, cwd: Path | None = None, **variables: object) -> None:
        self._command, self._cwd = list(map(str, command)), cwd
        self._variables = os.environ | {name: str(value) for name, value in variables.items()}
        self.to_board: Filter = bytes
        self.to_host: Filter = bytes
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port = os.ttyname(self._slave)
        self._is_open, self._thread = True, threading.Thread(target=self._relay)

    def __enter__(self) -> "Relay":
        self._power_on()
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        self._thread.join()
        self._power_off()
        os.close(self._master)
        os.close(self._slave)

    def power_cycle(self) -> None:
        """For a filter to call."""
        self._power_off()
        self._power_on()

    def _power_on(self) -> None:
        pipe = subprocess.PIPE
        self.board = subprocess.Popen(
            self._command, 0, stdin=pipe, stdout=pipe, cwd=self._cwd, env=self._variables
        )

    def _power_off(self) -> None:
        with self.board:
            self.board.kill()

    def _relay(self) -> None:
        while self._is_open and self.board.poll() is None:
            ready, _, _ = select.select([self.board.stdout, self._master], [], [], 0.02)
            if self.board.stdout in ready:
                os.write(self._master, self.to_host(self.board.stdout.read(4096)))
            elif ready:
                data = self.to_board(os.read(self._master, 4096))
                try:
                    self.board.stdin.write(data)
                except BrokenPipeError:
                    return
