"""Takes a product of two computed int16 matrices as two products with int32 sums, which vectors can hold.

The right factor is `256 * high + low`, with both parts from -128 to 128. The sums of `high` are stored,
so this spends RAM.
"""

from __future__ import annotations

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import number_of
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Map, MatMul
from graven_graph.quantization import REQUANTIZATIONS
from graven_graph.value import Value, named

_FEWEST_LANES = 4
_MOST_TERMS = 511
"""Each product has 22 bits and a sign."""
_DROPPED_BITS = 23
"""Of a sum times its multiplier of 15 bits. The rest fits int32."""
_LEAST_SHIFT = _DROPPED_BITS - 14
"""`rescale_long` itself drops `14 + shift` bits before it rounds."""


@graph_pass
def split_wide_products(_: Graph) -> Rule:
    def rule(value: Value, _: Value) -> Value | None:
        if not (isinstance(value, Map) and value.op in REQUANTIZATIONS and _is_wide(total := value.args[0])):
            return None
        # Learned constants have no number, so updatable code keeps its one product.
        left_shift, multiplier, shift = map(number_of, value.args[1:4])
        if left_shift != 0 or multiplier is None or shift is None or shift < _LEAST_SHIFT:
            return None
        zero_point, low, high = (ops.cast(each, ir.INT32) for each in value.args[4:])
        with named(total.name):
            halves = _scaled_product(total, int(multiplier) >> 16) >> (int(shift) - _LEAST_SHIFT)
            return ops.cast(
                ops.minimum(ops.maximum(((halves + 1) >> 1) + zero_point, low), high), value.dtype
            )

    return rule


def _is_wide(total: Value) -> bool:
    if not (isinstance(total, MatMul) and total.dtype == ir.INT64):
        return False
    left, right = total.operands
    is_worth_it = min(*left.shape[1:], right.shape[2]) >= _FEWEST_LANES and not right.is_constant
    return is_worth_it and left.dtype == right.dtype == ir.INT16 and left.shape[2] <= _MOST_TERMS


def _scaled_product(total: Value, multiplier: int) -> Value:
    """`total * multiplier >> 23`, as a long multiplication of digits with 8, 15 and 17 bits."""
    left, right = total.operands
    parts = ops.cast((ops.cast(right, ir.INT32) + 128) >> 8, ir.INT16), ops.cast(right, ir.INT8)
    high, low = (MatMul(left, part, ir.INT32) for part in parts)
    upper = high + (low >> 8)
    carry = (upper & 0x7FFF) * multiplier + ((low & 0xFF) * multiplier >> 8)
    return (upper >> 15) * multiplier + (carry >> 15)
