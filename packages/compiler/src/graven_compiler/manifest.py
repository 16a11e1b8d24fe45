"""What the manifest says of a program's layers and workspace, for benchmarks and reports."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

import graven_ir as ir
from graven_codegen import EntryPoints
from graven_compiler.memory.allocations import Allocation, Role
from graven_compiler.memory.packing import live_bytes
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.steps import Choose, ExternalCall, KernelCall, Repeat, Step, Stream
from graven_graph import Constant, Fusion, Layer
from graven_graph.hops import HopPlan, better_hop, layer_statuses
from graven_linker import BufferEntry, LayerEntry, LayerTasks, SizeEntry, StreamingEntry, port_entries


def describe_layers(program: Program) -> list[LayerEntry]:
    """In the order of the numbers that the layer hooks receive."""
    spans = program.lifetimes.spans
    live = live_bytes({each: span for each, span in spans.items() if each.role is Role.TEMPORARY})
    runs = dict(_runs(program.steps))
    return [
        {
            "name": call.layer.name,
            "kernel": call.kernel if isinstance(call, KernelCall) else call.external.function,
            "operation": call.function.name.partition("_")[2] if isinstance(call, KernelCall) else "external",
            "shape": list(call.layer.root.shape),
            "elements": _elements(call.layer) * runs[call],
            "computes_floats": _computes_floats(call.layer),
            "macs": call.layer.macs * runs[call],
            "parameter_bytes": sum(each.type.bytes for each in call.arguments if isinstance(each, Constant)),
            "live_bytes": program.plan.state_bytes + live[min(time, len(live) - 1)],
            **_tasks_of(call),
            "missed": [
                {"kernel": name, "reason": why}
                for name, why in (call.misses if isinstance(call, KernelCall) else ())
            ],
        }
        for call, time in program.lifetimes.calls.items()
    ]


def _tasks_of(call: KernelCall | ExternalCall) -> LayerTasks:
    return {"tasks": call.split.tasks} if isinstance(call, KernelCall) and call.split else {}


def _elements(layer: Layer) -> int:
    """Those of its result or, for a pool or a reduction, of its source."""
    combines = layer.anchor.fusion is Fusion.ANCHOR and not layer.macs
    return max(layer.root.size, layer.anchor.operands[0].size) if combines else layer.root.size


def _computes_floats(layer: Layer) -> bool:
    values = [layer.anchor] if layer.macs else [*layer.inner, layer.root]
    return any(not ir.is_integral(value.dtype) for value in values)


def _runs(steps: Iterable[Step], times: int = 1) -> Iterator[tuple[KernelCall | ExternalCall, int]]:
    """Each call, with how often the loops around it compute its whole layer."""
    for step in steps:
        match step:
            case KernelCall() | ExternalCall():
                yield step, times
            case Stream():
                yield from _runs(step.calls, times)
            case Choose():
                yield from _runs([*step.then, *step.otherwise], times)
            case Repeat():
                yield from _runs(step.body, times * step.counted_trips)


def describe_buffers(program: Program) -> list[BufferEntry]:
    """Each piece of the workspace and the pools, with the first and last layer during which it is live."""
    times = list(program.lifetimes.calls.values())
    last_layer = max(len(times) - 1, 0)
    buffers: list[BufferEntry] = []
    for allocation, offset in (placed for pool in program.plan.pools for placed in pool.offsets.items()):
        first, last = 0, last_layer
        if allocation.role is Role.TEMPORARY:
            span = program.lifetimes.spans[allocation]
            first = min(bisect_left(times, span.first), last_layer)
            last = max(bisect_right(times, span.last) - 1, first)
        buffers.append(
            {
                "name": allocation.name,
                "kind": _kind_of(allocation),
                "scope": allocation.device.memory_scope,
                "offset": offset,
                "bytes": allocation.bytes,
                "first_layer": first,
                "last_layer": last,
            }
        )
    return buffers


def _kind_of(allocation: Allocation) -> str:
    if allocation.role is Role.STATE:
        return "state"
    return "ring" if allocation.held_rows else "tensor"


def describe_sizes(entry: EntryPoints, programs: Sequence[Program]) -> list[SizeEntry]:
    return [
        {
            "name": size.name,
            "dims": dict(size.dims),
            "entry": entry.run_name(size),
            "inputs": port_entries(entry.at(size).named_inputs),
            "outputs": port_entries(entry.at(size).named_outputs),
            "first_layer": size.first_layer,
            "layers": describe_layers(program),
            "buffers": describe_buffers(program),
        }
        for size, program in zip(entry.sizes, programs, strict=True)
    ]


def describe_hops(plan: HopPlan, input_names: Sequence[str]) -> StreamingEntry:
    shifts = plan.network.windows.shifts
    return {
        "inputs": [
            {
                "name": input_names[position],
                "position": position,
                "axis": shifts[window].axis,
                "hop": shifts[window].hop,
                "window": window.shape[shifts[window].axis],
                "kept_bytes": plan.histories[window].state_bytes if window in plan.histories else 0,
                "better_hop": better_hop(plan, window),
            }
            for position, window in enumerate(plan.network.whole.inputs)
            if window in shifts
        ],
        "layers": [
            {
                "name": each.name,
                "incremental": each.is_incremental,
                "computed": each.computed,
                "positions": each.positions,
                "kept_bytes": each.kept_bytes,
                "reason": each.reason,
            }
            for each in layer_statuses(plan)
        ],
    }
