"""Shares the loops of a layer among tasks, which the caller's threads may run at once.

Each task computes whole elements of the output, with the code that one alone would use, so the bits of a
result do not depend on the number of tasks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.loops import Blocks, ceil_div, pieces, split
from graven_graph import unflatten

_IMBALANCE = 1.1
"""An outer loop is shared if its longest task is within this factor of the best that inner ones offer."""


def longest_share(turns: int, tasks: int) -> float:
    """The part of a loop that the busiest task gets."""
    return ceil_div(turns, tasks) / turns if turns else 1


class Share(NamedTuple):
    """The turns of a loop that one task takes."""

    start: ir.Expr
    stop: ir.Expr

    def of_parts(self, parts: Sequence[Blocks]) -> Iterator[tuple[Blocks, Share]]:
        """If the turns are the blocks of these parts: each part, with the numbers of the task's blocks."""
        before = 0
        for part in parts:
            yield part, Share(*(ir.clamp(end - before, 0, part.number) for end in self))
            before += part.number


class Tasks:
    """Up to `most` tasks run a layer's function. With one, all these loops are plain ones.

    A kernel that uses any of them must write its output only inside them, and in one turn no element that
    another turn reads or writes. Each task has scratch of its own, and does all that lies outside the loops.
    Only the outermost of nested loops is shared.
    """

    def __init__(self, builder: ir.Builder, most: int = 1) -> None:
        self._builder, self.most, self._is_inside = builder, most, False
        self.params = ir.Var(ir.INT32, "task", (0, most - 1)), ir.Var(ir.INT32, "tasks", (1, most))
        """The task's number, and how many there are in this call."""
        self.count = 1
        """How many tasks the loops so far have work for."""

    @property
    def available(self) -> int:
        """The most tasks that a loop which began here would be shared among."""
        return 1 if self._is_inside else self.most

    @contextmanager
    def share(self, turns: int) -> Iterator[Share]:
        """Deals out neighbouring turns. Where they do not divide evenly, the first tasks get one more."""
        if self.available == 1:
            yield Share(ir.as_index(0), ir.as_index(turns))
            return
        (task, tasks), ends = self.params, []
        for name, number in ("first_turn", task), ("turn_stop", task + 1):
            ends.append(ir.Var(ir.INT32, name, (0, turns)))
            even, extra = ir.as_index(turns) // tasks, ir.as_index(turns) % tasks
            self._builder.emit(ir.Let(ends[-1], number * even + ir.minimum(number, extra)))
        self.count, self._is_inside = max(self.count, min(turns, self.most)), True
        yield Share(*ends)
        self._is_inside = False

    @contextmanager
    def loop(self, stop: int, name: str, *, step: int = 1) -> Iterator[ir.Expr]:
        if self.available == 1:
            with self._builder.loop(stop, name, step=step) as counter:
                yield counter
            return
        with (
            self.share(ceil_div(stop, step)) as share,
            self._builder.loop(share.stop, name, start=share.start) as turn,
        ):
            yield turn * step

    @contextmanager
    def loops(self, extents: Sequence[int], name: str = "i", *, inner: int = 0) -> Iterator[list[ir.Expr]]:
        """Nested loops, of which the fewest outer ones that divide well are shared, as one.

        `inner` promises that the body does all its writing in a shared loop of so many turns, which then
        takes their place if it divides better.
        """
        axes = self._shared_axes(extents, inner)
        if axes is None:
            with self._builder.loops(extents, name) as counters:
                yield counters
            return
        with self.loop(math.prod(extents[:axes]), "turn") as turn:
            outer = [self._builder.let(name, each) for each in unflatten(turn, tuple(extents[:axes]))]
            with self._builder.loops(extents[axes:], name) as counters:
                yield [*outer, *counters]

    def _shared_axes(self, extents: Sequence[int], inner: int) -> int | None:
        if self.available == 1 or 0 in extents:
            return None
        shares = [longest_share(math.prod(extents[:axes]), self.most) for axes in range(len(extents) + 1)]
        best = min(*shares, longest_share(inner, self.most))
        return next((axes for axes, share in enumerate(shares) if share <= _IMBALANCE * best), None)

    def pieces(self, extent: int, length: int, name: str) -> Iterator[tuple[ir.Expr, int]]:
        """As `loops.pieces`."""
        if self.available == 1:
            return pieces(self._builder, extent, length, name)
        return self._blocks(split(extent, length), name)

    def runs(self, extent: int, length: int) -> Iterator[tuple[ir.Expr, int]]:
        """Pieces of `length` or more, or the whole extent in one if there is nobody to share it with."""
        if self.available == 1:
            return iter([(ir.as_index(0), extent)])
        return self._blocks(split(extent, length, joins_rest=True), "run")

    def _blocks(self, parts: Sequence[Blocks], name: str) -> Iterator[tuple[ir.Expr, int]]:
        with self.share(sum(part.number for part in parts)) as share:
            for part, own in share.of_parts(parts):
                with self._builder.loop(own.stop, name, start=own.start) as number:
                    yield part.start + number * part.length, part.length
