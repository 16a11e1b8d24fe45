"""Products of two computed matrices, as in attention."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.elements import parts_of
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.lanes import across, lanes_within, widest_lanes
from graven_compiler.kernels.simd.products import plain_products, split_channels
from graven_compiler.kernels.simd.tiles import Block, Plane, TileShape, tiles
from graven_compiler.kernels.simd.units import VectorUnit, simd
from graven_graph import Layer, MatMul


def _is_matrix_product(layer: Layer) -> bool:
    return isinstance(layer.anchor, MatMul) and layer.anchor.dtype in (ir.FLOAT32, ir.INT32)


@simd(_is_matrix_product)
def matrix_product(job: Job, unit: VectorUnit) -> None:
    """The right operand may be any view, so each block of its columns is first copied into a panel."""
    anchor, builder = job.layer.anchor_as(MatMul), job.builder
    (batches, rows, columns), depth = anchor.shape, anchor.left.shape[2]
    shape = plain_products(anchor.dtype).best_shape(unit, rows, 1, columns, depth)
    parts = split_channels(columns, unit.lanes, shape.vectors)
    pitch = shape.vectors * parts[0].lanes
    panel = job.scratch("panel", anchor.dtype, depth * pitch, alignment=unit.bytes)
    with builder.loop(batches, "batch") as batch:
        for part in parts:
            with part.loop(builder) as (_, block):
                _copy_columns(job, unit, batch, block, panel)
                _multiply(job, unit, batch, block, panel, shape)


def _copy_columns(job: Job, unit: VectorUnit, batch: ir.Expr, block: Block, panel: ir.Buffer) -> None:
    anchor, builder = job.layer.anchor_as(MatMul), job.builder
    lanes = lanes_within(block.lanes, widest_lanes(unit, parts_of(job.layer, anchor.right)))
    with builder.loop(anchor.right.shape[1], "k") as k:
        for vector, offset in enumerate(block.offsets):
            with builder.loop(block.lanes, "at", step=lanes) as at:

                def element(lane: ir.Expr, offset: int = offset, at: ir.Expr = at) -> ir.Expr:
                    column = block.first + ir.minimum(at + lane + offset, block.width - 1)
                    return job.element(anchor.right, [batch, k, column]).cast(anchor.dtype)

                builder.store(
                    panel, (k * len(block.offsets) + vector) * block.lanes + at, across(lanes, element)
                )


def _multiply(
    job: Job, unit: VectorUnit, batch: ir.Expr, block: Block, panel: ir.Buffer, shape: TileShape
) -> None:
    anchor, builder, count = job.layer.anchor_as(MatMul), job.builder, len(block.offsets)
    words = anchor.dtype.with_lanes(block.lanes)
    with tiles(job, Plane(anchor.shape[1], 1, lambda y, _: [batch, y]), shape, block) as tile:
        tile.start([ir.const(0, words)] * count)
        with builder.loop(anchor.left.shape[2], "k") as k:
            plain_products(anchor.dtype).step(
                builder,
                tile,
                lambda y, _: job.element(anchor.left, [batch, tile.top + y, k]).cast(anchor.dtype),
                [panel.load((k * count + vector) * block.lanes, words) for vector in range(count)],
            )
        tile.finish(unit)
