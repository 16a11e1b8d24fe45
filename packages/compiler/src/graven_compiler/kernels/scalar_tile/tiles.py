"""Register tiles: the sums of a few pixels by a few channels, and one step along their common depth.

Weights of four bits stay packed, two to a byte, and each kind of tile unpacks them its own way.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import (
    dual_multiply_add,
    low_nibble,
    masked_after_nibble_shift,
    pin,
    widen_even_bytes,
    widen_odd_bytes,
)
from graven_compiler.kernels.loops import round_up
from graven_graph import Array
from graven_runtime import DataType

Sums: TypeAlias = Sequence[Sequence[ir.Var]]
"""By pixel, then by channel."""
NIBBLE_SCALE = 16
"""What a weight of four bits is multiplied by when it lies in the high half of a byte."""
_HIGH_NIBBLES = ir.as_index(0xF0F0F0F0 - (1 << 32))


@dataclass(frozen=True)
class StepOperands:
    """What one step reads: `inputs` from `position` on, with pixels `spacing` apart, and its weights."""

    builder: ir.Builder
    inputs: ir.Buffer
    position: ir.Expr | int
    spacing: int
    weight: Callable[[int], ir.Expr]

    def input(self, pixel: int) -> ir.Expr:
        """As a float32 or an int32."""
        element = self.inputs[self.position + pixel * self.spacing]
        return self.builder.let("input", element if element.dtype.is_float else element.cast(ir.INT32))

    def word(self, pixel: int, *, aligned: bool, ahead: int = 0) -> ir.Expr:
        position = self.position + pixel * self.spacing + ahead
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
    has_long_sums: bool = False
    """Whether its int32 registers hold only a block of each sum, which is then carried into an int64."""
    has_nibbles: bool = False
    """Whether its weights have four bits."""

    depth: ClassVar[int] = 1
    """The products that one step adds to each sum."""
    shares_columns: ClassVar[bool] = True
    """Whether the windows of its pixels may overlap in the im2col buffer."""
    reads_pairs: ClassVar[bool] = False
    """Whether its inputs must be widened to pairs of int16 beforehand."""

    def input_type(self, source: DataType) -> DataType:
        """The type in which it reads the elements of a source."""
        return ir.INT16 if self.reads_pairs else source

    def padded_terms(self, terms: int) -> int:
        """The products that it takes for a sum of so many. The further ones have weights of zero."""
        return round_up(terms, self.depth)

    def for_nibbles(self) -> ScalarTile:
        return replace(self, has_nibbles=True)

    def for_long_sums(self) -> ScalarTile:
        """Each pass of the loop then counts its terms, so passes are longer, and a row of sums is shorter."""
        return replace(self, channels=min(self.channels, 6), unroll=max(self.unroll, 8), has_long_sums=True)

    def pack(self, weights: Array) -> Array:
        """From records, steps, channels and depth to records, steps and the elements that a step reads."""
        return _bytes_of_channel_pairs(weights)[..., 0].view(np.int8) if self.has_nibbles else weights[..., 0]

    def encoded(self, sums: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        """One pixel's initial sums, in the form that its registers hold while products are added."""
        return sums

    def decoded(self, totals: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        """The inverse of `encoded`."""
        return totals

    def correction(self, builder: ir.Builder, inputs: ir.Buffer, count: int) -> ir.Expr | None:
        """What every sum needs added because of how its weights are packed."""
        return None

    def plus_inputs(self, total: ir.Expr, inputs: ir.Buffer, position: int, count: int) -> ir.Expr:
        """Adds the first `count` of the inputs that a step reads for one pixel."""
        return sum((inputs[position + index].cast(ir.INT32) for index in range(count)), total)

    def multiply_into(self, builder: ir.Builder, total: ir.Var, weight: ir.Expr, value: ir.Expr) -> None:
        multiply_into(builder, total, weight, value)

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        if self.has_nibbles and len(sums) < len(sums[0]):
            self._accumulate_by_channel(sums, step)
            return
        weights: dict[int, ir.Expr] = {}
        stored = self._weights(step)
        for pixel, totals in enumerate(sums):
            value = step.input(pixel)
            for channel, total in enumerate(totals):
                if not pixel:
                    weights[channel] = next(stored)
                self.multiply_into(step.builder, total, weights[channel], value)

    def _accumulate_by_channel(self, sums: Sums, step: StepOperands) -> None:
        """Holds the inputs and not the weights, which leaves a register in which to unpack those."""
        values = [step.input(pixel) for pixel in range(len(sums))]
        for totals, weight in zip(zip(*sums, strict=True), self._weights(step), strict=False):
            for total, value in zip(totals, values, strict=True):
                self.multiply_into(step.builder, total, weight, value)

    def _weights(self, step: StepOperands) -> Iterator[ir.Expr]:
        """Each channel's, read only when it is asked for."""
        for index in itertools.count():
            stored = step.weight(index)
            if self.has_nibbles:
                yield step.builder.let("low", low_nibble(stored))
                yield step.builder.let("high", stored >> 4)
            else:
                yield stored


class DualMultiplyTile(ScalarTile):
    """Widens weights from bytes. A nibble is read as the high half of one, so sums are 16 times too large."""

    def encoded(self, sums: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return [each * NIBBLE_SCALE for each in sums] if self.has_nibbles else sums

    def decoded(self, totals: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return [each >> 4 for each in totals] if self.has_nibbles else totals


class PairTile(DualMultiplyTile):
    """A dual multiply on inputs that were widened to pairs. A word of weights serves two channels.

    Its bytes are `a0 b0 a1 b1`, so the even ones are the pair of channel `a`, and the odd ones that of `b`.
    Nibbles fill a halfword `h`, as `a1 a0 b1 b0` from its low end. The high nibbles of `h | h << 20` are then
    `a0 b0 a1 b1`.
    """

    depth = 2
    reads_pairs = True

    def pack(self, weights: Array) -> Array:
        records, steps, channels, _ = weights.shape
        even = np.pad(weights, [(0, 0), (0, 0), (0, channels % 2), (0, 0)])
        if self.has_nibbles:
            return bytes_of_nibbles(even[..., 1], even[..., 0]).view("<u2")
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
            if self.has_nibbles:
                word = step.builder.let("bytes", (word | word << 20) & _HIGH_NIBBLES)
            load_two_pixels(0)
            weights = step.widened(word)
            for pixel, totals in enumerate(sums):
                load_two_pixels(pixel)
                for total, weight in zip(totals[channel:], weights, strict=False):
                    step.builder.assign(total, dual_multiply_add(inputs[pixel], weight, total))


class WordTile(DualMultiplyTile):
    """A dual multiply on one pixel, whose bytes are widened as they are read. It needs no copy of them."""

    depth = 4

    def for_nibbles(self) -> ScalarTile:
        """Unpacking them takes two more registers: for the word, and for the mask."""
        channels = min(self.channels, 6)
        return replace(
            self, channels=channels, unroll=self.unroll * 2 if self.unroll > 1 else 1, has_nibbles=True
        )

    def pack(self, weights: Array) -> Array:
        return _words(_bytes_of_channel_pairs(weights) if self.has_nibbles else weights)

    def _pairs(self, step: StepOperands) -> tuple[ir.Expr, ir.Expr]:
        """The inputs for the even and for the odd bytes of a word of weights."""
        return step.widened(step.word(0, aligned=False))

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        inputs = self._pairs(step)
        for total, word in zip(sums[0], self._weights(step), strict=False):
            for pair, widen in zip(inputs, (widen_even_bytes, widen_odd_bytes), strict=True):
                step.builder.assign(total, dual_multiply_add(pair, widen(word), total))

    def _weights(self, step: StepOperands) -> Iterator[ir.Expr]:
        for index in itertools.count():
            word = step.weight(index)
            if self.has_nibbles:
                yield step.builder.let("low", masked_after_nibble_shift(word, _HIGH_NIBBLES))
                yield step.builder.let("high", word & _HIGH_NIBBLES)
            else:
                yield word


class HalfwordTile(WordTile):
    """The same for inputs of int16, which are pairs as they stand."""

    def pack(self, weights: Array) -> Array:
        return super().pack(weights[..., [0, 2, 1, 3]])

    def _pairs(self, step: StepOperands) -> tuple[ir.Expr, ir.Expr]:
        return step.word(0, aligned=False), step.word(0, aligned=False, ahead=2)


class UnsignedTile(ScalarTile):
    """For Armv6-M, where only unsigned bytes load in one instruction: 128 is added to every weight.

    To nibbles, 8 is added. A byte is `16 * high + low`, so the low nibble is never extracted: its register
    sums the whole bytes, and loses 16 times its neighbour at the end.
    """

    def pack(self, weights: Array) -> Array:
        if self.has_nibbles:
            return _bytes_of_channel_pairs(weights ^ 8)[..., 0]
        return weights[..., 0].view(np.uint8) ^ np.uint8(128)

    def encoded(self, sums: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return self._mixed(sums, NIBBLE_SCALE)

    def decoded(self, totals: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return self._mixed(totals, -NIBBLE_SCALE)

    def _mixed(self, sums: Sequence[ir.Expr], factor: int) -> Sequence[ir.Expr]:
        mixed = list(sums)
        if self.has_nibbles:
            for high in range(1, len(sums), 2):
                mixed[high - 1] += sums[high] * factor
        return mixed

    def _weights(self, step: StepOperands) -> Iterator[ir.Expr]:
        for index in itertools.count():
            stored = step.weight(index)
            yield stored
            if self.has_nibbles:
                yield stored >> 4

    def accumulate(self, sums: Sums, step: StepOperands) -> None:
        builder, value = step.builder, step.input(0)
        for total, weight in zip(sums[0], self._weights(step), strict=False):
            builder.assign(total, total + weight * value)
            pin(builder, total, constraint="+l")

    def correction(self, builder: ir.Builder, inputs: ir.Buffer, count: int) -> ir.Expr:
        return cancelled_offset(builder, inputs, count, 8 if self.has_nibbles else 128)


def cancelled_offset(builder: ir.Builder, inputs: ir.Buffer, count: int, offset: int) -> ir.Expr:
    """The sum of the inputs times minus the weights' offset, which cancels what that adds."""
    total = builder.variable("input_sum", ir.as_index(0))
    with builder.loop(count, "k") as k:
        builder.assign(total, total + inputs[k].cast(ir.INT32))
    return builder.let("correction", total * -offset)


def multiply_into(
    builder: ir.Builder, total: ir.Var, weight: ir.Expr, value: ir.Expr, *, is_pinned: bool = True
) -> None:
    builder.assign(total, total + weight.cast(total.dtype) * value.cast(total.dtype))
    if is_pinned and total.dtype.is_integer:
        pin(builder, total)


def bytes_of_nibbles(low: Array, high: Array) -> Array:
    return np.ascontiguousarray(low.view(np.uint8) & 15 | high.view(np.uint8) << 4)


def _bytes_of_channel_pairs(weights: Array) -> Array:
    """Each even channel has the low nibbles, and the next the high ones."""
    even = np.pad(weights, [(0, 0), (0, 0), (0, weights.shape[2] % 2), (0, 0)])
    return bytes_of_nibbles(even[:, :, 0::2], even[:, :, 1::2])


def _words(weights: Array) -> Array:
    """Every four bytes after the first two axes as a word."""
    return np.ascontiguousarray(weights).reshape(*weights.shape[:2], -1).view("<i4")
