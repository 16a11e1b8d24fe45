"""The start of an epilogue, which a tile computes while its sums are still in registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import (
    Activation,
    Requantization,
    find_activation,
    find_requantization,
    find_table,
)
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.machines import largest_sums, sum_type
from graven_compiler.kernels.micro.records import Reader
from graven_compiler.kernels.micro.rescaling import add_high_product, below_even_ties, clamped, tie_factor
from graven_graph import Array, Conv, Rounding, Value, ops

_SHIFTS = (0, 31)

OfChannel: TypeAlias = Callable[[int], Callable[[ir.Expr], ir.Expr]]
"""Reads the constants of one of a record's channels, and gives what turns its sums into elements."""


class Finish(ABC):
    """Sums start at `bias`, and become elements of `value`."""

    value: Value
    bias: Array
    arguments: Sequence[ir.Expr | int] = ()
    """Constants of the whole layer. Passing them lets layers of one shape share a function."""

    def fields(self, channels: Array) -> dict[str, Array]:
        """The constants of records whose channels are the rows of this array."""
        return {}

    @abstractmethod
    def declare(self, builder: ir.Builder, reader: Reader) -> OfChannel:
        """Adds a parameter for each of the arguments."""


def choose_finish(job: Job) -> Finish:
    conv, found = job.layer.anchor_as(Conv), find_requantization(job.layer)
    if found and _Requantize.is_exact(found, conv):
        return _Requantize(job, found)
    if sum_type(conv) != conv.dtype:
        return _Activate(Activation(conv, np.zeros(conv.shape[3], sum_type(conv).numpy), None, None))
    return _Activate(find_activation(job.layer))


class _Activate(Finish):
    def __init__(self, found: Activation) -> None:
        self.value, self.bias, self._found = found.value, found.bias, found

    def declare(self, builder: ir.Builder, reader: Reader) -> OfChannel:
        return lambda _channel: self._clamped

    def _clamped(self, total: ir.Expr) -> ir.Expr:
        low, high = self._found.low, self._found.high
        total = total.cast(self.value.dtype)
        total = total if low is None else ir.maximum(total, low)
        return total if high is None else ir.minimum(total, high)


class _Requantize(Finish):
    """Four instructions with DSP: a high multiplication, a shift, an addition and a saturating shift.

    The multiplier is stored doubled. That wraps it by 2**32, which adding the sum once more undoes.
    A ratio of scales of one half or more, and ties to even, each add a factor and a few instructions.
    """

    def __init__(self, job: Job, found: Requantization) -> None:
        self.value, self.bias, self._found, self._features = found.value, found.bias, found, job.features
        multiplier, left, right = _regular_factors(found)
        self._has_spare_bit = bool(right.min() > 0)
        self._factors: dict[str, Array] = {"multiplier": (multiplier << 1).astype(np.int32)}
        if found.rounding is Rounding.EVEN:
            self._factors["tie_factor"] = np.array(list(map(tie_factor, multiplier, right)), np.int32)
        self._factors["shift"] = np.minimum(right - self._has_spare_bit, 31).astype(np.uint8)
        if left.any():
            self._factors["left_shift"] = left.astype(np.uint8)
        if found.is_per_tensor:
            self.arguments = [int(factor[0]) for factor in self._factors.values()]
        table = find_table(job.layer, found.value)
        if table and table.value.dtype in (ir.INT8, ir.UINT8):
            # The table takes over the clamp, so that one saturation gives its index.
            numbers = np.minimum(found.low + np.arange(256), found.high)
            entries = table.entries[numbers - ir.type_limits(found.value.dtype)[0]]
            middle = job.tensor(ops.table("table", entries)).buffer.address(128)
            self.value, self.arguments = table.value, [*self.arguments, middle]

    @staticmethod
    def is_exact(found: Requantization, conv: Conv) -> bool:
        """It needs multipliers of all 31 bits, and sums that stay clear of the ends of int32."""
        multiplier, left, right = _regular_factors(found)
        largest = (np.abs(found.bias, dtype=np.int64) + largest_sums(conv)) * 2.0**left
        limit = np.where((left == 0) & (right.min() > 0), 2.0 ** (29 + right), 2**29)
        return bool(np.all((multiplier >= 1 << 30) & (largest < limit)))

    def fields(self, channels: Array) -> dict[str, Array]:
        return (
            {}
            if self._found.is_per_tensor
            else {name: each[channels] for name, each in self._factors.items()}
        )

    def declare(self, builder: ir.Builder, reader: Reader) -> OfChannel:
        bounds = {name: _SHIFTS if name.endswith("shift") else None for name in self._factors}
        shared = None
        if self._found.is_per_tensor:
            shared = {name: builder.scalar(name, bounds=each) for name, each in bounds.items()}
        table = (
            None if self.value is self._found.value else builder.buffer("table", self.value.dtype, const=True)
        )

        def of_channel(channel: int) -> Callable[[ir.Expr], ir.Expr]:
            factors = shared or {name: reader.read(name, channel, each) for name, each in bounds.items()}
            return partial(self._element, factors, table)

        return of_channel

    def _halves(self, factors: Mapping[str, ir.Expr], total: ir.Expr) -> ir.Expr:
        """Twice the rescaled sum, rounded so that halving it upwards completes the rounding."""
        found = self._found
        total = total << factors["left_shift"] if "left_shift" in factors else total
        total = below_even_ties(total, factors["tie_factor"]) if "tie_factor" in factors else total
        sign = total >> 31 if found.rounds_negative_ties_down else 0
        multiply = partial(
            add_high_product,
            self._features,
            total,
            factors["multiplier"],
            rounded=found.rounding is Rounding.TWICE,
        )
        high = multiply(total + sign) if self._has_spare_bit else 2 * multiply(total) + sign
        return high >> factors["shift"]

    def _element(self, factors: Mapping[str, ir.Expr], table: ir.Buffer | None, total: ir.Expr) -> ir.Expr:
        found, features = self._found, self._features
        number = (self._halves(factors, total) + 1 + 2 * found.zero_point) >> 1
        if table is None:
            return clamped(features, number, found.low, found.high).cast(self.value.dtype)
        return table[clamped(features, number, found.low, found.low + 255) - found.low - 128]


def _regular_factors(found: Requantization) -> tuple[Array, Array, Array]:
    """The multipliers, none zero, and the left and right shifts. A single rounding needs a right shift."""
    vanishes = found.multiplier == 0
    borrowed = (found.shift == 0) & (found.rounding is not Rounding.TWICE)
    return (
        np.where(vanishes, 1 << 30, found.multiplier),
        np.where(vanishes, 0, found.left_shift + borrowed),
        np.where(vanishes, 32, found.shift + borrowed),
    )
