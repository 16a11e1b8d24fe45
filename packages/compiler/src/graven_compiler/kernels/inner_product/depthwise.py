"""Depthwise convolutions, and the sums of int8 average pooling, which are the same with weights of one.

Four channels of a strip at a time are copied into scratch, multiplied there, and finished.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.inner_product.assembly import (
    LANES,
    TO_FLOATS,
    VECTOR_BYTES,
    load_floats,
    repeated,
    transfer,
)
from graven_compiler.kernels.inner_product.channel_lanes import ChannelLanes
from graven_compiler.kernels.inner_product.copying import fill, fillable_scratch, padding_of
from graven_compiler.kernels.inner_product.im2col import Strip, room_for, strips
from graven_compiler.kernels.inner_product.planes import WORD_BYTES, Planes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import open_lanes
from graven_compiler.kernels.loops import cover, pieces, round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.nibbles import folded, has_nibbles, unfold
from graven_compiler.kernels.plan import Kernel, Plan, Scratch, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import INT4
from graven_compiler.kernels.problem.geometry import span
from graven_graph import Constant, Conv, Sliding, Window, ops

_LARGEST_WINDOW = 256
_MOST_TAPS = 64
"""In bytes of a plane, and in taps of lanes. The loop over a window is unrolled."""
_MOST_OUTPUTS = 7
"""With more for each input, a group is better off as a convolution of its own."""
_ROWS_AT_ONCE = 4
_NARROW = (ir.INT8, ir.INT16)


def _layout(problem: Problem, goal: Goal) -> Planes | ChannelLanes:
    anchor, geometry = problem.layer.anchor_as(Sliding), problem.geometry
    if isinstance(anchor, Conv):
        contraction = problem.contraction
        if anchor.dtype == ir.FLOAT32:
            decline_unless(goal.vectors.has_floats, "the machine has no vectors of floats")
            contraction.decline_unless_types((ir.FLOAT32,), (*TO_FLOATS, INT4), has_nibbles=True)
            decline_unless(not anchor.fill, "it pads floats only with zero")
        else:
            decline_unless(anchor.dtype in (ir.INT32, ir.INT64), f"it has no form for sums of {anchor.dtype}")
            contraction.decline_unless_types(_NARROW, _NARROW, has_nibbles=True)
            contraction.decline_unless_words_hold_sums()
        contraction.decline_unless_padding_can_be_multiplied(geometry.is_padded)
        if (anchor.source.dtype, contraction.weights.dtype, contraction.outputs) != (ir.INT8, ir.INT8, 1):
            decline_unless(geometry.taps <= _MOST_TAPS, "its window is too large to unroll")
            return ChannelLanes.of(geometry, contraction.sum_type, room_for(goal))
    planes = Planes.of(geometry)
    decline_unless(planes.im2col.window_bytes <= _LARGEST_WINDOW, "its window is too large to unroll")
    return planes


class DepthwisePlan(Plan):
    pixels_per_call = 48

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._problem, self._geometry = problem, problem.geometry
        self._anchor = anchor = problem.layer.anchor_as(Sliding)
        decline_unless(anchor.shape[3] >= LANES, f"it has fewer than {LANES} channels")
        self._layout = layout = _layout(problem, goal)

        self._columns = fillable_scratch("columns", layout.bytes)
        # A last group that overlaps skips the lanes that are finished, and so reads a little further.
        total = ir.FLOAT32 if anchor.dtype.is_float else ir.INT32
        self._sums = Scratch("sums", total, (layout.computed_pixels + 1) * LANES, VECTOR_BYTES)
        columns = min(span(self._geometry.columns, layout.pixels), self._geometry.source_width)
        self._blank_bytes = columns * anchor.source.shape[3] * anchor.source.dtype.bytes
        self._blank = fillable_scratch("padding", self._blank_bytes)
        self._has_blank = bool(self._geometry.rows.before or self._geometry.rows.after)
        self._has_nibbles = isinstance(anchor, Conv) and has_nibbles(problem.contraction)
        self._decoded = self._decoded_weights()
        optional = self._blank if self._has_blank else None, self._decoded
        self.scratch = [self._columns, self._sums, *filter(None, optional)]

    def _decoded_weights(self) -> Scratch | None:
        """Weights that the inner loop cannot read are decoded once for a strip, four channels at a time."""
        layout, geometry = self._layout, self._geometry
        is_converted = layout.cell.is_float and self._problem.contraction.weights.dtype != layout.cell
        if not (self._has_nibbles or is_converted):
            return None
        count = layout.packed(np.zeros((1, LANES, geometry.rows.taps, geometry.columns.taps))).size
        return Scratch(
            "filters", layout.cell, round_up(count, 2 * LANES if self._has_nibbles else 1), VECTOR_BYTES
        )

    @cached_property
    def _weights(self) -> Constant:
        """By group of four channels. The last group may overlap the one before."""
        taps = self._geometry.rows.taps, self._geometry.columns.taps
        if not isinstance(self._anchor, Conv):
            return ops.table("ones", self._layout.packed(np.ones((1, LANES, *taps), np.int8)))
        stored = self._problem.contraction.weights
        groups = np.add.outer(cover(self._anchor.shape[3], LANES), np.arange(LANES))
        words = self._layout.packed(stored.words.reshape(-1, *taps)[groups]).reshape(len(groups), -1)
        if self._has_nibbles:
            return folded(np.pad(words, [(0, 0), (0, -words.shape[1] % (2 * LANES))]), stored.name)
        return stored.packed(words)

    def write(self, job: Job) -> None:
        builder, layout, epilogue = job.builder, self._layout, EpilogueWriter(job)
        with self._geometry.for_call(job).lines(job) as line, strips(builder, line, layout.pixels) as strip:
            weights = job.tensor(self._weights, alignment=WORD_BYTES)
            columns, sums = job.reserve(self._columns), job.reserve(self._sums)
            with builder.when(layout.im2col.has_padding(strip)):
                fill(builder, columns, layout.bytes, padding_of(job), layout.cell)
            left = ir.clamp(line.geometry.columns.source(strip.first), 0, line.geometry.source_width - 1)
            rows = self._rows(job, strip, left)
            filters = builder.pointer("filters", weights.buffer)
            # The ones of a pool serve every group of channels.
            moves_on = weights.shape[0] > 1 and self._decoded is None
            for first, count in pieces(builder, self._anchor.shape[3], LANES, "channel"):
                self._copy(job, strip, rows, left, first + count - LANES)
                readable = self._readable(job, filters)
                layout.multiply(builder, sums, columns, readable, strip.pixels, moves_on=moves_on)
                totals = builder.pointer("sum", sums, LANES - count)
                epilogue.in_turns(totals, LANES, strip.pixels, partial(strip.index, channel=first), count)

    def _readable(self, job: Job, filters: ir.Buffer) -> ir.Buffer:
        """The next group's weights, as the inner loop takes them."""
        if self._decoded is None:
            return filters
        decoded, count = job.reserve(self._decoded), self._weights.shape[1]
        if self._has_nibbles:
            unfold(open_lanes(job, VECTOR_BYTES // decoded.dtype.bytes), decoded, filters, count)
            job.builder.advance(filters, count)
        else:
            body = load_floats(filters.dtype, "q0", "%[filters]") + transfer(
                "vstrw.32", "q0", "%[to]", VECTOR_BYTES
            )
            pointers = {"filters": ("+l", filters), "to": ("+r", job.builder.pointer("to", decoded))}
            job.builder.assembly(repeated(count // LANES, body), pointers, {}, ["q0", "lr", "memory"])
        return job.builder.pointer("decoded", decoded)

    def _rows(self, job: Job, strip: Strip, left: ir.Expr) -> list[ir.Buffer]:
        """Points at column `left` of each row of the windows. A row of padding lies in scratch."""
        line, taps, of = strip.line, range(self._geometry.rows.taps), self._anchor.source.dtype
        starts: list[ir.Expr] = [
            line.source.buffer.address(line.offset(line.source_row(tap), left)) for tap in taps
        ]
        if self._has_blank:
            blank = job.reserve(self._blank)
            with job.builder.when(~line.has_all_rows):
                fill(job.builder, blank, self._blank_bytes, padding_of(job), of)
            padding = blank if of == blank.dtype else job.builder.pointer("blank", blank, of=of)
            starts = [ir.select(line.has_row(tap), starts[tap], padding.address()) for tap in taps]
        rows = [ir.Buffer(f"row{tap}", of, const=True) for tap in taps]
        job.builder.emit(*map(ir.Bind, rows, starts))
        return rows

    def _copy(self, job: Job, strip: Strip, rows: list[ir.Buffer], left: ir.Expr, channel: ir.Expr) -> None:
        """Fills the buffer with the inputs of four output channels."""
        builder, layout, depth = job.builder, self._layout, self._anchor.source.shape[3]
        im2col, columns, multiplier = (
            layout.im2col,
            job.reserve(self._columns),
            self._anchor.shape[3] // depth,
        )
        inputs = (
            ir.vector([(channel + lane) // multiplier for lane in range(LANES)]) if multiplier > 1 else None
        )
        with im2col.runs(builder, strip) as run:
            start, step = (
                (run.x - left) * depth + (channel if inputs is None else 0),
                im2col.run_steps[1] * depth,
            )
            for top in range(0, len(rows), _ROWS_AT_ONCE):
                sources = [builder.pointer("source", row, start) for row in rows[top : top + _ROWS_AT_ONCE]]
                column = run.column * im2col.column_bytes
                if isinstance(layout, Planes):
                    layout.transpose(builder, columns.address(column + top), sources, run.length, step)
                else:
                    to = builder.pointer("to", columns, column + top * VECTOR_BYTES)
                    layout.copy(builder, to, sources, run.length, step, inputs)


def _is_depthwise(problem: Problem, _: Goal) -> bool:
    anchor = problem.anchor
    if isinstance(anchor, Window):
        is_sum_of_bytes = (anchor.op, anchor.source.dtype, anchor.dtype) == ("add", ir.INT8, ir.INT32)
        return is_sum_of_bytes and not problem.is_empty
    if not problem.is_convolution:
        return False
    return problem.contraction.kind == "depthwise" and problem.contraction.outputs <= _MOST_OUTPUTS


KERNEL = Kernel("inner_product.depthwise", _is_depthwise, DepthwisePlan)
