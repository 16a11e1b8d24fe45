"""Integer sums and extremes along axes: global pooling, means, the steps of a softmax."""

from __future__ import annotations

import math
from functools import partial, reduce

import graven_ir as ir
from graven_compiler.kernels.helium.assembly import VECTOR_BYTES
from graven_compiler.kernels.helium.instructions import LANES, WORDS
from graven_compiler.kernels.helium.lanes import Lanes, in_fours
from graven_compiler.kernels.helium.registration import helium
from graven_compiler.kernels.helium.vectorizable import fits_lanes
from graven_compiler.kernels.job import Job
from graven_graph import Layer, Reduce, flatten, identity_of, unflatten


def _is_integer_reduction(layer: Layer) -> bool:
    anchor = layer.anchor
    if not (isinstance(anchor, Reduce) and anchor.op in ("add", "min", "max") and anchor.source.size):
        return False
    return fits_lanes(layer, anchor.source)


def _keeps_channels(layer: Layer) -> bool:
    return _is_integer_reduction(layer) and layer.anchor.shape[-1] >= LANES


def _reduces_only_channels(layer: Layer) -> bool:
    if not _is_integer_reduction(layer):
        return False
    anchor = layer.anchor_as(Reduce)
    return anchor.axes == (anchor.rank - 1,) and anchor.source.shape[-1] >= 2 * LANES


def _identities(anchor: Reduce) -> ir.Expr:
    return ir.splat(ir.as_index(int(identity_of(anchor.op, anchor.dtype))), LANES)


@helium(_reduces_only_channels)
def channel_reduction(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(Reduce), job.builder
    depth = anchor.source.shape[-1]
    with job.loops(anchor.shape[:-1]) as kept:
        total, lanes = builder.variable("total", _identities(anchor)), Lanes(job, LANES)
        with lanes.loop(depth // LANES, "group") as group:
            words = lanes.words(job.element(anchor.source, [*kept, group * LANES + lanes.lane]))
            builder.assign(total, ir.call(anchor.op, total, words))
        terms = [ir.lane(total, lane).cast(anchor.dtype) for lane in range(LANES)]
        terms += [job.element(anchor.source, [*kept, odd]) for odd in range(depth - depth % LANES, depth)]
        job.finish_element([*kept, 0], reduce(partial(ir.call, anchor.op), terms))


@helium(_keeps_channels)
def reduction(job: Job) -> None:
    """If a stream reduces the rows, each call takes in one and the last call writes the output."""
    anchor, builder = job.layer.anchor_as(Reduce), job.builder
    *leading, depth = anchor.shape
    row = job.row if 1 in anchor.axes else None
    axes = [axis for axis in anchor.axes if row is None or axis != 1]
    extents = tuple(anchor.source.shape[axis] for axis in axes)
    shape = (*leading, depth + -depth % LANES) if row is not None else (LANES,)
    totals = job.scratch("totals", ir.INT32, math.prod(shape), alignment=VECTOR_BYTES, kept=row is not None)
    with job.loops(tuple(leading)) if row is None else builder.loops(leading) as kept:
        for first, count in in_fours(builder, depth, "channel"):
            place = ir.as_index(0) if row is None else flatten([*kept, first], shape)
            total, lanes = builder.variable("total", _identities(anchor)), Lanes(job, count)
            if row is not None:
                with builder.when(row > 0):
                    builder.assign(total, totals.load(place, WORDS, aligned=True))
            with builder.loop(math.prod(extents), "k") as k:
                moved = dict(zip(axes, unflatten(k, extents), strict=True)) | (
                    {} if row is None else {1: row}
                )
                index = [moved.get(axis, at) for axis, at in enumerate([*kept, first + lanes.lane])]
                builder.assign(
                    total, ir.call(anchor.op, total, lanes.words(job.element(anchor.source, index)))
                )
            builder.store(totals, place, total, aligned=True)
            is_last = ir.const(True, ir.BOOL) if row is None else row.eq(anchor.source.shape[1] - 1)
            with builder.when(is_last), builder.loop(count, "lane") as lane:
                job.finish_element([*kept, first + lane], totals[place + lane].cast(anchor.dtype))
