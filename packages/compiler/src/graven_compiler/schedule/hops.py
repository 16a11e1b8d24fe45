"""Chooses how much of their past the layers of a streamed model keep, within the memory that there is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from graven_compiler.options import CompileOptions, FlashBudgetError, Optimize, RamBudgetError
from graven_graph.hops import HopPlan

Built = TypeVar("Built")


def choose_plan(
    plans: Sequence[HopPlan],
    options: CompileOptions,
    build: Callable[[HopPlan], Built],
    bytes_of: Callable[[Built], int],
) -> tuple[HopPlan, Built]:
    """`plans` have the fastest first, and ever less state. `build` refuses one that does not fit.

    A plan that keeps less has fewer edges, and so less code. Where flash is short, the leaner half is tried.
    """
    refusals: list[FlashBudgetError] = []
    while plans:
        try:
            return _within_ram(plans, options, build, bytes_of)
        except FlashBudgetError as refusal:
            refusals.append(refusal)
        except RamBudgetError:
            if not refusals:
                raise
        plans = plans[(len(plans) + 1) // 2 :]
    raise min(refusals, key=lambda refusal: refusal.least_bytes)


def _within_ram(
    plans: Sequence[HopPlan],
    options: CompileOptions,
    build: Callable[[HopPlan], Built],
    bytes_of: Callable[[Built], int],
) -> tuple[HopPlan, Built]:
    budget = options.ram_budget
    refusals: dict[HopPlan, RamBudgetError] = {}

    def attempt(plan: HopPlan) -> Built | None:
        try:
            return None if plan in refusals else build(plan)
        except RamBudgetError as refusal:
            refusals[plan] = refusal
            return None

    if budget is not None or options.optimize is not Optimize.RAM:
        # The fastest that fits. A plan that keeps less computes more, so it seldom needs less room
        # beside its state than the last one that was refused.
        room = 0
        for plan in plans:
            if budget is None or plan.state_bytes + room <= budget:
                if (built := attempt(plan)) is not None:
                    return plan, built
                room = refusals[plan].least_bytes - plan.state_bytes
    # From the leanest up, while a plan's state alone is smaller than the least RAM so far. This finds the
    # smallest, or one within the budget that was skipped above, or the least budget for a refusal to name.
    best: tuple[HopPlan, Built] | None = None
    for plan in reversed(plans):
        sizes = (
            [refusal.least_bytes for refusal in refusals.values()] if best is None else [bytes_of(best[1])]
        )
        if sizes and plan.state_bytes >= min(sizes):
            break
        built = attempt(plan)
        if built is not None and (best is None or bytes_of(built) <= (budget or bytes_of(best[1]))):
            best = plan, built
    if best is None:
        raise min(refusals.values(), key=lambda refusal: refusal.least_bytes)
    return best
