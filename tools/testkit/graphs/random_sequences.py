"""Seeded graphs of small integers that move, mix and drop the positions of a sequence in every way."""

import numpy as np

from graven_graph import Graph, Sweep, ops

_LONGEST = 90
_MODULUS = 23


class RandomSequence:
    """Every tensor is [batch, time, channels], and all arithmetic is exact."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.x = ops.placeholder(
            "x", (self.pick(1, 1, 1, 2), self.between(12, 48), self.pick(1, 3, 8)), "int32"
        )

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def numbers(self, *shape):
        return ops.constant(self.random.integers(-3, 4, shape), "int32")

    def graph(self):
        layers = [
            *(
                self.conv,
                self.conv,
                self.conv,
                self.residual,
                self.residual,
                self.pool,
                self.dense,
                self.padded,
            ),
            *(self.cropped, self.reflected, self.repeated, self.framed, self.regrouped, self.prefixed),
        ]
        seldom = [self.summed_up, self.centred, self.numbered, self.reversed, self.correlated]
        tensors = [self.x]
        for _ in range(self.between(1, 6)):
            x = tensors[-1]
            y = self.pick(*layers, *layers, *seldom)(x) if x.shape[1] > 3 else x
            tensors.append(y % _MODULUS if 1 < y.shape[1] <= _LONGEST else x)
        heads = [self.head(tensors[-1]), *(self.head(each) for each in tensors if self.random.random() < 0.1)]
        return Graph((self.x,), tuple(heads))

    def head(self, x):
        return self.pick(
            lambda: x,
            lambda: x[:, -1],
            lambda: x[:, self.between(0, x.shape[1] - 1)],
            lambda: ops.reduce(self.pick("add", "max"), x, self.pick([1], [1, 2])),
            lambda: ops.reshape(x, (x.shape[0], -1)) @ self.numbers(x.shape[1] * x.shape[2], 2),
            lambda: ops.transpose(x, (0, 2, 1)),
        )()

    def sweep(self, x):
        taps, dilation = self.between(1, 4), self.pick(1, 1, 2, 3, 7)
        reach = (taps - 1) * dilation
        before, after = self.pick((0, 0), (reach, 0), (reach // 2, reach - reach // 2), (0, reach), (1, 2))
        sweep = Sweep(taps, self.pick(1, 1, 1, 2, 3), dilation, before, after)
        return sweep if sweep.count(x.shape[1]) else Sweep()

    def conv(self, x, sweep=None, channels=None):
        sweep = sweep or self.sweep(x)
        weights = self.numbers(channels or self.pick(1, 4, 8), sweep.taps, x.shape[2])
        return ops.conv(x, weights, [sweep], fill=self.pick(0, 2))

    def residual(self, x):
        dilation = self.pick(1, 2, 6)
        before = self.pick(dilation, 2 * dilation)
        return x + self.conv(x, Sweep(3, 1, dilation, before, 2 * dilation - before), x.shape[2])

    def pool(self, x):
        sweep = self.sweep(x)
        sizes = ops.maximum(ops.window_sizes([sweep], x.shape[1:2], x.dtype), 1)
        return ops.window(self.pick("add", "max"), x, [sweep]) // sizes

    def dense(self, x):
        return x @ self.numbers(x.shape[2], self.pick(2, 6))

    def padded(self, x):
        return ops.pad(x, [0, self.between(0, 4), 0], [0, self.between(0, 2), self.pick(0, 1)], 5)

    def cropped(self, x):
        return x[:, self.between(0, 3) : x.shape[1] - self.between(0, 3) : self.pick(1, 1, 2)]

    def reflected(self, x):
        return ops.take(x, np.pad(np.arange(x.shape[1]), (self.between(0, 3), 2), "reflect"), 1)

    def repeated(self, x):
        if self.pick(True, False):
            return ops.take(x, np.arange(2 * x.shape[1]) // 2, 1)
        return ops.reshape(ops.stack([x, x + 1], 2), (x.shape[0], -1, x.shape[2]))

    def framed(self, x):
        starts, taps = np.arange(0, x.shape[1] - 2, self.pick(1, 2)), self.pick([0, 1, 2], [0, 2, 1])
        return ops.reshape(ops.take(x, starts[:, None] + taps, 1), (x.shape[0], len(starts), -1))

    def regrouped(self, x):
        return ops.reshape(x[:, x.shape[1] % 2 :], (x.shape[0], x.shape[1] // 2, -1))

    def prefixed(self, x):
        return ops.concat([self.pick(self.numbers(x.shape[0], 2, x.shape[2]), x[:, :2]), x], 1)

    def summed_up(self, x):
        return ops.scan("add", x, 1)

    def centred(self, x):
        return x - ops.reduce("max", x, [1], keepdims=True)

    def numbered(self, x):
        return x + ops.constant(np.arange(x.shape[1])[:, None] % self.pick(2, 100), "int32")

    def reversed(self, x):
        return ops.flip(x, 1)

    def correlated(self, x):
        return (x @ ops.transpose(x, (0, 2, 1))) @ x
