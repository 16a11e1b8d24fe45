"""Accumulates a block of neighbouring outputs at once.

The innermost loop then runs across independent sums, which compilers vectorise without reordering floats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.options import Optimize
from graven_graph import identity_of

_BLOCK = 16
_TERMS_PER_PASS = 4
"""gcc keeps the totals in memory, and a float sum would wait for that round trip after every term."""


class Accumulators:
    """The totals of `width` outputs along the last axis, from `start`."""

    def __init__(self, job: Job, op: str, start: ir.Expr, width: int) -> None:
        self._job, self._op, self._start, self._width = job, op, start, width
        of = job.layer.anchor.dtype
        self._totals = job.builder.array("totals", of, width)
        with job.builder.loop(width, "j") as lane:
            job.builder.store(self._totals, lane, identity_of(op, of))

    def include(self, *terms: Callable[[ir.Expr], ir.Expr]) -> None:
        """Combines each total with the terms for its coordinate, in order."""
        builder = self._job.builder
        with builder.loop(self._width, "j") as lane:
            total = self._totals[lane]
            for term in terms:
                total = ir.call(self._op, total, term(self._start + lane).cast(self._totals.dtype))
            builder.store(self._totals, lane, total)

    def include_series(self, count: int, term: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> None:
        """Includes `term(k, coordinate)` for each `k` below `count`."""
        is_unrolled = self._job.goal.optimize is Optimize.SPEED and self._totals.dtype == ir.FLOAT32
        step = _TERMS_PER_PASS if is_unrolled else 1
        whole = count - count % step
        if whole:
            with self._job.builder.loop(whole, "k", step=step) as k:
                self.include(*(partial(term, k + ahead) for ahead in range(step)))
        if count > whole:
            self.include(*(partial(term, ir.as_index(k)) for k in range(whole, count)))

    def finish(self, leading: Sequence[ir.Expr]) -> None:
        with self._job.builder.loop(self._width, "j") as lane:
            self._job.finish_element([*leading, self._start + lane], self._totals[lane])


def blocks(job: Job, op: str, extent: int, first: ir.Expr | int = 0) -> Iterator[Accumulators]:
    """Covers `extent` outputs. The caller's body is written once for full blocks and once for the rest."""
    width = 1 if job.goal.optimize is Optimize.SIZE else _BLOCK
    whole = extent - extent % width
    if whole:
        with job.builder.loop(whole, "block", step=width) as start:
            yield Accumulators(job, op, start + first, width)
    if extent > whole:
        yield Accumulators(job, op, ir.as_index(first) + whole, extent - whole)
