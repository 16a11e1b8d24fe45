"""The loop over a strip's output channels: their products, the output transform `A m A'`, and the finish."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.scalar_tile.finishing import Finish
from graven_compiler.kernels.scalar_tile.records import Reader, Records
from graven_compiler.kernels.scalar_tile.winograd.products import product_function
from graven_compiler.kernels.scalar_tile.winograd.strip import (
    BLOCK_CHANNELS,
    TILE_INPUTS,
    TILE_OUTPUTS,
    Strip,
)

_A_TRANSPOSED = (1, 0), (1, 1), (1, -1), (0, -1)


def output_function(strip: Strip, channels: int, records: Records, finish: Finish) -> ir.Function:
    """It takes `(planes, upper, lower, record, *finish.arguments)`, and writes two rows of pixels.

    The lower row is stored first. So where only one is wanted, both pointers can be the same.
    If the channels are odd, the last block overlaps the one before it.
    """
    comment = f"2 x {strip.pixels} pixels by {channels} channels, from transformed inputs"
    builder = ir.Builder(f"winograd_outputs_{strip.tiles}", linkage=ir.Linkage.PRIVATE, comment=comment)
    planes = builder.buffer("planes", ir.INT16)
    rows = [builder.buffer(name, finish.value.dtype) for name in ("upper", "lower")]
    reader = Reader(builder, records)
    finish_channel = finish.declare(builder, reader)
    with builder.loop(ceil_div(channels, BLOCK_CHANNELS), "block") as block:
        builder.invoke(
            product_function(strip), planes, reader.pointers[0].address(records.offsets["weights"])
        )
        first = builder.let("first", ir.minimum(block * BLOCK_CHANNELS, channels - BLOCK_CHANNELS))
        for channel in range(BLOCK_CHANNELS):
            bias, finished = reader.read("bias", channel), finish_channel(channel)
            sums = builder.pointer("sums", planes, strip.sum_position(0, channel))
            upper, lower = (builder.pointer("to", row, first + channel) for row in rows)
            with builder.loop(strip.tiles, "tile") as tile:
                columns = _transform_sums(builder, strip, sums)
                for column, fourfold in enumerate(columns):
                    with builder.when(tile * TILE_OUTPUTS + column < strip.pixels):
                        for to, total in (lower, fourfold[1]), (upper, fourfold[0]):
                            value = finished(builder.let("total", bias + (total >> 2)))
                            builder.store(to, column * channels, value)
                builder.advance(sums, strip.sum_position(1, 0) - strip.sum_position(0, 0))
                builder.advance(upper, TILE_OUTPUTS * channels)
                builder.advance(lower, TILE_OUTPUTS * channels)
                pin(builder, sums)
        reader.next_record()
    return builder.finish()


def _transform_sums(builder: ir.Builder, strip: Strip, sums: ir.Buffer) -> list[tuple[ir.Expr, ir.Expr]]:
    """Four times a tile's sums: for each column, the upper one and the lower one.

    A row's four products `m` are stored as running sums `s`, which go on from the last one of the row
    before, `c`. So `m0 + m1 + m2` is `s2 - c`, and `m1 - m2 - m3` is `2 s1 - (s0 + s3)`.
    """

    def held(name: str, value: ir.Expr) -> ir.Expr:
        """A compiler that is free to regroup the additions makes more of them, and spills."""
        if isinstance(value, ir.Var | ir.IntImm):
            return value
        var = builder.variable(name, value)
        pin(builder, var)
        return var

    zero = carried = ir.as_index(0)
    columns: list[tuple[ir.Expr, ir.Expr]] = [(zero, zero)] * TILE_OUTPUTS
    for row, (in_upper, in_lower) in enumerate(_A_TRANSPOSED):
        s0, s1, s2, s3 = (
            builder.let("sum", sums.load(plane * strip.plane_size, ir.INT32, aligned=True))
            for plane in range(row * TILE_INPUTS, (row + 1) * TILE_INPUTS)
        )
        along = held("left", s2 - carried), held("right", 2 * s1 - held("ends", s0 + s3))
        columns = [
            (held("upper", upper + in_upper * value), held("lower", lower + in_lower * value))
            for (upper, lower), value in zip(columns, along, strict=True)
        ]
        carried = s3
    return columns
