"""The ONNX importer: decomposes a model's operators into the primitives of `graven_graph`."""

from graven_graph.frontend import UnsupportedError
from graven_onnx import operators as _operators  # noqa: F401
from graven_onnx.catalogue import SupportedOperator, supported_operators
from graven_onnx.external_data import ExternalData
from graven_onnx.importer import import_model
from graven_onnx.items import Floats, Ints
from graven_onnx.registry import operator
from graven_onnx.signed_bytes import unsign_mixed_products

__all__ = [
    "ExternalData",
    "Floats",
    "Ints",
    "SupportedOperator",
    "UnsupportedError",
    "import_model",
    "operator",
    "supported_operators",
    "unsign_mixed_products",
]
