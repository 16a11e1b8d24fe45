"""Depthwise convolutions, row by row in strips. A strip at a border has a function of its own."""

from __future__ import annotations

from functools import partial
from itertools import groupby

import numpy as np

import graven_ir as ir
from graven_codegen import TUNED_LEVEL
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.destination import Destination
from graven_compiler.kernels.micro.finishing import choose_finish
from graven_compiler.kernels.micro.machines import has_byte_inputs, is_tunable, stored_weights, sum_type
from graven_compiler.kernels.micro.strips import Strip, StripWriter
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Conv, Layer, ops

_MOST_TAPS = 81
"""A strip is straight-line code, so its size grows with the window."""


def _is_depthwise(layer: Layer, goal: Goal) -> bool:
    if goal.optimize is Optimize.SIZE or not is_tunable(layer, goal):
        return False
    conv = layer.anchor_as(Conv)
    return conv.groups == conv.source.shape[3] > 1 and conv.rows.taps * conv.columns.taps <= _MOST_TAPS


@kernel("micro.depthwise", _is_depthwise, level=TUNED_LEVEL + 1)
def depthwise(job: Job) -> None:
    conv, builder = job.layer.anchor_as(Conv), job.builder
    finish, weights = choose_finish(job), stored_weights(conv)
    assert weights is not None
    paired_rows = conv.rows.taps // 2 * 2 if job.features.has_dsp and has_byte_inputs(conv) else 0
    writer = StripWriter(conv, finish, weights.data[..., 0], paired_rows)
    packed = ops.constant(writer.records.bytes, name=weights.name)
    records = job.tensor(packed, alignment=writer.records.alignment).buffer
    width = _strip_width(conv, job.goal)
    strips = [_strip(conv, start, width) for start in range(0, conv.shape[2], width)]
    destination = Destination(job, finish.value, width)
    rows = _Rows(job, max(len(strip.inside) for strip in strips))

    with job.loops(conv.shape[:2]) as (image, y):
        start = 0
        for strip, alike in groupby(strips):
            stop = start + strip.pixels * len(list(alike))
            with builder.loop(stop, "x", start=start, step=width) as x:
                column = conv.columns.source(x) + strip.inside.start if strip.inside else ir.as_index(0)
                inputs = [
                    rows.address(image, conv.rows.source(y, tap), column) for tap in range(conv.rows.taps)
                ]
                output = destination.address([image, y, x])
                builder.invoke(writer.function(strip), output, records, *finish.arguments, *inputs)
                destination.flush(strip.pixels, partial(_along_row, image, y, x))
            start = stop


def _along_row(image: ir.Expr, y: ir.Expr, x: ir.Expr, offset: ir.Expr) -> list[ir.Expr]:
    return [image, y, x + offset]


def _strip_width(conv: Conv, goal: Goal) -> int:
    """As many pixels as leave registers for the weights, evened out over the row."""
    features = goal.features
    if features.thumb1 or sum_type(conv) == ir.INT64:
        most = 2
    elif conv.dtype.is_float or not features.bare_metal:
        most = 8
    else:
        most = 6 if conv.columns.taps <= 3 else 4
    strips = -(-conv.shape[2] // most)
    return -(-conv.shape[2] // strips)


def _strip(conv: Conv, start: int, width: int) -> Strip:
    sweep, pixels = conv.columns, min(width, conv.shape[2] - start)
    first = start * sweep.stride - sweep.before
    read = [
        pixel * sweep.stride + tap * sweep.dilation for pixel in range(pixels) for tap in range(sweep.taps)
    ]
    inside = [column for column in read if 0 <= first + column < conv.source.shape[2]]
    return Strip(pixels, range(min(inside), max(inside) + 1) if inside else range(0))


class _Rows:
    """The rows of the source. One above or below it is a constant of the padding's value."""

    def __init__(self, job: Job, columns: int) -> None:
        self._job, self._conv = job, job.layer.anchor_as(Conv)
        self._source = job.tensor(self._conv.source)
        # A power of two lets more layers share the constant.
        count = 1 << (max(columns, 1) * self._source.shape[3] - 1).bit_length()
        self._padding = ops.table("padding", np.full(count, self._conv.fill), self._conv.source.dtype)

    def address(self, image: ir.Expr, y: ir.Expr, x: ir.Expr) -> ir.Expr:
        builder, source = self._job.builder, self._source
        is_inside = (y >= 0) & (y < source.shape[1])
        if ir.constant_of(is_inside):
            return source.buffer.address(source.offset([image, y, x, 0]))
        inside = source.buffer.address(builder.let("offset", source.offset([image, y, x, 0])))
        padding = self._job.tensor(self._padding).buffer.address()
        return ir.select(builder.let("is_inside", is_inside), inside, padding)
