"""Names for the numbers in TFLite's schema."""

from __future__ import annotations

import re
from functools import cache

import tflite

from graven_runtime import dtype


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = _names(tflite.BuiltinOperator)
TYPE_NAMES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
DTYPES = {
    name: dtype(name) for name in TYPE_NAMES.values() if name.startswith(("int", "uint", "float", "bool"))
}
OPTION_TABLES = _names(tflite.BuiltinOptions)
LATER_OPTION_TABLES = _names(tflite.BuiltinOptions2)
ENUMERATED_OPTIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "quantized_bias_type": TYPE_NAMES,
    "mode": _names(tflite.MirrorPadMode),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
}
_NO_FIELD = re.compile("^(_|Init$|GetRootAs)|(HasIdentifier|AsNumpy|Length|IsNone)$")


@cache
def option_fields(table: str) -> dict[str, str]:
    """The name that each field has in the schema, and the generated method that reads it."""
    methods = vars(getattr(tflite, table))
    fields = (name for name in methods if not _NO_FIELD.search(name))
    return {_snake_case(name): f"{name}AsNumpy" if f"{name}AsNumpy" in methods else name for name in fields}


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
