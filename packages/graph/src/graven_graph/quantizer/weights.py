"""The integer forms of the steps that have weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_graph import ops, quantized
from graven_graph.primitives import Conv, Gather
from graven_graph.quantized import Quantized, compact
from graven_graph.quantizer.fitting import Moments, fit_integers
from graven_graph.quantizer.grids import grid_of, short_scales
from graven_graph.quantizer.steps import Step
from graven_graph.value import Array, Value

_NEGLIGIBLE = 2.0**-22
"""Of a layer's largest result. A weight that cannot add so much is 0, so dead channels get pruned."""
_LARGEST_BIAS = {8: 2**28, 4: 2**26}
"""In steps of the sum, by the bits of the weights. Kernels for 4 bits take their sums times 16."""
_LEAST_SCALE = 2.0**-60


def weighted_sum(
    step: Step, x: Quantized, bits: int, peak: float, seen: tuple[Array, Array] | None, *, is_shared: bool
) -> Quantized | None:
    """`seen` has stacks of the stored inputs, and of the float step's results on the same samples.

    A weight is dropped if it is negligible beside `peak`.
    """
    conv = step.parts[0]
    assert isinstance(conv, Conv)
    weights = (
        ops.constant_value(conv.weights)
        .astype(np.float64)
        .reshape(conv.groups, conv.shape[3] // conv.groups, -1)
    )
    bias, grid = step.bias.reshape(weights.shape[:2]), grid_of(x)
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS[bits], peak * _NEGLIGIBLE / x.reach) / grid.scale
    moments = seen and Moments(conv, weights, grid, seen[0], seen[1] - step.bias)
    fit = fit_integers(weights, bits, np.maximum(least, _LEAST_SCALE), moments, is_shared=is_shared)
    stored = ops.learned(
        fit.steps.astype(np.int8).reshape(conv.weights.shape), f"int{bits}", name=conv.weights.name
    )
    filters = quantized.dequantize(ops.cast(stored, ir.INT8), fit.scales.reshape(-1, 1, 1, 1), 0)
    total = quantized.conv(x, filters, (conv.rows, conv.columns), groups=conv.groups)
    if total is None:
        return None
    steps = np.rint((bias + fit.offsets).reshape(1, 1, 1, -1) / total.scale)
    return replace(total, zero_point=compact(-steps))


def embedding(step: Step, indices: Value) -> Quantized:
    """A table of bytes, with a scale for each column."""
    gather = step.root
    assert isinstance(gather, Gather)
    table = ops.constant_value(step.weights)
    peaks = np.abs(table).max(0)
    scales = short_scales(np.maximum(peaks, max(peaks.max() * 2.0**-10, _LEAST_SCALE)) / 127)
    stored = ops.constant(np.rint(table / scales), ir.INT8, name=step.weights.name)
    rows = ops.take(stored, indices, checked=gather.checked)
    return quantized.dequantize(rows, scales.reshape(*[1] * indices.rank, -1), 0)
