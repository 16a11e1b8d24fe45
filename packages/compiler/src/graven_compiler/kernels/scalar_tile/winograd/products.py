"""The dot products of every plane of a strip with one block of transformed filters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.instructions.words import dual_multiply_add, pin
from graven_compiler.kernels.scalar_tile.winograd.strip import BLOCK_CHANNELS, PLANES, Strip

_UNROLLED_STEPS = 16
_Place: TypeAlias = tuple[ir.Buffer, int]


def product_function(strip: Strip) -> ir.Function:
    """It takes `(planes, weights)`, and leaves in each plane the sums of that plane and all before it.

    Sums that run on are never cleared, and spare the output transform some additions.
    """
    comment = f"{strip.tiles} tile(s) by {BLOCK_CHANNELS} channels, {PLANES} times {strip.channels} products"
    builder = ir.Builder(f"winograd_products_{strip.tiles}", linkage=ir.Linkage.PRIVATE, comment=comment)
    planes, weights = builder.buffer("planes", ir.INT16), builder.buffer("weights", ir.UINT8, const=True)
    sums = [
        [builder.variable("total", ir.as_index(0)) for _ in range(BLOCK_CHANNELS)] for _ in range(strip.tiles)
    ]
    step_bytes = BLOCK_CHANNELS * strip.depth * ir.INT16.bytes
    passes = strip.steps // _UNROLLED_STEPS if strip.steps >= 2 * _UNROLLED_STEPS else 0
    looped = passes * _UNROLLED_STEPS
    planes_per_pass = next((count for count in (4, 2) if count * strip.steps <= _UNROLLED_STEPS), 1)

    def take_steps(count: int, plane: int = 0) -> None:
        for step in range(count):
            position = plane * strip.plane_size + step * strip.step_size
            _take_step(
                builder, strip, sums, (planes, position), (weights, (plane * count + step) * step_bytes)
            )

    def move(positions: int, steps: int) -> None:
        builder.advance(planes, positions)
        builder.advance(weights, steps * step_bytes)
        pin(builder, planes, weights)

    with _until_moved(builder, planes, strip.size):
        if looped:
            with _until_moved(builder, planes, looped * strip.step_size):
                take_steps(_UNROLLED_STEPS)
                move(_UNROLLED_STEPS * strip.step_size, _UNROLLED_STEPS)
        moved, steps_left = looped * strip.step_size, strip.steps - looped
        for plane in range(planes_per_pass):
            take_steps(steps_left, plane)
            for tile, totals in enumerate(sums):
                for channel, total in enumerate(totals):
                    position = plane * strip.plane_size + strip.sum_position(tile, channel) - moved
                    builder.store_as(planes, position, total, aligned=True)
        move(planes_per_pass * strip.plane_size - moved, planes_per_pass * steps_left)
    return builder.finish()


@contextmanager
def _until_moved(builder: ir.Builder, pointer: ir.Buffer, count: int) -> Iterator[None]:
    """A loop with no counter, for which there is no register."""
    end = builder.let("end", pointer.address(count).cast(ir.UINT32))
    with builder.repeat_while(pointer.address().cast(ir.UINT32).ne(end), test_last=True):
        yield


def _take_step(
    builder: ir.Builder,
    strip: Strip,
    sums: Sequence[Sequence[ir.Var]],
    inputs: _Place,
    weights: _Place,
) -> None:
    of = ir.INT32 if strip.depth == 2 else ir.INT16

    def read(name: str, place: _Place, ahead: int) -> ir.Expr:
        buffer, position = place
        return builder.let(name, buffer.load(position + ahead, of, aligned=True).cast(ir.INT32))

    factors = [read("weight", weights, channel * of.bytes) for channel in range(BLOCK_CHANNELS)]
    # The inputs of two tiles are neighbours, and one instruction loads both.
    for first in range(0, strip.tiles, 2):
        tiles = range(first, min(first + 2, strip.tiles))
        values = [read("input", inputs, tile * strip.depth) for tile in tiles]
        for tile, value in zip(tiles, values, strict=True):
            for total, factor in zip(sums[tile], factors, strict=True):
                if strip.depth == 2:
                    builder.assign(total, dual_multiply_add(value, factor, total))
                else:
                    builder.assign(total, total + value * factor)
                    pin(builder, total)
