"""Stores a run of neighbouring elements, in lanes or one by one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes.base import Lanes, open_lanes

Element: TypeAlias = Callable[[ir.Expr], ir.Expr]
"""Gives the expression at a position."""


def widest_within(widths: Sequence[int], extent: int) -> int:
    return next((width for width in widths if width <= extent), 1)


def write_run(
    lanes: Lanes, buffer: ir.Buffer, start: ir.Expr, extent: int, element: Element, unroll: int = 1
) -> None:
    """Stores the elements at positions 0 to `extent`, at most `unroll` vectors in each pass of the loop.

    Nothing is masked: where the positions do not fill whole vectors, the last overlaps the one before.
    That one is computed first, because an element may read the memory that it replaces.
    """
    builder, width = lanes.builder, lanes.width
    whole, rest = divmod(extent, width)
    last = builder.let("last", lanes.vector(element(extent - width + lanes.lane))) if rest else None
    step = math.gcd(whole, unroll) * width
    with lanes.loop(whole * width, "at", step=step) as first:
        for at in (first + offset for offset in range(0, step, width)):
            lanes.store(buffer, start + at, lanes.vector(element(at + lanes.lane)))
    if last is not None:
        lanes.store(buffer, start + (extent - width), last)


def write_side_by_side(
    job: Job, widths: Sequence[int], buffer: ir.Buffer, start: ir.Expr, extent: int, element: Element
) -> None:
    """Stores a run of a few vectors, whose steps take turns. The `widths` descend from that of the first.

    A core looks only so far ahead, and would otherwise run two long chains one after the other. A shorter
    last vector spares an overlap, because a later load across two stores waits for both to reach the cache.
    """
    width, chains, stores = widths[0], [], []
    for at in range(0, extent, width):
        lanes = open_lanes(job, extent - at if extent - at in widths else width)
        first = min(at, extent - lanes.width)
        with job.builder.collect() as steps:
            stores.append(
                (start + first, job.builder.let("result", lanes.vector(element(first + lanes.lane))))
            )
        chains.append(ir.name_shared_expressions(steps))
    job.builder.emit(*filter(None, chain(*zip_longest(*chains))))
    for position, result in stores:
        job.builder.store(buffer, position, result)
