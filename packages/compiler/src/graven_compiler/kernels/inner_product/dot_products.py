"""The tile of an integer convolution: each sum is a scalar register, and takes a vector's dot product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import (
    VECTOR_BYTES,
    Instruction,
    dot,
    interleaved,
    repeated,
    shift,
    steps_through,
    store_pair,
    transfer,
)
from graven_compiler.kernels.inner_product.tiles import SCALARS, AssemblyTile, Spacing, Starts
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.nibbles import paired
from graven_graph import Array
from graven_runtime import DataType

_WINDOW_VECTORS = ("q2", "q3", "q4", "q5", "q6", "q7")
_WEIGHT_VECTORS = ("q0", "q1")
_LONGEST_UNROLLED = 18
_VECTORS_PER_TURN = 4
_LONGEST_SCALED = 2**31 // (128 * 128)


@dataclass(frozen=True)
class DotTile(AssemblyTile):
    """If only one of the operands is int16, the other is widened as it is loaded."""

    has_nibbles: bool = False
    """Whether the weights are int4. A byte then holds those of an even channel and, above it, the next."""

    @staticmethod
    def best(length: int, pixels: int, inputs: DataType, weights: DataType) -> DotTile:
        """The tile with the fewest loads for each product."""
        resident = len(_WINDOW_VECTORS) // ceil_div(length * max(inputs.bytes, weights.bytes), VECTOR_BYTES)
        most = resident if resident > 1 else len(SCALARS) // 2
        return DotTile(length, min(pixels, most), 2 if pixels > 1 else 4, inputs, weights)

    @property
    def spare_bytes(self) -> int:
        return max(self._lanes - self.length, 0) * self.inputs.bytes

    @property
    def _offsets(self) -> list[int]:
        """Of each vector in a window. The last overlaps the one before, so as not to read past the end."""
        last = max(self.length - self._lanes, 0)
        return [start * self.inputs.bytes for start in (*range(0, last, self._lanes), last)]

    @property
    def _bits(self) -> int:
        return max(self.inputs.bits, self.weights.bits)

    @property
    def _lanes(self) -> int:
        return 8 * VECTOR_BYTES // self._bits

    @property
    def _leaves_nibbles_high(self) -> bool:
        """Whether even channels take 16 times their weights, because shifting the sums back is less work."""
        has_room = self._bits == 8 and self.length < _LONGEST_SCALED
        return self.has_nibbles and has_room and self.pixels < len(self._offsets)

    def packed(self, filters: Array) -> Array:
        groups, count, _ = filters.shape
        padded = np.pad(filters, [(0, 0), (0, -count % self.channels), (0, -self.length % self._lanes)])
        vectors = padded.reshape(groups, -1, self.channels, len(self._offsets), self._lanes)
        overlap = -(self._offsets[-1] // self.inputs.bytes) % self._lanes
        vectors[..., -1, :] = np.roll(vectors[..., -1, :], overlap, -1)
        if self.has_nibbles:
            vectors = paired(vectors[:, :, ::2], vectors[:, :, 1::2])
        return np.ascontiguousarray(vectors.swapaxes(2, 3))

    def write(self, builder: ir.Builder, spacing: Spacing, starts: Starts, rounds: ir.Expr) -> None:
        vectors = len(self._offsets)
        is_resident = self.pixels * vectors <= len(_WINDOW_VECTORS)
        operands = self.pointers(builder, starts, 1 if is_resident else self.pixels, spacing)
        held = _WINDOW_VECTORS[: self.pixels * (vectors if is_resident else 1)]
        clobbers = [*SCALARS[: self.pixels * self.channels], *_WEIGHT_VECTORS, *held, "lr", "memory"]
        if vectors > _LONGEST_UNROLLED:
            with builder.loop(rounds, "round"):
                builder.assembly(self._long_round(spacing), operands, {}, clobbers)
        else:
            lines = self._resident_rounds(spacing) if is_resident else self._short_rounds(spacing)
            builder.assembly(lines, operands, {"rounds": ("h", rounds)}, clobbers)

    def _resident_rounds(self, spacing: Spacing) -> list[str]:
        """The windows stay in registers while all the filters pass."""
        vectors = len(self._offsets)
        places = [pixel * spacing.window_step + at for pixel in range(self.pixels) for at in self._offsets]
        loads, body = [], []
        for vector, step in zip(_WINDOW_VECTORS, steps_through(places, places[-1]), strict=False):
            loads += transfer(self._load(self.inputs), vector, "%[window0]", step)
        if vectors == 1 and self.channels == len(_WEIGHT_VECTORS):
            # Each sum is complete at once, so more pixels than there are totals can take turns.
            body += [*self._load_weights(0), *self._load_weights(1)]
            for pixel in reversed(range(self.pixels)):
                body += [self._dot(pixel, channel, _WINDOW_VECTORS, first=True) for channel in range(2)]
                body += self._stores(spacing, [pixel])
        else:
            for index in range(vectors):
                body += self._products(_WINDOW_VECTORS[index::vectors], first=index == 0)
            body += self._stores(spacing, range(self.pixels))
        return [*interleaved(loads), *repeated("%[rounds]", body)]

    def _short_rounds(self, spacing: Spacing) -> list[str]:
        body = self._streamed(steps_through(self._offsets, 0), first=True)
        return repeated("%[rounds]", body + self._stores(spacing, range(self.pixels)))

    def _long_round(self, spacing: Spacing) -> list[str]:
        """The first vector starts the sums and the last two steps are irregular, so they are not looped."""
        steps = steps_through(self._offsets, 0)
        turns = (len(steps) - 3) // _VECTORS_PER_TURN
        rest = self._streamed(steps[1 + turns * _VECTORS_PER_TURN :], first=False)
        return [
            *interleaved(self._streamed(steps[:1], first=True)),
            *repeated(turns, self._streamed(steps[:_VECTORS_PER_TURN], first=False)),
            *interleaved(rest + self._stores(spacing, range(self.pixels))),
        ]

    def _streamed(self, steps: Sequence[int], *, first: bool) -> list[Instruction]:
        """For each step, the next vector of each window against that of each filter."""
        body = []
        for index, step in enumerate(steps):
            for pixel in reversed(range(self.pixels)):
                body += transfer(self._load(self.inputs), _WINDOW_VECTORS[pixel], f"%[window{pixel}]", step)
            body += self._products(_WINDOW_VECTORS, first=first and index == 0)
        return body

    def _products(self, windows: Sequence[str], *, first: bool) -> list[Instruction]:
        body = []
        for channel in range(self.channels):
            body += self._load_weights(channel)
            body += [
                self._dot(pixel, channel, windows, first=first) for pixel in reversed(range(self.pixels))
            ]
        return body

    def _load_weights(self, channel: int) -> list[Instruction]:
        load, step = self._load(self.weights), self._lanes * self.weights.bytes
        if not self.has_nibbles:
            return transfer(load, _WEIGHT_VECTORS[channel % 2], "%[weights]", step)
        (even, odd), bits = _WEIGHT_VECTORS, self._bits
        if channel % 2:
            return [shift(f"vshr.s{bits}", odd, odd, 4)]
        raised = [*transfer(load, odd, "%[weights]", step), shift(f"vshl.s{bits}", even, odd, bits - 4)]
        return (
            raised if self._leaves_nibbles_high else [*raised, shift(f"vshr.s{bits}", even, even, bits - 4)]
        )

    def _load(self, of: DataType) -> str:
        return "vldrb.8" if of.bits == self._bits else f"vldrb.s{self._bits}"

    def _dot(self, pixel: int, channel: int, windows: Sequence[str], *, first: bool) -> Instruction:
        weights = _WEIGHT_VECTORS[channel % 2]
        return dot(self._total(pixel, channel), windows[pixel], weights, first=first, bits=self._bits)

    def _total(self, pixel: int, channel: int) -> str:
        return SCALARS[(pixel * self.channels + channel) % len(SCALARS)]

    def _stores(self, spacing: Spacing, pixels: Sequence[int]) -> list[Instruction]:
        """The first sum of the first pixel goes last, and moves the pointer on to the next round."""
        evens = (self._total(pixel, channel) for pixel in pixels for channel in range(0, self.channels, 2))
        lowered = [shift("asr", total, total, 4) for total in evens if self._leaves_nibbles_high]
        return lowered + [
            store_pair(
                [self._total(pixel, channel), self._total(pixel, channel + 1)],
                "%[sums]",
                4 * (pixel * spacing.pitch + channel),
                step=0 if pixel or channel else 4 * self.channels,
            )
            for pixel in reversed(pixels)
            for channel in reversed(range(0, self.channels, 2))
        ]
