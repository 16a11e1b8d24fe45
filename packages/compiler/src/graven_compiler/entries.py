"""A library's entry points: their signatures from the model's ports, and their bodies from its programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import graven_ir as ir
from graven_codegen import Argument, EntryPoints, Pool, ResetBuilder, RunBuilder, Size, forwarding
from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.options import CompileError, CompileOptions
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.run_function import Addresses, write_reset, write_run
from graven_graph import AtMost, Constant, Graph, Outline, Port, Value


class ModelSize(NamedTuple):
    """A model with some of its symbolic dimensions at these extents."""

    dims: Mapping[str, int]
    graph: Graph
    outline: Outline | None = None

    def __str__(self) -> str:
        return " ".join(f"--dim {name}={extent}" for name, extent in self.dims.items())


class Signature(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]


def signature_of(graph: Graph, outline: Outline | None) -> Signature:
    return Signature(
        _arguments(graph.inputs, outline.inputs if outline else None, "input"),
        _arguments(graph.outputs, outline.outputs if outline else None, "output"),
    )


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


def check_sizes(sizes: Sequence[ModelSize]) -> None:
    """Their entry points must take the same arguments, in shapes of the inputs that tell them apart."""
    by_shapes: dict[object, ModelSize] = {}
    kinds = []
    for size in sizes:
        inputs, outputs = signature_of(size.graph, size.outline)
        twin = by_shapes.setdefault(tuple(each.shape for each in inputs), size)
        if twin is not size:
            raise CompileError(f"{twin} and {size} give the inputs the same shapes; leave one of them out")
        kinds.append([replace(each, shape=()) for each in (*inputs, *outputs)])
        if kinds[-1] != kinds[0]:
            raise CompileError(
                f"with {sizes[0]} and {size}, the inputs or outputs differ in more than their shapes; "
                "compile a library for each"
            )


def entry_points(
    name: str,
    signature: Signature,
    programs: Sequence[Program],
    options: CompileOptions,
    sizes: Sequence[ModelSize] = (),
) -> EntryPoints:
    """There is a program for each size, or just one. The last has the first numbers for the hooks."""
    *pools, workspace = (
        Pool(alike[0].region.scope, max(each.bytes for each in alike), max(each.alignment for each in alike))
        for alike in zip(*(program.plan.pools for program in programs), strict=True)
    )
    layers, first_layers = list[str](), list[int]()
    for program in reversed(programs):
        first_layers.insert(0, len(layers))
        layers += [call.layer.name for call in program.lifetimes.calls]
    return EntryPoints(
        name=name,
        inputs=signature.inputs,
        outputs=signature.outputs,
        workspace_bytes=workspace.bytes,
        workspace_alignment=workspace.alignment,
        state_bytes=programs[-1].plan.state_bytes,
        pools=tuple(pools),
        takes_blob=programs[-1].linked.in_blob,
        limits_rows=any(
            isinstance(call.layer.anchor, AtMost) for each in programs for call in each.kernel_calls
        ),
        layers=tuple(layers),
        threads=options.threads,
        sizes=tuple(
            Size(own_name, size.dims, *signature_of(size.graph, size.outline), first_layer)
            for size, own_name, first_layer in zip(sizes, _size_names(sizes), first_layers, strict=False)
        ),
    )


def _size_names(sizes: Sequence[ModelSize]) -> list[str]:
    """The extents of the first dimension or, if those repeat, of all."""
    extents = [list(map(str, size.dims.values())) for size in sizes]
    firsts = [own[0] for own in extents]
    return firsts if len(set(firsts)) == len(firsts) else ["_".join(own) for own in extents]


def entry_functions(entry: EntryPoints, programs: Sequence[Program]) -> list[ir.Function]:
    """The first is the last program's `run`."""
    main, reset = programs[-1], ResetBuilder(entry)
    runs = _runs(entry, main, entry.sizes[-1] if entry.sizes else None)
    functions = [
        *runs,
        write_reset(reset, main.states, _addresses(main, reset.workspace, {}, reset.blob, {})),
    ]
    for program, size in zip(programs[:-1], entry.sizes, strict=False):
        functions += _runs(entry, program, size)
    if entry.sizes:
        functions += [forwarding(entry.run_name(parallel=run is not runs[0]), run) for run in runs]
    return functions


def _runs(entry: EntryPoints, program: Program, size: Size | None) -> list[ir.Function]:
    """The serial one, and any parallel one."""
    numbers = {call: at for at, call in enumerate(program.lifetimes.calls, size.first_layer if size else 0)}

    def written(run: RunBuilder) -> ir.Function:
        arguments = dict(zip([*program.inputs, *program.outputs], [*run.inputs, *run.outputs], strict=True))
        addresses = _addresses(program, run.workspace, run.pools, run.blob, arguments)
        return write_run(run, program.steps, numbers, addresses)

    serial = written(RunBuilder(entry, size=size))
    return [serial, written(RunBuilder(entry, serial, size))] if entry.threads else [serial]


def _addresses(
    program: Program,
    workspace: ir.Buffer,
    extra_pools: Mapping[str, ir.Buffer],
    blob: ir.Buffer | None,
    arguments: Mapping[Allocation, ir.Buffer],
) -> Addresses:
    plan = program.plan
    offsets = {allocation: offset for pool in plan.pools for allocation, offset in pool.offsets.items()}
    pools = {plan.workspace.region.scope: workspace, **extra_pools}

    def address(memory: Memory) -> ir.Expr:
        if isinstance(memory, Constant):
            return program.linked.address(program.parameters[memory], blob)
        if memory in arguments:
            return arguments[memory].address()
        return pools[str(memory.device.memory_scope)].address(offsets[memory])

    return address
