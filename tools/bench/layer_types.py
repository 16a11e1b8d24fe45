"""Single layers off the int8 path: instructions on the Cortex-M55, and time on this machine."""

import argparse
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import graven
from bench import host
from testkit.onnx.models import parse, save
from testkit.tflite.builder import Builder, Tensor

Layer = Callable[..., Tensor]
IMAGE = (1, 24, 24, 32)
WEIGHTED: dict[str, tuple[tuple[int, ...], Layer]] = {
    "3x3 convolution": (IMAGE, partial(Builder.conv, channels=32, kernel=3)),
    "1x1 convolution": ((1, 24, 24, 64), partial(Builder.conv, channels=64)),
    "3x3 depthwise": (IMAGE, Builder.depthwise),
    "dense": ((1, 512), partial(Builder.dense, units=256)),
    "3x3 convolution, long sums": ((1, 6, 6, 160), partial(Builder.conv, channels=32, kernel=3)),
    "3x3 depthwise, multiplier 2": (IMAGE, partial(Builder.depthwise, multiplier=2)),
}
UNWEIGHTED: dict[str, Layer] = {
    "addition": lambda builder, x: builder.binary("ADD", x, builder.input(x.shape, x.dtype)),
    "3x3 max pool": lambda builder, x: builder.pool("MAX_POOL_2D", x, 3, 1),
    "3x3 average pool": lambda builder, x: builder.pool("AVERAGE_POOL_2D", x, 3, 1),
    "transpose": lambda builder, x: builder.op("TRANSPOSE", x, [0, 3, 1, 2], out=(1, 32, 24, 24)),
    "hard swish": lambda builder, x: builder.op("HARD_SWISH", x, out=x.shape),
    "softmax": Builder.softmax,
    "matrix product": lambda builder, x: builder.op(
        "BATCH_MATMUL",
        x,
        builder.input(x.shape, x.dtype),
        out=builder.tensor((1, 24, 24, 24), x.dtype),
        adj_y=True,
    ),
}
FLOAT_MAPS = ("EXP", "LOGISTIC", "TANH")
TYPES = {
    "int8": ("int8", None),
    "int4": ("int8", "int4"),
    "16x8": ("int16", None),
    "float": ("float32", None),
}
TOP_K = [(1, 50257, 1), (1, 50257, 40), (64, 1000, 5), (1, 20000, 2000), (1, 20000, 20000), (1000, 8, 2)]
"""Rows, their length, and k."""


def model_of(shape: tuple[int, ...], of: str, layer: Layer, **options: object) -> bytes:
    builder = Builder(0)
    return builder.finish(layer(builder, builder.input(shape, of), **options))


def _unary(operator: str, builder: Builder, x: Tensor) -> Tensor:
    return builder.op(operator, x, out=x.shape)


MODELS: dict[str, dict[str, Callable[[], bytes]]] = {
    **{
        name: {
            label: partial(model_of, shape, of, layer, weights=weights)
            for label, (of, weights) in TYPES.items()
        }
        for name, (shape, layer) in WEIGHTED.items()
    },
    **{
        name: {
            label: partial(model_of, IMAGE, of, layer)
            for label, (of, weights) in TYPES.items()
            if weights is None and (name, label) != ("hard swish", "16x8")
        }
        for name, layer in UNWEIGHTED.items()
    },
    **{
        name.lower(): {"float": partial(model_of, IMAGE, "float32", partial(_unary, name))}
        for name in FLOAT_MAPS
    },
}
"""By layer and by type."""


def _bound(path: Path, target: str) -> Callable[[], object]:
    built = host.build(path, target)
    return host.bind_graven(built.artifact, built.library, host.seeded_inputs(built.artifact)).run


def _figures(paths: list[Path], target: str) -> list[str]:
    if target.startswith("cortex"):
        return [f"{graven.bench(path, target, cycles=False).instructions:,}" for path in paths]
    return [
        f"{each * 1e6:,.1f}" for each in host.least_seconds([_bound(path, target) for path in paths], 0.3)
    ]


def print_layers(target: str, only: re.Pattern[str], folder: Path) -> None:
    host.print_row(f"`{target}`", *TYPES)
    print("|---" + "|--:" * len(TYPES) + "|")
    for name, models in MODELS.items():
        paths = {label: folder / f"{label}.tflite" for label in models if only.search(f"{name} {label}")}
        for label, path in paths.items():
            path.write_bytes(models[label]())
        if paths:
            figures = dict(zip(paths, _figures(list(paths.values()), target), strict=True))
            host.print_row(name, *(figures.get(label, "") for label in TYPES))


def print_top_k(folder: Path) -> None:
    host.print_row("`TopK`", "k", "onnxruntime, µs", "Graven over that")
    print("|---|--:|--:|--:|")
    for rows, length, k in TOP_K:
        text = f"""(float[{rows},{length}] x) => (float[{rows},{k}] y, int64[{rows},{k}] at)
            <int64[1] k = {{{k}}}> {{ y, at = TopK(x, k) }}"""
        path = save(parse(text), folder, "top.onnx")
        peer, (ratio,) = host.measure(path, [host.build(path, "native")], 0.5)
        host.print_row(f"{rows:,} x {length:,}", f"{k:,}", f"{peer * 1e6:,.1f}", f"{ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", type=re.compile, help="a pattern: 'dense int4', 'TopK'"
    )
    parser.add_argument("--targets", nargs="+", default=["cortex-m55", "native"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for target in arguments.targets:
            print_layers(target, arguments.only, Path(folder))
        if arguments.only.search("TopK"):
            print_top_k(Path(folder))


if __name__ == "__main__":
    main()
