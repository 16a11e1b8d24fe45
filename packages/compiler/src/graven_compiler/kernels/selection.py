"""Chooses a layer's kernel. Kernels are ranked attributes of a target kind; the first to plan wins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graven_codegen import GENERIC_LEVEL, TUNED_LEVEL
from graven_compiler.kernels import generic
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Declined, Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.options import CompileError, Optimize
from graven_graph import Layer
from graven_target import get_kind

Lowering: TypeAlias = Callable[[Job], None]

# Each attribute gives the kernels of one level for a machine.
get_kind("c").set_attr("kernel.machine", lambda machine: machine.kernels, TUNED_LEVEL)
get_kind("c").set_attr("kernel.generic", lambda _: generic.KERNELS, GENERIC_LEVEL)


def kernel(
    name: str, accepts: Callable[[Layer, Goal], bool], *, level: int = TUNED_LEVEL, kind: str = "c"
) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. Generic kernels have level 5, a machine's have 10, and plug-ins 20 or more.

    `accepts` may raise `Declined` to tell users why a layer missed the kernel.
    """

    def register(lower: Lowering) -> Lowering:
        def is_for(problem: Problem, goal: Goal) -> bool:
            return accepts(problem.layer, goal)

        own = Kernel(name, is_for, lambda *_: generic.Unplanned(lower), takes_several_rows=False)
        get_kind(kind).set_attr(f"kernel.{name}", lambda _: (own,), level)
        return lower

    return register


class Miss(NamedTuple):
    """A faster kernel that declined a layer."""

    kernel: str
    reason: str


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    plan: Plan
    misses: tuple[Miss, ...]


def kernels_for(goal: Goal) -> list[Kernel]:
    """In order of preference."""
    return [each for listed in goal.target.kind.ranked_attrs("kernel.") for each in listed(goal.machine)]


def choose_kernel(problem: Problem, goal: Goal, kernels: list[Kernel]) -> Choice:
    misses: list[Miss] = []
    for candidate in kernels:
        try:
            if candidate.is_for(problem, goal):
                is_too_large = candidate.is_large and goal.optimize is Optimize.SIZE
                decline_unless(not is_too_large, "--optimize size takes the shorter code")
                return Choice(candidate, candidate.plan(problem, goal), tuple(misses))
        except Declined as reason:
            misses.append(Miss(candidate.name, str(reason)))
    raise CompileError(
        f"the target kind {goal.target.kind.name!r} has no kernel for the layer {problem.layer.name!r}"
    )
