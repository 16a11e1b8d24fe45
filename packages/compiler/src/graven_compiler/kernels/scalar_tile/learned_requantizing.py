"""The steps of `requantizing.py` in one form for all scales and zero points, as updatable code needs it.

Every channel has a left shift, mostly of zero. One that has no right shift has a `doubling` of 2 and not 1,
which gives the halves of step 2 in the multiply-add that also adds the zero point.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.word_rescaling import below_even_ties, tie_factor
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import ScalarUnit
from graven_compiler.kernels.problem.epilogue import Requantization
from graven_compiler.kernels.scalar_tile.finishing import Finish, FinishChannel
from graven_compiler.kernels.scalar_tile.records import Reader
from graven_graph import Array, Learned, Rounding

_BOUNDS = {"shift": (0, 31), "left_shift": (0, 31), "doubling": (1, 2)}
_NUMBER_BOUNDS = (-(1 << 18), 1 << 18)


class LearnedRequantizing(Finish):
    def __init__(
        self, found: Requantization, bias: Array, factors: tuple[Array, Array, Array], unit: ScalarUnit
    ) -> None:
        """`factors` are the multipliers and the left and right shifts, without special cases."""
        self.value, self.bias, self._found, self._unit = found.value, bias, found, unit
        multiplier, left, right = factors
        self._rounds_twice = found.rounding in (Rounding.TWICE, Rounding.TWICE_UP)
        self._factors: dict[str, Array] = {"multiplier": (multiplier << 1).astype(np.int32)}
        if found.rounding is Rounding.EVEN:
            self._factors["tie_factor"] = np.array(list(map(tie_factor, multiplier, right)), np.int32)
        self._factors["left_shift"] = left.astype(np.uint8)
        self._factors["shift"] = np.clip(right - 1, 0, 31).astype(np.uint8)
        if self._rounds_twice:
            self._factors["doubling"] = np.where(right == 0, 2, 1).astype(np.uint8)
        self._clamp = unit.clamp_to_byte if found.value.dtype.bits == 8 else unit.clamp_to_halfword
        self._reach = 1 << (found.value.dtype.bits - 1)
        self._is_rectified, self._has_high = (isinstance(end, Learned) for end in found.value.operands[-2:])
        # A saturating instruction has fixed bounds. So a ReLU's low bound is applied before the zero point,
        # where it is 0, and the number is moved until its high bound meets the instruction's.
        headroom = self._reach - 1 - found.high if self._is_rectified else 0
        self._numbers = {"offset": 1 + 2 * (found.zero_point + headroom)}
        if self._has_high:
            self._numbers["high"] = found.high

    @staticmethod
    def serves(found: Requantization) -> bool:
        """Whether its low bound is fixed, or a ReLU's."""
        return not isinstance(found.value.operands[-2], Learned) or found.low == found.zero_point

    def fields(self, channels: Array) -> dict[str, Array]:
        return {name: factor[channels] for name, factor in self._factors.items()}

    def arguments(self, job: Job) -> list[ir.Expr | int]:
        return [job.numbers.variable(name, number) for name, number in self._numbers.items()]

    def declare(self, builder: ir.Builder, reader: Reader) -> FinishChannel:
        numbers = {name: builder.scalar(name, bounds=_NUMBER_BOUNDS) for name in self._numbers}

        def finish_channel(channel: ir.Expr | int) -> Callable[[ir.Expr], ir.Expr]:
            factors = {name: reader.read(name, channel, _BOUNDS.get(name)) for name in self._factors}
            return partial(self._element, factors | numbers)

        return finish_channel

    def _element(self, given: Mapping[str, ir.Expr], total: ir.Expr) -> ir.Expr:
        x = total << given["left_shift"]
        if "tie_factor" in given:
            x = below_even_ties(x, given["tie_factor"])
        addend = x + (x >> 31 & given["doubling"] - 2) if self._found.rounding is Rounding.TWICE else x
        high = self._unit.add_high_product(x, given["multiplier"], addend, self._rounds_twice)
        high = ir.maximum(high, 0) if self._is_rectified else high
        halves = (high >> given["shift"]) * given.get("doubling", 1)
        return self._clamped((halves + given["offset"]) >> 1, given).cast(self.value.dtype)

    def _clamped(self, number: ir.Expr, given: Mapping[str, ir.Expr]) -> ir.Expr:
        found, least, most = self._found, -self._reach, self._reach - 1
        high = given.get("high", ir.as_index(found.high))
        if self._is_rectified:
            return self._clamp(number, least, most) + (high - most)
        if self._has_high:
            return ir.minimum(ir.maximum(number, found.low), high)
        return self._clamp(number, found.low, found.high)
