"""Fourier transforms of every kind, with results from the sum that defines them."""

from typing import NamedTuple

import numpy as np

from graven_graph import Graph, ops


class Transform(NamedTuple):
    length: int
    kind: str = "real"
    """`real`, `complex`, `both sides` of a real signal, `magnitude`, `power`, `inverse` or `real inverse`."""
    given: int | None = None
    """The elements of the input, if it is padded or cropped."""
    dtype: str = "float32"

    def samples(self, random):
        count = self.given or (self.length // 2 + 1 if self.kind == "real inverse" else self.length)
        parts = 2 if self.kind in ("complex", "inverse", "real inverse") else 1
        return random.normal(size=(2, count, parts)).astype(self.dtype)

    def value(self, x):
        onesided = self.kind not in ("complex", "both sides", "inverse")
        y = ops.fourier(x, self.length, inverse="inverse" in self.kind, onesided=onesided)
        if self.kind == "magnitude":
            return ops.l2_norm(y, -1)
        return ops.reduce("add", y * y, -1) if self.kind == "power" else y

    def expected(self, x):
        length, bins = self.length, self.length // 2 + 1
        z = (x.astype(float) @ np.array([1, 1j])[: x.shape[-1]])[
            :, : bins if self.kind == "real inverse" else length
        ]
        turns = np.exp(-2j * np.pi * (np.outer(range(z.shape[1]), range(length)) % length) / length)
        if self.kind == "real inverse":
            twins = np.where(2 * np.arange(z.shape[1]) % length, 2, 1)
            return ((z * twins) @ turns.conj() / length).real[..., None].astype(self.dtype)
        y = z @ turns.conj() / length if self.kind == "inverse" else z @ turns
        if self.kind in ("magnitude", "power"):
            return (abs(y[:, :bins, None]) ** (1 if self.kind == "magnitude" else 2)).astype(self.dtype)
        return np.stack([y.real, y.imag], -1)[:, : bins if self.kind == "real" else length].astype(self.dtype)


def transforms_side_by_side(transforms, seed=0):
    """One graph of them all, its inputs, and its right outputs."""
    random = np.random.default_rng(seed)
    arrays = [each.samples(random) for each in transforms]
    inputs = tuple(ops.placeholder(f"x{n}", x.shape, x.dtype) for n, x in enumerate(arrays))
    graph = Graph(inputs, tuple(map(Transform.value, transforms, inputs)))
    return graph, arrays, list(map(Transform.expected, transforms, arrays))


def banded_matrix(random, inputs, outputs, most_width, dtype="float32"):
    """Bands that rise across the inputs, from the first to the last. Some are empty, and some have holes."""
    matrix = np.zeros((inputs, outputs))
    for output in range(outputs):
        width = int(random.integers(0, most_width + 1)) if 0 < output < outputs - 1 else most_width - 1
        start = output * (inputs - width) // (outputs - 1)
        matrix[start : start + width, output] = random.integers(-9, 10, width)
    return matrix.astype(dtype)
