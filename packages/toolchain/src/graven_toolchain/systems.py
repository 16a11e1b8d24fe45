"""Whether a target is this machine, and the Linux systems that stand in for it when it is not."""

import sys
from functools import cache
from typing import NamedTuple

from graven_target import Architecture, Features, Target

from .errors import ToolchainError


class LinuxSystem(NamedTuple):
    zig_triple: str
    emulator: str
    is_counted: bool = False
    """Whether `counting` can read the emulator's trace."""
    library_flags: tuple[str, ...] = ()
    """The processor that the C library is built for, where that is not zig's own."""


_SYSTEMS = {
    Architecture.X86_64: LinuxSystem("x86_64-linux-musl", "qemu-x86_64"),
    Architecture.X86: LinuxSystem("x86-linux-musl", "qemu-i386"),
    Architecture.ARM: LinuxSystem("arm-linux-musleabihf", "qemu-arm", is_counted=True),
    Architecture.AARCH64: LinuxSystem("aarch64-linux-musl", "qemu-aarch64", is_counted=True),
    Architecture.POWERPC: LinuxSystem("powerpc-linux-musleabihf", "qemu-ppc"),
    Architecture.POWERPC64LE: LinuxSystem("powerpc64le-linux-musl", "qemu-ppc64le"),
    Architecture.RISCV32: LinuxSystem(
        "riscv32-linux-musl", "qemu-riscv32", True, ("-mcpu=generic_rv32+m+a+c",)
    ),
    Architecture.RISCV64: LinuxSystem("riscv64-linux-musl", "qemu-riscv64", is_counted=True),
    Architecture.S390X: LinuxSystem("s390x-linux-musl", "qemu-s390x"),
}


@cache
def host_features() -> Features:
    return Target.parse("native").features


def builds_for_host(target: Target) -> bool:
    """Whether this machine's own compiler generates code for `target`."""
    features = target.features
    return not features.bare_metal and features.architecture in (
        Architecture.NONE,
        host_features().architecture,
    )


def runs_on_host(target: Target) -> bool:
    """Whether this process could load and call code for `target`."""
    return builds_for_host(target) and target.features.vector_sets <= host_features().vector_sets


def is_webassembly(target: Target) -> bool:
    return target.features.architecture is Architecture.WASM32


def check_system_runs(target: Target) -> None:
    """Refuses what only QEMU's user mode could run on a system that has none, before a long build."""
    if (
        sys.platform == "linux"
        or target.features.bare_metal
        or is_webassembly(target)
        or runs_on_host(target)
    ):
        return
    lacking = ", ".join(sorted(target.features.vector_sets - host_features().vector_sets))
    cause = (
        f"needs {lacking}, not found in this processor" if builds_for_host(target) else "needs an emulator"
    )
    raise ToolchainError(
        f"code for {target.name!r} {cause}, and QEMU's user mode is for Linux only; "
        "use --target native, or a board with --port"
    )


def is_counted_by_trace(target: Target) -> bool:
    """Whether `target` runs under qemu-user, and its instructions can be counted there."""
    system = _SYSTEMS.get(target.features.architecture)
    return bool(system and system.is_counted) and not (target.features.bare_metal or runs_on_host(target))


def only_generates_code(target: Target) -> bool:
    """Whether no compiler or emulator for `target` is to be had from Debian or PyPI."""
    return target.features.architecture is Architecture.XTENSA


def linux_system(target: Target) -> LinuxSystem:
    if target.features.architecture not in _SYSTEMS:
        raise ToolchainError(f"no cross compiler or emulator is known for {target.name!r}")
    return _SYSTEMS[target.features.architecture]
