"""A tile is the sums that a convolution keeps in registers: a few pixels by a few channels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import graven_ir as ir
from graven_graph import Array
from graven_runtime import DataType

WIDEST_PITCH = 48
"""The most sums for each pixel, if those of a whole tile are to be within reach of one pointer."""
SCALARS = ("r0", "r2", "r4", "r6", "r8", "r10")
"""The registers that a tile has to itself. Only even ones can take a dot product, and loops count in `lr`."""


@dataclass(frozen=True)
class Spacing:
    """From one pixel to the next: the bytes between their windows, and the words between their sums."""

    window_step: int
    pitch: int


@dataclass(frozen=True)
class Starts:
    sums: ir.Buffer
    windows: ir.Buffer
    weights: ir.Buffer


@dataclass(frozen=True)
class AssemblyTile(ABC):
    """Windows of `length` inputs, `pixels` at a time. A round takes them against `channels` filters."""

    length: int
    pixels: int
    channels: int
    inputs: DataType
    weights: DataType

    @property
    def window_bytes(self) -> int:
        return self.length * self.inputs.bytes

    @property
    def total(self) -> DataType:
        return ir.FLOAT32 if self.inputs.is_float else ir.INT32

    @property
    def spare_bytes(self) -> int:
        """How far it reads past the end of a window."""
        return 0

    @abstractmethod
    def packed(self, filters: Array) -> Array:
        """[groups, filters, length] as [groups, rounds, ...], in reading order and padded with zeros."""

    @abstractmethod
    def write(self, builder: ir.Builder, spacing: Spacing, starts: Starts, rounds: ir.Expr) -> None:
        """Writes the loop over the rounds of one tile."""

    def pointers(
        self, builder: ir.Builder, starts: Starts, windows: int, spacing: Spacing
    ) -> Mapping[str, tuple[str, ir.Buffer]]:
        """Operands for assembly to move: `sums`, `weights`, and `window0` onwards.

        Three low registers are left, and a load that widens needs one. The others are asked for as high
        ones, since gcc at -O0 takes those only when told to.
        """
        found = {
            "sums": builder.pointer("sum", starts.sums),
            "weights": builder.pointer("weight", starts.weights),
        }
        for pixel in range(windows):
            found[f"window{pixel}"] = builder.pointer("window", starts.windows, pixel * spacing.window_step)
        high = "sums", "window2" if self.weights.bits < self.inputs.bits else "weights"
        return {name: ("+h" if name in high else "+l", pointer) for name, pointer in found.items()}


@cache
def strip_function(tile: AssemblyTile, spacing: Spacing, odd_pixels: int) -> ir.Function:
    """It takes `(sums, windows, weights, pixels, rounds)`: whole tiles, and perhaps `odd_pixels` more."""
    comment = f"Sums of {tile.length} products, {tile.pixels} pixel(s) by {tile.channels} channels at a time"
    builder = ir.Builder(f"products_{tile.length}", linkage=ir.Linkage.PRIVATE, comment=comment)
    starts = Starts(
        builder.buffer("sums", tile.total),
        builder.buffer("windows", ir.INT8, const=True),
        builder.buffer("weights", tile.weights, const=True),
    )
    pixels, rounds = builder.scalar("pixels"), builder.scalar("rounds")
    with builder.repeat_while(pixels >= tile.pixels):
        tile.write(builder, spacing, starts, rounds)
        builder.advance(starts.sums, tile.pixels * spacing.pitch)
        builder.advance(starts.windows, tile.pixels * spacing.window_step)
        builder.assign(pixels, pixels - tile.pixels)
    if odd_pixels:
        with builder.when(pixels > 0):
            replace(tile, pixels=odd_pixels).write(builder, spacing, starts, rounds)
    return builder.finish()
