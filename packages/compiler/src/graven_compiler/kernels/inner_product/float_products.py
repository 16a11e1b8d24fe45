"""The tile of a float32 convolution: a vector holds the sums of four channels, and inputs are scalars."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import (
    LANES,
    VECTOR_BYTES,
    Instruction,
    Unit,
    advance,
    interleaved,
    load_floats,
    repeated,
    shift,
    transfer,
    vectors_for_floats,
)
from graven_compiler.kernels.inner_product.tiles import SCALARS, AssemblyTile, Spacing, Starts
from graven_compiler.kernels.loops import split
from graven_compiler.kernels.nibbles import paired
from graven_compiler.kernels.problem.contraction import INT4
from graven_graph import Array
from graven_runtime import DataType

_TOTALS = ("q2", "q3", "q4", "q5", "q6", "q7")
_WEIGHT_VECTORS = ("q0", "q1")
_INPUTS_PER_TURN = 4


@dataclass(frozen=True)
class FloatTile(AssemblyTile):
    """Narrow weights are converted as they are loaded."""

    has_nibbles: bool = False
    """Whether a byte holds the int4 weights of two neighbouring inputs, the first in its low half."""

    @staticmethod
    def best(length: int, pixels: int, filters: int, weights: DataType) -> FloatTile:
        """The widest tile that leaves few of its channels idle."""
        widths = (8, 4) if pixels > 1 else (16, 12, 8, 4)
        channels = next(width for width in widths if -filters % width < max(LANES, filters // 8))
        pixels, has_nibbles = min(pixels, len(SCALARS) // 2), weights == INT4
        return FloatTile(
            length, pixels, channels, ir.FLOAT32, ir.INT8 if has_nibbles else weights, has_nibbles
        )

    def packed(self, filters: Array) -> Array:
        groups, count, _ = filters.shape
        if self.has_nibbles:
            even = np.pad(filters, [(0, 0), (0, 0), (0, self.length % 2)])
            filters = paired(even[..., ::2], even[..., 1::2])
        padded = np.pad(filters, [(0, 0), (0, -count % self.channels), (0, 0)])
        return np.ascontiguousarray(padded.reshape(groups, -1, self.channels, padded.shape[2]).swapaxes(2, 3))

    def write(self, builder: ir.Builder, spacing: Spacing, starts: Starts, rounds: ir.Expr) -> None:
        lines = self._sums_of(self.length, then=self._ending(spacing))
        operands = self.pointers(builder, starts, self.pixels, spacing)
        with builder.loop(rounds, "round"):
            builder.assembly(lines, operands, {}, self._clobbers)

    @property
    def _totals(self) -> tuple[str, ...]:
        return _TOTALS[: self.pixels * self.channels // LANES]

    @property
    def _clobbers(self) -> list[str]:
        return [*SCALARS[: 2 * self.pixels], *_WEIGHT_VECTORS, *self._totals, "lr", "memory"]

    def _sums_of(self, length: int, *, then: list[Instruction]) -> list[str]:
        """Leaves in the totals the products of so many more inputs, and goes on with other instructions."""
        turns, rest = divmod(length, _INPUTS_PER_TURN)
        lines = [f"vmov.i32 {total}, #0" for total in self._totals]
        lines += repeated(turns, self._products(_INPUTS_PER_TURN)) if turns else []
        return lines + interleaved(self._products(rest) + then)

    def _products(self, count: int) -> list[Instruction]:
        """The next `count` inputs of each window, loaded in pairs."""
        body = []
        for first in range(0, count, 2):
            taken = min(count - first, 2)
            for pixel in range(self.pixels):
                inputs, pointer = SCALARS[2 * pixel :][:taken], f"%[window{pixel}]"
                text = f"{'ldrd' if taken == 2 else 'ldr'} {', '.join(inputs)}, [{pointer}], #{4 * taken}"
                body.append(Instruction(text, Unit.MEMORY, (*inputs, pointer)))
            for half, group, weights, loads in self._weight_vectors(taken):
                body += loads
                for pixel in range(self.pixels):
                    total, scalar = self._total(pixel, group), SCALARS[2 * pixel + half]
                    text = f"vfma.f32 {total}, {weights}, {scalar}"
                    body.append(Instruction(text, Unit.MULTIPLIER, (total,), (weights, scalar)))
        return body

    def _weight_vectors(self, inputs: int) -> Iterator[tuple[int, int, str, list[Instruction]]]:
        """For one or two inputs: which of them, which four channels, their register, and what fills it."""
        groups = self.channels // LANES
        if not self.has_nibbles:
            vectors = itertools.cycle(vectors_for_floats(self.weights))
            for (half, group), vector in zip(np.ndindex(inputs, groups), vectors, strict=False):
                yield half, group, vector, load_floats(self.weights, vector, "%[weights]")
            return
        low, high = _WEIGHT_VECTORS
        for group in range(groups):
            # At the top of its lane, the low half is a fixed-point number with 28 bits of fraction.
            load = transfer("vldrb.s32", high, "%[weights]", LANES)
            yield 0, group, low, [*load, shift("vshl.s32", low, high, 28), _conversion(low, ", #28")]
            if inputs == 2:
                yield 1, group, high, [shift("vshr.s32", high, high, 4), _conversion(high)]

    def _ending(self, spacing: Spacing) -> list[Instruction]:
        """Stores the sums, and leaves the pointers ready for the next round."""
        body = []
        for pixel in range(self.pixels):
            for group in range(self.channels // LANES):
                body.append(_store_sums(self._total(pixel, group), _place(spacing, pixel, group)))
            body += advance(f"%[window{pixel}]", -self.window_bytes)
        return body + advance("%[sums]", 4 * self.channels)

    def _total(self, pixel: int, group: int) -> str:
        return _TOTALS[pixel * self.channels // LANES + group]


@dataclass(frozen=True, kw_only=True)
class ScaledFloatTile(FloatTile):
    """For weights with a scale for each group. The scales follow their group's weights in memory.

    The registers hold the sums of one group, and the totals lie in the scratch for sums.
    """

    depth: int
    """The inputs of one tap."""
    group_length: int
    scales: DataType

    def packed_with(self, filters: Array, scales: Array) -> Array:
        """As `packed`. The scales are [groups, filters, scales of a filter], in the order of the weights."""
        padded = np.pad(scales, [(0, 0), (0, -scales.shape[1] % self.channels), (0, 0)])
        by_round = padded.reshape(len(scales), -1, self.channels, scales.shape[2])
        starts = np.add.outer(
            np.arange(0, self.length, self.depth), np.arange(0, self.depth, self.group_length)
        )
        parts = []
        for number, group in enumerate(np.split(filters, starts.ravel()[1:], 2)):
            weights = replace(self, length=group.shape[2]).packed(group)
            words = np.ascontiguousarray(by_round[..., number], scales.dtype.newbyteorder("<"))
            parts += [weights.reshape(*weights.shape[:2], -1), words.view(np.int8)]
        return np.concatenate(parts, 2)

    def write(self, builder: ir.Builder, spacing: Spacing, starts: Starts, rounds: ir.Expr) -> None:
        operands = self.pointers(builder, starts, self.pixels, spacing)
        places = [_place(spacing, *each) for each in np.ndindex(self.pixels, self.channels // LANES)]
        clear = ["vmov.i32 q0, #0", *(_store_sums("q0", place).text for place in places)]
        windows = (advance(f"%[window{pixel}]", -self.window_bytes) for pixel in range(self.pixels))
        ending = [*itertools.chain(*windows), *advance("%[sums]", 4 * self.channels)]
        with builder.loop(rounds, "round"):
            builder.assembly(clear, operands, {}, self._clobbers)
            with builder.loop(self.length // self.depth, "tap"):
                for _, number, length in split(self.depth, self.group_length):
                    with builder.loop(number, "group"):
                        lines = self._sums_of(length, then=self._scaling(spacing))
                        builder.assembly(lines, operands, {}, self._clobbers)
            builder.assembly(interleaved(ending), operands, {}, self._clobbers)

    def _scaling(self, spacing: Spacing) -> list[Instruction]:
        (scale, held), body = _WEIGHT_VECTORS, []
        for group in range(self.channels // LANES):
            body += load_floats(self.scales, scale, "%[weights]")
            for pixel in range(self.pixels):
                part, place = self._total(pixel, group), _place(spacing, pixel, group)
                body += [
                    Instruction(f"vldrw.32 {held}, {place}", Unit.MEMORY, (held,), ("%[sums]",)),
                    Instruction(f"vfma.f32 {held}, {part}, {scale}", Unit.MULTIPLIER, (held,), (part, scale)),
                    _store_sums(held, place),
                ]
        return body


def _place(spacing: Spacing, pixel: int, group: int) -> str:
    """Of the sums of four channels."""
    return f"[%[sums], #{4 * pixel * spacing.pitch + VECTOR_BYTES * group}]"


def _store_sums(vector: str, place: str) -> Instruction:
    return Instruction(f"vstrw.32 {vector}, {place}", Unit.MEMORY, (), (vector, "%[sums]"))


def _conversion(vector: str, fraction: str = "") -> Instruction:
    return Instruction(f"vcvt.f32.s32 {vector}, {vector}{fraction}", Unit.MULTIPLIER, (vector,))
