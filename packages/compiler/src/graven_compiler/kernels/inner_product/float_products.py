"""The tile of a float32 convolution: a vector holds the sums of four channels, and inputs are scalars."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import (
    LANES,
    VECTOR_BYTES,
    Instruction,
    Unit,
    advance,
    interleaved,
    repeated,
    transfer,
)
from graven_compiler.kernels.inner_product.tiles import SCALARS, AssemblyTile, Spacing, Starts
from graven_graph import Array
from graven_runtime import DataType

_TOTALS = ("q2", "q3", "q4", "q5", "q6", "q7")
_WEIGHT_VECTORS = ("q0", "q1")
_INPUTS_PER_TURN = 4


@dataclass(frozen=True)
class FloatTile(AssemblyTile):
    """The weights are float32, or bytes that are converted as they are loaded."""

    @staticmethod
    def best(length: int, pixels: int, filters: int, weights: DataType) -> FloatTile:
        """The widest tile that leaves few of its channels idle."""
        widths = (8, 4) if pixels > 1 else (16, 12, 8, 4)
        channels = next(width for width in widths if -filters % width < max(LANES, filters // 8))
        return FloatTile(length, min(pixels, len(SCALARS) // 2), channels, ir.FLOAT32, weights)

    def packed(self, filters: Array) -> Array:
        groups, count, _ = filters.shape
        padded = np.pad(filters, [(0, 0), (0, -count % self.channels), (0, 0)])
        return np.ascontiguousarray(padded.reshape(groups, -1, self.channels, self.length).swapaxes(2, 3))

    def write(self, builder: ir.Builder, spacing: Spacing, starts: Starts, rounds: ir.Expr) -> None:
        totals = _TOTALS[: self.pixels * self.channels // LANES]
        turns, rest = divmod(self.length, _INPUTS_PER_TURN)
        lines = [f"vmov.i32 {total}, #0" for total in totals]
        lines += repeated(turns, self._products(_INPUTS_PER_TURN)) if turns else []
        lines += interleaved(self._products(rest) + self._ending(spacing))
        operands = self.pointers(builder, starts, self.pixels, spacing)
        with builder.loop(rounds, "round"):
            builder.assembly(
                lines, operands, {}, [*SCALARS[: 2 * self.pixels], *_WEIGHT_VECTORS, *totals, "lr", "memory"]
            )

    def _products(self, count: int) -> list[Instruction]:
        """The next `count` inputs of each window, loaded in pairs."""
        body = []
        for first in range(0, count, 2):
            taken = min(count - first, 2)
            for pixel in range(self.pixels):
                inputs, pointer = SCALARS[2 * pixel :][:taken], f"%[window{pixel}]"
                text = f"{'ldrd' if taken == 2 else 'ldr'} {', '.join(inputs)}, [{pointer}], #{4 * taken}"
                body.append(Instruction(text, Unit.MEMORY, (*inputs, pointer)))
            for turn, (half, group) in enumerate(np.ndindex(taken, self.channels // LANES)):
                weights = _WEIGHT_VECTORS[turn % 2]
                body += self._load_weights(weights)
                for pixel in range(self.pixels):
                    total, scalar = self._total(pixel, group), SCALARS[2 * pixel + half]
                    text = f"vfma.f32 {total}, {weights}, {scalar}"
                    body.append(Instruction(text, Unit.MULTIPLIER, (total,), (weights, scalar)))
        return body

    def _load_weights(self, vector: str) -> list[Instruction]:
        if self.weights.is_float:
            return transfer("vldrw.32", vector, "%[weights]", VECTOR_BYTES)
        conversion = Instruction(f"vcvt.f32.s32 {vector}, {vector}", Unit.MULTIPLIER, (vector,))
        return [*transfer("vldrb.s32", vector, "%[weights]", LANES), conversion]

    def _ending(self, spacing: Spacing) -> list[Instruction]:
        """Stores the sums, and leaves the pointers ready for the next round."""
        body = []
        for pixel in range(self.pixels):
            for group in range(self.channels // LANES):
                total, offset = self._total(pixel, group), 4 * pixel * spacing.pitch + VECTOR_BYTES * group
                text = f"vstrw.32 {total}, [%[sums], #{offset}]"
                body.append(Instruction(text, Unit.MEMORY, (), (total, "%[sums]")))
            body += advance(f"%[window{pixel}]", -self.window_bytes)
        return body + advance("%[sums]", 4 * self.channels)

    def _total(self, pixel: int, group: int) -> str:
        return _TOTALS[pixel * self.channels // LANES + group]
