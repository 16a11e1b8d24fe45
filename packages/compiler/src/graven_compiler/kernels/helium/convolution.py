"""Convolutions and fully connected layers of any stride, dilation, padding and groups."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.helium.assembly import VECTOR_BYTES
from graven_compiler.kernels.helium.bands import Band
from graven_compiler.kernels.helium.copying import copy_cells, fill, fillable_scratch
from graven_compiler.kernels.helium.dot_products import DotTile
from graven_compiler.kernels.helium.finishing import finish_channels, finish_pixel
from graven_compiler.kernels.helium.float_products import FloatTile
from graven_compiler.kernels.helium.instructions import LANES
from graven_compiler.kernels.helium.lines import Line, Strip, even_share, lines, strips
from graven_compiler.kernels.helium.registration import helium
from graven_compiler.kernels.helium.tiles import WIDEST_PITCH, Spacing, Tile, strip_function
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.machines import stored_weights
from graven_compiler.options import Optimize
from graven_graph import Constant, Conv, Layer, Map, Value, flatten, ops

_ROOM = 2048
_ROOM_IF_SCARCE = 512
"""The bytes to aim at, for the band and again for the sums."""
_NARROWEST_BLOCK = 16


def _has_plain_weights(layer: Layer, conv: Conv) -> bool:
    """Bytes less a zero point count too. They are stored as int16: no register is free to decode them."""
    is_centered = (
        isinstance(conv.weights, Map) and conv.weights.op == "sub" and conv.weights.dtype == ir.INT16
    )
    return isinstance(conv.weights, Constant) or (is_centered and layer.is_known(conv.weights))


def _sums_in_words(layer: Layer) -> bool:
    conv = layer.anchor
    if not (isinstance(conv, Conv) and _has_plain_weights(layer, conv) and conv.source.size):
        return False
    operands = {conv.source.dtype, conv.weights.dtype}
    if not operands <= {ir.INT8, ir.INT16} or (ir.INT16 in operands and conv.is_depthwise):
        return False
    # Bands are filled a byte at a time.
    if conv.fill and conv.source.dtype == ir.INT16:
        return False
    if conv.dtype != ir.INT64:
        return conv.dtype == ir.INT32
    largest = int(np.abs(ops.constant_value(conv.weights), dtype=np.int64).sum(axis=(1, 2, 3)).max())
    return largest << (conv.source.dtype.bits - 1) < 2**31


def _is_float(layer: Layer) -> bool:
    conv = layer.anchor
    if not (isinstance(conv, Conv) and conv.dtype == conv.source.dtype == ir.FLOAT32 and conv.source.size):
        return False
    weights = stored_weights(conv)
    fills_lanes = conv.shape[3] // conv.groups >= LANES
    return weights is not None and weights.dtype in (ir.FLOAT32, ir.INT8) and fills_lanes and not conv.fill


@helium(_sums_in_words)
def convolution(job: Job) -> None:
    conv = job.layer.anchor_as(Conv)
    with lines(job) as line:
        tile = DotTile.best(
            conv.weights.size // conv.shape[3], line.pixels, conv.source.dtype, conv.weights.dtype
        )
        if job.goal.optimize is Optimize.SIZE:
            tile = replace(tile, pixels=1, channels=2)
        _Convolution(job, line, tile).write(conv.weights)


@helium(_is_float, floats=True)
def float_convolution(job: Job) -> None:
    conv = job.layer.anchor_as(Conv)
    weights = stored_weights(conv)
    assert weights is not None
    with lines(job) as line:
        pixels = 1 if job.goal.optimize is Optimize.SIZE else line.pixels
        tile = FloatTile.best(
            weights.size // conv.shape[3], pixels, conv.shape[3] // conv.groups, weights.dtype
        )
        _Convolution(job, line, tile).write(weights)


class _Convolution:
    def __init__(self, job: Job, line: Line, tile: Tile) -> None:
        conv = self._conv = job.layer.anchor_as(Conv)
        self._job, self._builder, self._line, self._tile = job, job.builder, line, tile
        self._inputs, self._outputs = conv.weights.shape[3], conv.shape[3] // conv.groups
        self._cell_bytes = self._inputs * conv.source.dtype.bytes
        self._band = Band(line.columns, line.rows.taps * self._cell_bytes)

        room = _ROOM_IF_SCARCE if job.goal.optimize is Optimize.RAM else _ROOM
        unit = max(tile.channels, LANES)
        channels = self._outputs + -self._outputs % unit
        most = room // 4 // min(channels, _NARROWEST_BLOCK)
        most = most if self._reads_in_place else min(most, self._band.pixels_in(room))
        self._pixels = even_share(line.pixels, most, tile.pixels)
        widest = room // 4 // self._pixels
        self._pitch = even_share(channels, min(widest, WIDEST_PITCH) if self._pixels > 1 else widest, unit)

    @property
    def _reads_in_place(self) -> bool:
        """Whether each window is contiguous in the source already, and is all that the tile reads."""
        rows, columns = self._line.rows, self._line.columns
        is_run = rows.taps == columns.dilation == self._conv.groups == 1
        is_padded = rows.before or rows.after or columns.before or columns.after
        return is_run and not is_padded and not self._tile.spare_bytes

    def write(self, stored: Value) -> None:
        job, builder, line, conv, tile = self._job, self._builder, self._line, self._conv, self._tile
        filters = ops.constant_value(stored).swapaxes(1, 2).reshape(conv.groups, self._outputs, -1)
        weights = job.tensor(ops.constant(tile.packed(filters), name=stored.name), alignment=4)
        sums = job.scratch("sums", tile.total, self._pixels * self._pitch, alignment=VECTOR_BYTES)
        step = line.columns.stride * self._cell_bytes if self._reads_in_place else self._band.window_step
        products = strip_function(tile, Spacing(step, self._pitch), line.pixels % tile.pixels)

        with strips(builder, line, self._pixels) as strip, builder.loop(conv.groups, "group") as group:
            windows = self._windows(strip, group)
            with builder.loop(self._outputs, "block", step=self._pitch) as block:
                count = builder.let("channels", ir.minimum(self._outputs - block, self._pitch))
                first = flatten([group, block // tile.channels], weights.shape[:2]) * weights.row_size
                rounds = (count + (tile.channels - 1)) // tile.channels
                builder.invoke(products, sums, windows, weights.buffer.address(first), strip.pixels, rounds)
                self._finish(strip, sums, group * self._outputs + block, count)

    def _windows(self, strip: Strip, group: ir.Expr) -> ir.Expr:
        """The address of the strip's first window."""
        builder, line, band = self._builder, self._line, self._band
        if self._reads_in_place:
            return line.source.buffer.address(line.source_offset(0, strip.first * line.columns.stride))
        size = band.bytes_for(self._pixels) + self._tile.spare_bytes
        copy = fillable_scratch(self._job, "band", size)
        with builder.when(band.has_padding(strip) | line.lacks_rows):
            fill(builder, copy, size, self._conv.fill)
        steps = band.run_steps[0], band.run_steps[1] * self._conv.groups * self._cell_bytes
        with (
            band.runs(builder, strip) as run,
            builder.loop(line.rows.taps, "tap") as tap,
            builder.when(line.has_row(tap)),
        ):
            to = builder.pointer("to", copy, run.column * band.column_bytes + tap * self._cell_bytes)
            start = line.source_offset(tap, run.x, group * self._inputs)
            source = builder.pointer("source", line.source.buffer, start)
            copy_cells(builder, to, source, run.length, self._cell_bytes, steps)
        return copy.address()

    def _finish(self, strip: Strip, sums: ir.Buffer, first_channel: ir.Expr, count: ir.Expr) -> None:
        builder, odd = self._builder, self._outputs % LANES

        def finish(channel: ir.Expr, lanes: int) -> None:
            totals = builder.pointer("sums", sums, channel)
            finish_channels(self._job, strip, totals, self._pitch, first_channel + channel, lanes)

        if self._pixels == 1:
            finish_pixel(self._job, strip, sums, first_channel, count // LANES)
        else:
            with builder.loop(count - (LANES - 1), "channel", step=LANES) as channel:
                finish(channel, LANES)
        if odd:
            with builder.when((count % LANES).ne(0)):
                finish(count - odd, odd)
