"""A graph scheduled and planned: its steps, and the memory that they use."""

from __future__ import annotations

from dataclasses import dataclass

from graven_compiler.memory.allocations import Allocation
from graven_compiler.memory.lifetimes import Lifetimes
from graven_compiler.memory.packing import MemoryPlan
from graven_compiler.schedule.steps import KernelCall, Step
from graven_graph import Constant
from graven_linker import Linked, Parameter


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: list[Allocation]
    outputs: list[Allocation]
    states: dict[Allocation, Constant]
    """Each with its initial value."""
    lifetimes: Lifetimes
    plan: MemoryPlan
    parameters: dict[Constant, Parameter]
    linked: Linked
    peaks: list[int]
    """What the choice of streams estimated, for each graph and nested graph."""

    @property
    def kernel_calls(self) -> list[KernelCall]:
        return [call for call in self.lifetimes.calls if isinstance(call, KernelCall)]
