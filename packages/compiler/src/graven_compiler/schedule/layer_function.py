"""The function of one layer: its name and, in a stream, what surrounds the kernel's own loops."""

from __future__ import annotations

import re
from collections.abc import Mapping

import graven_ir as ir
from graven_compiler.kernels.job import Job, Rows
from graven_compiler.kernels.lanes import open_lanes, widest_within, widths_for, write_run
from graven_compiler.kernels.plan import Plan
from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.schedule.streaming import Timing
from graven_graph import Conv, Layer, MatMul, Value, Window

_POOLS = {"add": "average_pool", "max": "max_pool", "min": "min_pool", "mul": "product_pool"}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def function_builder(prefix: str, layer: Layer, operator: str | None) -> ir.Builder:
    """Names the function for what it does. The model's own name, often a long path, goes in the comment."""
    shapes = " ".join(str(read.type) for read in layer.reads) or "constants"
    comment = f"{layer.name or type(layer.anchor).__name__}: {shapes} -> {layer.root.type}"
    return ir.Builder(f"{prefix}_{_kind_of(layer, operator)}", linkage=ir.Linkage.PRIVATE, comment=comment)


def _kind_of(layer: Layer, operator: str | None) -> str:
    """Windows and products have the same name in every format. Other layers take their operator's."""
    match layer.anchor:
        case Conv() as conv if conv.groups > 1 and conv.weights.shape[3] == 1:
            return "depthwise_conv"
        case Conv() as conv:
            return "dense" if conv.is_pointwise and 1 in conv.shape[1:3] else "conv"
        case Window(op=op):
            return _POOLS[op]
        case MatMul():
            return "matmul"
    return _WORD_START.sub("_", operator or type(layer.anchor).__name__).lower()


def write_layer(job: Job, plan: Plan, timing: Timing | None, places: Mapping[Value, Memory]) -> None:
    """In a stream, the function's first parameter is the number of the call.

    A kernel always knows how many rows it computes, so a shorter last call gets loops of its own.
    """
    if timing is None:
        plan.write(job)
        return
    builder, length, calls = job.builder, timing.rows_per_call, timing.beats[job.layer].calls
    call = ir.Var(ir.INT32, "row" if length == 1 else "call", (0, calls - 1))
    builder.params.insert(0, call)
    if kept_rows := slid_rows(timing, places[job.layer.root]):
        _slide(job, call, length, kept_rows)

    def write(number: ir.Expr, rows: int) -> None:
        job.rows = Rows(number * length, rows)
        job.first_held_rows = _first_held_rows(job.layer, number, timing, places) if length > 1 else {}
        plan.write(job)

    whole_calls, rest = divmod(timing.rows[job.layer], length)
    if not rest:
        write(call, length)
        return
    if whole_calls:
        with builder.when(call < whole_calls):
            whole_call = ir.Var(ir.INT32, "whole_call", (0, whole_calls - 1))
            builder.emit(ir.Let(whole_call, call))
            write(whole_call, length)
    with builder.when(call.eq(whole_calls)):
        write(ir.as_index(whole_calls), rest)


def _first_held_rows(
    layer: Layer, call: ir.Expr, timing: Timing, places: Mapping[Value, Memory]
) -> dict[Memory, ir.Expr]:
    """A sliding buffer ends with the rows of its producer's latest call."""
    found: dict[Memory, ir.Expr] = {}
    for producer in timing.beats:
        place = places[producer.root]
        if (
            isinstance(place, Allocation)
            and place.held_rows
            and (producer is layer or producer.root in layer.reads)
        ):
            stride, lead = timing.latest_call(producer, layer)
            due = call * stride + lead
            latest = due - ir.maximum(due - (timing.beats[producer].calls - 1), 0)
            found[place] = (latest + 1) * timing.rows_per_call - place.held_rows
    return found


def slid_rows(timing: Timing | None, output: Memory) -> int:
    """The earlier rows that each call first moves along in its output's buffer."""
    if (
        timing is None
        or timing.rows_per_call == 1
        or not isinstance(output, Allocation)
        or not output.held_rows
    ):
        return 0
    return output.held_rows - timing.rows_per_call


def _slide(job: Job, call: ir.Expr, rows: int, kept_rows: int) -> None:
    """Moves the rows that readers still need to the front of the output's buffer, to make room after them."""
    root, output = job.layer.root, job.output
    count = kept_rows * output.row_size
    lanes = open_lanes(job, widest_within(widths_for(job.goal, job.layer, [root], root), count))
    with job.builder.when(call > 0):
        write_run(
            lanes,
            output.buffer,
            ir.as_index(0),
            count,
            lambda at: output.buffer[rows * output.row_size + at],
            4,
        )
