"""Seeded TFLite graphs of mixed operators, in which tensors are shared, broadcast and kept as state."""

import math

from testkit.tflite.builder import Builder
from testkit.tflite.cases.control import accumulate, branch, initialized_variable, repeat

_MOST_ELEMENTS = 3000


class RandomGraph:
    """Every tensor is an image. Each step reads mostly the newest one, so that chains form and fuse."""

    def __init__(self, seed: int, dtype: str):
        self.b, self.dtype = Builder(seed), dtype
        self.tensors = [
            self.b.input((self.pick(1, 1, 1, 2), *self.between(3, 14, 2), self.between(1, 10)), dtype)
        ]
        self.read = set()

    def pick(self, *choices):
        return choices[self.b.random.integers(len(choices))]

    def between(self, least, most, count=None):
        return self.b.random.integers(least, most + 1, count).tolist()

    def activation(self):
        return self.pick("NONE", "NONE", "RELU", "RELU6")

    def build(self, steps: int) -> bytes:
        makers = [
            *(self.conv, self.conv, self.conv, self.depthwise, self.depthwise, self.dense, self.pool),
            *(self.binary, self.binary, self.binary, self.unary, self.unary, self.mean, self.concatenation),
            *(self.pad, self.slice, self.transpose, self.reshape, self.resize, self.control),
        ]
        for _ in range(steps):
            x = self.pick(*self.tensors, *[self.tensors[-1]] * (2 * len(self.tensors)))
            self.read.add(x.index)
            self.tensors.append(
                (self.slice if math.prod(x.shape) > _MOST_ELEMENTS else self.pick(*makers))(x)
            )
        unread = [x for x in self.tensors[1:] if x.index not in self.read or self.b.random.random() < 0.1]
        return self.b.finish(*unread)

    def window(self, x):
        kernel = [self.between(1, min(extent, 4)) for extent in x.shape[1:3]]
        return kernel, self.pick(1, 1, 1, 2), self.pick("SAME", "SAME", "VALID")

    def conv(self, x):
        return self.b.conv(
            x, self.between(1, 18), *self.pick((), self.window(x)), activation=self.activation()
        )

    def depthwise(self, x):
        return self.b.depthwise(
            x, *self.window(x), activation=self.activation(), multiplier=self.pick(1, 1, 2)
        )

    def dense(self, x):
        return self.b.dense(x, self.between(1, 12), self.activation())

    def pool(self, x):
        return self.b.pool(self.pick("AVERAGE_POOL_2D", "MAX_POOL_2D"), x, *self.window(x), self.activation())

    def partner(self, x):
        """An earlier tensor that broadcasts to `x`, perhaps `x` itself, or else a new input or constant."""
        fitting = [y for y in self.tensors if all(n in (1, m) for n, m in zip(y.shape, x.shape, strict=True))]
        shape = [self.pick(1, extent) for extent in x.shape][self.between(0, 3) :]
        if self.b.random.random() < 0.3:
            return (
                self.b.input(shape, self.dtype) if self.pick(0, 1) else self.b.weights(shape, self.dtype, 1)
            )
        other = self.pick(*fitting, *fitting[:-1])
        self.read.add(other.index)
        return other

    def binary(self, x):
        operands = [x, self.partner(x)][:: self.pick(1, -1)]
        return self.b.binary(self.pick("ADD", "ADD", "SUB", "MUL"), *operands, self.activation())

    def unary(self, x):
        name = self.pick("RELU", "LEAKY_RELU", "ABS", "TANH", "SOFTMAX")
        if name == "SOFTMAX":
            return self.b.softmax(x)
        fixed = {"int8": (2**-7, 0), "int16": (2**-15, 0)}.get(self.dtype, ()) if name == "TANH" else ()
        options = {"alpha": 0.2} if name == "LEAKY_RELU" else {}
        return self.b.op(name, x, out=self.b.tensor(x.shape, self.dtype, *fixed), **options)

    def mean(self, x):
        axes = self.pick([1, 2], [1, 2], [3], [1])
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return self.b.op("MEAN", x, axes, out=self.b.tensor(shape, self.dtype), keep_dims=True)

    def concatenation(self, x):
        axis, other = self.pick(1, 2, 3, 3), self.b.op("ADD", x, self.partner(x))
        shape = [extent * (1 + (each == axis)) for each, extent in enumerate(x.shape)]
        return self.b.op("CONCATENATION", *[x, other][:: self.pick(1, -1)], out=tuple(shape), axis=axis)

    def pad(self, x):
        amounts = [[0, 0], self.between(0, 2, 2), self.between(0, 2, 2), [0, self.pick(0, 0, 3)]]
        shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True))
        return self.b.op("PAD", x, amounts, out=shape)

    def slice(self, x):
        begin, strides = [self.between(0, extent // 3) for extent in x.shape], [1, *self.between(1, 2, 3)]
        shape = tuple(map(len, map(range, begin, x.shape, strides)))
        return self.b.op("STRIDED_SLICE", x, begin, list(x.shape), strides, out=shape)

    def transpose(self, x):
        order = [0, *self.b.random.permutation([1, 2, 3]).tolist()]
        return self.b.op("TRANSPOSE", x, order, out=tuple(x.shape[axis] for axis in order))

    def reshape(self, x):
        batch, height, width, depth = x.shape
        return self.b.reshape(x, self.pick((batch, width, height, depth), (batch, height, 1, width * depth)))

    def resize(self, x):
        size = self.between(2, 10, 2)
        return self.b.op("RESIZE_NEAREST_NEIGHBOR", x, size, out=(x.shape[0], *size, x.shape[3]))

    def control(self, x):
        def layer(inner, y):
            return [inner.op("ADD", y, inner.depthwise(y))]

        kind = self.pick("state", "branch", "loop")
        if kind == "state":
            return accumulate(self.b, initialized_variable(self.b, x), x)
        return branch(self.b, [x], layer, layer) if kind == "branch" else repeat(self.b, [x], layer)[1]
