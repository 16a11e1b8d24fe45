"""Chooses a layer's kernel. Kernels are ranked attributes of a target kind; the first to plan wins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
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

_LEAST_SAVING = 0.15
"""Costs are rough, and count instructions. A smaller share of them may be no saving in cycles."""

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


class Offer(NamedTuple):
    """What a kernel that spends flash would do for a layer, beside the kernel that it has."""

    extra_bytes: int
    saved_cost: float
    scratch_bytes: int


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    plan: Plan
    goal: Goal
    misses: tuple[Miss, ...]
    offer: Offer | None = None
    tasks: int = 1
    """The most that it was planned for."""


def kernels_for(goal: Goal) -> list[Kernel]:
    """In order of preference."""
    return [each for listed in goal.target.kind.ranked_attrs("kernel.") for each in listed(goal.machine)]


def choose_kernel(problem: Problem, goal: Goal, kernels: list[Kernel]) -> Choice:
    misses: list[Miss] = []
    for position, candidate in enumerate(kernels):
        try:
            if not candidate.is_for(problem, goal):
                continue
            is_too_large = candidate.is_large and goal.optimize is Optimize.SIZE
            decline_unless(not is_too_large, goal.reason_for_short_code)
            is_offer = candidate.spends_flash and not goal.spends_flash
            # A stream would adapt its calls to a kernel that was taken.
            plan = candidate.plan(replace(problem, rows_per_call=None) if is_offer else problem, goal)
        except Declined as reason:
            misses.append(Miss(candidate.name, str(reason)))
            continue
        choice = Choice(candidate, plan, goal, (), tasks=problem.tasks)
        if is_offer:
            choice = _with_offer(choose_kernel(problem, goal, kernels[position + 1 :]), choice)
        return replace(choice, misses=(*misses, *choice.misses))
    raise CompileError(
        f"the target kind {goal.target.kind.name!r} has no kernel for the layer {problem.layer.name!r}"
    )


def _with_offer(usual: Choice, larger: Choice) -> Choice:
    """The usual choice, which mentions the larger one if that is clearly faster."""
    saved_cost = usual.plan.cost - larger.plan.cost
    if saved_cost <= _LEAST_SAVING * usual.plan.cost:
        return usual
    extra_bytes = larger.plan.weight_bytes - usual.plan.weight_bytes
    scratch_bytes = sum(each.bytes for each in larger.plan.scratch)
    reason = (
        f"it needs a --flash-budget with room for {extra_bytes} more bytes of weights, "
        f"and RAM for {scratch_bytes} bytes of scratch; "
        f"it would save about {round(saved_cost / usual.plan.cost, 1):.0%} of the instructions"
    )
    offer = Offer(extra_bytes, saved_cost, scratch_bytes)
    return replace(usual, misses=(Miss(larger.kernel.name, reason), *usual.misses), offer=offer)
