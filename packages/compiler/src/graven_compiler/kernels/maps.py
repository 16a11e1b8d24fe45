"""Maps, views, concatenation and padding: one expression for each element, in any number of lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import (
    FEWEST_LANES,
    SCALAR,
    open_lanes,
    widths_for,
    write_run,
    write_side_by_side,
)
from graven_compiler.kernels.lanes.tables import byte_index
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.boxes import Box, boxes, sources_and_corners
from graven_compiler.kernels.problem.epilogue import operation_count, parts_of
from graven_compiler.kernels.tasks import Tasks
from graven_compiler.kernels.transposes import (
    fill_in_squares,
    rows_before_transpose,
    square_for,
    transpose_rows,
)
from graven_compiler.options import Optimize
from graven_graph import Concat, Fusion, Pad, Shift
from graven_node import post_order

_FEWEST_UNROLLED = {1: 0, 2: 4096, 4: 20000}
"""By the elements of one pass, how many a layer needs to be worth their flash."""
_LONGEST_UNROLLED = 32
_FEWEST_GATED_PIXELS = 12
_STEPS_PER_GATHER = 3
"""How many vector operations make up for a vector that is loaded lane by lane."""
_MOST_SIDE_BY_SIDE = 4
_SHARED_RUN = 256
"""The elements of one turn, where tasks share a long run. It holds whole vectors of any width."""


def is_map(problem: Problem, _: Goal) -> bool:
    return problem.anchor.fusion is Fusion.INLINE or isinstance(problem.anchor, Concat | Pad | Shift)


class MapPlan(Plan):
    def __init__(self, widths: Sequence[int] = SCALAR) -> None:
        self._widths = widths

    def write(self, job: Job) -> None:
        if job.rows is not None and (source := rows_before_transpose(job.layer)) is not None:
            transpose_rows(job, source)
            return
        # A shift may move its elements along in their own memory, so their order matters.
        tasks = None if isinstance(job.layer.root, Shift) else job.tasks
        for box in boxes(job):
            fill_box(box, self._widths, tasks)


def _widths(problem: Problem, goal: Goal) -> tuple[int, ...]:
    layer = problem.layer
    parts = [
        part
        for source, _ in sources_and_corners(layer.root)
        if source.size
        for part in parts_of(layer, source)
    ]
    return widths_for(goal, layer, list(dict.fromkeys(parts)), or_decline=True)


def _has_lanes(problem: Problem, goal: Goal) -> bool:
    return is_map(problem, goal) and problem.anchor.size >= FEWEST_LANES and _widths(problem, goal) != SCALAR


IN_LANES = Kernel("lanes.elementwise", _has_lanes, lambda *given: MapPlan(_widths(*given)), is_large=True)
GENERIC = Kernel("generic.elementwise", is_map, lambda *_: MapPlan())


def fill_box(box: Box, widths: Sequence[int] = SCALAR, tasks: Tasks | None = None) -> None:
    """With the job's `tasks`, they share the work."""
    job, extent, tasks = box.job, box.extents[-1], tasks or Tasks(box.job.builder)
    usable = [width for width in widths if 1 < width <= extent and box.stores_neighbours]
    is_scattered = usable and "vector" in box.vector_operations(-1, usable[0])
    if is_scattered and job.goal.vectors.has_interleaves and (square := square_for(box, widths)):
        fill_in_squares(box, *square, tasks)
        return
    width = next((width for width in usable if _gains_from_lanes(box, width)), 1)
    if width == 1:
        _fill_in_scalars(box, tasks)
        return

    def element(counters: list[ir.Expr], first: ir.Expr, ahead: ir.Expr) -> ir.Expr:
        return box.assignment([*counters, first + ahead])[1]

    for counters, first, length in _runs(box.extents, tasks):
        lanes, (start, _) = open_lanes(job, width), box.assignment([*counters, first])
        run = job.output.buffer, start, length, partial(element, counters, first)
        if _waits_for_chains(box, width):
            write_side_by_side(job, usable[usable.index(width) :], *run)
        else:
            write_run(lanes, *run, lanes.unroll)


def _waits_for_chains(box: Box, width: int) -> bool:
    """Whether a run is a few vectors, as a recurrent cell is, on an out-of-order core."""
    goal = box.job.goal
    is_out_of_order = not (goal.vectors.is_in_order or goal.machine.tunes_scalar_loops)
    return is_out_of_order and width < box.extents[-1] <= _MOST_SIDE_BY_SIDE * width


def _runs(extents: Sequence[int], tasks: Tasks) -> Iterator[tuple[list[ir.Expr], ir.Expr, int]]:
    """The counters of the outer loops, with the start and the length of a run along the innermost."""
    *outer, extent = extents
    with tasks.loops(outer, inner=extent // _SHARED_RUN) as counters:
        for first, length in tasks.runs(extent, _SHARED_RUN):
            yield counters, first, length


def _gains_from_lanes(box: Box, width: int) -> bool:
    """Whether the innermost loop has enough work for what it loads lane by lane."""
    unit, ops = box.job.goal.vectors, box.vector_operations(-1, width)
    is_heavy = any(op in ir.MATH_FUNCTIONS or ir.get_operation(op).definition for op in ops)
    if is_heavy or len(ops) >= (_STEPS_PER_GATHER + 1) * ops.count("vector"):
        return True
    *outer, inner = box.any_counters()
    parts = list(post_order([box.assignment([*outer, inner])[1]], ir.operands))
    loads = [
        part for part in parts if isinstance(part, ir.Load) and inner in post_order([part.index], ir.operands)
    ]
    if unit.lanes.has_gathers and width == unit.words:
        is_even = all(ir.Linear.of((load.index, 1)).terms.get(inner, 0) > 0 for load in loads)
        return is_even or box.source.is_elementwise
    return width in unit.table_widths and any(byte_index(load) is not None for load in loads)


def _fill_in_scalars(box: Box, tasks: Tasks) -> None:
    job, builder = box.job, box.job.builder
    order = -1 if job.goal.machine.tunes_scalar_loops and _is_gated_by_channel(box) else 1
    for counters, start, length in _runs(box.extents[::order], tasks):
        step = math.gcd(length, scalar_unrolling(job))
        with builder.loop(length, "k", step=step) as first:
            for offset in range(step):
                position, element = box.assignment([*counters, start + first + offset][::order])
                builder.store(job.output.buffer, position, job.in_instructions(element))


def _is_gated_by_channel(box: Box) -> bool:
    """Whether each channel has a number of its own, as in squeeze-excite.

    With the channels as the outer loop, that number stays in a register.
    """
    if len(box.extents) != 2 or box.extents[0] < _FEWEST_GATED_PIXELS:
        return False
    pixel, channel = box.any_counters()
    _, element = box.assignment([pixel, channel])
    loads = [part for part in post_order([element], ir.operands) if isinstance(part, ir.Load)]
    indices = [set(post_order([load.index], ir.operands)) for load in loads]
    return any(channel in parts and pixel not in parts for parts in indices)


def scalar_unrolling(job: Job) -> int:
    """The most elements that one pass of a layer's innermost loop should compute. Long bodies gain little."""
    layer, goal = job.layer, job.goal
    is_long = operation_count([*layer.inner, layer.root]) > _LONGEST_UNROLLED
    if not goal.machine.tunes_scalar_loops or goal.optimize is Optimize.SIZE or is_long:
        return 1
    return max(step for step, fewest in _FEWEST_UNROLLED.items() if layer.root.size >= fewest)
