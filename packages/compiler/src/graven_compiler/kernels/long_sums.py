"""Keeps the error of a float sum from growing with its length, and an integer one from overflowing.

A long sum is taken in blocks. After each, its total is carried into a second number, and what that addition
rounded off stays in the total, as the start of the next block. This is Kahan's compensation, once a block.
The int32 total of a block of integers is carried into an int64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.kernels.problem.contraction import Contraction
from graven_runtime import DataType

_LONGEST_PLAIN = 1024
_SHORT_BLOCK = 64
_LONG_BLOCK, _MOST_IN_LONG_BLOCKS = 512, 8192
"""A tile of products has many totals to carry, so it takes longer blocks unless its sums are very long."""


def block_length(of: DataType, terms: int, *, of_products: bool = False) -> int | None:
    """The terms in each block of a sum, or None if it needs no blocks."""
    if of.scalar != ir.FLOAT32 or terms <= _LONGEST_PLAIN:
        return None
    return _LONG_BLOCK if of_products and terms <= _MOST_IN_LONG_BLOCKS else _SHORT_BLOCK


def carry(builder: ir.Builder, carried: ir.Buffer, position: ir.Expr, total: ir.Expr) -> ir.Expr:
    """Adds a total to the number in memory, and gives what was rounded off."""
    before = builder.let("before", carried.load(position, total.dtype))
    after = builder.let("after", before + total)
    builder.store(carried, position, after)
    # Beside an infinity the difference is NaN, which would spread.
    return ir.select(ir.call("abs", after) < math.inf, total - (after - before), 0)


class Blocking:
    """Calls `end_block` about every `length` terms. With a length of None, its loops are plain ones."""

    def __init__(self, builder: ir.Builder, length: int | None, end_block: Callable[[], None]) -> None:
        self._builder, self._length, self._end_block = builder, length, end_block
        self._pending = None if length is None else builder.variable("pending", ir.as_index(0))

    @contextmanager
    def loop(
        self, stop: ir.Expr | int, name: str, *, start: ir.Expr | int = 0, step: int = 1, terms: int = 1
    ) -> Iterator[ir.Expr]:
        """The innermost loop of the sum. Each turn adds `terms` to each total."""
        builder = self._builder
        turns = ceil_div((ir.as_index(stop) - start).limits[1], step)
        if self._length is None or turns * terms <= self._length:
            with builder.loop(stop, name, start=start, step=step) as counter:
                yield counter
            self.count(turns * terms)
            return
        block = ceil_div(turns, ceil_div(turns * terms, self._length)) * step
        with builder.loop(stop, "block", start=start, step=block) as first:
            end = builder.let("end", ir.minimum(first + block, stop))
            with builder.loop(end, name, start=first, step=step) as counter:
                yield counter
            self._end_block()

    def count(self, terms: int) -> None:
        """Notes terms that were added outside `loop`."""
        if self._length is None or self._pending is None or terms <= 0:
            return
        builder, pending = self._builder, self._pending
        if 2 * terms > self._length:
            self._end_block()
            return
        builder.assign(pending, pending + terms)
        with builder.when(pending > self._length - terms):
            self._end_block()
            builder.assign(pending, 0)


class RegisterSums(Blocking):
    """Blocks for totals that are variables. What they carry lies in an array, so it takes no registers."""

    def __init__(self, builder: ir.Builder, totals: Sequence[ir.Var], length: int | None) -> None:
        super().__init__(builder, length, self._carry)
        self._totals, self._lanes = totals, totals[0].dtype.lanes
        self._carried = None
        if length is not None:
            self._carried = builder.array("carried", ir.FLOAT32, len(totals) * self._lanes)
            with builder.loop(len(totals) * self._lanes, step=self._lanes) as position:
                builder.store(self._carried, position, ir.const(0, totals[0].dtype))

    def _carry(self) -> None:
        assert self._carried is not None
        for number, total in enumerate(self._totals):
            position = ir.as_index(number * self._lanes)
            self._builder.assign(total, carry(self._builder, self._carried, position, total))

    def finish(self) -> None:
        """Leaves the whole sums in the totals."""
        if self._carried is not None:
            for number, total in enumerate(self._totals):
                self._builder.assign(total, total + self._carried.load(number * self._lanes, total.dtype))


def terms_in_word(contraction: Contraction) -> int | None:
    """How many products of an integer convolution surely fit int32, or None if all of them do."""
    if contraction.sum_type != ir.INT64:
        return None
    largest_weight = int(contraction.magnitudes.max())
    terms = (2**31 - 1) // (largest_weight << contraction.conv.source.dtype.bits - 1)
    decline_unless(terms >= _SHORT_BLOCK, "even a few of its products may not fit 32 bits")
    return terms - terms % _SHORT_BLOCK
