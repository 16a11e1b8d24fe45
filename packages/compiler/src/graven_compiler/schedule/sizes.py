"""Schedules several sizes of one model over one copy of the weights, one workspace and one state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from graven_compiler.memory.allocations import Allocation
from graven_compiler.memory.scopes import Placer, describe_overflow
from graven_compiler.options import CompileOptions, RamBudgetError
from graven_compiler.schedule.planning import peers_in
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.search import Family, allocate_state, choose_program
from graven_graph import Constant, Graph, State, Value
from graven_linker import Parameter, Storage, link
from graven_node import structural_hash
from graven_target import Target


def have_common_state(graphs: Sequence[Graph]) -> bool:
    """Whether some state has the same name, type and initial value in two of them."""
    identities = [identity for graph in graphs for identity, _ in _identified_states(graph)]
    return len(set(identities)) < len(identities)


def _identified_states(graph: Graph) -> Iterator[tuple[Hashable, State]]:
    seen = Counter[Hashable]()
    for state in graph.states:
        likeness = state.current.name, state.current.type, structural_hash(state.initial)
        seen[likeness] += 1
        yield (likeness, seen[likeness]), state


def choose_programs(
    graphs: Sequence[Graph],
    name: str,
    target: Target,
    options: CompileOptions,
    operators: Mapping[str, str],
    *,
    shares_state: bool,
) -> list[Program]:
    """They have the same `linked` and `states`. The first graph's layers name the parameters in C."""
    family = _family(graphs, target, shares_state)
    programs = [choose_program(graph, name, target, options, operators, family) for graph in graphs]
    programs = _linked_together(programs, name, target, options)
    # A later size may have asked for more alignment of a state, or pinned more parameters.
    placer = Placer(name, target, options.link)
    programs = [
        replace(each, plan=placer.plan(each.lifetimes, each.states, each.linked)) for each in programs
    ]
    _check_room(programs, options.ram_budget)
    return programs


def _family(graphs: Sequence[Graph], target: Target, shares_state: bool) -> Family:
    found: dict[Hashable, tuple[Allocation, Constant]] = {}
    places: dict[Value, Allocation] = {}
    for number, graph in enumerate(graphs):
        for identity, state in _identified_states(graph):
            key = identity if shares_state else (identity, number)
            if key not in found:
                found[key] = allocate_state(target.features, state)
            places[state.current] = found[key][0]
    return Family(peers_in(*graphs), dict(found.values()), places)


def _linked_together(
    programs: Sequence[Program], name: str, target: Target, options: CompileOptions
) -> list[Program]:
    """A parameter that several sizes have is listed once."""
    distinct: dict[Hashable, Parameter] = {}
    resident: set[Parameter] = set()

    def common(program: Program, own: Parameter) -> Parameter:
        array = program.linked.slots[own].array
        is_resident = options.link.storage is Storage.BLOB and not array.in_blob
        key = (
            own.name,
            array.digest,
            own.dtype,
            own.shape,
            own.alignment,
            own.device.memory_scope,
            is_resident,
        )
        parameter = distinct.setdefault(key, own)
        if is_resident:
            resident.add(parameter)
        return parameter

    parameters = [{key: common(each, own) for key, own in each.parameters.items()} for each in programs]
    linked = link(name, distinct.values(), target, options.link, resident=resident)
    return [
        replace(each, parameters=own, linked=linked) for each, own in zip(programs, parameters, strict=True)
    ]


def _check_room(programs: Sequence[Program], budget: int | None) -> None:
    for each in programs:
        if not each.plan.fits:
            raise RamBudgetError(describe_overflow(each.plan, each.lifetimes, each.linked), each.plan.bytes)
    by_pool = zip(*(each.plan.pools for each in programs), strict=True)
    total = sum(max(pool.bytes for pool in pools) for pools in by_pool)
    if budget is not None and total > budget:
        raise RamBudgetError(
            f"the workspace does not fit in {budget} bytes; the sizes together take {total}", total
        )
