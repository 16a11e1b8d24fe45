"""A schedule is a list of steps: everything that `run` does, before memory has addresses."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.selection import Miss, Offer
from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.schedule.parallel import Split
from graven_compiler.schedule.streaming import Beat
from graven_graph import External, Layer


@dataclass(eq=False)
class KernelCall:
    layer: Layer
    kernel: str
    function: ir.Function
    arguments: list[Memory]
    private: list[Allocation] = field(default_factory=list)
    """Scratch whose contents do not outlast one call."""
    scopes: list[tuple[Memory, str]] = field(default_factory=list)
    """The memory scopes in which the kernel needs some of its arguments."""
    misses: tuple[Miss, ...] = ()
    offer: Offer | None = None
    spends_flash: bool = False
    split: Split | None = None
    """If tasks can share the call. `function` then first takes a task's number, and how many there are."""


@dataclass(eq=False)
class ExternalCall:
    layer: Layer
    external: External
    arguments: list[Memory]


@dataclass(eq=False)
class Stream:
    ticks: int
    calls: dict[KernelCall, Beat]


@dataclass(eq=False)
class Copy:
    """Copies a tensor whole or, given the counter of a loop, to that row of the destination."""

    destination: Allocation
    source: Memory
    row: Allocation | None = None


@dataclass(eq=False)
class Clear:
    destination: Allocation


@dataclass(eq=False)
class Repeat:
    """Runs the body while `again` holds, counting in `counter` up to `trips`."""

    again: Allocation
    counter: Allocation
    trips: int
    body: list[Step]
    counted_trips: int
    """How often the body counts towards the cost of a run."""


@dataclass(eq=False)
class Choose:
    condition: Memory
    then: list[Step]
    otherwise: list[Step]


Step: TypeAlias = KernelCall | ExternalCall | Stream | Copy | Clear | Repeat | Choose
