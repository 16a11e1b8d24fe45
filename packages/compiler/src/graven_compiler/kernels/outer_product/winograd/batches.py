"""Chooses how many tiles go through the three steps together, by an estimate of the cycles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.loops import Blocks, ceil_div, even_share, round_up, split
from graven_compiler.kernels.machine import VectorUnit
from graven_compiler.kernels.outer_product.products import best_shape, plain_product, tile_cycles
from graven_compiler.kernels.outer_product.tiles import TileShape, plane_cycles
from graven_compiler.kernels.outer_product.winograd.transforms import PLACES, TILE_OUTPUTS
from graven_compiler.kernels.tasks import longest_share
from graven_graph import Conv

_BATCH_TILES = (8, 12, 16, 24, 32, 48, 64)
_INPUT_CYCLES, _OUTPUT_CYCLES = 28, 32
"""For one vector of one tile: to copy and transform it, and to transform and finish it."""
_BYTES_PER_CYCLE = (128, 32)
"""How little it delays the products to read from the second level of cache, and from beyond it."""
_FIRST_READ_BYTES_PER_CYCLE = 24
"""The other layers have pushed a layer's weights out of all but the last cache."""


@dataclass(frozen=True)
class Batches:
    """A batch is `rows` by `columns` tiles. In its products, `shape.rows` tiles are in registers at once."""

    conv: Conv
    unit: VectorUnit
    rows: int
    columns: int
    shape: TileShape
    shares_channels: bool = False
    """Whether tasks take some blocks of outputs each, rather than some batches."""

    @property
    def tiles(self) -> int:
        return self.rows * self.columns

    @property
    def inputs(self) -> int:
        return self.conv.source.shape[3]

    @property
    def stored_outputs(self) -> int:
        return round_up(self.conv.shape[3], self.unit.words)

    @property
    def parts(self) -> list[Blocks]:
        return split(self.conv.shape[3], self.shape.vectors * self.unit.words)

    @property
    def weight_bytes(self) -> int:
        return PLACES * self.inputs * self.stored_outputs * ir.FLOAT32.bytes

    def cycles(self, tasks: int = 1) -> float:
        """Of the task that has the most work."""
        unit, (height, width) = self.unit, tiles_of(self.conv)
        count = self.conv.shape[0] * ceil_div(height, self.rows) * ceil_div(width, self.columns)
        inputs, outputs = ceil_div(self.inputs, unit.words), self.stored_outputs // unit.words
        of_tile = partial(tile_cycles, unit, plain_product(ir.FLOAT32), self.inputs)
        products = PLACES * plane_cycles(self.tiles, 1, outputs, of_tile, self.shape)
        transformed_bytes = self.tiles * PLACES * inputs * unit.bytes
        reading = _delay(unit, self.weight_bytes) + _delay(unit, transformed_bytes) * ceil_div(
            outputs, self.shape.vectors
        )
        before, after = (
            self.tiles * inputs * _INPUT_CYCLES,
            products + reading + self.tiles * outputs * _OUTPUT_CYCLES,
        )
        first_read = first_read_cycles(self.weight_bytes)
        if self.shares_channels:
            share = longest_share(sum(part.number for part in self.parts), tasks)
            return count * before + (count * after + first_read) * share
        return count * (before + after) * longest_share(count, tasks) + first_read


def tiles_of(conv: Conv) -> tuple[int, int]:
    return ceil_div(conv.shape[1], TILE_OUTPUTS), ceil_div(conv.shape[2], TILE_OUTPUTS)


def first_read_cycles(weight_bytes: int) -> float:
    return weight_bytes / _FIRST_READ_BYTES_PER_CYCLE


def _delay(unit: VectorUnit, size: int) -> float:
    """For reading so many bytes once more."""
    return 0 if size <= unit.caches[0] else size / _BYTES_PER_CYCLE[size > 2 * unit.caches[1]]


def fastest_batches(conv: Conv, unit: VectorUnit, tasks: int = 1, vectors: int | None = None) -> Batches:
    """A batch is whole rows of tiles, or a part of one row. `vectors`, those of a block, may be given."""
    (height, width), candidates = tiles_of(conv), list[Batches]()
    sizes = {(even_share(height, max(most // width, 1)), even_share(width, most)) for most in _BATCH_TILES}
    for rows, columns in sorted(sizes):
        shape = best_shape(
            unit, plain_product(ir.FLOAT32), (rows * columns, 1), conv.shape[3], conv.source.shape[3], vectors
        )
        candidates += [Batches(conv, unit, rows, columns, shape, each) for each in (False, True)]
    return min(candidates, key=lambda each: each.cycles(tasks))
