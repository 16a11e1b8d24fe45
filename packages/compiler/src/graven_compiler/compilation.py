"""The whole way from a graph to a C library."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from graven_codegen import EntryPoints
from graven_compiler.entries import ModelSize, check_sizes, entry_functions, entry_points, signature_of
from graven_compiler.kernels.machine import Goal
from graven_compiler.manifest import describe_buffers, describe_hops, describe_layers, describe_sizes
from graven_compiler.options import CompileError, CompileOptions, FlashBudgetError, Optimize
from graven_compiler.schedule.hops import choose_plan
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.search import choose_program
from graven_compiler.schedule.sizes import choose_programs, have_common_state
from graven_compiler.updatable_library import nameless_code, require_fixed_architecture, with_scales_in_blob
from graven_datatype import lower_datatypes
from graven_graph import Graph, Outline, updatable
from graven_graph.hops import HopPlan, Windows, incremental_graph, plans
from graven_graph.passes import (
    BY_VALUE,
    PIPELINE,
    Pass,
    decode_weights_once,
    keep_states_in_rings,
    multiply_by_bands,
    run_step_by_step,
    skip_dead_positions,
    splice_padded_signals,
    split_wide_products,
    tie_weights,
    update_states_in_place,
)
from graven_linker import Library, assemble
from graven_target import Target, TargetLike

Passes: TypeAlias = dict[str, Pass]
"""In order, by name."""


def compile_graph(
    graph: Graph,
    name: str = "model",
    target: TargetLike = "portable",
    options: CompileOptions | None = None,
    outline: Outline | None = None,
) -> Library:
    """The library `name` that computes the graph. `outline` gives names and scales to inputs and outputs."""
    target, options = Target.parse(target), options or CompileOptions()
    options.observe("import", graph)
    if options.link.updatable:
        require_fixed_architecture(graph)
    with updatable(options.link.updatable):
        program, hops = _schedule(graph, name, target, options, outline.operators if outline else {})
        entry = entry_points(name, signature_of(graph, outline), [program], options)
        library = _library(entry, [program], target, options)
    names = [argument.name for argument in entry.inputs]
    return library.with_manifest(streaming=describe_hops(hops, names)) if hops else library


def compile_sizes(
    sizes: Sequence[ModelSize],
    name: str = "model",
    target: TargetLike = "portable",
    options: CompileOptions | None = None,
) -> Library:
    """A library with entry points for each size of a model. `N_run` and what is observed are the last's."""
    target, options = Target.parse(target), options or CompileOptions()
    streams = any(Windows.of(each.graph) for each in sizes)
    if streams or options.flash_budget is not None or options.link.updatable:
        raise CompileError("a library of several sizes cannot stream, have a flash budget or be updatable")
    check_sizes(sizes)
    options.observe("import", sizes[-1].graph)
    shares_state, graphs = have_common_state([each.graph for each in sizes]), list[Graph]()
    for each in reversed(sizes):
        passes = _first_passes(each.graph, target, options) | _last_passes(target, options)
        if shares_state:
            # These would give a state a layout that suits one size alone.
            del passes[keep_states_in_rings.__name__]
            passes[update_states_in_place.__name__] = partial(update_states_in_place, keeps_shapes=True)
        graphs.append(_passed(each.graph, passes, (lambda *_: None) if graphs else options.observe))
    operators = {
        key: value for each in sizes if each.outline for key, value in each.outline.operators.items()
    }
    programs = choose_programs(graphs, name, target, options, operators, shares_state=shares_state)[::-1]
    entry = entry_points(name, signature_of(sizes[-1].graph, sizes[-1].outline), programs, options, sizes)
    library = _library(entry, programs, target, options)
    return library.with_manifest(sizes=describe_sizes(entry, programs))


def _library(
    entry: EntryPoints, programs: Sequence[Program], target: Target, options: CompileOptions
) -> Library:
    main = programs[-1]
    linked, readers = main.linked, None
    if options.link.updatable:
        entry, linked = with_scales_in_blob(entry, linked)
        readers = nameless_code(
            entry, lambda each: lower_datatypes(entry_functions(each, programs), target), target
        )
    _check_address_space(entry, linked.parameter_bytes, target)
    functions = entry_functions(entry, programs)
    options.observe("plan_memory", functions[0])
    functions = lower_datatypes(functions, target)
    options.observe("lower_datatypes", functions[0])
    # The allowance for code counts the body of each loop once.
    keep_loops = options.flash_budget is not None or Goal(target, options.optimize).machine.keeps_loops
    library = assemble(entry, functions, linked, keep_loops=keep_loops, readers=readers)
    library = library.with_manifest(layers=describe_layers(main), buffers=describe_buffers(main))
    return library.with_manifest(threads=options.threads) if options.threads else library


def flash_excess(graph: Graph, target: Target, options: CompileOptions) -> float:
    """By how many bytes the smallest library passes the flash budget. Infinite if none fits the RAM."""
    try:
        with updatable(options.link.updatable):
            _schedule(graph, "model", target, replace(options, observe=lambda *_: None), {})
    except FlashBudgetError as error:
        return error.least_bytes - (options.flash_budget or 0)
    except CompileError:
        return math.inf
    return 0


def _first_passes(graph: Graph, target: Target, options: CompileOptions) -> Passes:
    first = () if options.spends_ram_on_speed else (run_step_by_step,)
    passes: Passes = {each.__name__: each for each in (*first, *PIPELINE)}
    spends_flash = options.optimize is not Optimize.SIZE and not options.limits_flash
    unit = Goal(target, options.optimize).machine.vectors
    if spends_flash and unit and unit.words > 1:
        passes["multiply_by_bands"] = partial(multiply_by_bands, races_vectors=True)
    for each in BY_VALUE if options.link.updatable else ():
        del passes[each.__name__]
    return passes | options.datatypes.passes(graph)


def _last_passes(target: Target, options: CompileOptions) -> Passes:
    passes: Passes = {}
    machine = Goal(target, options.optimize).machine
    if options.spends_ram_on_speed and machine.vectors and machine.vectors.words > 1:
        passes["split_wide_products"] = split_wide_products
    if options.spends_ram_on_speed and (room := machine.decoded_weight_bytes):
        passes["decode_weights_once"] = partial(decode_weights_once, most_bytes=room)
    return passes | {"tie_weights": tie_weights}


def _passed(graph: Graph, passes: Passes, observe: Callable[[str, Graph], None]) -> Graph:
    for stage, graph_pass in passes.items():
        graph = graph_pass(graph)
        observe(stage, graph)
    return graph


def _schedule(
    graph: Graph, name: str, target: Target, options: CompileOptions, operators: Mapping[str, str]
) -> tuple[Program, HopPlan | None]:
    """Runs the passes and chooses the program. A streamed graph also gets a plan for its hops."""
    first, last = _first_passes(graph, target, options), _last_passes(target, options)
    schedule = partial(choose_program, name=name, target=target, options=options, operators=operators)
    windows = Windows.of(graph)
    if windows is None:
        return schedule(_passed(graph, first | last, options.observe)), None
    # Most passes see whole windows, so that rings start with the response of the layers that run. These
    # wait: a layer inside a loop keeps no ring, a position that no output reads now may be read in a later
    # run, and a hop has few frames.
    waiting = [each.__name__ for each in (run_step_by_step, skip_dead_positions, splice_padded_signals)]
    last = {stage: first.pop(stage) for stage in waiting if stage in first} | last
    whole = _passed(
        windows.opened(graph), first, lambda stage, each: options.observe(stage, windows.closed(each))
    )

    def build(plan: HopPlan) -> tuple[dict[str, Graph], Program]:
        stages = {"compute_incrementally": incremental_graph(plan)}
        return stages, schedule(_passed(stages["compute_incrementally"], last, stages.__setitem__))

    plan, (stages, program) = choose_plan(
        plans(whole, windows), options, build, lambda built: built[1].plan.bytes
    )
    for stage, each in stages.items():
        options.observe(stage, each)
    return program, plan


def _check_address_space(entry: EntryPoints, parameter_bytes: int, target: Target) -> None:
    sizes = {
        "inputs and outputs": sum(each.bytes for each in (*entry.inputs, *entry.outputs)),
        "workspace": entry.workspace_bytes + sum(pool.bytes for pool in entry.pools),
        "parameters": parameter_bytes,
    }
    bits = target.features.pointer_bits or 64
    if sum(sizes.values()) >= 1 << bits:
        parts = ", ".join(f"{size} bytes of {part}" for part, size in sizes.items())
        raise CompileError(f"the {bits}-bit target {target.name!r} cannot address {parts}")
