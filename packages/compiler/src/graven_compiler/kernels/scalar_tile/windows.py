"""How the pixels of a call are split into tiles, and which taps a tile must gather."""

from __future__ import annotations

from dataclasses import dataclass

from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.problem.geometry import Geometry
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile

_WIDEST_SHARED_WINDOW = 32
"""The taps of a shared row are unrolled in the inner loop."""
# Instructions, from profiles of the pair tile. Steps are for two channels.
_PER_STEP, _PER_STEP_AND_PIXEL, _PER_CELL, _PER_GATHERED_ELEMENT = 3, 2.5, 7, 1.25


@dataclass(frozen=True)
class Windows:
    """A tile's inputs lie in slots. A slot is made of cells, each the channels of one source pixel.

    For a tile of two pixels and a 2x2 kernel, over the source pixels `a b c` and `d e f` below them:

        a slot for each pixel     [a b d e] [b c e f]
        shared columns            [a d] [b e] [c f]       the pixels read slots 0 and 1, and 1 and 2

    Sharing columns copies less, but a tile must then stay within a line.
    """

    geometry: Geometry
    depth: int
    """The elements of one cell."""
    pixels: int
    """In one tile."""
    share_columns: bool

    @property
    def stays_in_lines(self) -> bool:
        return self.share_columns or self.geometry.is_one_line

    @property
    def taps(self) -> int:
        """The slots that one pixel reads."""
        return self.geometry.columns.taps if self.share_columns else 1

    @property
    def stride(self) -> int:
        """The slots from one pixel to the next."""
        return self.geometry.columns.stride if self.share_columns else 1

    @property
    def slots(self) -> int:
        return (self.pixels - 1) * self.stride + self.taps

    @property
    def cells(self) -> int:
        """In one slot."""
        return self.geometry.taps // self.taps

    @property
    def size(self) -> int:
        return self.slots * self.cells * self.depth

    def cost_per_pixel(self, outputs: int) -> float:
        run = self.geometry.width if self.stays_in_lines else self.geometry.pixels
        steps = self.taps * ceil_div(self.cells * self.depth, 2) * outputs / 2
        gathering = self.slots * self.cells * (_PER_CELL + _PER_GATHERED_ELEMENT * self.depth)
        return (steps * _PER_STEP + gathering) * ceil_div(
            run, self.pixels
        ) / run + steps * _PER_STEP_AND_PIXEL


def choose_windows(contraction: Contraction, geometry: Geometry, tile: ScalarTile) -> Windows:
    sweep, pixels = geometry.columns, tile.pixels
    overlap = sweep.dilation == 1 and sweep.stride < sweep.taps <= _WIDEST_SHARED_WINDOW
    # Sharing columns reorders the weights, which another layer that reads them might not follow.
    can_share = overlap and tile.shares_columns and 1 < pixels <= geometry.width and contraction.lead is None
    choices = [Windows(geometry, contraction.inputs, pixels, shared) for shared in (False, can_share)]
    return min(choices, key=lambda choice: choice.cost_per_pixel(contraction.outputs))
