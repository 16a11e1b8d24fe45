"""Why a program ended badly, in words."""

import re
import signal
from pathlib import Path

from .boards import STACK_BYTES
from .elf import read_elf
from .processes import excerpt

_BOARD_REPORT = re.compile(rb"board fault: pc=(\w{8}) cfsr=(\w{8}) stack_lost=(\w{8})")

# Bits of the Configurable Fault Status Register.
_CAUSES = {
    24: "an unaligned access",
    16: "an undefined instruction",
    19: "a floating-point or Helium instruction that the core lacks",
    25: "a division by zero",
    17: "a jump to an invalid address",
    0: "a jump to an invalid address",
    8: "a jump to an invalid address",
    1: "an access to an invalid address",
    9: "an access to an invalid address",
    10: "an access to an invalid address",
}
_WINDOWS_EXCEPTIONS = {
    0xC000_0005: "an access to an invalid address",
    0xC000_001D: "an instruction that this processor lacks",
    0xC000_0094: "a division by zero",
    0xC000_00FD: "an overflow of its stack",
}


def describe_failure(program: Path, status: int, errors: bytes) -> str:
    if report := _BOARD_REPORT.search(errors):
        return _describe_fault(program, *(int(field, 16) for field in report.groups()))
    if status < 0:
        summary = f"was stopped by signal {-status} ({signal.strsignal(-status)})"
    elif status in _WINDOWS_EXCEPTIONS:
        summary = f"faulted on {_WINDOWS_EXCEPTIONS[status]}"
    else:
        summary = f"exited with status {status}"
    return f"{summary}:\n{excerpt(errors)}" if errors.strip() else summary


def _describe_fault(program: Path, address: int, fault_status: int, stack_lost: int) -> str:
    if stack_lost:
        return f"faulted: it overflowed its stack of {STACK_BYTES} bytes, or lost the stack pointer"
    cause = next((cause for bit, cause in _CAUSES.items() if fault_status >> bit & 1), "an exception")
    function = read_elf(program).function_at(address)
    return f"faulted on {cause} at {address:#010x}" + (f" in {function}" if function else "")
