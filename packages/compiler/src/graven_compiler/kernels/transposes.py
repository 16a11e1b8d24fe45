"""Maps that move the last axis: in squares of vectors or, at the end of a stream, a row at a time."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.instructions.vectors import interleave_high, interleave_low
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import FEWEST_LANES, open_lanes
from graven_compiler.kernels.problem.boxes import Box
from graven_compiler.kernels.tasks import Tasks
from graven_graph import Layer, Transpose, Value, flatten, storage_of, unflatten

_SIDE_BYTES = 16
"""Longer vectors are interleaved only within such parts."""
_CACHE_LINE_BYTES = 64


def square_for(box: Box, widths: Sequence[int]) -> tuple[int, int] | None:
    """The loop along which all that the box reads lies side by side, and the side of a square."""
    of, extents = box.job.output.buffer.dtype, box.extents
    if of.is_bool or not box.stores_neighbours:
        return None
    for loop in range(len(extents) - 1):
        most = min(_SIDE_BYTES // of.bytes, extents[loop], extents[-1])
        side = next((width for width in widths if FEWEST_LANES <= width <= most), None)
        if side and "vector" not in box.vector_operations(loop, side):
            return loop, side
    return None


def fill_in_squares(box: Box, loop: int, side: int, tasks: Tasks) -> None:
    """Loads along one axis, and stores along the other.

    Each cache line of the source is finished before the next. The last squares move back to fit.
    """
    job, builder, extents = box.job, box.job.builder, box.extents
    lanes, output = open_lanes(job, side), job.output.buffer
    height, width, band = extents[loop], extents[-1], _CACHE_LINE_BYTES // output.dtype.bytes
    with (
        tasks.loops([*extents[:loop], *extents[loop + 1 : -1]]) as others,
        builder.loop(height, "band", step=band) as first,
        builder.loop(width, "x", step=side) as x,
        builder.loop(ir.minimum(first + band, height), "y", start=first, step=side) as y,
    ):
        top = builder.let("top", ir.minimum(y, height - side))
        left = builder.let("left", ir.minimum(x, width - side))

        def assignment(down: ir.Expr | int, along: int) -> tuple[ir.Expr, ir.Expr]:
            return box.assignment([*others[:loop], top + down, *others[loop:], left + along])

        columns = [builder.let("column", lanes.vector(assignment(lanes.lane, at)[1])) for at in range(side)]
        for down, row in enumerate(_transposed(builder, columns)):
            lanes.store(output, assignment(down, 0)[0], row)


def _transposed(builder: ir.Builder, vectors: list[ir.Expr]) -> list[ir.Expr]:
    """A perfect shuffle rotates the bits of each element's position by one. Half a turn swaps the axes."""
    half = len(vectors) // 2
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [
            builder.let("mixed", mix(a, b)) for a, b in pairs for mix in (interleave_low, interleave_high)
        ]
    return vectors


def rows_before_transpose(layer: Layer) -> Value | None:
    """The channels-last result of another layer, if this one only turns it to have the channels first.

    No stream could follow the new rows. So the layer ends one, and writes each old row as it arrives.
    """
    root = layer.root
    if not (
        isinstance(root, Transpose) and not layer.inner and (stored := storage_of(root.source)) in layer.reads
    ):
        return None
    origin = stored
    while origin.is_elementwise and (computed := [each for each in origin.operands if not each.is_constant]):
        origin = storage_of(computed[0])
    # The last axis of a spectrum has extent 1.
    moves_channels = [extent for extent in root.shape if extent > 1][:1] == [
        n for n in stored.shape if n > 1
    ][-1:]
    return stored if origin.macs and moves_channels else None


def transpose_rows(job: Job, source: Value) -> None:
    root = job.layer.anchor_as(Transpose)
    with job.loops(source.shape) as index:
        before = unflatten(flatten(index, source.shape), root.source.shape)
        job.store([before[axis] for axis in root.axes], job.element(source, index))
