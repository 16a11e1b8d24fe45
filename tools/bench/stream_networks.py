"""Float ONNX networks over time, with seeded weights: a dilated stack, and a keyword spotter on PCM."""

import numpy as np
import onnx

from testkit.onnx.models import model_of

SAMPLES = 16_000


class _Network:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.nodes: list[str] = []
        self.weights: dict[str, np.ndarray] = {}

    def node(self, op: str, *inputs: str | np.ndarray) -> str:
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"w{len(self.weights)}")
            if not isinstance(each, str):
                self.weights[names[-1]] = each
        self.nodes.append(f"t{len(self.nodes)} = {op}({', '.join(names)})")
        return f"t{len(self.nodes) - 1}"

    def layer(self, op: str, x: str, *shape: int) -> str:
        """A convolution or a dense layer, with a bias."""
        weights = self._random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        return self.node(op, x, weights, self._random.normal(0, 0.1, shape[0]).astype(np.float32))

    def model(self, x: np.ndarray, output: str) -> onnx.ModelProto:
        return model_of("\n".join(self.nodes), {"x": x}, output, 18, **self.weights)


def dilated_stack(steps: int, *, last_only: bool) -> onnx.ModelProto:
    """Four causal residual blocks of 32 channels, which reach back 60 steps. It may score only the last."""
    net = _Network()
    x = net.layer("Conv", "x", 32, 10, 1)
    for dilation in (1, 2, 4, 8):
        conv = f"Conv<dilations=[{dilation}], pads=[{2 * dilation}, 0]>"
        branch = net.layer(conv, net.node("Relu", net.layer(conv, x, 32, 32, 3)), 32, 32, 3)
        x = net.node("Relu", net.node("Add", x, branch))
    x = net.node("Slice", x, np.int64([-1]), np.int64([steps]), np.int64([2])) if last_only else x
    return net.model(np.zeros((1, 10, steps), np.float32), net.layer("Conv", x, 12, 32, 1))


def keyword_spotter() -> onnx.ModelProto:
    """From a second of int16 to a label: 49 frames of 10 cepstral coefficients, and MLPerf Tiny's DS-CNN."""
    net = _Network()
    samples = net.node("Div", net.node("Cast<to=1>", "x"), np.float32([32768]))
    bins = net.node("STFT", samples, np.array(320), np.hanning(512).astype(np.float32))
    power = net.node("ReduceSumSquare<keepdims=0>", bins, np.int64([3]))
    ends = np.array(np.float32(20)), np.array(np.float32(7600))
    bank = net.node("MelWeightMatrix", np.array(40), np.array(512), np.array(SAMPLES), *ends)
    levels = net.node("Log", net.node("Add", net.node("MatMul", power, bank), np.float32([1e-6])))
    cosines = np.cos(np.pi / 40 * np.outer(np.arange(40) + 0.5, np.arange(10))).astype(np.float32) / 40
    x = net.node("Unsqueeze", net.node("MatMul", levels, cosines), np.int64([1]))
    x = net.node("Relu", net.layer("Conv<strides=[2, 2], pads=[5, 1, 4, 1]>", x, 64, 1, 10, 4))
    for _ in range(4):
        x = net.node("Relu", net.layer("Conv<group=64, pads=[1, 1, 1, 1]>", x, 64, 1, 3, 3))
        x = net.node("Relu", net.layer("Conv", x, 64, 64, 1, 1))
    scores = net.layer("Gemm<transB=1>", net.node("Flatten", net.node("GlobalAveragePool", x)), 12, 64)
    return net.model(np.zeros((1, SAMPLES, 1), np.int16), net.node("ArgMax<axis=1, keepdims=0>", scores))


def tones(count: int) -> np.ndarray:
    """Windows for the spotter, each a swelling tone in noise."""
    random, time = np.random.default_rng(0), np.arange(SAMPLES) / SAMPLES
    pitch, swell, level, noise = random.uniform([100, 1, 500, 20], [3000, 9, 9000, 2000], (count, 1, 4)).T
    signals = level * np.sin(2 * np.pi * pitch * time[:, None]) * np.sin(swell * time[:, None])
    return (signals + noise * random.normal(size=signals.shape)).T[..., None].astype(np.int16)
