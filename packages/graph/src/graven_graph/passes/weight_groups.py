"""Which weights of a channel share a scale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graven_graph.value import Array, Shape

_USUAL = 64
"""A scale of 16 bits then adds a quarter of a bit to each weight."""
_FEWEST = 32
_MULTIPLE = 8
"""Kernels take up to so many inputs in one step."""


@dataclass(frozen=True)
class WeightGroups:
    """A group is a block of the last axis, which in a convolution has the inputs of one tap, or all."""

    shape: Shape
    """Of one channel's weights."""
    counts: Shape
    """The shape of its scales."""
    length: int
    """Of a block. The last may be shorter."""

    @classmethod
    def whole(cls, shape: Shape) -> WeightGroups:
        return cls(shape, (1,) * len(shape), shape[-1])

    @classmethod
    def small(cls, shape: Shape) -> WeightGroups:
        *outer, inputs = shape
        if inputs < _FEWEST:
            return cls.whole(shape)
        length = min(math.ceil(inputs / max(round(inputs / _USUAL), 1) / _MULTIPLE) * _MULTIPLE, inputs)
        return cls(shape, (*outer, math.ceil(inputs / length)), length)

    @cached_property
    def of_weight(self) -> Array:
        """For each of a channel's weights in order, the number of its group."""
        numbers = np.arange(math.prod(self.counts)).reshape(self.counts)
        return np.broadcast_to(numbers[..., np.arange(self.shape[-1]) // self.length], self.shape).ravel()

    def reduce(self, combine: np.ufunc, weights: Array) -> Array:
        """Along the last axis, which has the weights of a channel."""
        starts = np.flatnonzero(np.diff(self.of_weight, prepend=-1))
        return np.asarray(combine.reduceat(weights, starts, -1))

    def spread(self, scales: Array) -> Array:
        """From one for each group, along the last axis, to one for each weight."""
        return np.take(scales, self.of_weight, -1)
