"""Seeded layers of awkward shapes and quantisations, for testing tuned kernels. Many fit in one graph."""

import numpy as np

import graven_ir as ir
from graven_graph import Graph, Rounding, Sweep, centered, integer_conv, ops, rescale, saturate
from graven_node import replace

WIDTHS = (1, 3, 4, 7, 8, 13, 16, 17, 24, 33, 70)


class RandomLayers:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.inputs, self.outputs = [], []

    @property
    def graph(self) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.outputs))

    def steps(self):
        """Noise, and then only the two extremes."""
        noise = [self.numbers(value.shape, value.dtype) for value in self.inputs]
        return [
            noise,
            [np.where(each > each.mean(), *self.limits(each.dtype)).astype(each.dtype) for each in noise],
        ]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, least, most) -> int:
        return int(self.random.integers(least, most + 1))

    @staticmethod
    def limits(of):
        """Floats are small whole numbers, whose sums are exact in any order."""
        return (-8, 8) if of.kind == "f" else (np.iinfo(of).min, np.iinfo(of).max)

    def numbers(self, shape, of):
        return self.random.integers(*self.limits(of.numpy), shape, endpoint=True).astype(of.numpy)

    def image(self, shape, of=ir.INT8):
        self.inputs.append(ops.placeholder(f"x{len(self.inputs)}", shape, of))
        return self.inputs[-1]

    def sweep(self, extent):
        taps, dilation = self.pick(1, 2, 3, 3, 3, 4, 5, 7), self.pick(1, 1, 1, 2)
        reach = (taps - 1) * dilation
        before = self.between(0, reach + 1)
        after = max(self.between(0, reach), reach + 1 - extent - before)
        return Sweep(taps, self.pick(1, 1, 2, 3), dilation, before, after)

    def layer(self, kind, x):
        _, height, width, depth = x.shape
        sweeps = [Sweep(), Sweep()] if kind == "pointwise" else [self.sweep(height), self.sweep(width)]
        if kind == "pool":
            return self.pool(x, sweeps)
        groups = {"depthwise": depth, "grouped": next(n for n in (3, 2, 1) if depth % n == 0)}.get(kind, 1)
        channels = groups * (
            self.pick(1, 1, 1, 2, 3) if kind == "depthwise" else self.between(1, 19 // groups)
        )
        shape = (channels, sweeps[0].taps, sweeps[1].taps, depth // groups)
        return (self.float_conv if x.dtype.is_float else self.integer_conv)(x, shape, sweeps, groups)

    def pool(self, x, sweeps):
        pooled = ops.window(self.pick("max", "max", "min", "add"), x, sweeps)
        return pooled if pooled.dtype == x.dtype else saturate(pooled / sweeps[0].taps, x.dtype)

    def float_conv(self, x, shape, sweeps, groups):
        weights = self.pick(ir.FLOAT32, ir.FLOAT32, ir.INT8)
        total = ops.conv(
            x, ops.cast(ops.constant(self.numbers(shape, weights)), x.dtype), sweeps, groups=groups
        )
        total = self.pick(total, total + self.numbers(shape[:1], x.dtype))
        return self.pick(ops.clip(total, 0, 60), ops.clip(total, -90, None) * 2)

    def integer_conv(self, x, shape, sweeps, groups):
        weights = ops.constant(self.numbers(shape, ir.INT8))
        spread = np.sqrt(np.prod(shape[1:])) * 74 * 2**x.dtype.bits / 3.5
        bias = ops.constant(self.random.normal(0, spread / 2, shape[0]).round(), ir.INT32)
        if x.dtype == ir.INT16:
            total = integer_conv(
                x, 0, weights, 0, bias, sweeps, groups=groups, result=self.pick(ir.INT32, ir.INT64)
            )
            return saturate(total >> int(np.log2(spread) - 12), ir.INT16)
        offset = self.pick(*[0] * 5, 5, -128, np.arange(shape[0]) * 37 % 256 - 128)
        total = integer_conv(x, self.zero_point(x.dtype), weights, offset, bias, sweeps, groups=groups)
        return self.followed(self.quantized(total, self.scales(50 / spread, shape[0]), x.dtype))

    def scales(self, usual, channels):
        """Powers of two make ties common. A few layers have a channel whose scale vanishes or exceeds one."""
        scales = usual * 2 ** self.random.uniform(-1, 1, self.pick(1, channels, channels))
        scales = self.pick(scales, scales, 2 ** np.log2(scales).round())
        if scales.size > 1:
            scales[0] = self.pick(*[scales[0]] * 6, 1e-12, 2.0**-31, 0.3, 0.7, 3.0)
        return scales

    def zero_point(self, of):
        least, most = ir.type_limits(of)
        return self.pick(least, most, least + 128, *(self.between(least + 60, most - 60) for _ in range(3)))

    def quantized(self, total, scales, of):
        zero_point, most = self.zero_point(of), ir.type_limits(of)[1]
        low, high = self.pick(
            (None, None), (zero_point, None), (zero_point, min(zero_point + 70, most)), (None, 99)
        )
        return saturate(
            rescale(total, scales, self.pick(Rounding.TWICE, *Rounding)) + zero_point, of, low, high
        )

    def followed(self, x):
        """Sometimes by a table or a residual addition, which fuse into the layer."""
        match self.between(0, 5):
            case 0:
                return ops.lookup(ops.constant(self.numbers([256], x.dtype)), x)
            case 1:
                return self.addition(x, self.image(x.shape, x.dtype))
        return x

    def addition(self, a, b):
        rounding, share = (
            self.pick(Rounding.TWICE, Rounding.ONCE),
            self.pick(0.25, self.random.uniform(0.01, 0.5)),
        )
        terms = [
            rescale(centered(x, self.zero_point(x.dtype)) << 20, scale, rounding)
            for x, scale in ((a, 0.5), (b, share))
        ]
        return self.quantized(
            terms[0] + terms[1], self.pick(1, self.random.uniform(0.5, 2)) * 2.0**-20, a.dtype
        )

    def sequence(self, length):
        """A chain of 1-D layers, perhaps with a residual sum, that may end in a pool over all of time."""
        x = self.image([1, 1, length, self.between(2, 5)], self.pick(ir.INT8, ir.INT8, ir.FLOAT32))
        convolve = self.float_conv if x.dtype.is_float else self.integer_conv
        for kind in "plain", self.pick("depthwise", "pool"), self.pick("plain", "pointwise", "residual"):
            depth, sweep = x.shape[3], Sweep() if kind == "pointwise" else self.sweep(x.shape[2])
            if kind == "pool":
                x = self.pool(x, [Sweep(), replace(sweep, before=sweep.before // 2, dilation=1, after=0)])
            elif kind == "residual":
                branch = convolve(x, (depth, 1, 3, depth), [Sweep(), Sweep(3, 1, 2, 3, 1)], 1)
                x = x + branch if x.dtype.is_float else self.addition(x, branch)
            else:
                channels, groups = (depth, depth) if kind == "depthwise" else (self.between(3, 9), 1)
                x = convolve(x, (channels, 1, sweep.taps, depth // groups), [Sweep(), sweep], groups)
            x = ops.clip(x, -40, 40) if x.dtype.is_float else x
        wide = x if x.dtype.is_float else ops.cast(x, ir.INT32)
        return self.pick(
            x, ops.reduce("add", wide, 2), ops.reduce("max", x, 2), ops.reduce("add", wide, (2, 3))
        )

    def reduction(self):
        of = self.pick(ir.FLOAT32, ir.INT32, ir.INT8)
        x = self.image([3, self.between(1, 19), self.pick(*WIDTHS[2:], 150)], of)
        return ops.reduce(self.pick("add", "max", "min"), x, self.pick(2, 2, (0, 2), 1, (0, 1))) + 1

    def movement(self):
        x = self.image(
            [3, self.between(1, 20), self.pick(*WIDTHS)], self.pick(ir.INT8, ir.FLOAT32, ir.UINT8, ir.INT16)
        )
        return self.pick(
            ops.concat([x, ops.maximum(x, 2)], self.between(0, 2)),
            ops.pad(x, [0, 1, 5], [1, 0, 18], 3),
            ops.transpose(x, self.pick([0, 2, 1], [1, 2, 0], [2, 0, 1])),
            ops.where(x > 1, x, x[:, :1]),
        )
