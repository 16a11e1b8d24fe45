"""Float networks, and what onnxruntime's own quantiser makes of them."""

import logging

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from testkit.onnx.models import parse, save

SHAPE = (1, 3, 12, 12)
STATIC_FORMS = {
    f"{form.name}, {activations.name} by {weights.name}{', per channel' * per_channel}": {
        "quant_format": form,
        "activation_type": activations,
        "weight_type": weights,
        "per_channel": per_channel,
    }
    for form in QuantFormat
    for activations, weights, per_channel in (
        (QuantType.QInt8, QuantType.QInt8, True),
        (QuantType.QUInt8, QuantType.QInt8, False),
        (QuantType.QUInt8, QuantType.QUInt8, True),
    )
}

_NETWORK = """(float[1,3,12,12] x) => (float[1,5] logits) {
    c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
    r1 = Relu(c1)
    p1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
    c2 = Conv<group=8, pads=[1,1,1,1]>(p1, w2, b2)
    r2 = Clip(c2, zero, six)
    c3 = Conv(r2, w3)
    sum = Add(c3, p1)
    leaky = LeakyRelu<alpha=0.1>(sum)
    mean = GlobalAveragePool(leaky)
    gate = Sigmoid(mean)
    gated = Mul(leaky, gate)
    both = Concat<axis=1>(gated, r2)
    p2 = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(both)
    flat = Flatten(p2)
    d1 = Gemm<transB=1>(flat, w4, b4)
    r4 = Relu(d1)
    d2 = MatMul(r4, w5)
    logits = Add(d2, b5)
}"""
_SHAPES = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (16, 144), "w5": (16, 5)}
_SHAPES |= {"b1": (8,), "b2": (8,), "b4": (16,), "b5": (5,)}


def weights(**shapes):
    random = np.random.default_rng(0)
    return {name: np.float32(random.normal(size=s) / np.sqrt(np.prod(s[1:]))) for name, s in shapes.items()}


def network():
    """Has the layers that lie between the convolutions of a typical quantised network."""
    return parse(_NETWORK, zero=np.float32(0), six=np.float32(6), **weights(**_SHAPES))


def samples(count, shape=SHAPE):
    random = np.random.default_rng(1)
    return [{"x": np.float32(random.normal(size=shape) + random.normal())} for _ in range(count)]


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self._feeds = iter(samples(8, shape))

    def get_next(self):
        return next(self._feeds, None)


def quantized(model, folder, dynamic=False, **options):
    """The path of the quantised model."""
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    source, path = (
        save(onnx.shape_inference.infer_shapes(model), folder, "float.onnx"),
        folder / "quantized.onnx",
    )
    logging.disable(logging.WARNING)
    try:
        if dynamic:
            quantization.quantize_dynamic(source, path, **options)
        else:
            quantization.quantize_static(source, path, _Calibration(shape), **options)
    finally:
        logging.disable(logging.NOTSET)
    return path
