"""Convolutions and matrix products, of any types and with any weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import graven_ir as ir
from graven_compiler.kernels.generic.accumulators import Accumulators, blocks
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.problem.geometry import is_inside
from graven_compiler.kernels.problem.group_scales import GroupScales
from graven_compiler.memory.allocations import Tensor
from graven_graph import Conv, MatMul, ops


def convolution(job: Job) -> None:
    conv, builder = job.layer.anchor_as(Conv), job.builder
    source, depth = job.tensor(conv.source), conv.weights.shape[3]
    # With one input channel in each group, a block may span groups.
    spans_groups = depth == 1
    groups, per_group = 1 if spans_groups else conv.groups, conv.shape[3] // conv.groups
    is_packed = job.layer.is_known(conv.weights)
    scales = GroupScales.of(conv) if is_packed else None
    weights = conv.weights if scales is None else scales.unscaled
    weights = ops.move_axis(weights, 0, -1) if is_packed else weights

    def multiply(
        totals: Accumulators, tap: list[ir.Expr], group: ir.Expr, read: Callable[[ir.Expr], ir.Expr]
    ) -> None:
        def product(first: ir.Expr | int, ahead: ir.Expr, output: ir.Expr) -> ir.Expr:
            k = first + ahead
            weight = job.element(weights, [*tap, k, output] if is_packed else [output, *tap, k])
            channel = output // per_group if spans_groups else group * depth + k
            return read(channel).cast(conv.dtype) * weight.cast(conv.dtype)

        if scales is None:
            totals.include_series(depth, partial(product, 0))
            return
        for first, length in pieces(builder, depth, scales.length, "first"):
            scale = partial(scales.element, job, tap, first // scales.length)
            totals.include_scaled(length, partial(product, first), scale)

    with job.shared_loops(conv.shape[:3]) as pixel, builder.loop(groups, "group") as group:
        for totals in blocks(
            job, conv.shape[3] // groups, math.prod(conv.weights.shape[1:]), group * per_group
        ):
            with builder.loops([conv.rows.taps, conv.columns.taps], "tap") as tap:
                y, x = conv.rows.source(pixel[1], tap[0]), conv.columns.source(pixel[2], tap[1])
                with builder.when(is_inside(y, source.shape[1]) & is_inside(x, source.shape[2])):
                    multiply(totals, tap, group, partial(_element_of_pixel, source, [pixel[0], y, x]))
                if conv.fill or conv.has_learned_fill:
                    with builder.otherwise():
                        multiply(totals, tap, group, lambda _: job.fill(conv.dtype))
            totals.finish(pixel)


def _element_of_pixel(source: Tensor, pixel: list[ir.Expr], channel: ir.Expr) -> ir.Expr:
    return source[*pixel, channel]


def matrix_product(job: Job) -> None:
    anchor = job.layer.anchor_as(MatMul)

    def product(batch: ir.Expr, row: ir.Expr, k: ir.Expr, column: ir.Expr) -> ir.Expr:
        left, right = job.element(anchor.left, [batch, row, k]), job.element(anchor.right, [batch, k, column])
        return left.cast(anchor.dtype) * right.cast(anchor.dtype)

    with job.shared_loops(anchor.shape[:2]) as (batch, row):
        for totals in blocks(job, anchor.shape[2], anchor.left.shape[2]):
            totals.include_series(anchor.left.shape[2], partial(product, batch, row))
            totals.finish([batch, row])
