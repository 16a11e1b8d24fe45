"""The im2col buffer: what a strip reads, padding included, column by column. Each window is contiguous."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import VECTOR_BYTES
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.problem.geometry import Line, steps_inside
from graven_compiler.options import Optimize
from graven_graph import Sweep


def room_for(goal: Goal) -> int:
    """The bytes to aim at, for the im2col buffer and again for the sums."""
    return 512 if goal.optimize is Optimize.RAM else 2048


@dataclass(frozen=True)
class Strip:
    """The neighbouring pixels of a line, from `first`, that scratch holds at once."""

    line: Line
    first: ir.Expr
    pixels: ir.Expr

    def index(self, pixel: ir.Expr | int, channel: ir.Expr) -> list[ir.Expr]:
        return [*self.line.index(self.first + pixel), channel]


@contextmanager
def strips(builder: ir.Builder, line: Line, longest: int) -> Iterator[Strip]:
    width = line.geometry.width
    with builder.loop(width, "x", step=longest) as along:
        yield Strip(line, line.start + along, builder.let("pixels", ir.minimum(width - along, longest)))


class Run(NamedTuple):
    """Columns of the buffer that come from the source, at even steps in both."""

    column: ir.Expr
    x: ir.Expr
    length: ir.Expr


@dataclass(frozen=True)
class Im2col:
    sweep: Sweep
    column_bytes: int

    @property
    def _shares_columns(self) -> bool:
        """Whether neighbouring windows overlap in the buffer. If not, each has a copy of its own columns."""
        return self.sweep.dilation == 1 and self.sweep.stride <= self.sweep.taps

    @property
    def window_bytes(self) -> int:
        return self.sweep.taps * self.column_bytes

    @property
    def spare_bytes(self) -> int:
        """What a window lacks of whole vectors."""
        return round_up(self.window_bytes, VECTOR_BYTES) - self.window_bytes

    @property
    def window_step(self) -> int:
        """The bytes from one pixel's window to the next."""
        return self.sweep.stride * self.column_bytes if self._shares_columns else self.window_bytes

    @property
    def run_steps(self) -> tuple[int, int]:
        """How far apart the columns of a run are: in bytes of the buffer, and in pixels of the source."""
        return (self.column_bytes, 1) if self._shares_columns else (self.window_bytes, self.sweep.stride)

    def bytes_for(self, pixels: int) -> int:
        return (pixels - 1) * self.window_step + self.window_bytes

    def pixels_in(self, room: int) -> int:
        return max((room - self.window_bytes) // self.window_step + 1, 1)

    def has_padding(self, strip: Strip) -> ir.Expr:
        """Whether the strip reads beyond the left or the right edge."""
        inside = self.sweep.interior(strip.line.geometry.source_width)
        return (strip.first < inside.start) | (strip.first + strip.pixels > inside.stop)

    @contextmanager
    def runs(self, builder: ir.Builder, strip: Strip) -> Iterator[Run]:
        sweep, width, stride = self.sweep, strip.line.geometry.source_width, self.run_steps[1]
        if self._shares_columns:
            count, length, spacing = 1, (strip.pixels - 1) * sweep.stride + sweep.taps, 1
        else:
            count, length, spacing = sweep.taps, strip.pixels, sweep.taps
        with builder.loop(count, "tap") as tap:
            start = sweep.source(strip.first, tap)
            first, stop = steps_inside(start, stride, length, width)
            skipped = builder.let("skipped", first)
            inside = builder.let("inside", stop - skipped)
            with builder.when(inside > 0):
                yield Run(skipped * spacing + tap, start + skipped * stride, inside)
