"""A fitted line gives the requantisation's own result at every sum that a channel can reach."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler.kernels.problem.epilogue import Requantization
from graven_compiler.kernels.scalar_tile.staircases import fit_lines
from graven_graph import Rounding, Sweep, integer_conv, ops, rescale, saturate
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

CHANNELS, LARGEST = 40, 90_000


@pytest.mark.parametrize(
    ("zero_point", "low", "high"), [(-128, -128, 127), (9, 9, 100), (-3, -128, 127), (130, 0, 255)]
)
@pytest.mark.parametrize("rounding", [Rounding.ONCE, Rounding.TWICE_UP])
def test_every_sum(rounding, zero_point, low, high):
    random = np.random.default_rng([low + 128, high])
    multipliers, shifts = random.integers(2**30, 2**31, CHANNELS), random.integers(5, 13, CHANNELS)
    multipliers[:3], shifts[3:6] = (0, 2**30, 3 * 2**29), (2, 20, 31)
    biases = random.integers(-40_000, 40_000, CHANNELS)
    found = Requantization(None, rounding, np.zeros(CHANNELS), multipliers, shifts, zero_point, low, high)
    lines = fit_lines(found, biases, np.full(CHANNELS, LARGEST))
    assert lines.share_missing < 0.2
    sums = np.arange(-LARGEST, LARGEST + 1)
    for channel in np.flatnonzero(lines.multiplier):
        product, shift = (sums + biases[channel]) * multipliers[channel], shifts[channel]
        high_part = (product + 2**30 * (rounding is Rounding.TWICE_UP)) >> 31
        expected = np.clip(((high_part + 2 ** (shift - 1)) >> shift) + zero_point, low, high)
        line = ((sums + lines.start[channel]) * lines.multiplier[channel] >> 32) + lines.addend[channel]
        np.testing.assert_array_equal(np.clip((line >> lines.shift) + low + 128, low, high), expected)


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4"])
def test_channels_without_a_line_take_the_long_way(target):
    layers = RandomLayers(0)
    weights, scales = layers.numbers((8, 3, 3, 1), ir.INT8), layers.random.uniform(0.002, 0.004, 8)
    biases = layers.random.integers(-9000, 9000, 8)
    scales[2], biases[2], scales[5] = 2.0**-21 * 1.3, 2**26 + 40_000, 0.4
    weights[5] //= 50
    biases[5] = -3
    sweeps = [Sweep(3, 1, 1, 1, 1)] * 2
    total = integer_conv(
        layers.image([1, 2, 7, 8]), -5, ops.constant(weights), 0, ops.constant(biases), sweeps, groups=8
    )
    layers.outputs.append(saturate(rescale(total, scales, Rounding.TWICE) - 128, ir.INT8))
    assert assert_interprets_as_evaluated(layers.graph, layers.steps(), target) == ["scalar_tile.depthwise"]
