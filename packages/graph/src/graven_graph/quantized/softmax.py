"""The softmax of 8-bit numbers, whose exponentials come from a table."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.quantized.tensor import Quantized
from graven_graph.value import Value

_ENTRIES = 256


def softmax(x: Quantized, axis: int = -1) -> Value | None:
    """A float tensor, so that the least probabilities keep their precision.

    A number is at most 255 steps below the largest of its row, so there are only 256 exponentials. A tensor
    with fewer elements than that is not worth the table's flash.
    """
    if not (x.is_activation and x.is_narrow and x.dtype == ir.FLOAT32 and x.stored.size > _ENTRIES):
        return None
    table = ops.table("table", np.exp(-np.arange(_ENTRIES) * np.float64(x.scale)), ir.FLOAT32)
    largest = ops.reduce("max", x.stored, axis)
    powers = ops.take(table, ops.cast(largest, ir.INT32) - ops.cast(x.stored, ir.INT32), checked=False)
    return powers / ops.reduce("add", powers, axis)
