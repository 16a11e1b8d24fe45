"""The choices that shape a compilation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from graven_graph.passes import Datatypes
from graven_linker import LinkOptions
from graven_node import Node
from graven_runtime import GravenError


class CompileError(GravenError, ValueError):
    """A graph that cannot be compiled for this target with these options."""


class FlashBudgetError(CompileError):
    def __init__(self, message: str, least_bytes: int = 0) -> None:
        super().__init__(message)
        self.least_bytes = least_bytes


class RamBudgetError(CompileError):
    """The workspace exceeds its budget or a memory scope. It takes `least_bytes` bytes at least."""

    def __init__(self, message: str, least_bytes: int = 0) -> None:
        super().__init__(message)
        self.least_bytes = least_bytes


class Optimize(StrEnum):
    SPEED = "speed"
    RAM = "ram"
    SIZE = "size"


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    optimize: Optimize = Optimize.SPEED
    ram_budget: int | None = None
    """The most bytes of workspace. The fastest plan that fits is chosen."""
    flash_budget: int | None = None
    """The most bytes of parameters and of the allowance for code. The fastest kernels that fit are chosen."""
    threads: int | None = None
    """Adds `N_run_parallel`, which splits a layer into at most so many tasks."""
    datatypes: Datatypes = field(default_factory=Datatypes)
    link: LinkOptions = field(default_factory=LinkOptions)
    observe: Callable[[str, Node], None] = lambda _stage, _result: None
    """Called with the name and the result of each pass: graphs first, then the loop IR of `run`."""

    @property
    def spends_ram_on_speed(self) -> bool:
        """Whether the workspace may grow to save time: `speed`, with no budget or scope to limit it."""
        is_limited = any(scope.size is not None for scope in self.link.writable_scopes)
        return self.optimize is Optimize.SPEED and self.ram_budget is None and not is_limited

    @property
    def limits_flash(self) -> bool:
        """Whether a budget or a scope's size bounds the parameters."""
        return self.flash_budget is not None or any(scope.size is not None for scope in self.link.scopes)
