"""Register tiles: the sums of a few pixels by a few channels, and one step along their common depth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import (
    dual_multiply_add,
    pin,
    widen_even_bytes,
    widen_odd_bytes,
)
from graven_graph import Array

Sums: TypeAlias = Sequence[Sequence[ir.Var]]
"""By pixel, then by channel."""


@dataclass(frozen=True)
class StepOperands:
    """What one step reads: `inputs` from `position` on, with pixels `spacing` apart, and its weights."""

    builder: ir.Builder
    inputs: ir.Buffer
    position: int
    spacing: int
    weight: Callable[[int], ir.Expr]

    def input(self, pixel: int) -> ir.Expr:
        return self.inputs[self.position + pixel * self.spacing]

    def word(self, pixel: int, *, aligned: bool) -> ir.Expr:
        position = self.position + pixel * self.spacing
        return self.builder.let("inputs", self.inputs.load(position, ir.INT32, aligned=aligned))

    def widened(self, word: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        even = self.builder.let("even", widen_even_bytes(word))
        return even, self.builder.let("odd", widen_odd_bytes(word))


@dataclass(frozen=True)
class ScalarTile:
    """Adds one product at a time, in any type. Subclasses use instructions that add more."""

    pixels: int
    channels: int
    unroll: int
    """The steps in one pass of the inner loop."""
    peels_first_step: bool = True
    """Before the loop, the first step can read the biases, which are otherwise copied into the sums."""

    depth: ClassVar[int] = 1
    """The products that one step adds to each sum."""
    reads_pairs: ClassVar[bool] = False
    """Whether its inputs must be widened to pairs of int16 beforehand."""

    def pack(self, weights: Array) -> Array:
        """From records, steps, channels and depth to records, steps and the elements that a step reads."""
        return weights[..., 0]

    def correction(self, builder: ir.Builder, inputs: ir.Buffer, count: int) -> ir.Expr | None:
        """What every sum needs added because of how its weights are packed."""
        return None

    def plus_inputs(self, total: ir.Expr, inputs: ir.Buffer, position: int, count: int) -> ir.Expr:
        """Adds the first `count` of the inputs that a step reads for one pixel."""
        return sum((inputs[position + index].cast(ir.INT32) for index in range(count)), total)

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        builder, of = step.builder, sums[0][0].dtype
        weights: dict[int, ir.Expr] = {}
        for pixel, totals in enumerate(sums):
            value = builder.let("input", step.input(pixel).cast(of if of.is_float else ir.INT32))
            for channel, total in enumerate(totals):
                if not pixel:
                    weights[channel] = step.weight(channel)
                multiply_into(builder, total, weights[channel], value)


class PairTile(ScalarTile):
    """A dual multiply on inputs that were widened to pairs. A word of weights serves two channels.

    Its bytes are `a0 b0 a1 b1`, so the even ones are the pair of channel `a`, and the odd ones that of `b`.
    """

    depth = 2
    reads_pairs = True

    def pack(self, weights: Array) -> Array:
        records, steps, channels, _ = weights.shape
        even = np.pad(weights, [(0, 0), (0, 0), (0, channels % 2), (0, 0)])
        return _words(even.reshape(records, steps, -1, 2, 2).swapaxes(3, 4))

    def plus_inputs(self, total: ir.Expr, inputs: ir.Buffer, position: int, count: int) -> ir.Expr:
        ones = ir.as_index(0x10001 if count == 2 else 1)
        return dual_multiply_add(inputs.load(position, ir.INT32, aligned=True), ones, total)

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        inputs: dict[int, ir.Expr] = {}

        def load_two_pixels(first: int) -> None:
            """Loads that follow each other share a cycle, and two neighbours become one instruction."""
            if first not in inputs:
                for pixel in range(first, min(first + 2, len(sums))):
                    inputs[pixel] = step.word(pixel, aligned=True)

        for channel in range(0, len(sums[0]), 2):
            word = step.weight(channel // 2)
            load_two_pixels(0)
            weights = step.widened(word)
            for pixel, totals in enumerate(sums):
                load_two_pixels(pixel)
                for total, weight in zip(totals[channel:], weights, strict=False):
                    step.builder.assign(total, dual_multiply_add(inputs[pixel], weight, total))


class WordTile(ScalarTile):
    """A dual multiply on one pixel, whose bytes are widened as they are read. It needs no copy of them."""

    depth = 4

    def pack(self, weights: Array) -> Array:
        return _words(weights)

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        inputs = step.widened(step.word(0, aligned=False))
        for channel, total in enumerate(sums[0]):
            word = step.weight(channel)
            for pair, widen in zip(inputs, (widen_even_bytes, widen_odd_bytes), strict=True):
                step.builder.assign(total, dual_multiply_add(pair, widen(word), total))


class UnsignedTile(ScalarTile):
    """For Armv6-M, where only unsigned bytes load in one instruction: 128 is added to every weight."""

    def pack(self, weights: Array) -> Array:
        return weights[..., 0].view(np.uint8) ^ np.uint8(128)

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        builder = step.builder
        value = builder.let("input", step.input(0).cast(ir.INT32))
        for channel, total in enumerate(sums[0]):
            builder.assign(total, total + step.weight(channel) * value)
            pin(builder, total, constraint="+l")

    def correction(self, builder: ir.Builder, inputs: ir.Buffer, count: int) -> ir.Expr:
        """-128 times the sum of the inputs, which cancels what the weights' offset adds."""
        total = builder.variable("input_sum", ir.as_index(0))
        with builder.loop(count, "k") as k:
            builder.assign(total, total + inputs[k].cast(ir.INT32))
        return builder.let("correction", total * -128)


def multiply_into(builder: ir.Builder, total: ir.Var, weight: ir.Expr, value: ir.Expr) -> None:
    builder.assign(total, total + weight.cast(total.dtype) * value.cast(total.dtype))
    if total.dtype.is_integer:
        pin(builder, total)


def _words(weights: Array) -> Array:
    """Every four bytes after the first two axes as a word."""
    return np.ascontiguousarray(weights).reshape(*weights.shape[:2], -1).view("<i4")
