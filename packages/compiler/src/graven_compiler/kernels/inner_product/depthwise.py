"""int8 depthwise convolutions, and the sums of average pooling, which are the same with weights of one."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.inner_product.assembly import LANES, VECTOR_BYTES
from graven_compiler.kernels.inner_product.copying import fill, fillable_scratch
from graven_compiler.kernels.inner_product.im2col import Strip, strips
from graven_compiler.kernels.inner_product.planes import WORD_BYTES, Planes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.geometry import span
from graven_graph import Constant, Conv, Sliding, Window, ops

_LARGEST_WINDOW = 256
"""In bytes of a plane. The loop over a window is unrolled."""


class DepthwisePlan(Plan):
    pixels_per_call = 48

    def __init__(self, problem: Problem, _: Goal) -> None:
        self._problem, self._geometry = problem, problem.geometry
        self._anchor = anchor = problem.layer.anchor_as(Sliding)
        decline_unless(
            (anchor.source.dtype, anchor.dtype) == (ir.INT8, ir.INT32), "it takes only int8 inputs"
        )
        if isinstance(anchor, Conv):
            decline_unless(anchor.is_depthwise, "each input channel has several outputs")
            problem.contraction.decline_unless_types((ir.INT8,), (ir.INT8,))
            problem.contraction.decline_unless_padding_can_be_multiplied(self._geometry.is_padded)
        decline_unless(anchor.shape[3] >= LANES, f"it has fewer than {LANES} channels")
        self._planes = planes = Planes.of(self._geometry)
        decline_unless(planes.im2col.window_bytes <= _LARGEST_WINDOW, "its window is too large to unroll")
        self._fill = anchor.fill if isinstance(anchor, Conv) else 0

        self._transposed = fillable_scratch("planes", LANES * planes.pitch)
        # A last group that overlaps skips the lanes that are finished, and so reads a little further.
        self._sums = Scratch("sums", ir.INT32, (planes.pixels + 1) * LANES, VECTOR_BYTES)
        columns = min(span(self._geometry.columns, planes.pixels), self._geometry.source_width)
        self._blank_bytes = columns * anchor.source.shape[3]
        self._blank = fillable_scratch("padding", self._blank_bytes)
        self._has_blank = bool(self._geometry.rows.before or self._geometry.rows.after)
        self.scratch = [self._transposed, self._sums, *([self._blank] if self._has_blank else [])]

    @cached_property
    def _weights(self) -> Constant:
        taps = self._geometry.rows.taps, self._geometry.columns.taps
        if not isinstance(self._anchor, Conv):
            return ops.table("ones", self._planes.packed(np.ones((LANES, *taps), np.int8)))
        stored = self._problem.contraction.weights
        return stored.packed(self._planes.packed(stored.words.reshape(-1, *taps)))

    def write(self, job: Job) -> None:
        builder, planes, epilogue = job.builder, self._planes, EpilogueWriter(job)
        with self._geometry.for_call(job).lines(job) as line, strips(builder, line, planes.pixels) as strip:
            weights = job.tensor(self._weights, alignment=WORD_BYTES)
            transposed, sums = job.reserve(self._transposed), job.reserve(self._sums)
            with builder.when(planes.im2col.has_padding(strip)):
                fill(builder, transposed, LANES * planes.pitch, self._fill)
            left = ir.clamp(line.geometry.columns.source(strip.first), 0, line.geometry.source_width - 1)
            rows = self._rows(job, strip, left)
            filters = builder.pointer("filters", weights.buffer)
            for first, count in pieces(builder, self._anchor.shape[3], LANES, "channel"):
                self._transpose(job, strip, rows, left, first + count - LANES)
                # The ones of a pool serve every group of channels.
                planes.multiply(
                    builder, sums, transposed, filters, strip.pixels, moves_on=weights.shape[0] > 1
                )
                totals = builder.pointer("sum", sums, LANES - count)
                epilogue.in_turns(totals, LANES, strip.pixels, partial(strip.index, channel=first), count)

    def _rows(self, job: Job, strip: Strip, left: ir.Expr) -> list[ir.Buffer]:
        """Points at column `left` of each row of the windows. A row of padding lies in scratch."""
        line, taps = strip.line, range(self._geometry.rows.taps)
        starts: list[ir.Expr] = [
            line.source.buffer.address(line.offset(line.source_row(tap), left)) for tap in taps
        ]
        if self._has_blank:
            blank = job.reserve(self._blank)
            with job.builder.when(~line.has_all_rows):
                fill(job.builder, blank, self._blank_bytes, self._fill)
            starts = [ir.select(line.has_row(tap), starts[tap], blank.address()) for tap in taps]
        rows = [ir.Buffer(f"row{tap}", ir.INT8, const=True) for tap in taps]
        job.builder.emit(*map(ir.Bind, rows, starts))
        return rows

    def _transpose(
        self, job: Job, strip: Strip, rows: list[ir.Buffer], left: ir.Expr, channel: ir.Expr
    ) -> None:
        """Fills the planes with four channels."""
        builder, im2col, depth = job.builder, self._planes.im2col, self._anchor.source.shape[3]
        with im2col.runs(builder, strip) as run:
            start = (run.x - left) * depth + channel
            for top in range(0, len(rows), WORD_BYTES):
                sources = [builder.pointer("source", row, start) for row in rows[top : top + WORD_BYTES]]
                place = job.reserve(self._transposed).address(run.column * im2col.column_bytes + top)
                self._planes.transpose(builder, place, sources, run.length, im2col.run_steps[1] * depth)


def _is_depthwise(problem: Problem, _: Goal) -> bool:
    anchor = problem.anchor
    if isinstance(anchor, Window):
        return anchor.op == "add" and anchor.source.dtype == ir.INT8 and not problem.is_empty
    return problem.is_convolution and problem.contraction.kind == "depthwise"


KERNEL = Kernel("inner_product.depthwise", _is_depthwise, DepthwisePlan)
