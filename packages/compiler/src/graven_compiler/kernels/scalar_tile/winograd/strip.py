"""A strip is a few tiles side by side. This is the layout of its scratch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graven_compiler.kernels.loops import ceil_div, round_up
from graven_graph import Array

TILE_OUTPUTS, TILE_INPUTS = 2, 4
"""Along each axis."""
PLANES = TILE_INPUTS**2
BLOCK_CHANNELS = 2
"""The output channels that are summed at once."""
WORD_BYTES = 4
_HALVES_PER_SUM = 2


@dataclass(frozen=True)
class Strip:
    """The scratch is of int16, with a *plane* for each of the 16 places of a transformed tile, row by row.

    A plane has the inputs of each *step* of its dot products, and then the int32 sums of one block of
    channels. There they need no pointer of their own, for which there is no register. With two tiles, `a`
    and `b`, and steps of two channels:

        | a0 a2 b0 b2 | a1 a3 b1 b3 | ... | sum of a for channel 0 | for channel 1 | of b for channel 0 | ...
    """

    pixels: int
    """The outputs in each of its two rows. If they are odd, half of the last tile is not stored."""
    channels: int
    """Of the input."""
    depth: int
    """The channels of one step: two where an instruction multiplies pairs."""

    @property
    def tiles(self) -> int:
        return ceil_div(self.pixels, TILE_OUTPUTS)

    @property
    def columns(self) -> int:
        """Of the input."""
        return TILE_OUTPUTS * (self.tiles - 1) + TILE_INPUTS

    @property
    def steps(self) -> int:
        return ceil_div(self.channels, self.depth)

    @property
    def step_size(self) -> int:
        return self.tiles * self.depth

    @property
    def words(self) -> int:
        """How many times four channels are widened at once, to an even pair and an odd pair."""
        return self.channels // WORD_BYTES if self.depth == 2 else 0

    @property
    def channel_order(self) -> Array:
        """The input channels, as the steps take them."""
        order = np.arange(self.channels)
        in_words = order[: self.words * WORD_BYTES].reshape(-1, WORD_BYTES)
        return np.append(in_words[:, [0, 2, 1, 3]], order[in_words.size :])

    def sum_position(self, tile: int, channel: int) -> int:
        """Within a plane."""
        start = round_up(self.steps * self.step_size, _HALVES_PER_SUM)
        return start + (tile * BLOCK_CHANNELS + channel) * _HALVES_PER_SUM

    @property
    def plane_size(self) -> int:
        return self.sum_position(self.tiles, 0)

    @property
    def size(self) -> int:
        return PLANES * self.plane_size
