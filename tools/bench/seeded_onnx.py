"""Float ONNX networks in NCHW with seeded weights: three MLPerf Tiny architectures, and one of odd widths."""

from collections.abc import Callable

import numpy as np
import onnx

from testkit.onnx.models import model_of


class _Network:
    """Writes nodes as an exporter does, with batch normalisation apart from its convolution."""

    def __init__(self, seed: int, shape: tuple[int, int, int]) -> None:
        self._random, self._shape = np.random.default_rng(seed), (1, *shape)
        self._nodes: list[str] = []
        self._weights: dict[str, np.ndarray] = {}
        self._channels = {"x": shape[0]}

    def node(self, op: str, *inputs: str, channels: int | None = None) -> str:
        name = f"t{len(self._nodes)}"
        self._nodes.append(f"{name} = {op}({', '.join(inputs)})")
        self._channels[name] = channels or self._channels[inputs[0]]
        return name

    def _weight(self, shape: tuple[int, ...], spread: float, mean: float = 0) -> str:
        name = f"w{len(self._weights)}"
        self._weights[name] = self._random.normal(mean, spread, shape).astype(np.float32)
        return name

    def conv(self, x: str, channels: int, kernel: tuple[int, int], stride: int = 1, groups: int = 1) -> str:
        shape = (channels, self._channels[x] // groups, *kernel)
        pads = [(taps - 1) // 2 for taps in kernel] + [taps // 2 for taps in kernel]
        op = f"Conv<strides=[{stride}, {stride}], pads={pads}, group={groups}>"
        y = self.node(op, x, self._weight(shape, np.sqrt(2 / np.prod(shape[1:]))), channels=channels)
        return self.node(
            "BatchNormalization", y, *(self._weight((channels,), 0.1, mean) for mean in (1, 0, 0, 1))
        )

    def activated(
        self, x: str, channels: int, kernel: tuple[int, int], stride: int = 1, groups: int = 1
    ) -> str:
        return self.node("Relu", self.conv(x, channels, kernel, stride, groups))

    def separable(self, x: str, channels: int, stride: int = 1) -> str:
        depth = self._channels[x]
        return self.activated(self.activated(x, depth, (3, 3), stride, depth), channels, (1, 1))

    def residual(self, x: str, channels: int, stride: int) -> str:
        branch = self.conv(self.activated(x, channels, (3, 3), stride), channels, (3, 3))
        shortcut = self.conv(x, channels, (1, 1), stride) if stride > 1 else x
        return self.node("Relu", self.node("Add", shortcut, branch))

    def classified(self, x: str, classes: int) -> onnx.ModelProto:
        pooled, depth = self.node("Flatten", self.node("GlobalAveragePool", x)), self._channels[x]
        scores = self.node(
            "Gemm", pooled, self._weight((depth, classes), 1 / depth), self._weight((classes,), 0.1)
        )
        output = self.node("Softmax", scores)
        return model_of(
            " ".join(self._nodes), {"x": np.zeros(self._shape, np.float32)}, output, 17, **self._weights
        )


def _resnet_8() -> onnx.ModelProto:
    network = _Network(1, (3, 32, 32))
    x = network.activated("x", 16, (3, 3))
    for channels, stride in (16, 1), (32, 2), (64, 2):
        x = network.residual(x, channels, stride)
    return network.classified(x, 10)


def _ds_cnn() -> onnx.ModelProto:
    network = _Network(2, (1, 49, 10))
    x = network.activated("x", 64, (10, 4), 2)
    for _ in range(4):
        x = network.separable(x, 64)
    return network.classified(x, 12)


def _mobilenet() -> onnx.ModelProto:
    network = _Network(3, (3, 96, 96))
    x = network.activated("x", 8, (3, 3), 2)
    for channels, stride in (
        (16, 1),
        (32, 2),
        (32, 1),
        (64, 2),
        (64, 1),
        (128, 2),
        *[(128, 1)] * 5,
        (256, 2),
        (256, 1),
    ):
        x = network.separable(x, channels, stride)
    return network.classified(x, 2)


def _odd_widths() -> onnx.ModelProto:
    network = _Network(4, (3, 45, 45))
    x = network.residual(network.activated("x", 13, (5, 5)), 19, 2)
    x = network.separable(network.separable(x, 35), 50, 2)
    x = network.activated(network.node("MaxPool<kernel_shape=[2, 2], strides=[2, 2]>", x), 75, (3, 3))
    return network.classified(x, 7)


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet_8": _resnet_8,
    "ds_cnn": _ds_cnn,
    "mobilenet_v1": _mobilenet,
    "odd_widths": _odd_widths,
}
