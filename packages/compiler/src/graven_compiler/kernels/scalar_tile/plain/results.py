"""Finishes a batch of neighbouring channels, for a few pixels, in loops of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import graven_ir as ir
from graven_compiler.kernels.machine import ScalarUnit
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.scalar_tile.finishing import Finish
from graven_compiler.kernels.scalar_tile.requantizing import choose_finish

VECTOR_BYTES = 16
"""At `-O2`, gcc vectorises a loop only if it covers whole vectors of its narrowest type, or half of one."""


def choose_plain_finish(problem: Problem, unit: ScalarUnit, channels: int) -> Finish:
    """For a function that computes so many channels."""
    finish = choose_finish(problem, unit)
    return finish if channels % (VECTOR_BYTES // 2) else finish.through_halfwords()


def store_results(
    builder: ir.Builder,
    finish: Finish,
    output: ir.Buffer,
    pixels: int,
    channels: ir.Expr,
    results_of: Callable[[ir.Expr], Sequence[ir.Expr]],
) -> None:
    """`results_of` gives what `finish` makes of one channel's sums, by pixel."""
    pitch, most = finish.value.shape[3], channels.limits[1]
    held, spacing = output, pitch
    if finish.last_step:
        held, spacing = builder.array("halves", ir.INT16, pixels * most), most
    with builder.loop(channels, "channel") as channel:
        for number, result in enumerate(results_of(channel)):
            builder.store(held, number * spacing + channel, result)
    if finish.last_step:
        with builder.loop(pixels, "pixel") as pixel, builder.loop(channels, "channel") as channel:
            builder.store(output, pixel * pitch + channel, finish.last_step(held[pixel * spacing + channel]))
