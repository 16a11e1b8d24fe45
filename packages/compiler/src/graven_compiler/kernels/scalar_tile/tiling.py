"""Chooses a layer's tile, by the machine's registers and the memory that its im2col buffer may take."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.machine import Goal, ScalarUnit
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.scalar_tile.operands import has_byte_operands, has_byte_weights
from graven_compiler.kernels.scalar_tile.tiles import NIBBLE_SCALE, ScalarTile, WordTile
from graven_compiler.kernels.scalar_tile.windows import Windows, choose_windows
from graven_compiler.options import Optimize
from graven_runtime import DataType

FEW_REGISTERS, MANY_REGISTERS = 8, 24
"""Up to the first, a tile has one pixel. From the second, integers get the tiles of floats."""
_LARGEST_IM2COL_BYTES = {Optimize.SPEED: 16384, Optimize.RAM: 2560}


def choose_tiling(problem: Problem, goal: Goal) -> tuple[ScalarTile, Windows]:
    contraction, geometry = problem.contraction, problem.geometry
    if goal.optimize is Optimize.SIZE:
        tile = _smallest_tile(problem, goal.scalars)
        return tile, choose_windows(contraction, geometry, tile)
    pixels = geometry.pixels if contraction.lead is None else contraction.pixels
    for tile in _tiles(problem, goal.scalars):
        windows = choose_windows(contraction, geometry, tile)
        im2col_bytes = windows.size * tile.input_type(contraction.conv.source.dtype).bytes
        # The copy of a single window saves little time.
        most_bytes = _LARGEST_IM2COL_BYTES[goal.optimize if tile.pixels > 1 else Optimize.RAM]
        if tile.pixels <= pixels and im2col_bytes <= most_bytes:
            break
    if tile.pixels > geometry.pixels:
        tile = replace(tile, pixels=geometry.pixels)
        windows = choose_windows(contraction, geometry, tile)
    return tile, windows


def _smallest_tile(problem: Problem, unit: ScalarUnit) -> ScalarTile:
    """Four channels fill a word with their shifts. Channels left over would need a second function."""
    contraction, conv = problem.contraction, problem.contraction.conv
    has_words = unit.has_dual_multiply and has_byte_operands(contraction) and _has_room(problem)
    kind = WordTile if has_words else ScalarTile
    most = 4 if conv.dtype == ir.INT32 else 1
    if unit.registers <= FEW_REGISTERS:
        # Beside shared weights, the padding of each reader's records is a large part of the parameters.
        most = 1 if contraction.lead is None else min(most, 2)
    tile = kind(1, math.gcd(conv.shape[3], most), 1, peels_first_step=False)
    return _for_weights(tile, contraction)


def _for_weights(tile: ScalarTile, contraction: Contraction) -> ScalarTile:
    """Two channels share the bytes that hold nibbles, so those need an even number."""
    if contraction.nibbles_and_offsets is None:
        return tile
    return replace(tile, channels=round_up(tile.channels, 2)).for_nibbles()


def _has_room(problem: Problem) -> bool:
    """Whether int32 holds the sums in the form that a dual multiply gives them."""
    contraction = problem.contraction
    if contraction.sum_type != ir.INT32 or contraction.nibbles_and_offsets is None:
        return contraction.sum_type == ir.INT32
    sums = np.abs(problem.epilogue.bias.amounts, dtype=np.float64) + contraction.largest_sums
    return bool(sums.max() * NIBBLE_SCALE < 2**31)


def _tiles(problem: Problem, unit: ScalarUnit) -> list[ScalarTile]:
    """The fastest first. The last has one pixel."""
    contraction = problem.contraction
    if not has_byte_weights(contraction):
        return [_for_weights(tile, contraction) for tile in _plain_tiles(contraction.sum_type, unit)]
    own = unit.byte_tiles if contraction.conv.source.dtype == ir.INT8 else unit.halfword_tiles
    if contraction.conv.source.dtype == ir.INT8 and contraction.sum_type == ir.INT64:
        own = ()  # The sum of so long a window, which corrects unsigned weights, might overflow.
    tiles = (_for_weights(tile, contraction) for tile in own or _plain_tiles(ir.INT32, unit))
    return list(tiles) if _has_room(problem) else [tile.for_long_sums() for tile in tiles]


def _plain_tiles(of: DataType, unit: ScalarUnit) -> tuple[ScalarTile, ...]:
    if of in unit.tiles_by_sum:
        return unit.tiles_by_sum[of]
    if of.is_integer and unit.registers <= FEW_REGISTERS:
        return (ScalarTile(1, 2, 4),)
    if of == ir.INT64:
        return (ScalarTile(1, 3, 4),)
    if of.is_integer and unit.registers < MANY_REGISTERS:
        return ScalarTile(4, 2, 4), ScalarTile(2, 3, 4), ScalarTile(1, 8, 2)
    return ScalarTile(4, 4, 2), ScalarTile(2, 6, 2), ScalarTile(1, 8, 2)
