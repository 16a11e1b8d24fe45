"""Int8 networks of common architectures, with seeded weights and over 10 million multiply-accumulates."""

from collections.abc import Callable

from testkit.tflite.builder import Builder, Tensor


def _classified(builder: Builder, x: Tensor) -> bytes:
    pooled = builder.pool("AVERAGE_POOL_2D", x, x.shape[1:3], 1)
    return builder.finish(builder.dense(builder.reshape(pooled, (1, x.shape[3])), 10))


def _pooled_stages(seed: int, size: int, stages: list[list[tuple[int, int]]]) -> bytes:
    """Each stage lists its convolutions' channels and kernels, and ends with a max pool."""
    builder = Builder(seed)
    x = builder.input((1, size, size, 3))
    for stage in stages:
        for channels, kernel in stage:
            x = builder.conv(x, channels, kernel, activation="RELU")
        x = builder.pool("MAX_POOL_2D", x)
    return _classified(builder, x)


def _residual(seed: int, size: int, widths: list[int]) -> bytes:
    builder = Builder(seed)
    x = builder.conv(builder.input((1, size, size, 3)), widths[0], 7, 2, activation="RELU")
    for index, channels in enumerate(widths):
        stride = 2 if index else 1
        branch = builder.conv(builder.conv(x, channels, 3, stride, activation="RELU"), channels, 3)
        x = builder.binary("ADD", builder.conv(x, channels, 1, stride) if index else x, branch, "RELU")
    return _classified(builder, x)


def _separable(seed: int, size: int, blocks: list[tuple[int, int, int]]) -> bytes:
    """Each block has its channels, kernel and stride."""
    builder = Builder(seed)
    x = builder.conv(builder.input((1, size, size, 3)), 12, 3, 2, activation="RELU6")
    for channels, kernel, stride in blocks:
        x = builder.conv(
            builder.depthwise(x, kernel, stride, activation="RELU6"), channels, activation="RELU6"
        )
    return _classified(builder, x)


def _inverted_residual(seed: int, size: int, blocks: list[tuple[int, int, int, int]]) -> bytes:
    """Each block has its expansion, channels, kernel and stride."""
    builder = Builder(seed)
    x = builder.conv(builder.input((1, size, size, 3)), 16, 3, 2, activation="RELU6")
    for expansion, channels, kernel, stride in blocks:
        wide = builder.conv(x, expansion * x.shape[3], activation="RELU6") if expansion > 1 else x
        narrow = builder.conv(builder.depthwise(wide, kernel, stride, activation="RELU6"), channels)
        x = builder.binary("ADD", x, narrow) if narrow.shape == x.shape else narrow
    return _classified(builder, x)


def _stages(*stages: tuple[int, int, list[int]]) -> list[tuple[int, int, int, int]]:
    """Blocks from each stage's expansion, channels and kernels. A stage's first block halves the image."""
    return [
        (expansion, channels, kernel, 1 if index else 2)
        for expansion, channels, kernels in stages
        for index, kernel in enumerate(kernels)
    ]


PLAIN: dict[str, Callable[[], bytes]] = {
    "3x3 with max pools": lambda: _pooled_stages(1, 32, [[(16, 3), (24, 3)], [(32, 3), (48, 3)], [(64, 3)]]),
    "3x3 to 7x7, few and odd channels": lambda: _pooled_stages(
        2, 62, [[(7, 7)], [(13, 5), (18, 3)], [(35, 3)], [(51, 3)]]
    ),
    "3x3, thin": lambda: _pooled_stages(7, 96, [[(8, 3), (8, 3)], [(16, 3)], [(16, 3)], [(32, 3)]]),
    "residual, 7x7 stem": lambda: _residual(3, 56, [16, 32, 64]),
}
DEPTHWISE: dict[str, Callable[[], bytes]] = {
    "separable, 3x3 and 5x5": lambda: _separable(
        4, 112, [(24, 3, 1), (48, 3, 2), (48, 3, 1), (96, 5, 2), (96, 3, 1), (128, 5, 2), (128, 3, 1)]
    ),
    "inverted residual, 3x3": lambda: _inverted_residual(
        5, 112, [(1, 8, 3, 1), *_stages((6, 8, [3, 3]), (6, 16, [3] * 3), (6, 24, [3] * 4), (6, 56, [3] * 3))]
    ),
    "inverted residual, 3x3, thin": lambda: _inverted_residual(
        8, 176, [(1, 8, 3, 1), *_stages((3, 8, [3, 3]), (3, 16, [3, 3]), (3, 24, [3, 3]))]
    ),
    "inverted residual, 3x3 to 7x7": lambda: _inverted_residual(
        6, 96, [(1, 8, 3, 1), *_stages((4, 16, [7, 3]), (5, 24, [5, 7]), (4, 40, [7, 5, 3]), (3, 96, [7, 5]))]
    ),
}
