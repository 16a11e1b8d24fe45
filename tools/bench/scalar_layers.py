"""Instructions on the Cortex-M4 for 4-bit weights, 16-bit activations, depthwise layers and attention."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnxruntime.quantization import QuantType

import graven
from bench.cortex_m import print_row
from testkit.onnx.models import parse
from testkit.onnx.quantizer import quantized, weights
from testkit.public_models import model_path
from testkit.tflite.builder import Builder, Tensor

TARGET = "cortex-m4"
INT4_GOAL, DEPTHWISE_GOAL = 1.25, 2.0


class Figure(NamedTuple):
    label: str
    value: float
    goal: float


# The shape of the input, and the layer on it.
TWINS: dict[str, tuple[tuple[int, ...], Callable[..., Tensor]]] = {
    "3x3 convolution, 3 channels": ((1, 16, 16, 3), lambda b, x, **given: b.conv(x, 16, 3, **given)),
    "3x3 convolution, 32 channels": ((1, 8, 8, 32), lambda b, x, **given: b.conv(x, 32, 3, **given)),
    "3x3 convolution, 160 channels": ((1, 4, 4, 160), lambda b, x, **given: b.conv(x, 32, 3, **given)),
    "1x1 convolution": ((1, 8, 8, 16), lambda b, x, **given: b.conv(x, 48, **given)),
    "3x3 depthwise": ((1, 14, 14, 32), lambda b, x, **given: b.depthwise(x, 3, **given)),
    "5x5 depthwise": ((1, 14, 14, 32), lambda b, x, **given: b.depthwise(x, 5, **given)),
    "dense, 256 to 64": ((1, 256), lambda b, x, **given: b.dense(x, 64, **given)),
    "dense, 64 to 8": ((1, 64), lambda b, x, **given: b.dense(x, 8, **given)),
    "dense, 2,048 to 10": ((1, 2048), lambda b, x, **given: b.dense(x, 10, **given)),
}
# The width, channels and stride of each kind in a MobileNetV2 on 224 x 224 pixels.
MOBILENET_LAYERS = (
    *((112, 32, 1), (56, 144, 1), (28, 192, 1), (14, 384, 1), (14, 576, 1), (7, 960, 1)),
    *((112, 96, 2), (56, 144, 2), (28, 192, 2), (14, 576, 2)),
)

_GESTURE = """(float[1,3,128] x) => (float[1,6] y) {
    c1 = Conv<pads=[2,2]>(x, w1, b1) r1 = Relu(c1) p1 = MaxPool<kernel_shape=[2], strides=[2]>(r1)
    c2 = Conv<pads=[2,2]>(p1, w2, b2) r2 = Relu(c2) p2 = MaxPool<kernel_shape=[2], strides=[2]>(r2)
    c3 = Conv<pads=[1,1]>(p2, w3, b2) r3 = Relu(c3) mean = GlobalAveragePool(r3) flat = Flatten(mean)
    scores = Gemm<transB=1>(flat, w4, b4) y = Softmax(scores)
}"""
_ATTENTION = """(float[1,49,10] x) => (float[1,12] y) {
    e = MatMul(x, embed) q = MatMul(e, wq) k = MatMul(e, wk) v = MatMul(e, wv)
    q4 = Reshape(q, heads) k4 = Reshape(k, heads) v4 = Reshape(v, heads)
    qh = Transpose<perm=[0,2,1,3]>(q4) kh = Transpose<perm=[0,2,3,1]>(k4) vh = Transpose<perm=[0,2,1,3]>(v4)
    scores = MatMul(qh, kh) scaled = Mul(scores, quarter) shares = Softmax(scaled) mixed = MatMul(shares, vh)
    turned = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(turned, tokens) o = MatMul(joined, wo)
    s1 = Add(e, o) n1 = LayerNormalization(s1, gain, bias)
    up = MatMul(n1, w1) r = Relu(up) down = MatMul(r, w2)
    s2 = Add(n1, down) n2 = LayerNormalization(s2, gain, bias)
    mean = ReduceMean<keepdims=0>(n2, time) y = MatMul(mean, head)
}"""


def gesture_16x8(folder: Path) -> Path:
    """Three 1-D convolutions on 128 samples of an accelerometer, with 16-bit activations."""
    shapes = {"w1": (16, 3, 5), "w2": (32, 16, 5), "w3": (32, 32, 3), "w4": (6, 32)}
    model = parse(_GESTURE, **weights(**shapes, b1=(16,), b2=(32,), b4=(6,)))
    return quantized(model, folder, activation_type=QuantType.QInt16, per_channel=True)


def attention_int8(folder: Path) -> Path:
    """One transformer block of two heads, on 49 tokens of 32 features."""
    square = dict.fromkeys(("wq", "wk", "wv", "wo"), (32, 32))
    numbers = weights(
        **square, embed=(10, 32), w1=(32, 64), w2=(64, 32), head=(32, 12), gain=(32,), bias=(32,)
    )
    shapes = {"heads": [1, 49, 2, 16], "tokens": [1, 49, 32], "time": [1]}
    return quantized(parse(_ATTENTION, **numbers, **shapes, quarter=np.float32(0.25)), folder)


def _costs(content: bytes, folder: Path) -> graven.Costs:
    path = folder / "layer.tflite"
    path.write_bytes(content)
    return graven.bench(path, TARGET, cycles=False)


def twin_layer(name: str, activations: str, weight_type: str) -> bytes:
    (shape, layer), builder = TWINS[name], Builder(1)
    return builder.finish(
        layer(builder, builder.input(shape, activations), weights=weight_type, activation="RELU")
    )


def mobilenet_layer(width: int, channels: int, stride: int) -> bytes:
    """Its ReLU6 spans the int8 range, as converters make it. Rows past 14 would cost the same."""
    builder, height, scale = Builder(1), min(width, 14), 6 / 255
    x = builder.input((1, height, width, channels), "int8", scale, -128)
    out = builder.like(x, (1, height // stride, width // stride, channels))
    options = {
        "stride_h": stride,
        "stride_w": stride,
        "padding": "SAME",
        "fused_activation_function": "RELU6",
    }
    parameters = builder.parameters(x, (1, 3, 3, channels), 3)
    return builder.finish(
        builder.op("DEPTHWISE_CONV_2D", x, *parameters, out=out, depth_multiplier=1, **options)
    )


def figures(folder: Path) -> Iterator[Figure]:
    for activations in "int8", "int16":
        for name in TWINS:
            narrow, wide = (_costs(twin_layer(name, activations, of), folder) for of in ("int4", "int8"))
            yield Figure(
                f"{name}, {activations}: int4 over int8", narrow.instructions / wide.instructions, INT4_GOAL
            )
    for width, channels, stride in MOBILENET_LAYERS:
        costs = _costs(mobilenet_layer(width, channels, stride), folder)
        label = f"depthwise, {width} wide, {channels} channels, stride {stride}: for each MAC"
        yield Figure(label, costs.instructions / costs.macs, DEPTHWISE_GOAL)
    for build, goal in (gesture_16x8, 600_000), (attention_int8, 1_400_000):
        yield Figure(build.__name__, graven.bench(build(folder), TARGET, cycles=False).instructions, goal)
    gtcrn = graven.bench(model_path("gtcrn_micro_16x8.tflite"), TARGET, cycles=False, rounding="litert")
    yield Figure("gtcrn_micro_16x8", gtcrn.instructions, 150_000_000)


def main() -> None:
    print_row("", ["instructions", "goal"])
    print("|---|--:|--:|")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for label, value, goal in figures(Path(folder)):
            print_row(label, [round(value, 2), goal])
            if value > goal:
                missed.append(label)
    if missed:
        sys.exit("goals missed:\n  " + "\n  ".join(missed))


if __name__ == "__main__":
    main()
