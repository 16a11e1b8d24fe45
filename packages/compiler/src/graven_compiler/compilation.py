"""The whole way from a graph to a C library."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import graven_ir as ir
from graven_codegen import Argument, EntryPoints, Pool, ResetBuilder, RunBuilder
from graven_compiler.kernels.machine import Goal
from graven_compiler.manifest import describe_buffers, describe_hops, describe_layers
from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.options import CompileError, CompileOptions, FlashBudgetError
from graven_compiler.schedule.hops import choose_plan
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.run_function import Addresses, write_reset, write_run
from graven_compiler.schedule.search import choose_program
from graven_datatype import lower_datatypes
from graven_graph import AtMost, Constant, Graph, Outline, Port, Value
from graven_graph.hops import HopPlan, Windows, incremental_graph, plans
from graven_graph.passes import (
    PIPELINE,
    Pass,
    decode_weights_once,
    run_step_by_step,
    skip_dead_positions,
    splice_padded_signals,
    tie_weights,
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
    inputs = _arguments(graph.inputs, outline.inputs if outline else None, "input")
    outputs = _arguments(graph.outputs, outline.outputs if outline else None, "output")

    options.observe("import", graph)
    program, hops = _schedule(graph, name, target, options, outline.operators if outline else {})
    plan, linked = program.plan, program.linked
    entry = EntryPoints(
        name=name,
        inputs=inputs,
        outputs=outputs,
        workspace_bytes=plan.workspace.bytes,
        workspace_alignment=plan.workspace.alignment,
        state_bytes=plan.state_bytes,
        pools=tuple(Pool(pool.region.scope, pool.bytes, pool.alignment) for pool in plan.extra_pools),
        takes_blob=linked.in_blob,
        limits_rows=any(isinstance(call.layer.anchor, AtMost) for call in program.kernel_calls),
        layers=tuple(call.layer.name for call in program.lifetimes.calls),
        threads=options.threads,
    )
    _check_address_space(entry, linked.parameter_bytes, target)
    functions = _entry_functions(entry, program)
    options.observe("plan_memory", functions[0])
    functions = lower_datatypes(functions, target)
    options.observe("lower_datatypes", functions[0])
    # The allowance for code counts the body of each loop once.
    keep_loops = options.flash_budget is not None or Goal(target, options.optimize).machine.keeps_loops
    library = assemble(entry, functions, linked, keep_loops=keep_loops)
    library = library.with_manifest(layers=describe_layers(program), buffers=describe_buffers(program))
    if options.threads:
        library = library.with_manifest(threads=options.threads)
    names = [argument.name for argument in inputs]
    return library.with_manifest(streaming=describe_hops(hops, names)) if hops else library


def flash_excess(graph: Graph, target: Target, options: CompileOptions) -> float:
    """By how many bytes the smallest library passes the flash budget. Infinite if none fits the RAM."""
    try:
        _schedule(graph, "model", target, replace(options, observe=lambda *_: None), {})
    except FlashBudgetError as error:
        return error.least_bytes - (options.flash_budget or 0)
    except CompileError:
        return math.inf
    return 0


def _first_passes(graph: Graph, options: CompileOptions) -> Passes:
    first = () if options.spends_ram_on_speed else (run_step_by_step,)
    return {each.__name__: each for each in (*first, *PIPELINE)} | options.datatypes.passes(graph)


def _last_passes(target: Target, options: CompileOptions) -> Passes:
    passes: Passes = {}
    room = Goal(target, options.optimize).machine.decoded_weight_bytes
    if options.spends_ram_on_speed and room:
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
    first, last = _first_passes(graph, options), _last_passes(target, options)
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


def _arguments(values: Sequence[Value], ports: Sequence[Port] | None, kind: str) -> tuple[Argument, ...]:
    ports = ports or [
        Port(value.name or f"{kind}{index}", value.shape, value.dtype) for index, value in enumerate(values)
    ]
    return tuple(_argument(value, port) for value, port in zip(values, ports, strict=True))


def _argument(value: Value, port: Port) -> Argument:
    plain = Argument(
        port.name,
        value.shape,
        value.dtype,
        seen_range=port.seen_range,
        class_names=port.class_names,
        counted_axis=port.counted_axis,
    )
    known = port.quantization
    if known is None:
        return plain
    scales, zero_points = tuple(known.scales.ravel().tolist()), tuple(known.zero_points.ravel().tolist())
    return replace(
        plain, scales=scales, zero_points=zero_points, axis=known.axis if len(scales) > 1 else None
    )


def _entry_functions(entry: EntryPoints, program: Program) -> list[ir.Function]:
    plan = program.plan
    offsets = {allocation: offset for pool in plan.pools for allocation, offset in pool.offsets.items()}

    def addresses(
        workspace: ir.Buffer,
        extra_pools: Mapping[str, ir.Buffer],
        blob: ir.Buffer | None,
        arguments: Mapping[Allocation, ir.Buffer],
    ) -> Addresses:
        pools = {plan.workspace.region.scope: workspace, **extra_pools}

        def address(memory: Memory) -> ir.Expr:
            if isinstance(memory, Constant):
                return program.linked.address(program.parameters[memory], blob)
            if memory in arguments:
                return arguments[memory].address()
            return pools[str(memory.device.memory_scope)].address(offsets[memory])

        return address

    def written(run: RunBuilder) -> ir.Function:
        arguments = dict(zip([*program.inputs, *program.outputs], [*run.inputs, *run.outputs], strict=True))
        numbers = {call: number for number, call in enumerate(program.lifetimes.calls)}
        return write_run(
            run, program.steps, numbers, addresses(run.workspace, run.pools, run.blob, arguments)
        )

    serial, reset = written(RunBuilder(entry)), ResetBuilder(entry)
    functions = [serial, write_reset(reset, program.states, addresses(reset.workspace, {}, None, {}))]
    return [*functions, written(RunBuilder(entry, serial))] if entry.threads else functions
