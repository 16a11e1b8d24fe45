"""The start of an epilogue, which a tile computes while its sums are still in registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.problem.epilogue import Clip
from graven_compiler.kernels.scalar_tile.records import Reader
from graven_graph import Array, Value

FinishChannel: TypeAlias = Callable[[ir.Expr | int], Callable[[ir.Expr], ir.Expr]]
"""Reads the constants of one of a record's channels, and gives what turns its sums into elements."""
FinishSums: TypeAlias = Callable[[Sequence[ir.Var]], list[ir.Expr]]
"""For a record of one channel: turns all its sums, which it may change, into elements."""


class Finish(ABC):
    """Sums start at `bias`, and become elements of `value`. `Destination` does the rest of the epilogue."""

    value: Value
    bias: Array
    last_step: Callable[[ir.Expr], ir.Expr] | None = None
    """If set, sums become int16, of which this makes the elements."""

    def fields(self, channels: Array) -> dict[str, Array]:
        """The constants that records hold for their channels, which are the rows of this array."""
        return {}

    def arguments(self, job: Job) -> list[ir.Expr | int]:
        """Constants of the whole layer. Passing them lets layers of one shape share a function."""
        return []

    def shortened(self) -> Finish:
        """One with the same results in fewer instructions, if a search finds it. Use `declare_sums`."""
        return self

    def through_halfwords(self) -> Finish:
        """One with a `last_step` that vectors do well, if int16 holds what comes before that."""
        return self

    @abstractmethod
    def declare(self, builder: ir.Builder, reader: Reader) -> FinishChannel:
        """Adds a parameter for each of the arguments."""

    def declare_sums(self, builder: ir.Builder, reader: Reader) -> FinishSums:
        finish_channel = self.declare(builder, reader)
        return lambda totals: list(map(finish_channel(0), totals))


class Clipping(Finish):
    """A ReLU or the like, or nothing but the bias."""

    def __init__(self, bias: Array, clip: Clip) -> None:
        self.value, self.bias, self._clip = clip.value, bias, clip

    def declare(self, builder: ir.Builder, reader: Reader) -> FinishChannel:
        return lambda _channel: self._clipped

    def _clipped(self, total: ir.Expr) -> ir.Expr:
        low, high = self._clip.low, self._clip.high
        total = total.cast(self.value.dtype)
        total = total if low is None else ir.maximum(total, low)
        return total if high is None else ir.minimum(total, high)
