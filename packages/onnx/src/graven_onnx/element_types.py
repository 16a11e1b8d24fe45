"""ONNX's element types as Graven's."""

from functools import cache

import onnx

from graven_datatype import find_format, is_emulated
from graven_graph import ModelError
from graven_graph.frontend import UnsupportedError
from graven_runtime import DataType, DataTypeError, TypeCode, dtype


@cache
def element_type(code: int) -> DataType:
    """The type that a number of `TensorProto.DataType` stands for."""
    try:
        found = dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{code} is not the number of an element type") from None
    except DataTypeError:
        found = None
    if found is None or found.code == TypeCode.COMPLEX or (is_emulated(found) and not find_format(found)):
        raise UnsupportedError(why_unsupported(code))
    return found


def why_unsupported(code: int) -> str:
    return f"tensors of type {onnx.TensorProto.DataType.Name(code).lower()} are not supported"


@cache
def type_code(of: DataType) -> int:
    codes = onnx.helper.get_all_tensor_dtypes()
    return next((code for code in codes if onnx.helper.tensor_dtype_to_np_dtype(code).name == str(of)), 0)
