"""Integers of 2 and 4 bits that are computed at run time.

Only constants are stored packed. Any other such tensor is a cast of one that has a byte for each element, and
the operators that take it look through that cast. So it is never stored, and a port has the bytes.
"""

import graven_ir as ir
from graven_graph import Map, Value, ops
from graven_onnx.items import Item
from graven_runtime import DataType

CONVERTERS = ("Cast", "CastLike", "DequantizeLinear", "QuantizeLinear")
"""The operators that take or give such a tensor."""


def is_narrow(of: DataType) -> bool:
    return of.is_integer and of.bits < 8


def is_unstorable(item: Item) -> bool:
    return isinstance(item, Value) and is_narrow(item.dtype) and not item.is_constant


def port_type(of: DataType) -> DataType:
    """The type in which an input or output holds the elements."""
    return (ir.INT8 if of.is_int else ir.UINT8) if is_narrow(of) else of


def in_bytes(x: Value) -> Value:
    """The same numbers in the `port_type`."""
    source = x.operands[0] if is_unstorable(x) and isinstance(x, Map) and x.op == "cast" else x
    return ops.cast(source, port_type(x.dtype))


def narrowed(x: Value, to: DataType) -> Value:
    """Integers keep their low bits. Floats are truncated, and zero if out of range, as in `ml_dtypes`."""
    low, high = ir.type_limits(to)
    whole = ops.cast(x, ir.INT32)
    if ir.is_integral(x.dtype):
        whole = ((whole - low) & (high - low)) + low
    else:
        whole = ops.where((whole >= low) & (whole <= high), whole, 0)
    return ops.cast(ops.cast(whole, port_type(to)), to)
