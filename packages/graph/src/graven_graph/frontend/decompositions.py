"""Operators that several formats have, in terms of `ops`. Images are channels-last."""

from __future__ import annotations

import math

from graven_graph import ops
from graven_graph.errors import require
from graven_graph.value import Value


def gelu(x: Value, *, by_tanh: bool = False) -> Value:
    if by_tanh:
        return 0.5 * x * (1 + ops.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.apply("erf", x * math.sqrt(0.5)))


def space_to_depth(x: Value, size: int, *, channel_major: bool = False) -> Value:
    """Makes each square block a pixel, with channels by row, column, old channel, or else with that first."""
    require(x.rank == 4 and size > 0, f"{x.type} has no blocks of {size}")
    batch, rows, columns, depth = x.shape[0], x.shape[1] // size, x.shape[2] // size, x.shape[3]
    pixels = ops.reshape(x, (batch, rows, size, columns, size, depth))
    blocks = ops.transpose(pixels, (0, 1, 3, 5, 2, 4) if channel_major else (0, 1, 3, 2, 4, 5))
    return ops.reshape(blocks, (batch, rows, columns, depth * size**2))


def depth_to_space(x: Value, size: int, *, channel_major: bool = False) -> Value:
    """The inverse of `space_to_depth`."""
    require(x.rank == 4 and size > 0, f"{x.type} has no blocks of {size}")
    batch, rows, columns, depth = *x.shape[:3], x.shape[3] // size**2
    block = (depth, size, size) if channel_major else (size, size, depth)
    blocks = ops.reshape(x, (batch, rows, columns, *block))
    pixels = ops.transpose(blocks, (0, 1, 4, 2, 5, 3) if channel_major else (0, 1, 3, 2, 4, 5))
    return ops.reshape(pixels, (batch, rows * size, columns * size, depth))


def addressed_rows(
    x: Value, indices: Value, batch_axes: int = 0, *, counts_back: bool = False
) -> tuple[Value, Value]:
    """For ND gathers and scatters: `x` with the indexed axes merged, and the row that each tuple picks.

    The tuples lie along the last axis of `indices`, which shares its first `batch_axes` with `x`. With
    `counts_back`, a negative index counts from the end. A tuple outside `x` gives -1, which fails a run.
    """
    require(0 <= batch_axes < indices.rank, f"the indices {indices.type} lack an axis for their tuples")
    depth, outer = batch_axes + indices.shape[-1], indices.shape[:-1]
    fits = depth <= x.rank and outer[:batch_axes] == x.shape[:batch_axes]
    require(fits, f"{indices.type} does not fit {x.type}")
    coordinates = [
        ops.reshape(ops.arange(extent), (extent, *[1] * (len(outer) - 1 - axis)))
        for axis, extent in enumerate(outer[:batch_axes])
    ]
    for position, extent in enumerate(x.shape[batch_axes:depth]):
        index = indices[..., position]
        coordinates.append(ops.where(index < 0, index + extent, index) if counts_back else index)
    rows = ops.broadcast_to(ops.flat_positions(coordinates, x.shape[:depth]), outer)
    return ops.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), rows
