"""Small pooling windows, with every tap in straight-line code."""

from __future__ import annotations

from functools import reduce

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.instructions import greater_bytes, lesser_bytes
from graven_compiler.kernels.micro.machines import is_microcontroller
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Layer, Sweep, Window

_MOST_TAPS = 25
_OF_FOUR_BYTES = {"max": greater_bytes, "min": lesser_bytes}


def _is_small_window(layer: Layer, goal: Goal) -> bool:
    window = layer.anchor
    if goal.optimize is Optimize.SIZE:
        return False
    if not (is_microcontroller(goal) and isinstance(window, Window) and window.source.size):
        return False
    if window.rows.taps * window.columns.taps > _MOST_TAPS or not (
        window.dtype.is_integer and window.source.dtype.is_integer
    ):
        return False
    return all(_needs_no_test(window.op, sweep) for sweep in (window.rows, window.columns))


def _needs_no_test(op: str, sweep: Sweep) -> bool:
    """A maximum or minimum may read the nearest pixel in place of padding, if the window covers that too."""
    padding = max(sweep.before, sweep.after)
    return not padding or (op in _OF_FOUR_BYTES and sweep.dilation == 1 and padding < sweep.taps)


@kernel("micro.pooling", _is_small_window)
def pooling(job: Job) -> None:
    window, builder = job.layer.anchor_as(Window), job.builder
    source, (_, height, width, channels) = job.tensor(window.source), window.source.shape
    has_words = job.features.has_dsp and window.source.dtype == window.dtype == ir.INT8
    in_words = channels - channels % 4 if has_words and window.op in _OF_FOUR_BYTES else 0

    with job.loops(window.shape[:2]) as (image, y):
        ys = [ir.clamp(window.rows.source(y, tap), 0, height - 1) for tap in range(window.rows.taps)]
        rows = [builder.pointer("row", source.buffer, source.offset([image, at, 0, 0])) for at in ys]
        with builder.loop(window.shape[2], "x") as x:
            xs = [ir.clamp(window.columns.source(x, tap), 0, width - 1) for tap in range(window.columns.taps)]
            taps = [(row, at * channels) for row in rows for at in xs]
            if in_words:
                with builder.loop(in_words, "channel", step=4) as first:
                    words = [row.load(offset + first, ir.INT32) for row, offset in taps]
                    _finish_word(job, [image, y, x], first, reduce(_OF_FOUR_BYTES[window.op], words))
            with builder.loop(channels, "channel", start=in_words) as channel:
                elements = [row[offset + channel].cast(window.dtype) for row, offset in taps]
                job.finish_element(
                    [image, y, x, channel], reduce(lambda a, b: ir.call(window.op, a, b), elements)
                )


def _finish_word(job: Job, pixel: list[ir.Expr], first: ir.Expr, value: ir.Expr) -> None:
    word = job.builder.let("word", value)
    if job.layer.root is job.layer.anchor:
        job.builder.store_as(job.output.buffer, job.output.offset([*pixel, first]), word)
        return
    for lane in range(4):
        job.finish_element([*pixel, first + lane], (word >> 8 * lane).cast(ir.INT8))
