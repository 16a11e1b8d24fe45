"""The inner step of an outer product: each pixel's inputs in every lane, times vectors of weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.machine import DotProduct, VectorUnit
from graven_compiler.kernels.outer_product.tiles import TileShape, VectorTile, cheapest_shape
from graven_runtime import DataType

_LATENCY = 5
_ISSUED_PER_CYCLE = 2
_LOOP_INSTRUCTIONS = 3


def plain_product(of: DataType) -> DotProduct:
    """One product in each lane, which every vector unit has."""
    return DotProduct(ir.multiply_add, of, of, temporaries=int(of.is_integer), operand=of)


def best_product(
    unit: VectorUnit, inputs: DataType, weights: DataType, total: DataType, *, depth: int | None = None
) -> DotProduct:
    """The first of the unit's instructions whose operands hold these, and that has any `depth` given."""
    if total.is_integer:
        for product in (each for each in unit.dot_products if depth in (None, each.depth)):
            low, high = (end + product.input_offset for end in ir.type_limits(inputs))
            if ir.fits((low, high), product.inputs) and ir.fits(ir.type_limits(weights), product.weights):
                return product
    return plain_product(total)


def add_products(
    builder: ir.Builder,
    product: DotProduct,
    tile: VectorTile,
    inputs: Callable[[int, int], ir.Expr],
    weights: Sequence[ir.Expr],
) -> None:
    """`inputs` gives one operand for a pixel, and `weights` has `product.depth` elements for each lane."""
    lanes = tile.block.lanes
    operands = product.operand.with_lanes(lanes)
    held = [builder.let("weight", ir.bitcast(each.cast(product.weights), operands)) for each in weights]
    for pixel, totals in tile.totals.items():
        value = ir.splat(builder.let("value", inputs(*pixel)), lanes)
        for weight, total in zip(held, totals, strict=True):
            builder.assign(total, product.add(value, weight, total))


def best_shape(
    unit: VectorUnit,
    product: DotProduct,
    plane: tuple[int, int],
    channels: int,
    steps: int,
    vectors: int | None = None,
) -> TileShape:
    """The tile for a plane of that height and width, if each sum takes `steps`. `vectors` may be given."""
    cycles = partial(tile_cycles, unit, product, steps)
    return cheapest_shape(*plane, ceil_div(channels, unit.words), cycles, vectors)


def tile_cycles(unit: VectorUnit, product: DotProduct, steps: int, shape: TileShape) -> float:
    """An estimate, which is infinite if the tile does not fit the registers."""
    pixels, vectors = shape.rows * shape.columns, shape.vectors
    held_weights = vectors if pixels > 1 or unit.is_in_order else 1
    held_inputs = 0 if unit.takes_scalars else 1
    if unit.loads_first:
        held_weights, held_inputs = vectors, pixels
    temporaries = product.temporaries or int(product.total.is_float and not unit.fuses_floats)
    if pixels * vectors + held_weights + held_inputs + temporaries > unit.registers:
        return math.inf
    if unit.is_in_order:
        turn = pixels * (1 + held_inputs) + (vectors + pixels * vectors) * unit.group + _LOOP_INSTRUCTIONS
        return steps * turn + pixels * vectors * unit.group + 2 * _LOOP_INSTRUCTIONS
    misses_cache = steps * vectors * unit.bytes > unit.caches[1]
    loads = pixels + vectors * (3 if misses_cache else 1)
    # Loads overlap with products, but not perfectly.
    step = max(max(pixels * vectors, loads) / _ISSUED_PER_CYCLE, _LATENCY) + loads / 8
    return steps * step + pixels * vectors + 2 * _LATENCY
