"""Turns the sums of a strip into outputs."""

from __future__ import annotations

from collections.abc import Callable

import graven_ir as ir
from graven_compiler.kernels.epilogue import find_requantization
from graven_compiler.kernels.helium.instructions import LANES
from graven_compiler.kernels.helium.lanes import Lanes
from graven_compiler.kernels.helium.lines import Strip
from graven_compiler.kernels.helium.vectorizable import fits_float_lanes, fits_lanes
from graven_compiler.kernels.job import Job
from graven_graph import Rounding
from graven_node import Node


def finish_channels(job: Job, strip: Strip, sums: ir.Buffer, pitch: int, first: ir.Expr, count: int) -> None:
    """Writes up to four channels of each pixel. Their sums lie `pitch` apart."""

    def corner(pixel: ir.Expr) -> list[ir.Expr]:
        return [*strip.line.index(strip.first + pixel), first]

    _finish(job, sums, strip.pixels, corner, count, (pitch, job.layer.root.shape[3]))


def finish_pixel(job: Job, strip: Strip, sums: ir.Buffer, first: ir.Expr, groups: ir.Expr) -> None:
    """Writes groups of four channels of a strip's only pixel."""

    def corner(group: ir.Expr) -> list[ir.Expr]:
        return [*strip.line.index(strip.first), first + group * LANES]

    _finish(job, sums, groups, corner, LANES, (LANES, LANES))


def _finish(
    job: Job,
    sums: ir.Buffer,
    turns: ir.Expr,
    corner: Callable[[ir.Expr], list[ir.Expr]],
    count: int,
    steps: tuple[int, int],
) -> None:
    """Each turn writes `count` channels from its `corner`. `steps` lead to the next sums and outputs."""
    builder, layer = job.builder, job.layer
    fits = fits_float_lanes if sums.dtype.is_float else fits_lanes
    if not fits(layer, layer.root, layer.anchor):
        with builder.loop(turns, "turn") as turn, builder.loop(count, "lane") as lane:
            *pixel, channel = corner(turn)
            job.finish_element(
                [*pixel, channel + lane], sums[turn * steps[0] + lane].cast(layer.anchor.dtype)
            )
        return
    output = builder.pointer("result", job.output.buffer, job.output.offset(corner(ir.as_index(0))))
    lanes, sums = Lanes(job, count), builder.pointer("sum", sums)
    with lanes.loop(turns, "turn") as turn:
        *pixel, channel = corner(turn)
        lanes.store(
            output, _result(job, lanes.take(sums, steps[0]), [*pixel, channel + lanes.lane]), steps[1]
        )


def _result(job: Job, total: ir.Expr, index: list[ir.Expr]) -> ir.Expr:
    """Rounding to even costs four more instructions, which most multipliers never need."""
    found = find_requantization(job.layer)
    if found is None or found.rounding is not Rounding.ONCE:
        return job.result(total, index)
    element = ir.rewrite(job.element(found.value, index, {job.layer.anchor: total}), _ignoring_ties)
    return job.result(total, index, {found.value: element})


def _ignoring_ties(part: Node) -> ir.Expr | None:
    if isinstance(part, ir.Call) and part.op == Rounding.EVEN.value:
        return ir.rescale_once(*part.args)
    return None
