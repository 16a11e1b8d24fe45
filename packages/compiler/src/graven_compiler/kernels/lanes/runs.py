"""Stores a run of neighbouring elements, in lanes or one by one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.lanes.base import Lanes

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
