"""Integers of 2 and 4 bits that are computed at run time.

Only constants are stored packed. Any other such tensor is a cast of one that has a byte for each element, and
the operators that take it look through that cast. So it is never stored, and a port has the bytes.
"""

import graven_ir as ir
from graven_graph import Broadcast, Value, ops
from graven_graph.bounded import Bounded
from graven_onnx.items import Item
from graven_runtime import DataType

CONVERTERS = ("Cast", "CastLike", "DequantizeLinear", "QuantizeLinear")
"""The operators that take or give such a tensor."""


def is_narrow(of: DataType) -> bool:
    return of.is_integer and of.bits < 8


def is_unstorable(item: Item) -> bool:
    item = item.padded if isinstance(item, Bounded) else item
    return isinstance(item, Value) and is_narrow(item.dtype) and not item.is_constant


def port_type(of: DataType) -> DataType:
    """The type in which an input or output holds the elements."""
    return (ir.INT8 if of.is_int else ir.UINT8) if is_narrow(of) else of


def in_bytes(x: Value, to: DataType | None = None) -> Value:
    """The same numbers in a type of 8 bits, by default the `port_type`."""
    if isinstance(x, Broadcast):
        return ops.broadcast_to(in_bytes(x.source, to), x.shape)
    return ops.cast(x.operands[0] if is_unstorable(x) else x, to or port_type(x.dtype))


def narrowed(x: Value, to: DataType) -> Value:
    """Integers keep their low bits. Floats are truncated, and zero if out of range, as in `ml_dtypes`."""
    low, high = ir.type_limits(to)
    whole = ops.cast(x, ir.INT32)
    if ir.is_integral(x.dtype):
        whole = ((whole - low) & (high - low)) + low
    else:
        whole = ops.where((whole >= low) & (whole <= high), whole, 0)
    return ops.cast(ops.cast(whole, port_type(to)), to)
