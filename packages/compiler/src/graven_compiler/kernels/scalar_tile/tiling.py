"""Chooses a layer's tile, by the machine's registers and the memory that its im2col buffer may take."""

from __future__ import annotations

import math
from dataclasses import replace

import graven_ir as ir
from graven_compiler.kernels.machine import Goal, ScalarUnit
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.scalar_tile.operands import has_byte_operands
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile, WordTile
from graven_compiler.kernels.scalar_tile.windows import Windows, choose_windows
from graven_compiler.options import Optimize

FEW_REGISTERS, MANY_REGISTERS = 8, 24
"""Up to the first, a tile has one pixel. From the second, integers get the tiles of floats."""
_LARGEST_IM2COL_BYTES = {Optimize.SPEED: 16384, Optimize.RAM: 2560}


def choose_tiling(problem: Problem, goal: Goal) -> tuple[ScalarTile, Windows]:
    contraction, geometry = problem.contraction, problem.geometry
    if goal.optimize is Optimize.SIZE:
        return _smallest_tile(contraction, goal.scalars), choose_windows(contraction, geometry, 1)
    pixels = geometry.pixels if contraction.lead is None else contraction.pixels
    for tile in _tiles(contraction, goal.scalars):
        windows = choose_windows(contraction, geometry, tile.pixels)
        im2col_bytes = windows.size * (2 if tile.reads_pairs else contraction.conv.source.dtype.bytes)
        if tile.pixels <= pixels and im2col_bytes <= _LARGEST_IM2COL_BYTES[goal.optimize]:
            break
    if tile.pixels > geometry.pixels:
        tile = replace(tile, pixels=geometry.pixels)
        windows = choose_windows(contraction, geometry, tile.pixels)
    return tile, windows


def _smallest_tile(contraction: Contraction, unit: ScalarUnit) -> ScalarTile:
    """Four channels fill a word with their shifts. Channels left over would need a second function."""
    conv = contraction.conv
    kind = WordTile if unit.has_dual_multiply and has_byte_operands(contraction) else ScalarTile
    is_single = unit.registers <= FEW_REGISTERS or conv.dtype != ir.INT32
    return kind(1, 1 if is_single else math.gcd(conv.shape[3], 4), 1, peels_first_step=False)


def _tiles(contraction: Contraction, unit: ScalarUnit) -> tuple[ScalarTile, ...]:
    """The fastest first. The last has one pixel."""
    of = contraction.sum_type
    if unit.byte_tiles and has_byte_operands(contraction):
        return unit.byte_tiles
    if of.is_integer and unit.registers <= FEW_REGISTERS:
        return (ScalarTile(1, 2, 4),)
    if of == ir.INT64:
        return (ScalarTile(1, 3, 4),)
    if of.is_integer and unit.registers < MANY_REGISTERS:
        return ScalarTile(4, 2, 4), ScalarTile(2, 3, 4), ScalarTile(1, 8, 2)
    return ScalarTile(4, 4, 2), ScalarTile(2, 6, 2), ScalarTile(1, 8, 2)
