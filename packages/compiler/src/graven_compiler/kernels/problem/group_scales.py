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
from graven_graph import Array, Constant, Conv, Map, Repeat, Shape, Value, as_learned, ops
from graven_runtime import dtype

_FEWEST_IN_GROUP, _MOST_IN_GROUP = 8, 1024
"""A longer group would have to be summed in blocks."""


@dataclass(frozen=True)
class GroupScales:
    """A group is a block of one tap's inputs."""

    unscaled: Value
    """The weights without their scales: one cast of the stored words, less any zero points."""
    stored: Constant
    """The scales by output, row, column and block."""
    length: int
    """The inputs in a block. The last may have fewer."""
    steps: Value
    """The cast of the stored words. Unsigned ones are moved to the signed type, with their zero points."""
    zero_points: Constant | None = None
    """Of the `steps`, in the order of the scales."""

    @staticmethod
    def of(conv: Conv) -> GroupScales | None:
        zeros: Value | None = None
        match conv.weights:
            case Map(op="mul", args=(Map(op="sub", args=(steps, zeros)) as unscaled, scales)):
                pass
            case Map(op="mul", args=(unscaled, scales)):
                steps = unscaled
            case _:
                return None
        is_cast = isinstance(steps, Map) and steps.op == "cast" and isinstance(steps.args[0], Constant)
        if not (is_cast and conv.dtype == steps.dtype == ir.FLOAT32 and steps.shape == conv.weights.shape):
            return None
        scales = _before_cast(scales)
        length = scales.times if isinstance(scales, Repeat) else steps.shape[3]
        stored = _by_group(scales, steps.shape, length)
        if stored is None or not _FEWEST_IN_GROUP <= length <= _MOST_IN_GROUP:
            return None
        if zeros is None:
            return GroupScales(unscaled, stored, length, steps)
        words, zero_points = steps.operands[0], _by_group(_before_cast(zeros), steps.shape, length)
        if zero_points is None or words.dtype.bits not in (4, 8) or not words.dtype.is_integer:
            return None
        if words.dtype.is_int:
            return GroupScales(unscaled, stored, length, steps, _readable(zero_points, 0))
        middle, signed = 1 << (words.dtype.bits - 1), dtype(f"int{words.dtype.bits}")
        moved = Constant(
            (ops.constant_value(words).astype(np.uint8) - middle).view(np.int8), signed, name=words.name
        )
        return GroupScales(
            unscaled, stored, length, Map("cast", (moved,), ir.FLOAT32), _readable(zero_points, middle)
        )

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


def _before_cast(value: Value) -> Value:
    return value.args[0] if isinstance(value, Map) and value.op == "cast" else value


def _by_group(spread: Value, shape: Shape, length: int) -> Constant | None:
    """The stored numbers, if the value has one for each group of weights of that shape."""
    if isinstance(spread, Repeat) and (spread.axis, spread.times) == (3, length):
        spread = spread.source
    elif spread.shape[3] != 1:
        return None
    stored = _before_cast(spread)
    fits = stored.shape == (*shape[:3], math.ceil(shape[3] / length))
    return stored if fits and isinstance(stored, Constant) else None


def _readable(zero_points: Constant, less: int) -> Constant:
    """In a type that vectors load: int8 if that holds any of their own type, and otherwise float32."""
    numbers, of = ops.constant_value(ops.cast(zero_points, ir.FLOAT32)) - less, zero_points.dtype
    are_bytes = of.is_integer and ir.fits(
        (ir.type_limits(of)[0] - less, ir.type_limits(of)[1] - less), ir.INT8
    )
    to = ir.INT8 if are_bytes else ir.FLOAT32
    return Constant(numbers.astype(to.numpy), to, name=zero_points.name)
