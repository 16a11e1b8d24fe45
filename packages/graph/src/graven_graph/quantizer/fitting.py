"""Fits a layer's integer weights to the inputs that it will really get, and to the float layer's results."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graven_graph.primitives import Conv
from graven_graph.quantizer.grids import Grid, short_scales
from graven_graph.quantizer.rounding import round_weights
from graven_graph.value import Array

_WIDEST_BLOCK = 3072
"""Longer filters are fitted in blocks, as a covariance grows with the square of their length."""
_CHUNK_ELEMENTS = 1 << 20
_DAMPING = 0.01
"""Times the inputs' mean variance, it is added to each. That holds the weights near the trained ones."""
_CAUTION = 0.5
"""More damping for each weight of a filter per window seen, since a few windows prove little."""
_SHARES = {4: (1, 0.9, 0.8, 0.7, 0.6), 8: (1,)}
"""Of a channel's largest weight, the ranges that are tried."""


class Moments:
    """Of a convolution's windows and of what the float layer's sums differ by from theirs, by group."""

    def __init__(self, conv: Conv, weights: Array, grid: Grid, stored: Array, sums: Array) -> None:
        groups, _, terms = weights.shape
        self.blocks = [
            slice(part[0], part[-1] + 1)
            for part in np.array_split(np.arange(terms), math.ceil(terms / _WIDEST_BLOCK))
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
        for block, covariance in zip(self.blocks, self.covariances, strict=True):
            covariance /= self.count
            covariance -= self.mean[:, block, None] * self.mean[:, None, block]
            variances = np.einsum("gii->gi", covariance)
            caution = _CAUTION * variances.shape[1] / self.count
            variances += (_DAMPING + caution) * variances.mean(1, keepdims=True) + grid.scale**2 / 12


def _windows(conv: Conv, images: Array, grid: Grid) -> Array:
    """The real numbers that the integers stand for, as [groups, terms, windows]."""
    inputs, taps = conv.weights.shape[3], conv.weights.shape[1:3]
    windows = np.empty((conv.groups, *taps, inputs, len(images), *conv.shape[1:3]))
    for y, x, read in conv.taps(images, grid.zero_point):
        windows[:, y, x] = np.moveaxis(read, 3, 0).reshape(windows[:, y, x].shape)
    windows -= grid.zero_point
    windows *= grid.scale
    return windows.reshape(conv.groups, math.prod(taps) * inputs, -1)


class Fit(NamedTuple):
    """By group and output channel."""

    integers: Array
    scales: Array
    offsets: Array
    """To add to the bias, so that the mean of each result stays."""


def fit_weights(
    weights: Array, bits: int, least_scales: Array, moments: Moments | None, *, is_shared: bool
) -> Fit:
    """`weights` is [groups, outputs, terms]. Those that layers share are rounded alike for all of them."""
    low, high = (-8, 7) if bits == 4 else (-127, 127)
    if moments is None or is_shared:
        scales = _scales(weights, low, high, 1, least_scales)
        integers = np.clip(np.rint(weights / scales[..., None]), low, high)
    else:
        integers, scales = _best_rounding(_refitted(weights, moments), bits, low, high, least_scales, moments)
    offsets = np.zeros(scales.shape)
    if moments is not None:
        lost = (weights - integers * scales[..., None]) @ moments.mean[..., None]
        offsets = moments.mean_residual + lost[..., 0]
    return Fit(integers.astype(np.int8), scales, offsets)


def _refitted(weights: Array, moments: Moments) -> Array:
    """By least squares, which makes up for a part of the earlier layers' errors."""
    changes = [
        np.linalg.solve(covariance, moments.with_residuals[..., block].swapaxes(1, 2))
        for block, covariance in zip(moments.blocks, moments.covariances, strict=True)
    ]
    # Each block would make up for the whole residual.
    return np.asarray(weights + np.concatenate(changes, 1).swapaxes(1, 2) / len(changes))


def _scales(weights: Array, low: int, high: int, share: float, least: Array) -> Array:
    return short_scales(np.maximum(np.maximum(weights.max(2) / high, weights.min(2) / low) * share, least))


def _best_rounding(
    weights: Array, bits: int, low: int, high: int, least_scales: Array, moments: Moments
) -> tuple[Array, Array]:
    """All the ranges are tried at once, as further rows. Each channel keeps its best."""
    groups, outputs, _ = weights.shape
    tried = np.concatenate([_scales(weights, low, high, share, least_scales) for share in _SHARES[bits]], 1)
    rows = np.tile(weights, (1, len(_SHARES[bits]), 1))
    parts = [
        round_weights(rows[..., block], tried[..., None], covariance, lambda x: np.rint(x).clip(low, high))
        for block, covariance in zip(moments.blocks, moments.covariances, strict=True)
    ]
    variances = np.sum([variance for _, variance in parts], 0).reshape(groups, -1, outputs)
    best = np.arange(groups)[:, None], variances.argmin(1) * outputs + np.arange(outputs)
    return np.concatenate([integers for integers, _ in parts], 2)[best], tried[best]
