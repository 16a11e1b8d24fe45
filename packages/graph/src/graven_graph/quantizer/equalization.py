"""Stretches the weak channels between two convolutions, so that they too use the whole of an 8-bit grid.

The first convolution has a scale for each channel anyway, and the second divides its weights by the gains.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import graven_node
from graven_graph import ops
from graven_graph.primitives import Conv
from graven_graph.quantized import Quantized
from graven_graph.quantizer.grids import short_scales
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.steps import Kind, Step
from graven_graph.value import Array, Value

_DEPTHWISE_SHARE, _DENSE_SHARE = 0.75, 0.4
"""Of a channel's room, as a power. Some is left for other samples, and more where weights share a scale."""
_LARGEST_GAIN = 16
_FEWEST_PIXELS = 1024
"""In all the samples together. Fewer say too little of each channel's range."""


def may_equalize(plan: Plan, value: Value, held: Quantized) -> bool:
    """Whether it is a convolution's sum that one other convolution alone reads, at 8 bits."""
    readers = plan.flow.readers[value]
    if len(readers) != 1 or readers[0].kind is not Kind.WEIGHTED or value in plan.flow.graph.outputs:
        return False
    has_channel_scales = held.scale.ndim > 0 and held.varies_only_along(value.rank - 1)
    return (
        has_channel_scales
        and held.low <= 0 <= held.high
        and plan.bits(value) == 8
        and held.stored.dtype.bits > 16
    )


def channel_gains(step: Step, reals: Array) -> Array:
    """For the step's input, of which `reals` is a stack. No channel grows past the range of the others."""
    conv, rows = step.parts[0], reals.reshape(-1, reals.shape[-1])
    assert isinstance(conv, Conv)
    if len(rows) < _FEWEST_PIXELS:
        return np.ones(rows.shape[1])
    with np.errstate(all="ignore"):
        rooms = [np.where(ends > 0, ends.max() / ends, np.inf) for ends in (rows.max(0), -rows.min(0))]
    room = np.minimum(*rooms)
    share = _DEPTHWISE_SHARE if conv.weights.shape[3] == 1 else _DENSE_SHARE
    return short_scales(np.where(room < np.inf, np.minimum(room**share, _LARGEST_GAIN), 1).astype(np.float64))


def stretched(x: Quantized, gains: Array) -> Quantized:
    """Its bounds stay, since no channel that was seen within them is stretched beyond them."""
    return replace(x, scale=np.asarray(x.scale * gains, np.float32))


def making_up_for(step: Step, gains: Array) -> Step:
    conv = step.parts[0]
    assert isinstance(conv, Conv)
    by_output = np.repeat(gains.reshape(conv.groups, 1, 1, -1), conv.shape[3] // conv.groups, 0)
    weights = ops.constant(ops.constant_value(conv.weights) / by_output, conv.dtype, name=conv.weights.name)
    return replace(step, parts=(graven_node.replace(conv, weights=weights), *step.parts[1:]))
