"""Running a program: on this machine, under qemu-user or Node, or on an emulated board."""

import errno
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graven_target import Architecture, Target

from .boards import INSTRUCTION_SHIFT, board_for
from .errors import RunError, ToolchainError
from .faults import describe_failure
from .file_formats import HOST_FORMAT, PE
from .processes import execute, find_program
from .systems import host_features, is_webassembly, linux_system, runs_on_host

DEFAULT_TIMEOUT = 300.0

_EMULATED_X86_SETS = {"avx2", "fma", "f16c"}
# Lanes that an instruction may leave undefined are set to ones, so that code which relies on them fails.
_RISCV_VECTORS = "v=true,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"
_UBSAN_IS_FATAL = {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}
_WASI_RUNNER = Path(__file__).with_name("data") / "run_wasi.mjs"
# Without Liftoff, V8's first tier, the code is optimised from its first call.
# Node's WASI can crash if garbage is collected during one of V8's fast calls.
_NODE_FLAGS = ("--no-warnings", "--no-liftoff", "--no-turbo-fast-api-calls")


@dataclass(frozen=True)
class Completed:
    status: int
    stdout: bytes
    stderr: bytes
    emulated: bool


@dataclass(frozen=True)
class Program:
    """An executable file, and the target that says how to run it."""

    path: Path
    target: Target

    def run(
        self,
        arguments: Sequence[str] = (),
        *,
        cwd: Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        check: bool = True,
        trace_to: int | None = None,
    ) -> Completed:
        """Runs to the end. With `check`, a crash or a nonzero status raises `RunError` with its cause.

        `trace_to` is a file descriptor that gets an emulator's log of the blocks it translates and executes.
        The log is its standard error, the one further stream that a process can be handed on every system.
        """

        def start(command: Sequence[str], *, emulated: bool) -> Completed:
            result = execute(
                command, cwd=cwd, environment=_UBSAN_IS_FATAL, timeout=timeout, errors_to=trace_to
            )
            return Completed(result.returncode, result.stdout, result.stderr or b"", emulated)

        try:
            completed = None
            if self.target.features.bare_metal:
                completed = start(self._board_command(arguments, trace_to), emulated=True)
            elif is_webassembly(self.target):
                node = find_program(
                    "node", "install Node.js 18 or later (Debian and Ubuntu: apt install nodejs)"
                )
                command = [node, *_NODE_FLAGS, str(_WASI_RUNNER), str(self.path), *arguments]
                completed = start(command, emulated=False)
            elif self.path.name == PE.program_name and HOST_FORMAT is not PE:
                wine = find_program("wine", "install it (Debian and Ubuntu: apt install wine)")
                completed = start([wine, str(self.path), *arguments], emulated=False)
            elif self._may_run_directly():
                try:
                    completed = start([str(self.path), *arguments], emulated=False)
                except OSError as error:
                    # Only trying tells whether a 64-bit kernel runs 32-bit programs.
                    if error.errno != errno.ENOEXEC or runs_on_host(self.target):
                        raise
            completed = completed or start(
                [*self._user_emulator(), *_tracing(trace_to), str(self.path), *arguments], emulated=True
            )
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish within {timeout:g} s") from None
        except OSError as error:
            # No `RunError`, since a virus scanner or a policy says nothing about the code.
            raise ToolchainError(f"this machine would not start {self.path}: {error}") from None
        if check and completed.status:
            if trace_to is not None:
                # The cause went into the trace, so a plain run must tell it.
                self.run(arguments, cwd=cwd, timeout=timeout)
            raise self._failure(describe_failure(self.path, completed.status, completed.stderr))
        return completed

    def _failure(self, cause: str) -> RunError:
        return RunError(f"the program for {self.target.name!r} {cause}")

    def _may_run_directly(self) -> bool:
        pair = self.target.features.architecture, host_features().architecture
        return runs_on_host(self.target) or (
            sys.platform == "linux" and pair == (Architecture.X86, Architecture.X86_64)
        )

    def _user_emulator(self) -> list[str]:
        features = self.target.features
        name = linux_system(self.target).emulator
        if features.architecture is Architecture.X86_64 and features.vector_sets - _EMULATED_X86_SETS:
            lacking = ", ".join(sorted(features.vector_sets - _EMULATED_X86_SETS))
            raise ToolchainError(
                f"{self.target.name!r} needs {lacking}: this processor lacks some of them, "
                "and QEMU emulates none"
            )
        remedy = (
            "install QEMU's user mode, which is for Linux only (Debian and Ubuntu: apt install qemu-user)"
        )
        emulator = find_program(name, remedy)
        if features.vector_bits:
            return [
                emulator,
                "-cpu",
                f"rv{features.pointer_bits},{_RISCV_VECTORS},vlen={features.vector_bits}",
            ]
        return [emulator, "-cpu", "max"] if features.vector_sets else [emulator]

    def _board_command(self, arguments: Sequence[str], trace_to: int | None) -> list[str]:
        if arguments:
            raise ToolchainError("a program on a board takes no arguments; let it read a file instead")
        remedy = "install QEMU (Debian and Ubuntu: apt install qemu-system-arm)"
        # In a trace, counting would cut blocks short whenever a time slice ends.
        observation = _tracing(trace_to) or ["-icount", f"shift={INSTRUCTION_SHIFT},align=off,sleep=off"]
        return [
            find_program("qemu-system-arm", remedy),
            *("-M", board_for(self.target).name, "-display", "none", "-monitor", "none", "-serial", "none"),
            *("-semihosting-config", "enable=on,target=native", *observation),
            *("-kernel", str(self.path)),
        ]


def _tracing(descriptor: int | None) -> list[str]:
    return [] if descriptor is None else ["-d", "in_asm,exec,nochain"]
