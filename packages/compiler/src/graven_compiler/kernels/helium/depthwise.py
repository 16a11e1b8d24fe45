"""int8 depthwise convolutions, and the sums of average pooling, which are the same with weights of one."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.helium.assembly import VECTOR_BYTES
from graven_compiler.kernels.helium.copying import fill, fillable_scratch
from graven_compiler.kernels.helium.finishing import finish_channels
from graven_compiler.kernels.helium.instructions import LANES
from graven_compiler.kernels.helium.lanes import in_fours
from graven_compiler.kernels.helium.lines import Strip, lines, strips
from graven_compiler.kernels.helium.planes import WORD_BYTES, Planes, column_bytes
from graven_compiler.kernels.helium.registration import helium
from graven_compiler.kernels.job import Job
from graven_graph import Constant, Conv, Layer, Sliding, Window, ops

_LARGEST_WINDOW = 256
"""In bytes of a plane. The loop over a window is unrolled."""


def _is_depthwise(layer: Layer) -> bool:
    anchor = layer.anchor
    match anchor:
        case Window(op="add"):
            return _fits_planes(anchor)
        case Conv(weights=Constant(element=ir.INT8)):
            return anchor.is_depthwise and _fits_planes(anchor)
    return False


def _fits_planes(anchor: Sliding) -> bool:
    rows, columns = anchor.rows.taps, anchor.columns.taps
    # A line may run down a single column, and then the rows of a window count as columns.
    window_bytes = rows * WORD_BYTES if columns == 1 else column_bytes(rows) * columns
    is_bytes = anchor.source.dtype == ir.INT8 and anchor.dtype == ir.INT32 and anchor.source.size > 0
    return is_bytes and anchor.shape[3] >= LANES and window_bytes <= _LARGEST_WINDOW


@helium(_is_depthwise, rank=1)
def depthwise(job: Job) -> None:
    anchor, builder = job.layer.anchor_as(Sliding), job.builder
    with lines(job) as line:
        planes, taps = Planes.of(line), (line.rows.taps, line.columns.taps)
        if isinstance(anchor, Conv):
            filters = ops.constant_value(anchor.weights).reshape(-1, *taps)
            packed, padding = ops.constant(planes.packed(filters), name=anchor.weights.name), anchor.fill
        else:
            packed, padding = ops.table("ones", planes.packed(np.ones((LANES, *taps), np.int8))), 0
        weights = job.tensor(packed, alignment=WORD_BYTES)
        transposed = fillable_scratch(job, "planes", LANES * planes.pitch)
        # A last group that overlaps skips the lanes that are finished, and so reads a little further.
        sums = job.scratch("sums", ir.INT32, (planes.pixels + 1) * LANES, alignment=VECTOR_BYTES)

        with strips(builder, line, planes.pixels) as strip:
            with builder.when(planes.band.has_padding(strip)):
                fill(builder, transposed, LANES * planes.pitch, padding)
            rows = _Rows(job, strip, planes, padding)
            for first, count in in_fours(builder, anchor.shape[3], "channel"):
                rows.transpose(transposed, first + count - LANES)
                start = weights.offset([first // LANES % packed.shape[0], 0, 0, 0])
                planes.multiply(
                    builder, sums, transposed, builder.pointer("filters", weights.buffer, start), strip.pixels
                )
                finish_channels(job, strip, builder.pointer("sum", sums, LANES - count), LANES, first, count)


class _Rows:
    """Where each row of a strip's windows begins: in the source or, if it is padding, in scratch."""

    def __init__(self, job: Job, strip: Strip, planes: Planes, padding: int) -> None:
        self._builder, self._strip, self._planes = job.builder, strip, planes
        line = strip.line
        _, _, width, self._depth = line.source.shape
        self._left = ir.clamp(line.columns.source(strip.first), 0, width - 1)
        taps = range(line.rows.taps)
        starts: list[ir.Expr] = [
            line.source.buffer.address(line.source_offset(tap, self._left)) for tap in taps
        ]
        if line.rows.before or line.rows.after:
            size = (
                min((planes.pixels - 1) * line.columns.stride + line.columns.reach + 1, width) * self._depth
            )
            blank = fillable_scratch(job, "padding", size)
            with job.builder.when(line.lacks_rows):
                fill(job.builder, blank, size, padding)
            starts = [ir.select(line.has_row(tap), starts[tap], blank.address()) for tap in taps]
        self._rows = [ir.Buffer(f"row{tap}", ir.INT8, const=True) for tap in taps]
        job.builder.emit(*map(ir.Bind, self._rows, starts))

    def transpose(self, to: ir.Buffer, channel: ir.Expr) -> None:
        """Fills the planes with four channels."""
        builder, band = self._builder, self._planes.band
        with band.runs(builder, self._strip) as run:
            start = (run.x - self._left) * self._depth + channel
            for top in range(0, len(self._rows), WORD_BYTES):
                rows = [builder.pointer("source", row, start) for row in self._rows[top : top + WORD_BYTES]]
                place = to.address(run.column * band.column_bytes + top)
                self._planes.transpose(builder, place, rows, run.length, band.run_steps[1] * self._depth)
