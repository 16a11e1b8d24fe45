"""Chooses a layer's tile, by the machine's registers and the memory that its panel may take."""

from __future__ import annotations

import math

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.machines import has_byte_operands, sum_type
from graven_compiler.kernels.micro.tiles import PairTile, ScalarTile, Tile, UnsignedTile, WordTile
from graven_compiler.kernels.micro.windows import Windows, choose_windows
from graven_compiler.options import Optimize
from graven_graph import Conv
from graven_target import Features

_LARGEST_PANEL_BYTES = {Optimize.SPEED: 16384, Optimize.RAM: 2560}


def choose_tiling(job: Job) -> tuple[Tile, Windows]:
    conv, is_streamed = job.layer.anchor_as(Conv), job.row is not None
    if job.goal.optimize is Optimize.SIZE:
        return _smallest_tile(conv, job.features), choose_windows(conv, 1, is_streamed=is_streamed)
    pixels = conv.shape[2] if is_streamed else math.prod(conv.shape[:3])
    for tile in _tiles(conv, job.features):
        windows = choose_windows(conv, tile.pixels, is_streamed=is_streamed)
        element_bytes = 2 if isinstance(tile, PairTile) else conv.source.dtype.bytes
        if tile.pixels <= pixels and windows.size * element_bytes <= _LARGEST_PANEL_BYTES[job.goal.optimize]:
            break
    return tile, windows


def _smallest_tile(conv: Conv, features: Features) -> Tile:
    """Four channels fill a word with their shifts. Channels left over would need a second function."""
    kind = WordTile if features.has_dsp and has_byte_operands(conv) else ScalarTile
    width = 1 if features.thumb1 or conv.dtype != ir.INT32 else math.gcd(conv.shape[3], 4)
    return kind(1, width, 1, peels_first_step=False)


def _tiles(conv: Conv, features: Features) -> list[Tile]:
    """The fastest first. The last has one pixel."""
    has_bytes = has_byte_operands(conv)
    if conv.dtype.is_float:
        return [ScalarTile(4, 4, 2), ScalarTile(2, 6, 2), ScalarTile(1, 8, 2)]
    if features.thumb1:
        return [UnsignedTile(1, 4, 8, peels_first_step=False) if has_bytes else ScalarTile(1, 2, 4)]
    if sum_type(conv) == ir.INT64:
        return [ScalarTile(1, 3, 4)]
    if features.has_dsp and has_bytes:
        return [PairTile(4, 2, 8), PairTile(3, 2, 8), PairTile(2, 4, 4), WordTile(1, 8, 2)]
    if features.bare_metal:
        return [ScalarTile(4, 2, 4), ScalarTile(2, 3, 4), ScalarTile(1, 8, 2)]
    return [ScalarTile(4, 4, 2), ScalarTile(2, 6, 2), ScalarTile(1, 8, 2)]
