"""Narrow float weights that have a scale for each group of a filter.

A kernel sums the products of a group's unscaled weights apart, and adds that sum times the scale to its
total. So a scale costs one multiplication for each group, and nothing for each weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_graph import Array, Constant, Conv, Map, Repeat, Value, as_learned

_FEWEST_IN_GROUP, _MOST_IN_GROUP = 8, 1024
"""A longer group would have to be summed in blocks."""


@dataclass(frozen=True)
class GroupScales:
    """A group is a block of one tap's inputs."""

    unscaled: Value
    """The weights without their scales: one cast of the stored words."""
    stored: Constant
    """The scales by output, row, column and block."""
    length: int
    """The inputs in a block. The last may have fewer."""

    @staticmethod
    def of(conv: Conv) -> GroupScales | None:
        match conv.weights:
            case Map(op="mul", args=(Map(op="cast", args=(Constant(),)) as unscaled, scales)):
                length = unscaled.shape[3]
            case _:
                return None
        if isinstance(scales, Repeat) and scales.axis == 3:
            length, scales = scales.times, scales.source
        stored = scales.args[0] if isinstance(scales, Map) and scales.op == "cast" else scales
        *taps, inputs = conv.weights.shape
        fits = (
            conv.dtype == unscaled.dtype == ir.FLOAT32
            and unscaled.shape == conv.weights.shape
            and stored.shape == (*taps, math.ceil(inputs / length))
            and _FEWEST_IN_GROUP <= length <= _MOST_IN_GROUP
        )
        return GroupScales(unscaled, stored, length) if fits and isinstance(stored, Constant) else None

    @property
    def count(self) -> int:
        """Of one filter's scales."""
        return math.prod(self.stored.shape[1:])

    def element(self, job: Job, tap: Sequence[ir.Expr], block: ir.Expr, output: ir.Expr) -> ir.Expr:
        """One scale, from a copy in which those of neighbouring outputs lie together."""
        return job.element(self._outputs_last, [*tap, block, output]).cast(ir.FLOAT32)

    @cached_property
    def _outputs_last(self) -> Constant:
        return self.packed(np.moveaxis(self.stored.data, 0, -1))

    def packed(self, words: Array) -> Constant:
        """The scales in another order, under the name and in the type of the original."""
        return as_learned(Constant(words, self.stored.dtype, name=self.stored.name))
