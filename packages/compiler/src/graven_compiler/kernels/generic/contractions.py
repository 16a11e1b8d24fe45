"""Convolutions, windows and matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.generic.accumulators import Accumulators, blocks
from graven_compiler.kernels.generic.registration import generic
from graven_compiler.kernels.job import Job
from graven_graph import Conv, MatMul, Sliding, Window, ops


@contextmanager
def _taps(
    job: Job, anchor: Sliding, pixel: Sequence[ir.Expr]
) -> Iterator[tuple[list[ir.Expr], list[ir.Expr], ir.Expr]]:
    """Loops over a window. Gives the tap, the pixel that it reads, and whether that is inside the source."""
    builder = job.builder
    with builder.loops([anchor.rows.taps, anchor.columns.taps], "tap") as tap:
        y, x = anchor.rows.source(pixel[1], tap[0]), anchor.columns.source(pixel[2], tap[1])
        inside = (y >= 0) & (y < anchor.source.shape[1]) & (x >= 0) & (x < anchor.source.shape[2])
        yield tap, [pixel[0], y, x], inside


@generic(Conv)
def convolution(job: Job) -> None:
    conv, builder = job.layer.anchor_as(Conv), job.builder
    source, depth = job.tensor(conv.source), conv.weights.shape[3]
    # With one input channel in each group, a block may span groups.
    spans_groups = depth == 1
    groups, per_group = 1 if spans_groups else conv.groups, conv.shape[3] // conv.groups
    is_packed = job.layer.is_known(conv.weights)
    weights = ops.move_axis(conv.weights, 0, -1) if is_packed else conv.weights

    def multiply(
        totals: Accumulators, tap: list[ir.Expr], group: ir.Expr, read: Callable[[ir.Expr], ir.Expr]
    ) -> None:
        def product(k: ir.Expr, output: ir.Expr) -> ir.Expr:
            weight = job.element(weights, [*tap, k, output] if is_packed else [output, *tap, k])
            channel = output // per_group if spans_groups else group * depth + k
            return read(channel).cast(conv.dtype) * weight.cast(conv.dtype)

        totals.include_series(depth, product)

    with job.loops(conv.shape[:3]) as pixel, builder.loop(groups, "group") as group:
        for totals in blocks(job, "add", conv.shape[3] // groups, group * per_group):
            with _taps(job, conv, pixel) as (tap, at, inside):
                with builder.when(inside):
                    multiply(totals, tap, group, lambda channel: source[*at, channel])
                if conv.fill:
                    with builder.otherwise():
                        multiply(totals, tap, group, lambda _: ir.const(conv.fill, conv.dtype))
            totals.finish(pixel)


@generic(Window)
def window(job: Job) -> None:
    anchor = job.layer.anchor_as(Window)
    source = job.tensor(anchor.source)
    with job.loops(anchor.shape[:3]) as pixel:
        for totals in blocks(job, anchor.op, anchor.shape[3]):
            with _taps(job, anchor, pixel) as (_, at, inside), job.builder.when(inside):
                totals.include(lambda channel: source[*at, channel])
            totals.finish(pixel)


@generic(MatMul)
def matrix_product(job: Job) -> None:
    anchor = job.layer.anchor_as(MatMul)

    def product(batch: ir.Expr, row: ir.Expr, k: ir.Expr, column: ir.Expr) -> ir.Expr:
        left, right = job.element(anchor.left, [batch, row, k]), job.element(anchor.right, [batch, k, column])
        return left.cast(anchor.dtype) * right.cast(anchor.dtype)

    with job.loops(anchor.shape[:2]) as (batch, row):
        for totals in blocks(job, "add", anchor.shape[2]):
            totals.include_series(anchor.left.shape[2], partial(product, batch, row))
            totals.finish([batch, row])
