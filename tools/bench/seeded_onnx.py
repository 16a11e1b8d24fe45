"""Float ONNX networks in NCHW with seeded weights: three of MLPerf Tiny, one of odd widths, three large."""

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
        return self.ending_in(self.node("Softmax", scores))

    def reshaped(self, x: str, *shape: int) -> str:
        name = f"shape{len(self._weights)}"
        self._weights[name] = np.array(shape, np.int64)
        return self.node("Reshape", x, name, channels=shape[-1])

    def linear(self, x: str, channels: int) -> str:
        depth = self._channels[x]
        product = self.node("MatMul", x, self._weight((depth, channels), depth**-0.5), channels=channels)
        return self.shifted(product, channels)

    def shifted(self, x: str, *shape: int) -> str:
        return self.node("Add", x, self._weight(shape, 0.1))

    def normalized(self, x: str) -> str:
        scale, bias = (self._weight((self._channels[x],), 0.1, mean) for mean in (1, 0))
        return self.node("LayerNormalization", x, scale, bias)

    def encoder_block(self, x: str, tokens: int, heads: int) -> str:
        depth, normal = self._channels[x], self.normalized(x)
        query, key, value = (
            self.node(
                f"Transpose<perm={axes}>", self.reshaped(self.linear(normal, depth), 1, tokens, heads, -1)
            )
            for axes in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node(
            "Mul", self.node("MatMul", query, key), self._weight((), 0, (depth / heads) ** -0.5)
        )
        mixed = self.node(
            "Transpose<perm=[0, 2, 1, 3]>", self.node("MatMul", self.node("Softmax", scores), value)
        )
        x = self.node("Add", x, self.linear(self.reshaped(mixed, 1, tokens, depth), depth))
        hidden = self.node("Gelu", self.linear(self.normalized(x), 4 * depth))
        return self.node("Add", x, self.linear(hidden, depth))

    def patches(self, x: str, channels: int, side: int) -> str:
        """A token for each square of the image."""
        weights = self._weight((channels, self._channels[x], side, side), 1 / side / 2)
        flat = self.reshaped(self.node(f"Conv<strides=[{side}, {side}]>", x, weights), 1, channels, -1)
        return self.node("Transpose<perm=[0, 2, 1]>", flat, channels=channels)

    def enlarged(self, x: str, beside: str) -> str:
        """Twice as large, by a transposed convolution, and joined with a tensor of that size."""
        depth, channels = self._channels[x], self._channels[beside]
        up = self.node("ConvTranspose<strides=[2, 2]>", x, self._weight((depth, channels, 2, 2), depth**-0.5))
        return self.node("Concat<axis=1>", beside, up, channels=2 * channels)

    def ending_in(self, output: str, opset: int = 17) -> onnx.ModelProto:
        return model_of(
            " ".join(self._nodes), {"x": np.zeros(self._shape, np.float32)}, output, opset, **self._weights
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


def _resnet_18() -> onnx.ModelProto:
    network = _Network(5, (3, 224, 224))
    pool = "MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>"
    x = network.node(pool, network.activated("x", 64, (7, 7), 2))
    for channels, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        x = network.residual(network.residual(x, channels, stride), channels, 1)
    return network.ending_in(
        network.linear(network.node("Flatten", network.node("GlobalAveragePool", x)), 1000)
    )


def _vit_tiny() -> onnx.ModelProto:
    """Twelve blocks of 192 channels and three heads, on 196 patches, with a mean for a class token."""
    network = _Network(6, (3, 224, 224))
    x = network.shifted(network.patches("x", 192, 16), 196, 192)
    for _ in range(12):
        x = network.encoder_block(x, 196, 3)
    by_channel = network.node("Transpose<perm=[0, 2, 1]>", network.normalized(x))
    pooled = network.node("Flatten", network.node("GlobalAveragePool", by_channel))
    return network.ending_in(network.linear(pooled, 1000), 20)


def _u_net() -> onnx.ModelProto:
    network, x, skipped = _Network(7, (3, 128, 128)), "x", []

    def twice(x: str, channels: int) -> str:
        return network.activated(network.activated(x, channels, (3, 3)), channels, (3, 3))

    for channels in 32, 64, 128:
        skipped.append((twice(x, channels), channels))
        x = network.node("MaxPool<kernel_shape=[2, 2], strides=[2, 2]>", skipped[-1][0])
    x = twice(x, 256)
    for beside, channels in reversed(skipped):
        x = twice(network.enlarged(x, beside), channels)
    return network.ending_in(network.conv(x, 2, (1, 1)))


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet_8": _resnet_8,
    "ds_cnn": _ds_cnn,
    "mobilenet_v1": _mobilenet,
    "odd_widths": _odd_widths,
    "resnet_18": _resnet_18,
    "vit_tiny": _vit_tiny,
    "u_net": _u_net,
}
