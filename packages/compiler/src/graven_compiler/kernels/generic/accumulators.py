"""Accumulates a block of neighbouring outputs at once, in an array.

The innermost loop then runs across independent sums, which compilers vectorise without reordering floats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import Blocking, block_length, carry
from graven_compiler.kernels.loops import pieces
from graven_compiler.options import Optimize

_BLOCK = 16
_TERMS_PER_PASS = 4
"""gcc keeps the totals in memory, and a float sum would wait for that round trip after every term."""


class Accumulators:
    """The sums, of `terms` products each, of `width` outputs along the last axis from `start`."""

    def __init__(self, job: Job, start: ir.Expr, width: int, terms: int) -> None:
        self._job, self._builder, self._start, self._width = job, job.builder, start, width
        of = job.layer.anchor.dtype
        length = block_length(of, terms, of_products=True)
        self._totals = self._zeros("totals")
        self._carried = None if length is None else self._zeros("carried")
        self._blocking = Blocking(job.builder, length, self._carry)

    def include_series(self, count: int, term: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> None:
        """Adds `term(k, coordinate)` for each `k` below `count`."""
        is_unrolled = self._job.goal.optimize is Optimize.SPEED and self._totals.dtype == ir.FLOAT32
        step = _TERMS_PER_PASS if is_unrolled else 1
        whole = count - count % step
        if whole:
            with self._blocking.loop(whole, "k", step=step, terms=step) as k:
                self._include([partial(term, k + ahead) for ahead in range(step)])
        if count > whole:
            self._include([partial(term, ir.as_index(k)) for k in range(whole, count)])
            self._blocking.count(count - whole)

    def include_scaled(
        self, count: int, term: Callable[[ir.Expr, ir.Expr], ir.Expr], scale: Callable[[ir.Expr], ir.Expr]
    ) -> None:
        """Adds `scale(coordinate)` times the sum of such a series."""
        parts = Accumulators(self._job, self._start, self._width, count)
        parts.include_series(count, term)
        self._include([lambda coordinate: parts._total(coordinate - self._start) * scale(coordinate)])
        self._blocking.count(count)

    def finish(self, leading: Sequence[ir.Expr]) -> None:
        with self._builder.loop(self._width, "j") as j:
            self._job.finish_element([*leading, self._start + j], self._total(j))

    def _total(self, j: ir.Expr) -> ir.Expr:
        return self._totals[j] if self._carried is None else self._totals[j] + self._carried[j]

    def _zeros(self, name: str) -> ir.Buffer:
        array = self._builder.array(name, self._job.layer.anchor.dtype, self._width)
        with self._builder.loop(self._width, "j") as j:
            self._builder.store(array, j, 0)
        return array

    def _include(self, terms: Sequence[Callable[[ir.Expr], ir.Expr]]) -> None:
        with self._builder.loop(self._width, "j") as j:
            addends = (term(self._start + j).cast(self._totals.dtype) for term in terms)
            self._builder.store(self._totals, j, sum(addends, self._totals[j]))

    def _carry(self) -> None:
        assert self._carried is not None
        with self._builder.loop(self._width, "j") as j:
            total = self._builder.let("total", self._totals[j])
            self._builder.store(self._totals, j, carry(self._builder, self._carried, j, total))


def blocks(job: Job, extent: int, terms: int, first: ir.Expr | int = 0) -> Iterator[Accumulators]:
    """Covers `extent` outputs. The caller's body is written once for full blocks and once for the rest."""
    for start, width in pieces(
        job.builder, extent, 1 if job.goal.optimize is Optimize.SIZE else _BLOCK, "block"
    ):
        yield Accumulators(job, start + first, width, terms)
