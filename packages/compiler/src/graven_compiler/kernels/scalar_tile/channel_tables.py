"""A table for each channel, in place of the arithmetic of a quantised batch normalisation or PReLU."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_graph import REQUANTIZATIONS, RESCALINGS, Gather, Layer, Map, Value, ops
from graven_node import Node, map_children, post_order

_ENTRIES = 256
_FEWEST_PIXELS = 4 * _ENTRIES
"""A table costs a byte of flash for each entry, which enough lookups must repay."""
_RESCALINGS = {*RESCALINGS, *REQUANTIZATIONS}


def channel_tables(layer: Layer, source: Value) -> Value | None:
    """The layer's result by channel and by the int8 `source`, if it depends on nothing else and is costly."""
    root, channels = layer.root, source.shape[3]
    if (
        root is source
        or source.dtype != ir.INT8
        or root.dtype.bits != 8
        or source.size < _FEWEST_PIXELS * channels
    ):
        return None

    def is_step(value: Value) -> bool:
        return value is not source and not value.is_constant and (value is root or value in layer.inner)

    steps = list(post_order([root], lambda value: list(filter(is_step, value.operands))))
    if not all(step.is_elementwise for step in steps) or not any(
        isinstance(step, Map) and step.op in _RESCALINGS for step in steps
    ):
        return None
    for step in steps:
        for operand in step.operands:
            is_table = isinstance(step, Gather) and operand is step.source
            fits = layer.is_known(operand) and (is_table or operand.size == operand.shape[-1])
            if not (fits or operand is source or is_step(operand)):
                return None
    every = np.broadcast_to(np.arange(-128, 128)[:, None], (1, 1, _ENTRIES, channels))
    done: dict[Node, Value] = {source: ops.constant(every, ir.INT8)}
    for step in steps:
        done[step] = map_children(step, lambda child: done.get(child, child))
    return ops.constant(ops.constant_value(done[root])[0, 0].T, root.dtype, name="tables")
