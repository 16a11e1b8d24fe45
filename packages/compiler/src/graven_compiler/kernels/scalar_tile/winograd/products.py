"""The dot products of every plane of a strip with one block of transformed filters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.instructions.words import dual_multiply_add, pin
from graven_compiler.kernels.scalar_tile.winograd.strip import BLOCK_CHANNELS, PLANES, Strip

_UNROLLED_STEPS = 16
_WEIGHT_BYTES = 2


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
    passes = strip.steps // _UNROLLED_STEPS if strip.steps >= 2 * _UNROLLED_STEPS else 0
    looped = passes * _UNROLLED_STEPS

    def take_steps(count: int) -> None:
        for step in range(count):
            _take_step(builder, strip, sums, planes, weights, step)

    def move(positions: int, steps: int) -> None:
        builder.advance(planes, positions)
        builder.advance(weights, steps * BLOCK_CHANNELS * strip.depth * _WEIGHT_BYTES)
        pin(builder, planes, weights)

    with _until_moved(builder, planes, strip.size):
        if looped:
            with _until_moved(builder, planes, looped * strip.step_size):
                take_steps(_UNROLLED_STEPS)
                move(_UNROLLED_STEPS * strip.step_size, _UNROLLED_STEPS)
        take_steps(strip.steps - looped)
        for tile, totals in enumerate(sums):
            for channel, total in enumerate(totals):
                position = strip.sum_position(tile, channel) - looped * strip.step_size
                builder.store_as(planes, position, total, aligned=True)
        move(strip.plane_size - looped * strip.step_size, strip.steps - looped)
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
    planes: ir.Buffer,
    weights: ir.Buffer,
    step: int,
) -> None:
    of = ir.INT32 if strip.depth == 2 else ir.INT16

    def read(name: str, buffer: ir.Buffer, position: int) -> ir.Expr:
        return builder.let(name, buffer.load(position, of, aligned=True).cast(ir.INT32))

    factors = [
        read("weight", weights, (step * BLOCK_CHANNELS + channel) * of.bytes)
        for channel in range(BLOCK_CHANNELS)
    ]
    # The inputs of two tiles are neighbours, and one instruction loads both.
    for first in range(0, strip.tiles, 2):
        tiles = range(first, min(first + 2, strip.tiles))
        inputs = [read("input", planes, step * strip.step_size + tile * strip.depth) for tile in tiles]
        for tile, value in zip(tiles, inputs, strict=True):
            for total, factor in zip(sums[tile], factors, strict=True):
                if strip.depth == 2:
                    builder.assign(total, dual_multiply_add(value, factor, total))
                else:
                    builder.assign(total, total + value * factor)
                    pin(builder, total)
