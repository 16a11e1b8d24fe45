"""Fits a layer's narrow weights to the inputs that it will really get, and to the float layer's results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graven_graph.passes.weight_groups import WeightGroups
from graven_graph.primitives import Conv
from graven_graph.quantizer.grids import Grid, short_scales
from graven_graph.quantizer.rounding import Rounder
from graven_graph.value import Array

_WIDEST_BLOCK = 3072
"""Longer filters are fitted in blocks, as a covariance grows with the square of their length."""
_NARROWEST_BLOCK = 128
_COVARIANCE_ELEMENTS = 1 << 24
"""Of all the blocks together. A dense layer on a flattened image gets narrower ones, to stay within it."""
_CHUNK_ELEMENTS = 1 << 20
_DAMPING = 0.01
"""Times the inputs' mean variance, it is added to each. That holds the weights near the trained ones."""
_CAUTION = 0.5
"""More damping for each weight of a filter per window seen, since a few windows prove little."""
_FLOAT_NOISE, _LEAST_VARIANCE = 1e-9, 1e-80
_ROUNDED_TOGETHER = 1 << 21
SHARES = {4: (1, 0.9, 0.8, 0.7, 0.6), 8: (1,)}
"""By bits, the ranges that integers are tried on, as shares of the largest weight."""


class Moments:
    """Of a convolution's windows and of what the float layer's sums differ by from theirs, by group.

    `stored` is a stack of its inputs: integers on the grid or, without one, floats.
    """

    def __init__(self, conv: Conv, weights: Array, grid: Grid | None, stored: Array, sums: Array) -> None:
        groups, _, terms = weights.shape
        width = np.clip(_COVARIANCE_ELEMENTS // terms, _NARROWEST_BLOCK, _WIDEST_BLOCK)
        self.blocks = [
            slice(part[0], part[-1] + 1)
            for part in np.array_split(np.arange(terms), math.ceil(terms / width))
        ]
        images, sums = stored.reshape(-1, *conv.source.shape[1:]), sums.reshape(-1, *conv.shape[1:])
        self.count = math.prod(sums.shape[:3])
        self.mean, self.mean_residual = np.zeros((groups, terms)), np.zeros(weights.shape[:2])
        self.covariances = [np.zeros((groups, *[block.stop - block.start] * 2)) for block in self.blocks]
        self.with_residuals = np.zeros(weights.shape)
        length = max(_CHUNK_ELEMENTS // (math.prod(conv.shape[1:3]) * groups * terms), 1)
        for start in range(0, len(images), length):
            windows = _windows(conv, images[start : start + length], grid)
            wanted = sums[start : start + length].reshape(-1, groups, weights.shape[1]).transpose(1, 2, 0)
            residuals = wanted - weights @ windows
            self.mean += windows.sum(2) / self.count
            self.mean_residual += residuals.sum(2) / self.count
            self.with_residuals += residuals @ windows.swapaxes(1, 2)
            for block, products in zip(self.blocks, self.covariances, strict=True):
                products += windows[:, block] @ windows[:, block].swapaxes(1, 2)
        self.with_residuals = (
            self.with_residuals / self.count - self.mean_residual[..., None] * self.mean[:, None]
        )
        # Rounding is noise on each input, which keeps even a constant one from having no variance.
        if grid is None:
            noise = _FLOAT_NOISE * np.square(self.mean).mean(1, keepdims=True) + _LEAST_VARIANCE
        else:
            noise = grid.scale**2 / 12
        for block, covariance in zip(self.blocks, self.covariances, strict=True):
            covariance /= self.count
            covariance -= self.mean[:, block, None] * self.mean[:, None, block]
            variances = np.einsum("gii->gi", covariance)
            caution = _CAUTION * variances.shape[1] / self.count
            variances += (_DAMPING + caution) * variances.mean(1, keepdims=True) + noise


def _windows(conv: Conv, images: Array, grid: Grid | None) -> Array:
    """The real numbers that the images stand for, as [groups, terms, windows]."""
    inputs, taps = conv.weights.shape[3], conv.weights.shape[1:3]
    windows = np.empty((conv.groups, *taps, inputs, len(images), *conv.shape[1:3]))
    for y, x, read in conv.taps(images, conv.fill if grid is None else grid.zero_point):
        windows[:, y, x] = np.moveaxis(read, 3, 0).reshape(windows[:, y, x].shape)
    if grid is not None:
        windows -= grid.zero_point
        windows *= grid.scale
    return windows.reshape(conv.groups, math.prod(taps) * inputs, -1)


class Levels(NamedTuple):
    """The numbers that a weight can become: a step, times the scale of its group."""

    nearest: Callable[[Array], Array]
    """Rounds numbers to steps."""
    scale_choices: Callable[[Array], Sequence[Array]]
    """From weights, the scales that are tried. The last axis has a channel's weights, then its scales."""
    groups: WeightGroups


class Fit(NamedTuple):
    """By group of channels, and output channel."""

    steps: Array
    scales: Array
    offsets: Array
    """To add to the bias, so that the mean of each result stays."""


def fit_integers(
    weights: Array, bits: int, least_scales: Array, moments: Moments | None, *, is_shared: bool
) -> Fit:
    """With one scale for each channel. Weights that layers share are rounded alike for all of them."""
    low, high = (-8, 7) if bits == 4 else (-127, 127)

    def scale_choices(rows: Array) -> list[Array]:
        unclipped = np.maximum(rows.max(2) / high, rows.min(2) / low)
        return [
            short_scales(np.maximum(unclipped * share, least_scales))[..., None] for share in SHARES[bits]
        ]

    levels = Levels(
        lambda x: np.rint(x).clip(low, high), scale_choices, WeightGroups.whole(weights.shape[2:])
    )
    if moments is not None and not is_shared:
        return fit_weights(weights, levels, moments)
    scales = scale_choices(weights)[0]
    steps = levels.nearest(weights / scales)
    offsets = np.zeros(weights.shape[:2]) if moments is None else _offsets(weights - steps * scales, moments)
    return Fit(steps, scales, offsets)


def fit_weights(weights: Array, levels: Levels, moments: Moments) -> Fit:
    """`weights` is [groups, outputs, terms]."""
    aims = _refitted(weights, moments)
    choices, rounders = np.stack(levels.scale_choices(aims), 1), list(map(Rounder, moments.covariances))
    steps, scales = np.empty_like(aims), np.empty_like(choices[:, 0])
    length = max(_ROUNDED_TOGETHER // (aims[:, 0].size * choices.shape[1]), 1)
    for start in range(0, aims.shape[1], length):
        rows = slice(start, start + length)
        steps[:, rows], scales[:, rows] = _best_rounding(
            aims[:, rows], choices[:, :, rows], levels, list(zip(moments.blocks, rounders, strict=True))
        )
    return Fit(steps, scales, _offsets(weights - steps * levels.groups.spread(scales), moments))


def _offsets(lost: Array, moments: Moments) -> Array:
    return np.asarray(moments.mean_residual + (lost @ moments.mean[..., None])[..., 0])


def _refitted(weights: Array, moments: Moments) -> Array:
    """By least squares, which makes up for a part of the earlier layers' errors."""
    changes = [
        np.linalg.solve(covariance, moments.with_residuals[..., block].swapaxes(1, 2))
        for block, covariance in zip(moments.blocks, moments.covariances, strict=True)
    ]
    # Each block would make up for the whole residual.
    return np.asarray(weights + np.concatenate(changes, 1).swapaxes(1, 2) / len(changes))


def _best_rounding(
    weights: Array, choices: Array, levels: Levels, blocks: Sequence[tuple[slice, Rounder]]
) -> tuple[Array, Array]:
    """All the choices of scales are tried at once, as further rows. Each channel keeps its best."""
    groups, count, outputs, _ = choices.shape
    tried, rows = choices.reshape(groups, count * outputs, -1), np.tile(weights, (1, count, 1))
    units = levels.groups.spread(tried)
    parts = [rounder.round(rows[..., block], units[..., block], levels.nearest) for block, rounder in blocks]
    variances = np.sum([variance for _, variance in parts], 0).reshape(groups, count, outputs)
    best = np.arange(groups)[:, None], variances.argmin(1) * outputs + np.arange(outputs)
    return np.concatenate([steps for steps, _ in parts], 2)[best], tried[best]
