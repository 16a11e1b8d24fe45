"""Quantises small ONNX models for tests, and measures them against onnxruntime's floats."""

import numpy as np

import graven_ir as ir
from graven.compilation import Request
from graven_graph import Map, Value
from graven_node import post_order
from testkit.onnx.models import session_of


def noise(seed, *shape, scale=1.0):
    return np.random.default_rng(seed).normal(0, scale, shape).astype(np.float32)


def weights(seed, *shape):
    """For a layer whose results are about as large as its inputs. The outputs come first."""
    return noise(seed, *shape, scale=np.prod(shape[1:]) ** -0.5)


def quantized(path, samples, scheme="w8a8", **options):
    return Request.parse(path, "portable", {"quantize": scheme, "calibrate": samples, **options}).read()


def stored(reals, port):
    """As the port takes them."""
    if port.quantization is None:
        return reals
    limits = np.iinfo(port.dtype.numpy)
    steps = np.rint(reals / port.quantization.scales[0]) + port.quantization.zero_points[0]
    return np.clip(steps, limits.min, limits.max).astype(port.dtype.numpy)


def float_results(model, samples):
    """Each output, stacked over the samples. These are a stack for each input, by name."""
    session = session_of(model)
    steps = zip(*samples.values(), strict=True)
    results = [session.run(None, dict(zip(samples, map(np.asarray, step), strict=True))) for step in steps]
    return list(map(np.stack, zip(*results, strict=True)))


def snr_db(found, expected):
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return 10 * np.log10(expected.var() / (np.square(found - expected).mean() + 1e-300))


def float_values(graph):
    """What the graph and its loops compute in floats, apart from constants."""
    values = (part for part in post_order(graph) if isinstance(part, Value) and not part.is_constant)
    return [
        value
        for value in values
        if value.dtype == ir.FLOAT32 or (isinstance(value, Map) and value.op == "rint")
    ]
