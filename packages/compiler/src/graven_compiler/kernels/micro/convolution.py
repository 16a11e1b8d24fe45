"""Convolutions and fully connected layers, a tile of pixels at a time."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.destination import Destination
from graven_compiler.kernels.micro.finishing import choose_finish
from graven_compiler.kernels.micro.machines import is_tunable, stored_weights, weights_and_offsets
from graven_compiler.kernels.micro.panels import choose_panel
from graven_compiler.kernels.micro.products import Product, split_channels
from graven_compiler.kernels.micro.tiling import choose_tiling
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Conv, Layer, ops, unflatten


def _has_tiles(layer: Layer, goal: Goal) -> bool:
    """For groups, the generic loops are smaller."""
    return is_tunable(layer, goal) and (
        goal.optimize is not Optimize.SIZE or layer.anchor_as(Conv).groups == 1
    )


@kernel("micro.convolution", _has_tiles)
def convolution(job: Job) -> None:
    conv, builder = job.layer.anchor_as(Conv), job.builder
    tile, windows = choose_tiling(job)
    panel, finish, weights = choose_panel(job, tile, windows), choose_finish(job), stored_weights(conv)
    assert weights is not None
    products = [
        Product(tile, panel, finish, *weights_and_offsets(conv), channels)
        for channels in split_channels(conv.shape[3], conv.groups, tile.channels)
    ]
    parts = [product.records.bytes.reshape(conv.groups, -1) for product in products]
    packed = ops.constant(np.hstack(parts), name=weights.name)
    records = job.tensor(packed, alignment=products[0].records.alignment)
    destination = Destination(job, finish.value, tile.pixels)
    pixels = windows.run
    by_rows = windows.share_columns or windows.is_streamed

    with (
        job.loops(conv.shape[:2] if by_rows else ()) as row,
        builder.loop(pixels, "first", step=tile.pixels) as first,
    ):

        def pixel_at(offset: ir.Expr) -> list[ir.Expr]:
            return [*row, first + offset] if by_rows else unflatten(first + offset, conv.shape[:3])

        count = builder.let("count", ir.minimum(pixels - first, tile.pixels))
        with builder.loop(conv.groups, "group") as group:
            inputs = panel.load(pixel_at, count, group)

            def multiply(rows: int) -> None:
                offset = 0
                for product, part in zip(products, parts, strict=True):
                    channel = group * (conv.shape[3] // conv.groups) + int(product.channels.flat[0])
                    record = records.buffer.address(records.offset([group, offset]))
                    output = destination.address(pixel_at(ir.as_index(0)), channel)
                    builder.invoke(product.function(rows), inputs, output, record, *finish.arguments)
                    offset += part.shape[1]

            with builder.when(count.eq(tile.pixels)):
                multiply(tile.pixels)
            if pixels % tile.pixels:
                with builder.otherwise():
                    multiply(pixels % tile.pixels)
        destination.flush(count, pixel_at)
