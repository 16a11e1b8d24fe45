"""Shares a budget of flash among the layers: short code if it is tight, and faster kernels if it is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.machine import Goal
from graven_compiler.options import FlashBudgetError, Optimize
from graven_compiler.schedule.code_allowance import CodeAllowance
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.steps import KernelCall
from graven_graph import Constant, Value
from graven_graph.knapsack import Trade, best_within
from graven_node import children, post_order, structural_hash

OwnGoals: TypeAlias = Mapping[Value, Goal]
"""By their roots, the layers whose goal is not the user's."""

_COST_PER_ELEMENT = 10
"""What a layer does for each element of its result, in multiply-accumulates."""
_LOSS_WITH_ANOTHER_KERNEL = 10
"""A layer that falls back on a generic kernel loses about so many times more than one with a smaller tile."""


@dataclass(frozen=True)
class FlashBudget:
    """`build` gives the program for some goals, or None if its workspace is then too large."""

    budget: int
    goal: Goal
    allowance: CodeAllowance
    build: Callable[[OwnGoals], Program | None]

    def bytes_of(self, program: Program) -> int:
        return program.linked.parameter_bytes + self.allowance.of_program(program)

    def fits(self, program: Program) -> bool:
        return self.bytes_of(program) <= self.budget

    def spend(self, usual: Program) -> Program:
        """Takes those of the layers' offers that save the most time together.

        Offers count only weights. What their code adds is learnt from a program that turns out too large.
        """
        offers = {call.layer.root: call.offer for call in usual.kernel_calls if call.offer}
        frugal = replace(self.goal, optimize=Optimize.RAM, spends_flash=True)
        goals = dict.fromkeys(offers, replace(self.goal, spends_flash=True))
        usual_bytes, surcharge = self.bytes_of(usual), 0
        while True:
            trades = {
                root: Trade(offer.extra_bytes + surcharge, offer.saved_cost) for root, offer in offers.items()
            }
            taken = best_within(trades, self.budget - usual_bytes)
            if not taken:
                return usual
            program = self.build({root: goals[root] for root in taken})
            used = (
                {call.layer.root for call in program.kernel_calls if call.spends_flash} if program else set()
            )
            unused = [root for root in taken if root not in used]
            if program is None or unused:
                # RAM is short. The offer that needs most of it gets less scratch, and is then given up.
                largest = max(unused, key=lambda root: offers[root].scratch_bytes)
                if goals[largest] == frugal:
                    del offers[largest]
                goals[largest] = frugal
            elif self.fits(program):
                return program
            else:
                expected = usual_bytes + sum(trades[root].bytes for root in taken)
                surcharge += ceil_div(self.bytes_of(program) - expected, len(taken))

    def shorten(self, usual: Program, shortest: Program) -> Program:
        """Gives short code to the layers that lose least by it. All the layers of `shortest` have it."""
        short_goal = self.goal.shortened()
        short_calls = {call.layer.root: call for call in shortest.kernel_calls}
        trades = {}
        for calls in _sharing_code(usual.kernel_calls):
            roots = tuple(call.layer.root for call in calls)
            shorts = [short_calls[root] for root in roots]
            lost_cost = sum(map(_cost_of_shortening, calls, shorts))
            trades[roots] = Trade(self._bytes_of_calls(calls) - self._bytes_of_calls(shorts), lost_cost)
        room = self.budget - self.bytes_of(shortest)
        while kept := best_within(trades, room):
            program = self.build(
                {root: self.goal if roots in kept else short_goal for roots in trades for root in roots}
            )
            if program is None:
                break
            if self.fits(program):
                return program
            room = sum(trades[roots].bytes for roots in kept) - (self.bytes_of(program) - self.budget)
        return shortest

    def refusal(self, least: Program) -> FlashBudgetError:
        parameters = least.linked.parameter_bytes
        return FlashBudgetError(
            f"the library does not fit in {self.budget} bytes of flash; the least possible is "
            f"{self.bytes_of(least)}: {parameters} of parameters, and {self.bytes_of(least) - parameters} "
            "allowed for code",
            self.bytes_of(least),
        )

    def _bytes_of_calls(self, calls: Sequence[KernelCall]) -> int:
        constants = {each for call in calls for each in call.arguments if isinstance(each, Constant)}
        code = self.allowance.of_functions([call.function for call in calls])
        return code + sum(each.type.bytes for each in constants)


def _sharing_code(calls: Iterable[KernelCall]) -> Iterable[list[KernelCall]]:
    """Groups the layers that call the same functions. Their flash is saved only if all give them up."""
    groups: dict[frozenset[int], list[KernelCall]] = defaultdict(list)
    for call in calls:
        called = [part for part in post_order(children(call.function)) if isinstance(part, ir.Function)]
        groups[frozenset(map(structural_hash, called or [call.function]))].append(call)
    return groups.values()


def _cost_of_shortening(usual: KernelCall, short: KernelCall) -> float:
    work = usual.layer.macs + _COST_PER_ELEMENT * usual.layer.root.size
    return work if short.kernel == usual.kernel else _LOSS_WITH_ANOTHER_KERNEL * work
