"""Streamed C against TFLite's runtimes on each window, for seeded chains of layers over several windows."""

import math
import os

import numpy as np
import pytest

import graven
from testkit.agreement import assert_close
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_litert, run_tflm

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "5"))
TARGETS = ("native", "cortex-m4", "portable", "cortex-m55", "native")


class Chain:
    """Time is axis 1 of an image, which may be one column wide."""

    def __init__(self, seed, dtype):
        self.b, self.stride = Builder(seed), 1
        x = self.x = self.b.input((1, self.pick(24, 37, 48), self.pick(1, 1, 5), self.pick(1, 4, 7)), dtype)
        for _ in range(self.pick(3, 4, 5)):
            x = self.pick(self.conv, self.conv, self.depthwise, self.causal, self.pool, self.residual)(x)
        self.keeps_axis = self.pick(True, False)
        self.content = self.b.finish(x if self.keeps_axis else self.pick(self.mean, self.last, self.dense)(x))

    def pick(self, *choices):
        return choices[self.b.random.integers(len(choices))]

    def window(self, x, dilations=(1, 1, 2, 3)):
        taps, dilation = self.pick(2, 3, 4), self.pick(*dilations)
        stride = self.pick(1, 1, 2) if dilation == 1 and x.shape[1] > 12 else 1
        self.stride *= stride
        padding = self.pick("SAME", "VALID") if x.shape[1] > 4 * taps * dilation else "SAME"
        return (taps, min(x.shape[2], 2)), (stride, 1), padding, (dilation, 1)

    def conv(self, x):
        return self.b.conv(x, self.pick(4, 6, 16), *self.window(x), self.pick("NONE", "RELU"))

    def depthwise(self, x):
        return self.b.depthwise(x, *self.window(x))

    def pool(self, x):
        return self.b.pool(self.pick("AVERAGE_POOL_2D", "MAX_POOL_2D"), x, *self.window(x, [1])[:3])

    def causal(self, x):
        dilation = self.pick(1, 2, 4, 8)
        shape = (1, x.shape[1] + 2 * dilation, *x.shape[2:])
        padded = self.b.op("PAD", x, [[0, 0], [2 * dilation, 0], [0, 0], [0, 0]], out=shape)
        return self.b.conv(padded, x.shape[3], (3, 1), 1, "VALID", (dilation, 1))

    def residual(self, x):
        return self.b.binary("ADD", x, self.pick(self.causal, self.b.depthwise)(x))

    def mean(self, x):
        return self.b.op("MEAN", x, [1, 2], out=self.b.tensor((1, 1, 1, x.shape[3]), x.dtype), keep_dims=True)

    def last(self, x):
        return self.b.op(
            "SLICE", x, [0, x.shape[1] - 1, 0, 0], [1, 1, *x.shape[2:]], out=(1, 1, *x.shape[2:])
        )

    def dense(self, x):
        return self.b.dense(self.b.reshape(x, (1, math.prod(x.shape))), 5)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_chain_gives_the_results_on_the_latest_window(seed, dtype, tmp_path):
    chain = Chain([seed, len(dtype)], dtype)
    x, hop = chain.x, chain.pick(chain.stride, chain.stride, 2 * chain.stride, 3)
    path = tmp_path / "chain.tflite"
    path.write_bytes(chain.content)
    options = {"stream": {f"{x.name}:1": hop}, "optimize": chain.pick("speed", "speed", "ram", "size")}
    artifact = graven.compile(path, TARGETS[seed % len(TARGETS)], **options)

    length, count = x.shape[1], 3 * x.shape[1] // hop
    noise = chain.b.random.uniform(-1, 1, (1, count * hop, *x.shape[2:]))
    signal = (noise * (127 if dtype == "int8" else 1)).astype(dtype)
    padded = np.concatenate([np.full(x.shape, x.zero_point, dtype), signal], 1)
    windows = [[padded[:, step * hop :][:, :length].copy()] for step in range(1, count + 1)]
    expected = (run_tflm if dtype == "int8" else run_litert)(chain.content, windows)
    if chain.keeps_axis:
        expected = [[whole[:, -math.ceil(hop / chain.stride) :]] for (whole,) in expected]
    assert_close([np.array(artifact.run_steps(artifact.hops(signal)))], [np.array(expected)])
