"""Small uses of every TFLite operator, for the importer's tests and for those of the compiled C.

A case adds its own inputs and operators to a builder, and gives its outputs. It lists the element types
in which TensorFlow Lite Micro runs it, and those in which LiteRT does.
"""

from testkit.tflite.cases import (
    control,
    elementwise,
    fourier,
    indexing,
    movement,
    products,
    recurrent,
    reductions,
)
from testkit.tflite.cases.registry import CASES

__all__ = [
    "CASES",
    "control",
    "elementwise",
    "fourier",
    "indexing",
    "movement",
    "products",
    "recurrent",
    "reductions",
]
