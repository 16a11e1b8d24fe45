"""Names for the numbers in TFLite's schema.

The `tflite` package has an older schema than LiteRT. What was added since is spelt out here, with each
field as its slot: its position in its table.
"""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache

import tflite

from graven_runtime import dtype


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


ABSENT = -1
"""In place of a tensor's index."""
OPERATOR_NAMES = _names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
TYPE_NAMES = {number: name.lower() for number, name in (_names(tflite.TensorType) | _NEWER_TYPES).items()}
DTYPES = {name: dtype(name) for name in TYPE_NAMES.values() if re.fullmatch(r"(u?int|float)\d+|bool", name)}
QUANTIZATION_DETAILS = {1: "CustomQuantization", 2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}
OPTION_TABLES = _names(tflite.BuiltinOptions)
LATER_OPTION_TABLES = _names(tflite.BuiltinOptions2)
ENUMERATED_OPTIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "quantized_bias_type": TYPE_NAMES,
    "mode": _names(tflite.MirrorPadMode),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
}
NEWER_BYTE_OPTIONS = {"FullyConnectedOptions": {"quant_spec": 5}}

MODEL_GROUPS, MODEL_EXTERNAL_BUFFERS = 8, 9
GROUP_NAME = 0
TENSOR_EXTERNAL_BUFFER = 10
ExternalBuffer = IntEnum("ExternalBuffer", "ID GROUP OFFSET LENGTH PACKING", start=0)
Blockwise = IntEnum("Blockwise", "SCALES ZERO_POINTS BLOCK_SIZE BLOCK_SHAPE", start=0)

# TFLM's schema for compressed tensors.
COMPRESSION_VERSION, COMPRESSION_SUBGRAPHS = 0, 1
COMPRESSION_TENSORS = 0
LutTensor = IntEnum("LutTensor", "TENSOR VALUE_BUFFER INDEX_BITWIDTH", start=0)

_NO_FIELD = re.compile("^(_|Init$|GetRootAs)|(HasIdentifier|AsNumpy|Length|IsNone)$")


@cache
def option_fields(table: str) -> dict[str, str]:
    """The name that each field has in the schema, and the generated method that reads it."""
    methods = vars(getattr(tflite, table))
    fields = (name for name in methods if not _NO_FIELD.search(name))
    return {_snake_case(name): f"{name}AsNumpy" if f"{name}AsNumpy" in methods else name for name in fields}


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
