"""What pools and reductions share: totals for a block of neighbouring channels, in any number of lanes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import graven_ir as ir
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import Element, Lanes, open_lanes
from graven_compiler.kernels.long_sums import RegisterSums, block_length
from graven_compiler.kernels.loops import pieces
from graven_compiler.options import Optimize
from graven_graph import identity_of
from graven_runtime import DataType

_FEWEST_TERMS = 16
"""Below this many for each result, a block of scalars is not worth its code."""
_MOST_SCALARS = 8


def combine(op: str, total: ir.Expr, term: ir.Expr) -> ir.Expr:
    """A NaN on either side gives NaN. The IR's `min` and `max` keep only that of the first operand."""
    combined = ir.call(op, total, term)
    if op in ("min", "max") and not ir.is_integral(term.dtype):
        return ir.select(ir.call("isnan", term), term, combined)
    return combined


def combine_all(op: str, terms: Sequence[ir.Expr]) -> ir.Expr:
    """Like `combine` on each term, but with one test for NaN, so that the chain has no branches."""
    combined = reduce(partial(ir.call, op), terms)
    if op in ("min", "max") and not ir.is_integral(combined.dtype) and len(terms) > 1:
        has_nan = reduce(operator.or_, (ir.call("isnan", term) for term in terms[1:]))
        return ir.select(has_nan, math.nan, combined)
    return combined


def identity(op: str, of: DataType) -> ir.Expr:
    return ir.const(identity_of(op, of), of)


def channel_blocks(
    job: Job, channels: int, widths: Sequence[int], terms: int
) -> Iterator[tuple[ir.Expr, Lanes, int]]:
    """Covers the channels, in the widest lanes first. Gives the first channel, the lanes, and their number.

    The caller's loop body is written once for each kind of block. Each result combines `terms` elements.
    """
    start = 0
    for width in widths:
        vectors = (channels - start) // width
        for first, count in pieces(job.builder, vectors, _block_size(job, width, terms), "block"):
            yield start + first * width, open_lanes(job, width), count
        start += vectors * width


def _block_size(job: Job, width: int, terms: int) -> int:
    machine = job.goal.machine
    if job.goal.optimize is Optimize.SIZE or terms < _FEWEST_TERMS:
        return 1
    if width > 1:
        return job.goal.vectors.totals
    has_few_registers = machine.scalars is not None and machine.scalars.registers <= _MOST_SCALARS
    return _MOST_SCALARS // 2 if has_few_registers else _MOST_SCALARS


class Totals:
    """`count` vectors that each take in one term at a time. A long sum's innermost loop is `sums.loop`."""

    def __init__(self, lanes: Lanes, count: int, op: str, terms: int, initial: Element | None = None) -> None:
        self._lanes, self._op, self._of = lanes, op, lanes.job.layer.anchor.dtype
        self._offsets = range(0, count * lanes.width, lanes.width)
        starts = (
            identity(op, self._of) if initial is None else initial(at + lanes.lane) for at in self._offsets
        )
        self.vectors = [lanes.builder.variable("total", lanes.vector(start)) for start in starts]
        length = block_length(self._of, terms) if op == "add" else None
        self.sums = RegisterSums(lanes.builder, self.vectors, length)

    def include(self, term: Element, only: range | None = None) -> None:
        """Combines each total, or `only` some, with the term at its position in the block."""
        lanes = self._lanes
        for number in only or range(len(self.vectors)):
            total, element = self.vectors[number], term(self._offsets[number] + lanes.lane).cast(self._of)
            combined = combine(self._op, lanes.element_of(total, self._of), element)
            lanes.builder.assign(total, lanes.vector(combined))
            if self._is_pinned:
                pin(lanes.builder, total)

    @property
    def _is_pinned(self) -> bool:
        """Left alone, a compiler reorders a block of integer sums until it runs out of registers."""
        is_block_of_words = (
            self._lanes.width == 1 < len(self.vectors) and self._of.is_integer and self._of.bits <= 32
        )
        return is_block_of_words and self._lanes.job.goal.machine.tunes_scalar_loops
