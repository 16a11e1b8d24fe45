"""Sums, products and extremes along axes: global pooling, and the steps of softmax and normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.elements import parts_of
from graven_compiler.kernels.generic.reductions import reduction as generic_reduction
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.lanes import (
    across,
    combined,
    combined_lanes,
    lanes_within,
    widest_lanes,
)
from graven_compiler.kernels.simd.products import split_channels
from graven_compiler.kernels.simd.tiles import Block, Plane, TileShape, tiles
from graven_compiler.kernels.simd.units import FEWEST_LANES, VectorUnit, simd
from graven_graph import Layer, Reduce, identity_of

_VECTORS = 4
"""Independent totals, which hide the latency of combining."""


def _has_long_last_axis(layer: Layer) -> bool:
    anchor = layer.anchor
    return isinstance(anchor, Reduce) and anchor.source.shape[-1] >= FEWEST_LANES and not anchor.dtype.is_bool


@simd(_has_long_last_axis)
def reduction(job: Job, unit: VectorUnit) -> None:
    anchor = job.layer.anchor_as(Reduce)
    depth = anchor.source.shape[-1]
    lanes = lanes_within(depth, min(widest_lanes(unit, parts_of(job.layer, anchor.source)), unit.lanes))
    if lanes == 1 or (job.row is not None and 1 in anchor.axes):
        generic_reduction(job)
        return
    with job.loops(anchor.shape[:-1]) as kept:
        if anchor.rank - 1 in anchor.axes:
            _along_lanes(job, kept, lanes)
        else:
            for part in split_channels(depth, lanes, _VECTORS):
                with part.loop(job.builder) as (_, block):
                    _across_lanes(
                        job, unit, kept, Block(block.first, block.width, lanes_within(block.width, lanes))
                    )


@contextmanager
def _reduced_lines(job: Job, kept: Sequence[ir.Expr]) -> Iterator[list[ir.Expr]]:
    """Loops over the reduced axes other than the last. Gives the source's index without its last axis."""
    anchor = job.layer.anchor_as(Reduce)
    extents = [extent if axis in anchor.axes else 1 for axis, extent in enumerate(anchor.source.shape[:-1])]
    with job.builder.loops(extents, "k") as reduced:
        yield [a + b for a, b in zip(kept, reduced, strict=True)]


def _include(job: Job, total: ir.Var, line: Sequence[ir.Expr], first: ir.Expr, skipped: int = 0) -> None:
    """Combines a vector of the source into the total, apart from its first `skipped` lanes."""
    anchor = job.layer.anchor_as(Reduce)

    def term(lane: ir.Expr) -> ir.Expr:
        element = job.element(anchor.source, [*line, first + lane])
        return ir.select(lane >= skipped, element, identity_of(anchor.op, anchor.dtype))

    job.builder.assign(total, ir.call(anchor.op, total, across(total.dtype.lanes, term)))


def _identities(anchor: Reduce, lanes: int) -> ir.Expr:
    return ir.const(identity_of(anchor.op, anchor.dtype), anchor.dtype.with_lanes(lanes))


def _across_lanes(job: Job, unit: VectorUnit, kept: list[ir.Expr], block: Block) -> None:
    with tiles(job, Plane(1, 1, lambda *_: kept), TileShape(1, 1, len(block.offsets)), block) as tile:
        tile.start([_identities(job.layer.anchor_as(Reduce), block.lanes)] * len(block.offsets))
        with _reduced_lines(job, kept) as line:
            for total, offset in zip(tile.totals[0, 0], block.offsets, strict=True):
                _include(job, total, line, block.first + offset)
        tile.finish(unit)


def _along_lanes(job: Job, kept: list[ir.Expr], lanes: int) -> None:
    anchor, builder = job.layer.anchor_as(Reduce), job.builder
    depth = anchor.source.shape[-1]
    count = min(_VECTORS, depth // lanes)
    totals = [builder.variable("total", _identities(anchor, lanes)) for _ in range(count)]
    whole = depth - depth % (count * lanes)
    with _reduced_lines(job, kept) as line:
        with builder.loop(whole, "at", step=count * lanes) as at:
            for vector, total in enumerate(totals):
                _include(job, total, line, at + vector * lanes)
        for total, start in zip(totals, range(whole, depth, lanes), strict=False):
            skipped = max(start + lanes - depth, 0)
            _include(job, total, line, ir.as_index(start - skipped), skipped)
    job.finish_element([*kept, 0], combined_lanes(anchor.op, combined(anchor.op, totals)))
