"""Searches for the program that suits the goal, and the budgets of RAM and flash."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from graven_compiler.kernels.machine import Goal
from graven_compiler.memory.allocations import Allocation, Memory, Role
from graven_compiler.memory.lifetimes import Lifetimes
from graven_compiler.memory.scopes import Placer, describe_overflow
from graven_compiler.options import CompileError, CompileOptions, Optimize, RamBudgetError
from graven_compiler.schedule.code_allowance import CodeAllowance
from graven_compiler.schedule.flash_budget import FlashBudget, OwnGoals
from graven_compiler.schedule.planning import LayerPlanner, Peers, peers_in
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.run_function import first_period
from graven_compiler.schedule.scheduler import Scheduler, Staging, allocate
from graven_compiler.schedule.streaming import StreamChooser
from graven_graph import MAX_TENSOR_BYTES, Constant, Graph, State, Value
from graven_target import Features, Target

_FREE_SLOWDOWN = 0.015
"""On a small machine, `speed` gives up this share of the time wherever that lowers the peak of memory."""


@dataclass(frozen=True)
class Family:
    """What the programs of one library have in common, if it has several sizes."""

    peers: Peers
    states: dict[Allocation, Constant]
    """Those of all the sizes, each with its initial value."""
    state_places: Mapping[Value, Allocation]


def choose_program(
    graph: Graph,
    name: str,
    target: Target,
    options: CompileOptions,
    operators: Mapping[str, str] | None = None,
    family: Family | None = None,
) -> Program:
    """`operators` gives the model's operator by the name of each layer, for the names of functions."""
    goal = Goal(target, options.optimize, threads=options.threads or 1)
    if goal.machine.has_ample_memory and not options.limits_flash:
        goal = replace(goal, spends_flash=True)
    placer = Placer(name, target, options.link)
    planner = LayerPlanner(goal, graph, {}, family.peers if family else peers_in(graph))
    programs = _Programs(graph, planner, placer, operators or {}, family)
    program = _preferred(programs, options.ram_budget)
    if options.flash_budget is not None:
        allowance = CodeAllowance(goal, options.link, options.threads is not None)
        program = _within_flash(programs, program, allowance, options.flash_budget, options.ram_budget)
    if program.plan.bytes > MAX_TENSOR_BYTES:
        raise CompileError(
            f"the workspace would take {program.plan.bytes} bytes; the limit is {MAX_TENSOR_BYTES}"
        )
    return program


def _preferred(programs: _Programs, ram_budget: int | None) -> Program:
    """Raises `CompileError` if none fits the budget and the memory scopes."""
    if ram_budget is not None:
        return _fastest_within(programs, ram_budget)
    program = programs.staged(_default_staging(programs.planner.goal))
    if program.plan.fits:
        return program
    pools = program.plan.pools
    return _fastest_within(
        programs, sum(pool.bytes if pool.region.room is None else pool.region.room for pool in pools)
    )


def _within_flash(
    programs: _Programs, usual: Program, allowance: CodeAllowance, budget: int, ram_budget: int | None
) -> Program:
    """`usual` is the program that there would be without the budget."""
    goal = programs.planner.goal

    def build(own_goals: OwnGoals, others: Goal = goal) -> Program | None:
        """The goal of the other layers also decides on streams."""
        planner = LayerPlanner(others, programs.graph, own_goals, programs.planner.peers)
        try:
            program = _preferred(replace(programs, planner=planner), ram_budget)
        except CompileError:
            return None
        spends_flash = any(each.spends_flash for each in own_goals.values())
        keeps_least_ram = spends_flash and goal.optimize is Optimize.RAM and ram_budget is None
        return None if keeps_least_ram and program.plan.bytes > usual.plan.bytes else program

    flash = FlashBudget(budget, goal, allowance, build)
    if flash.fits(usual):
        return flash.spend(usual)
    short_goal = goal.shortened()
    shortest = build({}, short_goal) or usual
    if not flash.fits(shortest):
        raise flash.refusal(min(usual, shortest, key=flash.bytes_of))
    # Streams add code, so they are given up only if short kernels are not enough.
    streamed = build({call.layer.root: short_goal for call in usual.kernel_calls})
    if streamed and flash.fits(streamed):
        return flash.shorten(usual, streamed)
    return replace(flash, build=partial(build, others=short_goal)).shorten(usual, shortest)


def _default_staging(goal: Goal) -> Staging:
    if goal.optimize is Optimize.RAM:
        return lambda chooser: chooser.cheapest_within(0)
    if goal.optimize is Optimize.SIZE or goal.machine.has_ample_memory:
        return StreamChooser.unstreamed
    return lambda chooser: chooser.smallest_within(_FREE_SLOWDOWN)


def _fastest_within(fast: _Programs, budget: int) -> Program:
    """Tries the kernels of the user's goal, and then those that take the least scratch."""
    frugal = replace(fast, planner=fast.planner.with_least_scratch())
    attempts = [fast] if fast.planner.goal.optimize is Optimize.RAM else [fast, frugal]
    lowest = []
    for programs in attempts:
        program = programs.descend_to(budget)
        if _fits(program, budget):
            return program
        lowest.append(program)
    least = min(lowest, key=_shortfall)
    for programs in attempts:
        least = programs.least_below(least)
    if _fits(least, budget):
        return least
    if not least.plan.fits:
        raise RamBudgetError(describe_overflow(least.plan, least.lifetimes, least.linked), least.plan.bytes)
    raise RamBudgetError(
        f"the workspace does not fit in {budget} bytes; the least possible is {least.plan.bytes}",
        least.plan.bytes,
    )


def _fits(program: Program, budget: int) -> bool:
    return program.plan.fits and program.plan.bytes <= budget


def _shortfall(program: Program) -> tuple[bool, int]:
    plan = program.plan
    return not plan.fits, plan.bytes if plan.fits else plan.workspace.bytes


@dataclass(frozen=True)
class _Programs:
    """The programs of one graph and goal. Each is the fastest whose estimated peak is within some aim.

    An estimate counts tensors and scratch. It leaves out the state, and the gaps that packing leaves.
    """

    graph: Graph
    planner: LayerPlanner
    placer: Placer
    operators: Mapping[str, str]
    family: Family | None

    def descend_to(self, budget: int) -> Program:
        """Lowers the aim by what each program is too large. Gives the first that fits, or the last."""
        aim = budget - self._state_bytes
        while True:
            program = self._aiming_at(aim)
            reached = _highest_peak_within(program, aim)
            if _fits(program, budget) or reached is None:
                return program
            room = program.plan.workspace.region.room
            overflow = 0 if room is None else program.plan.workspace.bytes - room
            aim = reached - max(program.plan.bytes - budget, overflow, 1)

    def least_below(self, least: Program) -> Program:
        """Tries every aim that a budget below `least` could lead to, so that no such budget is ever met."""
        aim = least.plan.bytes - self._state_bytes
        while True:
            program = self._aiming_at(aim)
            least, reached = min(least, program, key=_shortfall), _highest_peak_within(program, aim)
            if reached is None:
                return least
            aim = min(reached - 1, least.plan.bytes - self._state_bytes)

    @property
    def _state_bytes(self) -> int:
        return sum(state.bytes for state in self._states()[0])

    def _states(self) -> tuple[dict[Allocation, Constant], list[Allocation]]:
        """All that the workspace keeps, with their initial values, and the places of this graph's own."""
        if self.family:
            return self.family.states, [self.family.state_places[each.current] for each in self.graph.states]
        states = dict(allocate_state(self.planner.goal.features, each) for each in self.graph.states)
        return states, list(states)

    def _aiming_at(self, peak: int) -> Program:
        return self.staged(lambda chooser: chooser.cheapest_within(peak, short_calls=True))

    def staged(self, staging: Staging) -> Program:
        graph, placer, scheduler = self.graph, self.placer, Scheduler(self.planner, staging, self.operators)
        inputs = [scheduler.allocate(value.name, value.type, Role.INPUT) for value in graph.inputs]
        outputs = [scheduler.allocate(value.name, value.type, Role.OUTPUT) for value in graph.outputs]
        states, own_states = self._states()
        leaves = [*graph.inputs, *(state.current for state in graph.states)]
        places: dict[Value, Memory] = dict(zip(leaves, [*inputs, *own_states], strict=True))
        steps = scheduler.schedule(places, list(zip(graph.results, [*outputs, *own_states], strict=True)))
        steps = placer.with_fetches(steps, scheduler.constant_alignments)
        lifetimes = Lifetimes(steps)
        devices = placer.assign_devices([*inputs, *outputs, *states], lifetimes)
        parameters, linked = placer.link(
            lifetimes, states, scheduler.constant_alignments, scheduler.constant_labels, devices
        )
        plan = placer.plan(lifetimes, states, linked)
        return Program(steps, inputs, outputs, states, lifetimes, plan, parameters, linked, scheduler.peaks)


def allocate_state(features: Features, state: State) -> tuple[Allocation, Constant]:
    """With as much of its initial value as must be stored."""
    return allocate(features, state.current.name, state.current.type, Role.STATE), first_period(state.initial)


def _highest_peak_within(program: Program, aim: int) -> int | None:
    """Any aim from there up gives the same program. None if no lower aim can give another."""
    return max((peak for peak in program.peaks if 0 < peak <= aim), default=None)
