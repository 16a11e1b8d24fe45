"""Sums, products and extremes along axes, in any number of lanes: global pooling, means, softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import graven_ir as ir
from graven_compiler.kernels.combining import Totals, channel_blocks, combine, identity
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import (
    FEWEST_LANES,
    SCALAR,
    Lanes,
    combine_lanes,
    open_lanes,
    widest_within,
    widths_for,
    write_run,
)
from graven_compiler.kernels.long_sums import block_length, carry
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_compiler.options import Optimize
from graven_graph import Map, Reduce, flatten, unflatten

_BIAS_AND_REQUANTIZATION = 6
"""The operations of an epilogue that dot products, which are often short, finish from their registers."""


class ReductionPlan(Plan):
    """If a stream reduces the rows, the totals are kept from call to call, and the last writes the output."""

    def __init__(self, problem: Problem, _: Goal, widths: Sequence[int] = SCALAR) -> None:
        self._anchor = anchor = problem.layer.anchor_as(Reduce)
        self._widths, self._terms = widths, math.prod(anchor.source.shape[axis] for axis in anchor.axes)
        self._spans_calls = problem.rows_per_call is not None and 1 in anchor.axes
        self._is_long = anchor.op == "add" and block_length(anchor.dtype, self._terms) is not None
        self._is_dot_product = isinstance(anchor.source, Map) and anchor.source.op == "mul"
        if self._spans_calls:
            names = ("totals", "carried") if self._is_long else ("totals",)
            self.scratch = [Scratch(name, anchor.dtype, anchor.size, kept=True) for name in names]

    def write(self, job: Job) -> None:
        anchor, builder = self._anchor, job.builder
        epilogue = EpilogueWriter(job, in_lanes=self._widths != SCALAR)
        if self._is_dot_product and job.goal.optimize is Optimize.SPEED:
            epilogue = EpilogueWriter(
                job, in_lanes=self._widths != SCALAR, longest_repeated=_BIAS_AND_REQUANTIZATION
            )
        if not self._spans_calls:
            with job.shared_loops(anchor.shape[:-1]) as kept:
                self._reduce(job, kept, None, epilogue.from_block)
            return
        assert job.rows is not None
        buffers = [job.reserve(each) for each in self.scratch]
        with builder.when(job.rows.first.eq(0)):
            lanes = open_lanes(job, widest_within(self._widths, anchor.size))
            for buffer in buffers:
                write_run(
                    lanes, buffer, ir.as_index(0), anchor.size, lambda _: identity(anchor.op, anchor.dtype)
                )
        with builder.loops(anchor.shape[:-1]) as kept:
            self._reduce(job, kept, buffers[0], partial(self._keep, buffers))
        with builder.when(job.rows.first.eq(anchor.source.shape[1] - job.rows.length)):
            if self._is_long:
                with builder.loop(anchor.size) as at:
                    builder.store(buffers[0], at, buffers[0][at] + buffers[1][at])
            with builder.loops(anchor.shape[:-1]) as kept:
                index = [*kept, ir.as_index(0)]
                epilogue.from_memory(buffers[0], flatten(index, anchor.shape), index, anchor.shape[-1])

    def _keep(
        self, buffers: Sequence[ir.Buffer], lanes: Lanes, index: Sequence[ir.Expr], totals: Sequence[ir.Expr]
    ) -> None:
        for number, total in enumerate(totals):
            position = flatten(index, self._anchor.shape) + number * lanes.width
            if self._is_long:
                total = carry(lanes.builder, buffers[1], position, lanes.builder.let("total", total))
            lanes.store(buffers[0], position, total)

    def _reduce(
        self,
        job: Job,
        kept: list[ir.Expr],
        earlier: ir.Buffer | None,
        deliver: Callable[[Lanes, Sequence[ir.Expr], Sequence[ir.Expr]], None],
    ) -> None:
        """Computes the results along the last axis, on top of the `earlier` calls' totals if given."""
        anchor, corner = self._anchor, [*kept, ir.as_index(0)]
        if anchor.rank - 1 in anchor.axes:
            total = self._along_lanes(job, kept)
            if earlier is not None:
                total = combine(anchor.op, earlier[flatten(corner, anchor.shape)], total)
            deliver(open_lanes(job, 1), corner, [total])
            return
        loads = self._terms * (2 if self._is_dot_product else 1)
        for first, lanes, count in channel_blocks(job, anchor.shape[-1], self._widths, loads):
            index = [*kept, first]
            start = (
                None
                if earlier is None
                else job.builder.pointer("earlier", earlier, flatten(index, anchor.shape))
            )
            totals = Totals(
                lanes, count, anchor.op, self._terms_in_call(job), None if start is None else start.load
            )
            *outer, inner = self._reduced_extents(job) or [1]
            with job.builder.loops(outer, "k") as counters, totals.sums.loop(inner, "k") as counter:
                totals.include(
                    partial(self._term, job, self._source_line(job, kept, [*counters, counter]), first)
                )
            totals.sums.finish()
            deliver(lanes, index, totals.vectors)

    def _along_lanes(self, job: Job, kept: list[ir.Expr]) -> ir.Expr:
        """Reduces the last axis too: each lane takes in its share, and then the lanes are combined."""
        anchor, depth = self._anchor, self._anchor.source.shape[-1]
        width = (
            widest_within(self._widths, min(depth, job.goal.vectors.words)) if self._widths != SCALAR else 1
        )
        is_single = width == 1 or job.goal.optimize is Optimize.SIZE
        count = 1 if is_single else min(job.goal.vectors.totals, depth // width)
        lanes, whole = open_lanes(job, width), depth - depth % (count * width)
        totals = Totals(lanes, count, anchor.op, self._terms_in_call(job))
        with self._source_lines(job, kept) as line:
            with totals.sums.loop(whole, "at", step=count * width) as at:
                totals.include(partial(self._term, job, line, at))
            for number, start in enumerate(range(whole, depth, width)):
                totals.include(
                    partial(self._last_term, job, line, whole, start + width), range(number, number + 1)
                )
        totals.sums.finish()
        merge = partial(combine, anchor.op)
        merged = reduce(merge, (lanes.element_of(total, anchor.dtype) for total in totals.vectors))
        if anchor.dtype.is_integer and anchor.dtype.bits < 32:
            # Half a vector of bytes fills no register, so a compiler would take it apart.
            merged = merged.cast(ir.INT32)
        return combine_lanes(merge, job.builder.let("merged", lanes.vector(merged))).cast(anchor.dtype)

    def _term(self, job: Job, line: Sequence[ir.Expr], first: ir.Expr | int, ahead: ir.Expr) -> ir.Expr:
        return job.element(self._anchor.source, [*line, first + ahead])

    def _last_term(self, job: Job, line: Sequence[ir.Expr], first: int, stop: int, ahead: ir.Expr) -> ir.Expr:
        """A vector that would end at `stop`, past the axis, moves back. Its repeated lanes take no part."""
        anchor = self._anchor
        excess = max(stop - anchor.source.shape[-1], 0)
        term = self._term(job, line, first - excess, ahead)
        if anchor.op in ("min", "max"):
            return term
        return ir.select(ahead >= ahead.limits[0] + excess, term, identity(anchor.op, anchor.dtype))

    def _terms_in_call(self, job: Job) -> int:
        """For the blocks of a sum. Each call of a long one counts as long, unless it is only one block."""
        shape = job.call_shape(self._anchor.source.shape)
        own = math.prod(shape[axis] for axis in self._anchor.axes)
        length = block_length(self._anchor.dtype, self._terms)
        return self._terms if length is not None and own > length else own

    def _reduced_groups(self, job: Job) -> list[list[int]]:
        """The reduced axes before the last. Neighbours in a stored source share a loop."""
        anchor, groups = self._anchor, list[list[int]]()
        parts = parts_of(job.layer, anchor.source)
        can_join = job.rows is None and all(
            part.size == 1
            or (part.shape == anchor.source.shape and (part.is_elementwise or part in job.layer.reads))
            for part in parts
        )
        for axis in sorted(set(anchor.axes) - {anchor.rank - 1}):
            if can_join and groups and groups[-1][-1] == axis - 1:
                groups[-1].append(axis)
            else:
                groups.append([axis])
        return groups

    def _reduced_extents(self, job: Job) -> list[int]:
        shape = job.call_shape(self._anchor.source.shape)
        return [math.prod(shape[axis] for axis in group) for group in self._reduced_groups(job)]

    def _source_line(self, job: Job, kept: Sequence[ir.Expr], counters: Sequence[ir.Expr]) -> list[ir.Expr]:
        """The index into the source, without its last axis."""
        shape, line = job.call_shape(self._anchor.source.shape), list(kept)
        for group, counter in zip(self._reduced_groups(job), counters, strict=False):
            for axis, at in zip(group, unflatten(counter, tuple(shape[axis] for axis in group)), strict=True):
                line[axis] = job.first_row + at if axis == 1 else at
        return line

    @contextmanager
    def _source_lines(self, job: Job, kept: Sequence[ir.Expr]) -> Iterator[list[ir.Expr]]:
        with job.builder.loops(self._reduced_extents(job), "k") as counters:
            yield self._source_line(job, kept, counters)


def _is_reduction(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, Reduce)


def _widths(problem: Problem, goal: Goal) -> tuple[int, ...]:
    layer, anchor = problem.layer, problem.layer.anchor_as(Reduce)
    widths = widths_for(goal, layer, [*parts_of(layer, anchor.source), anchor], or_decline=True)
    # Lanes are combined with each other only as words.
    is_along_lanes = anchor.rank - 1 in anchor.axes
    return tuple(width for width in widths if not is_along_lanes or width <= goal.vectors.words)


def _has_lanes(problem: Problem, goal: Goal) -> bool:
    anchor = problem.anchor
    if not isinstance(anchor, Reduce) or problem.is_empty or anchor.dtype.is_bool:
        return False
    return anchor.source.shape[-1] >= FEWEST_LANES and _widths(problem, goal) != SCALAR


IN_LANES = Kernel(
    "lanes.reduction",
    _has_lanes,
    lambda problem, goal: ReductionPlan(problem, goal, _widths(problem, goal)),
    is_large=True,
)
GENERIC = Kernel("generic.reduction", _is_reduction, ReductionPlan)
