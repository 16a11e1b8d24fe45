"""Walks the output of a sliding window in lines of pixels, and a line in strips that scratch can hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.memory.allocations import Tensor
from graven_graph import Shape, Sliding, Sweep, unflatten


@dataclass(frozen=True)
class Line:
    """A row of the output or, where pixels follow each other evenly in memory, many rows."""

    source: Tensor
    rows: Sweep
    columns: Sweep
    batch: ir.Expr
    y: ir.Expr
    leading: list[ir.Expr]
    """The coordinates in the output that are the same for all its pixels."""
    shape: Shape
    """The extents of the other coordinates, up to the channel."""

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    def index(self, x: ir.Expr) -> list[ir.Expr]:
        return [*self.leading, *unflatten(x, self.shape)]

    def has_row(self, tap: ir.Expr | int) -> ir.Expr:
        """Whether a row of the window lies inside the source."""
        y = self.rows.source(self.y, tap)
        return (y >= 0) & (y < self.source.shape[1])

    @property
    def lacks_rows(self) -> ir.Expr:
        return ~(self.has_row(0) & self.has_row(self.rows.taps - 1))

    def source_offset(self, tap: ir.Expr | int, x: ir.Expr, channel: ir.Expr | int = 0) -> ir.Expr:
        return self.source.offset([self.batch, self.rows.source(self.y, tap), x, channel])


@dataclass(frozen=True)
class Strip:
    line: Line
    first: ir.Expr
    pixels: ir.Expr


@contextmanager
def lines(job: Job) -> Iterator[Line]:
    anchor, still, zero = job.layer.anchor_as(Sliding), Sweep(), ir.as_index(0)
    source = job.tensor(anchor.source)
    batches, height, width, depth = source.shape
    if job.row is None and anchor.rows == anchor.columns == still:
        flat = replace(source, shape=(1, 1, batches * height * width, depth))
        yield Line(flat, still, still, zero, zero, [], anchor.shape[:3])
    elif job.row is None and width == 1 and anchor.columns == still:
        lying = replace(source, shape=(batches, 1, height, depth))
        with job.builder.loop(batches, "batch") as batch:
            yield Line(lying, still, anchor.rows, batch, zero, [batch], anchor.shape[1:3])
    else:
        with job.loops(anchor.shape[:2]) as (batch, y):
            yield Line(source, anchor.rows, anchor.columns, batch, y, [batch, y], anchor.shape[2:3])


def even_share(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest parts of about `most` or less. All but the last are whole multiples."""
    if total <= most:
        return total
    parts = -(-total // max(most - most % multiple, multiple))
    return min(-(-total // (parts * multiple)) * multiple, total)


@contextmanager
def strips(builder: ir.Builder, line: Line, longest: int) -> Iterator[Strip]:
    with builder.loop(line.pixels, "x", step=longest) as first:
        yield Strip(line, first, builder.let("pixels", ir.minimum(line.pixels - first, longest)))
