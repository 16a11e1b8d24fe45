"""Splits a layer without an anchor into boxes of its output, each filled by one expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_graph import Broadcast, Concat, Pad, Reshape, Shape, Value, unflatten, with_extent
from graven_node import post_order


@dataclass(frozen=True)
class Region:
    """`source` fills the box at `origin`. Looping over `extents` visits it in the fewest, longest loops."""

    job: Job
    source: Value
    origin: Shape
    groups: tuple[Shape, ...]
    """The axes that each loop covers. In a stream, axes 0 and 1 have no loop."""

    @property
    def extents(self) -> list[int]:
        return [math.prod(group) for group in self.groups]

    def assignment(self, counters: Sequence[ir.Expr]) -> tuple[ir.Expr, ir.Expr]:
        """The position in the output's buffer, and the element that goes there."""
        job = self.job
        index = [] if job.row is None else [ir.as_index(0), job.row]
        index += [
            at
            for counter, group in zip(counters, self.groups, strict=True)
            for at in unflatten(counter, group)
        ]
        shifted = [at + start for at, start in zip(index, self.origin, strict=True)]
        return job.output.offset(shifted), job.element(self.source, index)


def regions(job: Job, value: Value | None = None) -> list[Region]:
    """The regions of the layer's root, or of another value of the same shape."""
    boxes = _boxes(job.layer.root) if value is None else [(value, (0,) * value.rank)]
    return [_coalesced(job, source, origin) for source, origin in boxes if source.size]


def _boxes(root: Value) -> list[tuple[Value, Shape]]:
    corner = (0,) * root.rank
    if isinstance(root, Concat):
        origins = (with_extent(corner, root.axis, start) for start in root.starts)
        return list(zip(root.parts, origins, strict=True))
    if not isinstance(root, Pad):
        return [(root, corner)]
    fill, inside = Reshape(root.fill, (1,) * root.rank), root.source.shape
    boxes = [(root.source, root.before)]
    for axis in range(root.rank):
        for start, extent in (0, root.before[axis]), (root.before[axis] + inside[axis], root.after[axis]):
            shape = (*inside[:axis], extent, *root.shape[axis + 1 :])
            boxes.append((Broadcast(fill, shape), (*root.before[:axis], start, *corner[axis + 1 :])))
    return boxes


def _coalesced(job: Job, source: Value, origin: Shape) -> Region:
    shape = source.shape if job.row is None else source.shape[2:]
    whole = Region(job, source, origin, (shape,))
    if len(shape) < 2 or not _divisions(whole):
        return whole

    def cut_at(cuts: Sequence[int]) -> Region:
        return Region(job, source, origin, tuple(shape[a:b] for a, b in pairwise([0, *cuts, len(shape)])))

    cuts = list(range(1, len(shape)))
    fewest = _divisions(cut_at(cuts))
    for cut in reversed(range(1, len(shape))):
        joined = [other for other in cuts if other != cut]
        if _divisions(cut_at(joined)) <= fewest:
            cuts = joined
    return cut_at(cuts)


def _divisions(region: Region) -> int:
    counters = [ir.Var(ir.INT32, "i", (0, extent - 1)) for extent in region.extents]
    parts = post_order(region.assignment(counters), ir.operands)
    return sum(isinstance(part, ir.Call) and part.op in ("floordiv", "floormod") for part in parts)
