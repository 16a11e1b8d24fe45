"""A graph scheduled and planned: its steps, and the memory that they use."""

from __future__ import annotations

from dataclasses import dataclass

from graven_compiler.memory.allocations import Allocation, Memory, Role
from graven_compiler.memory.lifetimes import Lifetimes
from graven_compiler.memory.packing import Plan
from graven_compiler.memory.scopes import Placer, describe_overflow
from graven_compiler.options import CompileError, CompileOptions, Goal, Optimize
from graven_compiler.schedule.scheduler import Scheduler, Staging
from graven_compiler.schedule.steps import Step
from graven_compiler.schedule.streaming import StreamChooser
from graven_graph import MAX_TENSOR_BYTES, Constant, Graph, Value
from graven_linker import Linked, Parameter
from graven_target import Target

_FREE_SLOWDOWN = 0.015
"""On a small machine, `speed` gives up this share of the time wherever that lowers the peak of memory."""


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: list[Allocation]
    outputs: list[Allocation]
    states: dict[Allocation, Constant]
    """Each with its initial value."""
    lifetimes: Lifetimes
    plan: Plan
    parameters: dict[Constant, Parameter]
    linked: Linked


def choose_program(graph: Graph, name: str, target: Target, options: CompileOptions) -> Program:
    goal, placer = Goal(target, options.optimize), Placer(name, target, options.link)
    if options.ram_budget is not None:
        return _fastest_within(graph, goal, placer, options.ram_budget)
    program = _program(graph, goal, placer, _default_staging(goal))
    if not program.plan.fits:
        room = sum(
            pool.bytes if pool.region.room is None else pool.region.room for pool in program.plan.pools
        )
        program = _fastest_within(graph, goal, placer, room)
    if program.plan.bytes > MAX_TENSOR_BYTES:
        raise CompileError(
            f"the workspace would take {program.plan.bytes} bytes; the limit is {MAX_TENSOR_BYTES}"
        )
    return program


def _default_staging(goal: Goal) -> Staging:
    if goal.optimize is Optimize.RAM:
        return _within(0)
    if goal.optimize is Optimize.SIZE or goal.features.pointer_bits == 64:
        return StreamChooser.unstreamed
    return lambda chooser: chooser.smallest_within(_FREE_SLOWDOWN)


def _within(peak: int) -> Staging:
    return lambda chooser: chooser.cheapest_within(peak)


def _fastest_within(graph: Graph, goal: Goal, placer: Placer, budget: int) -> Program:
    """Estimates leave out scratch and gaps, so the peak to aim for is found by planning real programs."""

    def fits(program: Program) -> bool:
        return program.plan.fits and program.plan.bytes <= budget

    too_large = []
    for attempt in dict.fromkeys([goal, Goal(goal.target, Optimize.RAM)]):
        best, too_high, fitting = _program(graph, attempt, placer, _within(budget)), budget, 0
        if fits(best):
            return best
        best = _program(graph, attempt, placer, _within(0))
        if not fits(best):
            too_large.append(best)
            continue
        while too_high - fitting > budget // 64 + 1:
            aim = (too_high + fitting) // 2
            candidate = _program(graph, attempt, placer, _within(aim))
            if fits(candidate):
                best, fitting = candidate, aim
            else:
                too_high = aim
        return best
    least = min(too_large, key=lambda program: (not program.plan.fits, program.plan.workspace.bytes))
    if not least.plan.fits:
        raise CompileError(describe_overflow(least.plan, least.lifetimes, least.linked))
    raise CompileError(
        f"the workspace does not fit in {budget} bytes; the least possible is {least.plan.bytes}"
    )


def _program(graph: Graph, goal: Goal, placer: Placer, staging: Staging) -> Program:
    scheduler = Scheduler(goal, staging)
    inputs = [scheduler.allocate(value.name, value.type, Role.INPUT) for value in graph.inputs]
    outputs = [scheduler.allocate(value.name, value.type, Role.OUTPUT) for value in graph.outputs]
    states = {
        scheduler.allocate(each.current.name, each.current.type, Role.STATE): each.initial
        for each in graph.states
    }
    leaves = [*graph.inputs, *(state.current for state in graph.states)]
    places: dict[Value, Memory] = dict(zip(leaves, [*inputs, *states], strict=True))
    steps = scheduler.schedule(places, list(zip(graph.results, [*outputs, *states], strict=True)))
    lifetimes = Lifetimes(steps)
    devices = placer.assign_devices([*inputs, *outputs, *states], lifetimes)
    parameters, linked = placer.link(lifetimes, states, scheduler.constant_alignments, devices)
    plan = placer.plan(lifetimes, states, linked)
    return Program(steps, inputs, outputs, states, lifetimes, plan, parameters, linked)
