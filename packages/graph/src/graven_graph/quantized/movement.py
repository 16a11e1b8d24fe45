"""Operations that rearrange a quantised tensor, and its scales and zero points with it.

With one scale for the whole tensor, any operation that only picks elements is `replace(x, stored=...)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graven_graph import ops
from graven_graph.primitives import with_extent
from graven_graph.quantized.tensor import Quantized, compact
from graven_graph.value import Array


def transpose(x: Quantized, axes: Sequence[int] | None = None) -> Quantized:
    stored = ops.transpose(x.stored, axes)
    scale, zero_point = (each.transpose(axes) if each.ndim else each for each in (x.scale, x.zero_point))
    return replace(x, stored=stored, scale=scale, zero_point=zero_point)


def concat(parts: Sequence[Quantized], axis: int) -> Quantized | None:
    """Each part keeps its own scale and zero point, until the whole is requantised."""
    if not all(part.is_activation and part.stored.size for part in parts):
        return None
    if len({part.stored.dtype for part in parts}) > 1:
        return None
    stored = ops.concat([part.stored for part in parts], axis)
    extents = [part.stored.shape[axis] for part in parts]

    def joined(numbers: Sequence[Array]) -> Array:
        shape = with_extent((1,) * stored.rank, axis % stored.rank, -1)
        return compact(np.repeat(numbers, extents).reshape(shape))

    scale, zero_point = joined([part.scale for part in parts]), joined([part.zero_point for part in parts])
    return Quantized(stored, scale, zero_point, parts[0].dtype)
