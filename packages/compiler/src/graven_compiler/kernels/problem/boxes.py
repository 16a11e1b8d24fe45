"""Splits a layer without an anchor into boxes of its output, each filled by one expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import graven_ir as ir
from graven_graph import Broadcast, Concat, Pad, Reshape, Shape, Shift, Value, unflatten, with_extent
from graven_node import post_order

if TYPE_CHECKING:
    from graven_compiler.kernels.job import Job


@dataclass(frozen=True)
class Box:
    """`source` fills the box at `origin`. Looping over `extents` visits it in the fewest, longest loops."""

    job: Job
    source: Value
    origin: Shape
    groups: tuple[Shape, ...]
    """The extents, in this call, of the axes that each loop covers."""

    @property
    def extents(self) -> list[int]:
        return [math.prod(group) for group in self.groups]

    def assignment(self, counters: Sequence[ir.Expr]) -> tuple[ir.Expr, ir.Expr]:
        """The position in the output's buffer, and the element that goes there."""
        groups = zip(counters, self.groups, strict=True)
        index = self.job.in_layer([at for counter, group in groups for at in unflatten(counter, group)])
        shifted = [at + start for at, start in zip(index, self.origin, strict=True)]
        return self.job.output.offset(shifted), self.job.element(self.source, index)

    def any_counters(self) -> list[ir.Expr]:
        """Stand-ins for the loops' counters, with which to study an assignment."""
        return [ir.Var(ir.INT32, "i", (0, extent - 1)) for extent in self.extents]

    @property
    def stores_neighbours(self) -> bool:
        """Whether the innermost loop does."""
        *outer, inner = self.any_counters()
        return inner not in post_order([self.assignment([*outer, inner])[0] - inner], ir.operands)

    def vector_operations(self, loop: int, lanes: int) -> list[str]:
        """Those of a vector along one loop. Each `"vector"` among them is put together lane by lane."""
        counters, lane = self.any_counters(), ir.lane_variable(lanes)
        counters[loop] = ir.Var(ir.INT32, "start", (0, self.extents[loop] - lanes)) + lane
        parts = post_order([ir.vectorize(self.assignment(counters)[1], lane)], ir.operands)
        return [part.op for part in parts if isinstance(part, ir.Call) and part.dtype.lanes > 1]


def boxes(job: Job, value: Value | None = None) -> list[Box]:
    """The boxes of the layer's root, or of another value of the same shape."""
    found = sources_and_corners(job.layer.root) if value is None else [(value, (0,) * value.rank)]
    return [_coalesced(job, source, origin) for source, origin in found if source.size]


def sources_and_corners(root: Value) -> list[tuple[Value, Shape]]:
    """Each value that fills a part of the root, with the corner of that part."""
    corner = (0,) * root.rank
    if isinstance(root, Concat):
        origins = (with_extent(corner, root.axis, start) for start in root.starts)
        return list(zip(root.parts, origins, strict=True))
    if isinstance(root, Shift):
        kept = root.kept
        return [(kept, corner), (root.newest, with_extent(corner, root.axis, kept.shape[root.axis]))]
    if not isinstance(root, Pad):
        return [(root, corner)]
    fill, inside = Reshape(root.fill, (1,) * root.rank), root.source.shape
    found = [(root.source, root.before)]
    for axis in range(root.rank):
        for start, extent in (0, root.before[axis]), (root.before[axis] + inside[axis], root.after[axis]):
            shape = (*inside[:axis], extent, *root.shape[axis + 1 :])
            found.append((Broadcast(fill, shape), (*root.before[:axis], start, *corner[axis + 1 :])))
    return found


def _coalesced(job: Job, source: Value, origin: Shape) -> Box:
    """Joins neighbouring loops wherever that adds no division to the indices."""
    shape = job.call_shape(source.shape)
    whole = Box(job, source, origin, (shape,))
    if len(shape) < 2 or not _divisions(whole):
        return whole

    def cut_at(cuts: Sequence[int]) -> Box:
        return Box(job, source, origin, tuple(shape[a:b] for a, b in pairwise([0, *cuts, len(shape)])))

    cuts = list(range(1, len(shape)))
    fewest = _divisions(cut_at(cuts))
    for cut in reversed(range(1, len(shape))):
        joined = [other for other in cuts if other != cut]
        if _divisions(cut_at(joined)) <= fewest:
            cuts = joined
    return cut_at(cuts)


def _divisions(box: Box) -> int:
    parts = post_order(box.assignment(box.any_counters()), ir.operands)
    return sum(isinstance(part, ir.Call) and part.op in ("floordiv", "floormod") for part in parts)
