"""What a library costs. A figure that the target's way of running cannot give is None."""

from dataclasses import dataclass

from .protocol import CallResult


@dataclass(frozen=True)
class Footprint:
    """What a library adds to an empty program, with the routines that it takes from static libraries."""

    flash_bytes: int
    static_bytes: int | None
    """None for WebAssembly and Windows, where only the growth of the file is measured."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One call of the entry point."""

    step: CallResult
    """The results of the call that was measured, to be checked like any others."""
    seconds: float | None
    """The least of many runs, on this machine's own processor."""
    instructions: int | None
    """On an emulated board, and for Arm and RISC-V under qemu-user."""
    weighted_instructions: int | None = None
    """With RISC-V's vectors: the same, with each counted once for every register of its largest group."""
    stack_bytes: int | None
    """On an emulated board: the deepest write below the caller's frame."""
    flash_bytes: int | None
    static_bytes: int | None
    buffer_bytes: int
    """Scratch, inputs and outputs."""

    @property
    def ram_bytes(self) -> int:
        """The buffers, with static data and stack where they were measured."""
        return self.buffer_bytes + (self.static_bytes or 0) + (self.stack_bytes or 0)


@dataclass(frozen=True, kw_only=True)
class SectionCost:
    """The sum over all that ran between the two hooks of one index, without the hooks themselves."""

    calls: int
    seconds: float | None
    instructions: int | None
