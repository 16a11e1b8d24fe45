"""Shares a budget of flash among the layers: short code if it is tight, and faster kernels if it is not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.machine import Goal
from graven_compiler.options import CompileError, Optimize
from graven_compiler.schedule.code_allowance import CodeAllowance
from graven_compiler.schedule.program import Program
from graven_graph import Constant, Value

OwnGoals: TypeAlias = Mapping[Value, Goal]
"""By their roots, the layers whose goal is not the user's."""

_COST_PER_ELEMENT = 10
"""What a layer does for each element of its result, in multiply-accumulates."""
_KNAPSACK_STEPS = 4096


class _Trade(NamedTuple):
    """Bytes of flash for time."""

    bytes: int
    saved_cost: float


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
                root: _Trade(offer.extra_bytes + surcharge, offer.saved_cost)
                for root, offer in offers.items()
            }
            taken = _best_within(trades, self.budget - usual_bytes)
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
        short_goal, short_bytes = self.goal.shortened(), self._bytes_by_layer(shortest)
        work = {
            call.layer.root: call.layer.macs + _COST_PER_ELEMENT * call.layer.root.size
            for call in usual.kernel_calls
        }
        trades = {
            root: _Trade(size - short_bytes[root], work[root])
            for root, size in self._bytes_by_layer(usual).items()
        }
        room = self.budget - self.bytes_of(shortest)
        while kept := _best_within(trades, room):
            program = self.build({root: self.goal if root in kept else short_goal for root in trades})
            if program is None:
                break
            if self.fits(program):
                return program
            room = sum(trades[root].bytes for root in kept) - (self.bytes_of(program) - self.budget)
        return shortest

    def refusal(self, least: Program) -> CompileError:
        parameters = least.linked.parameter_bytes
        return CompileError(
            f"the library does not fit in {self.budget} bytes of flash; the least possible is "
            f"{self.bytes_of(least)}: {parameters} of parameters, and {self.bytes_of(least) - parameters} "
            "allowed for code"
        )

    def _bytes_by_layer(self, program: Program) -> dict[Value, int]:
        return {
            call.layer.root: self.allowance.of_function(call.function)
            + sum(each.type.bytes for each in call.arguments if isinstance(each, Constant))
            for call in program.kernel_calls
        }


def _best_within(trades: Mapping[Value, _Trade], room: int) -> tuple[Value, ...]:
    """The knapsack problem. Of the sets that take about the same bytes, only the best is kept."""
    if room < 0:
        return ()
    step = room // _KNAPSACK_STEPS + 1
    best: dict[int, tuple[float, int, tuple[Value, ...]]] = {0: (0, 0, ())}
    for root, trade in sorted(trades.items(), key=lambda item: item[1].bytes):
        for saved, spent, roots in list(best.values()):
            saved, spent = saved + trade.saved_cost, spent + trade.bytes
            if spent <= room and saved > best.get(spent // step, (0,))[0]:
                best[spent // step] = saved, spent, (*roots, root)
    return max(best.values(), key=lambda each: each[0])[2]
