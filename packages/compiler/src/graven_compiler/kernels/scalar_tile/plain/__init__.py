"""Tiles in ISO C, whose loops suit both scalar registers and a compiler's vectoriser.

A compiler may reorder a sum of integers, so it can put neighbouring terms in lanes. It may not reorder a sum
of floats, so there the lanes must be neighbouring channels. A block's weights lie to match:

    integers    | channel 0: term 0, 1, 2, ... | channel 1: term 0, 1, 2, ... |
    floats      | term 0: channel 0, 1, 2, ... | term 1: channel 0, 1, 2, ... | ...
"""

from graven_compiler.kernels.scalar_tile.plain.floats import FloatTileFunction
from graven_compiler.kernels.scalar_tile.plain.integers import (
    DotTile,
    IntegerTileFunction,
    UnsignedDotTile,
    WidenedDotTile,
)
from graven_compiler.kernels.scalar_tile.plain.results import choose_plain_finish
from graven_compiler.kernels.scalar_tile.plain.strips import PlainStripFunction

__all__ = [
    "DotTile",
    "FloatTileFunction",
    "IntegerTileFunction",
    "PlainStripFunction",
    "UnsignedDotTile",
    "WidenedDotTile",
    "choose_plain_finish",
]
