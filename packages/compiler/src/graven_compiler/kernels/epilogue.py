"""Runs a layer's epilogue on the totals that a kernel has computed, in lanes or in scalars, and stores it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import (
    SCALAR,
    Element,
    Lanes,
    open_lanes,
    widest_within,
    widths_for,
    write_run,
)
from graven_compiler.kernels.problem.epilogue import operation_count, parts_of
from graven_graph import Value
from graven_node import post_order

_LONGEST_REPEATED = 4
"""An epilogue of more operations is written once, in a loop, and not again for each total."""


class EpilogueWriter:
    """An `index` is that of the first of some neighbouring channels.

    `held` is the value whose elements the kernel has: the anchor, or a step of the epilogue.
    """

    def __init__(
        self,
        job: Job,
        held: Value | None = None,
        *,
        in_lanes: bool = True,
        longest_repeated: int = _LONGEST_REPEATED,
    ) -> None:
        self._job, self._builder, self._held = job, job.builder, job.layer.anchor if held is None else held
        parts = parts_of(job.layer, job.layer.root, self._held)
        self.widths = widths_for(job.goal, job.layer, parts, self._held) if in_lanes else SCALAR
        self.is_short = (
            operation_count([each for each in parts if each is not self._held]) <= longest_repeated
        )

    def _result(self, total: ir.Expr, index: Sequence[ir.Expr], ahead: ir.Expr) -> ir.Expr:
        job, known = self._job, {self._held: total.cast(self._held.dtype)}
        return job.element(job.layer.root, [*index[:-1], index[-1] + ahead], known)

    def from_registers(self, lanes: Lanes, index: Sequence[ir.Expr], totals: Mapping[int, ir.Expr]) -> None:
        """`totals` has vectors by their channel after `index`. The lanes must be of one of the `widths`.

        Vectors may overlap and the output may replace an input, so all are computed before any is stored.
        """
        output, results = self._job.output, {}
        for ahead, vector in totals.items():
            element = self._result(lanes.element_of(vector, self._held.dtype), index, ahead + lanes.lane)
            results[ahead] = self._builder.let("result", lanes.vector(element))
        for ahead, result in results.items():
            lanes.store(output.buffer, output.offset(index) + ahead, result)

    def from_elements(
        self, lanes: Lanes, total: Element, index: Sequence[ir.Expr], count: int, unroll: int = 1
    ) -> None:
        """Finishes `count` channels, each of whose totals is one expression."""
        output = self._job.output

        def element(ahead: ir.Expr) -> ir.Expr:
            return self._result(total(ahead), index, ahead)

        write_run(lanes, output.buffer, output.offset(index), count, element, unroll)

    def from_memory(
        self, totals: ir.Buffer, position: ir.Expr, index: Sequence[ir.Expr], count: int, unroll: int = 1
    ) -> None:
        """Finishes `count` channels whose totals lie side by side."""
        lanes = open_lanes(self._job, widest_within(self.widths, count))
        self.from_elements(lanes, lambda ahead: totals[position + ahead], index, count, unroll)

    def from_block(self, lanes: Lanes, index: Sequence[ir.Expr], totals: Sequence[ir.Expr]) -> None:
        """Finishes neighbouring vectors, through memory if the epilogue is long or has other lanes."""
        by_channel = {number * lanes.width: total for number, total in enumerate(totals)}
        if lanes.width in self.widths and (self.is_short or len(totals) == 1):
            self.from_registers(lanes, index, by_channel)
            return
        count = len(totals) * lanes.width
        array = self._builder.array("totals", self._held.dtype, count)
        with self._builder.collect() as epilogue:
            self.from_memory(array, ir.as_index(0), index, count)
        if is_read(array, epilogue):
            for ahead, total in by_channel.items():
                lanes.store(array, ir.as_index(ahead), total)
        self._builder.emit(*epilogue)

    def in_turns(
        self,
        totals: ir.Buffer,
        step: int,
        turns: ir.Expr,
        index_at: Callable[[ir.Expr], Sequence[ir.Expr]],
        count: int,
    ) -> None:
        """Each turn finishes up to one vector of words: `count` channels, whose totals lie `step` further on.

        Turns that go down the pixels of the same channels load the channels' constants only once.
        """
        job, builder, output = self._job, self._builder, self._job.output
        width = job.goal.vectors.words
        if width not in self.widths:
            with builder.loop(turns, "turn") as turn, builder.loop(count, "lane") as lane:
                index = index_at(turn)
                result = job.in_instructions(self._result(totals[turn * step + lane], index, lane))
                builder.store(output.buffer, output.offset(index) + lane, result)
            return
        lanes = open_lanes(job, width)
        assert count <= width
        with lanes.loop(turns, "turn") as turn:
            index = index_at(turn)
            # Spare lanes repeat the last channel, so that they read nothing of their own but the total.
            channel = ir.minimum(lanes.lane, count - 1)
            result = lanes.vector(self._result(totals[turn * step + lanes.lane], index, channel))
            if count == width:
                lanes.store(output.buffer, output.offset(index), result)
                return
            result = builder.let("results", result)
            for ahead in range(count):
                narrow = ir.lane(result, ahead).cast(output.buffer.dtype)
                builder.store(output.buffer, output.offset(index) + ahead, narrow)


def is_read(array: ir.Buffer, epilogue: Sequence[ir.Stmt]) -> bool:
    """A clamp may leave one possible result, and compilers warn of an array that is only written."""
    return array in post_order(epilogue)
