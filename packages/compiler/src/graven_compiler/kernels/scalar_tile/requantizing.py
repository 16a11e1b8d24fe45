"""Requantises a sum in four instructions: a high multiply, a shift, an addition and a saturation.

The result is `x * m / 2**(31 + s)`, rounded, plus the zero point, for a multiplier `m` of 31 bits.

1. `2 * m` is stored, which as an int32 wraps to `2 * m - 2**32`. The high word of its product with `x` is
   then `(x * m >> 31) - x`, so a multiply-add onto `x` gives `h = x * m >> 31`. For a runtime that rounds
   twice, the instruction's rounding form does the first rounding.
2. `h >> (s - 1)` counts halves. Adding one, and twice the zero point, and halving rounds ties upwards.
   The saturating instruction does the halving. If some `s` is zero, `2 * h >> s` gives the halves instead.
3. Ties that must go away from zero need one taken off a negative `h`. Ties to even need `below_even_ties`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.word_rescaling import below_even_ties, tie_factor
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import ScalarUnit
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import Clip, Requantization
from graven_compiler.kernels.scalar_tile.finishing import Clipping, Finish, FinishChannel, FinishSums
from graven_compiler.kernels.scalar_tile.learned_requantizing import LearnedRequantizing
from graven_compiler.kernels.scalar_tile.records import Reader
from graven_compiler.kernels.scalar_tile.staircases import Lines, fit_lines
from graven_graph import Array, Rounding, is_updatable, ops

_SHIFT_BOUNDS = (0, 31)
_BYTE_VALUES = 256
_MOST_HALVES = 32000
"""With twice a zero point, and what rounding adds, they still fit int16."""


def choose_finish(problem: Problem, unit: ScalarUnit) -> Finish:
    contraction, epilogue = problem.contraction, problem.epilogue
    conv, found = contraction.conv, epilogue.requantization
    if contraction.sum_type != conv.dtype:
        # The bias might not fit the narrower sums.
        return Clipping(np.zeros(conv.shape[3], contraction.sum_type.numpy), Clip(conv, None, None))
    if found and conv.dtype == ir.INT32 and _cannot_overflow(problem, found):
        if not is_updatable():
            return _Requantizing(problem, found, unit)
        if LearnedRequantizing.serves(found):
            return LearnedRequantizing(found, epilogue.bias.amounts, _regular_factors(found), unit)
    return Clipping(epilogue.bias.amounts, epilogue.clip)


def _regular_factors(found: Requantization) -> tuple[Array, Array, Array]:
    """The multipliers and the left and right shifts, without the special cases.

    A multiplier of zero becomes a shift of everything. A single rounding happens in the right shift, so it
    borrows one bit from the left where it has none.
    """
    vanishes = found.multiplier == 0
    borrowed = (found.shift == 0) & (found.rounding in (Rounding.ONCE, Rounding.EVEN))
    return (
        np.where(vanishes, 1 << 30, found.multiplier),
        np.where(vanishes, 0, found.left_shift + borrowed),
        np.where(vanishes, 32, found.shift + borrowed),
    )


def _cannot_overflow(problem: Problem, found: Requantization) -> bool:
    """Whether the multipliers have all 31 bits, and the count of halves stays clear of the ends of int32."""
    multiplier, left, right = _regular_factors(found)
    sums = np.abs(problem.epilogue.bias.amounts, dtype=np.float64) + problem.contraction.largest_sums
    is_undoubled = right > 0 if is_updatable() else right.min() > 0
    limit = np.where((left == 0) & is_undoubled, 2.0 ** (29 + right), 2**29)
    are_shifts = (found.left_shift >= 0) & (found.shift >= 0) & (found.shift <= 31)
    return bool(np.all(are_shifts & (multiplier >= 1 << 30) & (sums * 2.0**left < limit)))


def _second_rounding(found: Requantization, lines: Lines) -> tuple[Array, int]:
    """Each right shift as a line's multiplier `2**exponent`, and the left shift that keeps those in int32."""
    exponents = 32 + lines.shift - _regular_factors(found)[2]
    left_shift = max(int(exponents[lines.multiplier == 0].max()) - 30, 0)
    return exponents - left_shift, left_shift


class _Requantizing(Finish):
    def __init__(self, problem: Problem, found: Requantization, unit: ScalarUnit) -> None:
        self._problem, self._found, self._unit = problem, found, unit
        self.bias, self._is_per_tensor = problem.epilogue.bias.amounts, found.is_per_tensor
        table = problem.epilogue.table
        self._table = table if table and table.value.dtype in (ir.INT8, ir.UINT8) else None
        self.value = found.value if self._table is None else self._table.value

        multiplier, left, right = _regular_factors(found)
        self._always_shifts = bool(right.min() > 0)
        self._factors: dict[str, Array] = {"multiplier": (multiplier << 1).astype(np.int32)}
        if found.rounding is Rounding.EVEN:
            self._factors["tie_factor"] = np.array(list(map(tie_factor, multiplier, right)), np.int32)
        self._factors["shift"] = np.minimum(right - self._always_shifts, 31).astype(np.uint8)
        if left.any():
            self._factors["left_shift"] = left.astype(np.uint8)

    def shortened(self) -> Finish:
        if self._found.value.dtype.bits != 8:
            return self
        lines = fit_lines(self._found, self.bias, self._problem.contraction.largest_sums)
        if lines is None or (lines.share_missing and not self._can_branch(lines)):
            return self
        return _AlongLines(self._problem, self._found, self._unit, lines)

    def through_halfwords(self) -> Finish:
        found, (multiplier, left, right) = self._found, _regular_factors(self._found)
        sums = np.abs(self.bias, dtype=np.float64) + self._problem.contraction.largest_sums
        halves = sums * multiplier * 2.0 ** (left - right - 30)
        ends_in_clamp = self._table is None and found.value.dtype.bits == 8 and found.low < found.high
        if not ends_in_clamp or halves.max() > _MOST_HALVES:
            return self
        return _ThroughHalfwords(self._problem, found, self._unit)

    def _can_branch(self, lines: Lines) -> bool:
        """Whether the channels without a line have an exponent, and sums that bear the left shift."""
        exponents, left_shift = _second_rounding(self._found, lines)
        is_missing = lines.multiplier == 0
        sums = np.abs(self.bias, dtype=np.float64) + self._problem.contraction.largest_sums
        return bool(np.all(exponents[is_missing] > 0) and sums[is_missing].max() * 2**left_shift < 2**31)

    def fields(self, channels: Array) -> dict[str, Array]:
        if self._is_per_tensor:
            return {}
        return {name: factor[channels] for name, factor in self._factors.items()}

    def arguments(self, job: Job) -> list[ir.Expr | int]:
        found, arguments = self._found, list[ir.Expr | int]()
        if self._is_per_tensor:
            arguments += [int(factor[0]) for factor in self._factors.values()]
        if self._table is not None:
            # The table takes over the upper clamp, so that one saturation gives its index, from the middle.
            numbers = np.minimum(found.low + np.arange(_BYTE_VALUES), found.high)
            entries = self._table.entries[numbers - ir.type_limits(found.value.dtype)[0]]
            arguments.append(job.tensor(ops.table("table", entries)).buffer.address(_BYTE_VALUES // 2))
        return arguments

    def declare(self, builder: ir.Builder, reader: Reader) -> FinishChannel:
        bounds = {name: _SHIFT_BOUNDS if name.endswith("shift") else None for name in self._factors}
        shared = None
        if self._is_per_tensor:
            shared = {name: builder.scalar(name, bounds=each) for name, each in bounds.items()}
        table = self._declare_table(builder)

        def finish_channel(channel: ir.Expr | int) -> Callable[[ir.Expr], ir.Expr]:
            factors = shared or {name: reader.read(name, channel, each) for name, each in bounds.items()}
            return partial(self._element, factors, table)

        return finish_channel

    def _declare_table(self, builder: ir.Builder) -> ir.Buffer | None:
        return None if self._table is None else builder.buffer("table", self.value.dtype, const=True)

    def _element(self, factors: Mapping[str, ir.Expr], table: ir.Buffer | None, total: ir.Expr) -> ir.Expr:
        found, unit = self._found, self._unit
        clamp = unit.clamp_to_byte if found.value.dtype.bits == 8 else unit.clamp_to_halfword
        number = (self._halves(factors, total) + 1 + 2 * found.zero_point) >> 1
        if table is None:
            return clamp(number, found.low, found.high).cast(self.value.dtype)
        return table[clamp(number, found.low, found.low + _BYTE_VALUES - 1) - found.low - _BYTE_VALUES // 2]

    def _halves(self, factors: Mapping[str, ir.Expr], x: ir.Expr) -> ir.Expr:
        rounding = self._found.rounding
        if "left_shift" in factors:
            x = x << factors["left_shift"]
        if "tie_factor" in factors:
            x = below_even_ties(x, factors["tie_factor"])
        if_negative = x >> 31 if rounding is Rounding.TWICE else 0
        is_rounded = rounding in (Rounding.TWICE, Rounding.TWICE_UP)
        if self._always_shifts:
            high = self._unit.add_high_product(x, factors["multiplier"], x + if_negative, is_rounded)
        else:
            high = 2 * self._unit.add_high_product(x, factors["multiplier"], x, is_rounded) + if_negative
        return high >> factors["shift"]


class _ThroughHalfwords(_Requantizing):
    """Stops at the count of halves. Few vector units multiply to 64 bits, but all clamp int16."""

    def __init__(self, problem: Problem, found: Requantization, unit: ScalarUnit) -> None:
        super().__init__(problem, found, unit)
        self.last_step = self._rounded_and_clamped

    def _element(self, factors: Mapping[str, ir.Expr], table: ir.Buffer | None, total: ir.Expr) -> ir.Expr:
        return self._halves(factors, total).cast(ir.INT16)

    def _rounded_and_clamped(self, halves: ir.Expr) -> ir.Expr:
        found = self._found
        return ir.clamp((halves + (1 + 2 * found.zero_point)) >> 1, found.low, found.high).cast(
            self.value.dtype
        )


class _AlongLines(_Requantizing):
    """Two instructions, with the constants that `staircases.py` finds.

    A channel without them has an `exponent` above zero, and the high half of its bias as its `addend`. Its
    sums first take step 1. A line with the multiplier `2**exponent` then does the second rounding.
    """

    def __init__(self, problem: Problem, found: Requantization, unit: ScalarUnit, lines: Lines) -> None:
        super().__init__(problem, found, unit)
        self._shift, self._is_per_tensor, has_line = lines.shift, False, lines.multiplier != 0
        own_multiplier, low_half = self._factors["multiplier"], self.bias.astype(np.int16)
        self._factors = {
            "multiplier": np.where(has_line, lines.multiplier, own_multiplier),
            "addend": np.where(has_line, lines.addend, (self.bias - low_half) >> 16).astype(np.int16),
        }
        self.bias = np.where(has_line, lines.start, low_half)
        if not has_line.all():
            exponents, self._left_shift = _second_rounding(found, lines)
            self._factors["exponent"] = np.where(has_line, 0, exponents).astype(np.uint8)

    def declare_sums(self, builder: ir.Builder, reader: Reader) -> FinishSums:
        table = self._declare_table(builder)

        def finish_sums(totals: Sequence[ir.Var]) -> list[ir.Expr]:
            multiplier, addend = (
                builder.variable(name, reader.read(name)) for name in ("multiplier", "addend")
            )
            if "exponent" in self._factors:
                exponent = reader.read("exponent", 0, _SHIFT_BOUNDS)
                with builder.when(exponent.ne(0)):
                    for total in totals:
                        builder.assign(total, self._high_product(total + (addend << 16), multiplier))
                    number_of_halves = 1 + 2 * (self._found.zero_point - self._found.low - 128)
                    builder.assign(multiplier, 1 << exponent)
                    builder.assign(addend, ir.as_index(number_of_halves << self._shift - 1))
            return [self._along_line(multiplier, addend, table, total) for total in totals]

        return finish_sums

    def _high_product(self, x: ir.Expr, multiplier: ir.Expr) -> ir.Expr:
        is_rounded = self._found.rounding is Rounding.TWICE_UP
        return self._unit.add_high_product(x, multiplier, x, is_rounded) << self._left_shift

    def _along_line(
        self, multiplier: ir.Expr, addend: ir.Expr, table: ir.Buffer | None, total: ir.Expr
    ) -> ir.Expr:
        low, high, unit = self._found.low, self._found.high, self._unit
        number = unit.add_high_product(total, multiplier, addend, False) >> self._shift
        if table is not None:
            return table[unit.clamp_to_byte(number, -128, 127)]
        return (unit.clamp_to_byte(number, -128, high - low - 128) + (low + 128)).cast(self.value.dtype)
