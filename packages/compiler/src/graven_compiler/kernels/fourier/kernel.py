"""Plans a Fourier layer: for each row, steps that go back and forth between two buffers."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.fourier.butterflies import FloatButterflies
from graven_compiler.kernels.fourier.signals import Norms, Pairs, Planes, Signal
from graven_compiler.kernels.fourier.steps import Steps
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import (
    FEWEST_LANES,
    SCALAR,
    Element,
    open_lanes,
    widest_within,
    widths_for,
    write_run,
)
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import parts_of
from graven_compiler.options import Optimize
from graven_graph import Butterflies, FixedPointFourier, Fourier, Spectrum, Splice, storage_of, unflatten
from graven_node import post_order

_Step: TypeAlias = Callable[[Signal, Signal], None]

_REGISTERS_FOR_RADIX_8 = 16
_SCALARS_IN_A_PASS = 4
"""Of the loops that copy a row in, and that finish it."""


class FourierPlan(Plan):
    def __init__(self, problem: Problem, _: Goal, widths: Sequence[int] = SCALAR) -> None:
        layer = problem.layer
        self._anchor = anchor = layer.anchor_as(Fourier)
        self._widths = widths
        self._word = ir.INT32 if anchor.dtype.is_integer and widths != SCALAR else anchor.dtype
        self._results = math.prod(anchor.shape[-2:])
        words = max(math.prod(anchor.padded_shape), self._results)
        self._has_epilogue = layer.root is not anchor or self._word != anchor.dtype
        self._works_in_output = not self._has_epilogue and self._results == words
        names = ["even"] if self._works_in_output else ["even", "odd"]
        self.scratch = [Scratch(name, self._word, words, widths[0] * self._word.bytes) for name in names]

    def write(self, job: Job) -> None:
        anchor, steps = self._anchor, self._steps(job)
        with job.shared_loops(anchor.shape[:-2]) as row:
            buffers = [job.reserve(each) for each in self.scratch]
            result = buffers[-1]
            if not self._has_epilogue:
                result = job.builder.pointer("result", job.output.buffer, job.output.offset([*row, 0, 0]))
            if self._works_in_output:
                buffers.append(result)
            # The last step writes the second buffer, or the output in its place.
            source = self._loaded(job, row, buffers[(len(steps) + 1) % 2])
            for later, step in zip(reversed(range(len(steps))), steps, strict=True):
                if later:
                    target: Signal = Planes(job, buffers[(later + 1) % 2], anchor.points)
                else:
                    target = (
                        Norms(job, result, anchor.squared)
                        if isinstance(anchor, Spectrum)
                        else Pairs(job, result)
                    )
                step(source, target)
                source = target
            if self._has_epilogue:
                self._finish(job, row, result)

    def _steps(self, job: Job) -> list[_Step]:
        butterflies = self._butterflies(job)
        steps, done = Steps(job, butterflies, self._widths, self._word), 1
        passes: list[_Step] = []
        for radix in butterflies.radices:
            passes.append(partial(steps.join, radix, done))
            done *= radix
        if not self._anchor.is_real:
            return passes
        return [steps.mirror, *passes] if self._anchor.inverse else [*passes, steps.mirror]

    def _butterflies(self, job: Job) -> Butterflies:
        anchor, goal, let = self._anchor, job.goal, partial(job.builder.let, "part")
        if isinstance(anchor, FixedPointFourier):
            return anchor.butterflies(let)
        if self._widths == SCALAR:
            has_registers = anchor.dtype == ir.FLOAT32 and (
                goal.machine.scalars is None or goal.scalars.has_floats
            )
        else:
            has_registers = goal.vectors.registers >= _REGISTERS_FOR_RADIX_8
        has_radix_8 = has_registers and goal.optimize is not Optimize.SIZE
        return FloatButterflies(anchor.dtype, anchor.points, anchor.inverse, let, has_radix_8)

    def _loaded(self, job: Job, row: Sequence[ir.Expr], buffer: ir.Buffer) -> Signal:
        """One row of the source with its padding: where it lies or, if it must be computed, in the buffer."""
        anchor, source = self._anchor, self._anchor.source
        if storage_of(source) in job.layer.reads and (source.shape[-2:], source.dtype) == (
            anchor.padded_shape,
            self._word,
        ):
            stored = job.tensor(source)
            return Pairs(job, job.builder.pointer("signal", stored.buffer, stored.offset([*row, 0, 0])))
        given, parts = math.prod(source.shape[-2:]), parts_of(job.layer, source)
        widths = [width for width in widths_for(job.goal, job.layer, parts) if width in self._widths]

        def fill(own_row: Sequence[ir.Expr], own_widths: Sequence[int]) -> None:
            _write(job, own_widths, buffer, ir.as_index(0), given, partial(self._sample, job, own_row))

        if any(isinstance(part, Splice) for part in parts) and anchor.rank == 4:
            first, last = self._rows_without_seams(job)
            with job.builder.when((row[1] >= first) & (row[1] <= last)):
                inner = ir.Var(ir.INT32, "inner_row", (first, last))
                job.builder.emit(ir.Let(inner, row[1]))
                fill([row[0], inner], widths)
            with job.builder.otherwise(), job.builder.loop(given, "at") as at:
                job.builder.store(buffer, at, self._sample(job, row, at))
        else:
            fill(row, widths)
        if missing := math.prod(anchor.padded_shape) - given:
            _write(job, self._widths, buffer, ir.as_index(given), missing, lambda _: ir.const(0, self._word))
        lacks_imaginary_parts = source.shape[-1] < anchor.padded_shape[1]
        return Planes(job, buffer, anchor.padded_shape[0]) if lacks_imaginary_parts else Pairs(job, buffer)

    def _sample(self, job: Job, row: Sequence[ir.Expr], at: ir.Expr) -> ir.Expr:
        source = self._anchor.source
        return job.element(source, [*row, *unflatten(at, source.shape[-2:])]).cast(self._word)

    def _rows_without_seams(self, job: Job) -> tuple[int, int]:
        """The first and last of the frames around the middle one that read only one part of a splice.

        The bounds of such a frame's number prove which part that is, so its samples need no selection.
        """
        batch, rows, *others = self._anchor.source.shape
        at = ir.Var(ir.INT32, "at", (0, math.prod(others) - 1))

        def selections(first: int, last: int) -> int:
            row = [ir.Var(ir.INT32, "batch", (0, batch - 1)), ir.Var(ir.INT32, "row", (first, last))]
            parts = post_order([self._sample(job, row, at)], ir.operands)
            return sum(isinstance(part, ir.Call) and part.op == "select" for part in parts)

        middle = rows // 2
        fewest = selections(middle, middle)
        first = bisect_left(range(middle), True, key=lambda row: selections(row, middle) == fewest)
        return first, bisect_left(
            range(rows), True, middle, key=lambda row: selections(middle, row) > fewest
        ) - 1

    def _finish(self, job: Job, row: Sequence[ir.Expr], results: ir.Buffer) -> None:
        def element(at: ir.Expr) -> ir.Expr:
            return job.result(
                results[at].cast(self._anchor.dtype), [*row, *unflatten(at, self._anchor.shape[-2:])]
            )

        widths = [width for width in EpilogueWriter(job).widths if width in self._widths]
        _write(job, widths, job.output.buffer, job.output.offset([*row, 0, 0]), self._results, element)


def _write(
    job: Job, widths: Sequence[int], buffer: ir.Buffer, start: ir.Expr, count: int, element: Element
) -> None:
    lanes = open_lanes(job, widest_within(widths, count))
    is_unrolled = (
        lanes.width == 1 and job.goal.machine.tunes_scalar_loops and job.goal.optimize is not Optimize.SIZE
    )
    write_run(lanes, buffer, start, count, element, _SCALARS_IN_A_PASS if is_unrolled else 1)


def _is_transform(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, Fourier)


def _fills_lanes(problem: Problem, _: Goal) -> bool:
    return isinstance(problem.anchor, Fourier) and problem.anchor.points >= FEWEST_LANES**2


def _plan_in_lanes(problem: Problem, goal: Goal) -> Plan:
    anchor = problem.anchor
    decline_unless(anchor.dtype != ir.INT32, "its products take 64 bits")
    widths = widths_for(goal, problem.layer, [anchor], anchor, or_decline=True)
    decline_unless(widths != SCALAR, f"there are no vectors of {anchor.dtype}")
    return FourierPlan(problem, goal, [width for width in widths if width <= goal.vectors.words])


IN_LANES = Kernel("lanes.fourier", _fills_lanes, _plan_in_lanes, is_large=True)
GENERIC = Kernel("generic.fourier", _is_transform, FourierPlan)
