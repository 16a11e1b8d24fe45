"""The algebra of quantised tensors: how real-valued operations are carried out on the stored integers.

`dequantize` wraps integers as a `Quantized`, each operation here gives another, and `requantized` ends the
chain in integers again, having rounded once. An operation returns None where integers could not give the
right result; its caller then computes on `real`. As in `ops`, channels come last.
"""

from graven_graph.quantized.arithmetic import add, average_pool, clip, mean, multiply, relu, scaled, subtract
from graven_graph.quantized.movement import concat, transpose
from graven_graph.quantized.products import (
    centered_conv,
    centered_matmul,
    conv,
    conv_transpose,
    matmul,
    with_bias,
    with_room_for,
)
from graven_graph.quantized.softmax import softmax
from graven_graph.quantized.tensor import Quantized, collapsed, compact, dequantize, nearest_integers

__all__ = [
    "Quantized",
    "add",
    "average_pool",
    "centered_conv",
    "centered_matmul",
    "clip",
    "collapsed",
    "compact",
    "concat",
    "conv",
    "conv_transpose",
    "dequantize",
    "matmul",
    "mean",
    "multiply",
    "nearest_integers",
    "relu",
    "scaled",
    "softmax",
    "subtract",
    "transpose",
    "with_bias",
    "with_room_for",
]
