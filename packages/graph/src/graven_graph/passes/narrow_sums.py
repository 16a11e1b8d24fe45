"""Takes the int64 sums of 16-bit layers in int32 where their weights rule out an overflow.

Vector units have no lanes of 64 bits to speak of, and a 32-bit core needs two registers for each.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Constant, Conv, Map, View
from graven_graph.quantization import REQUANTIZATIONS, Rounding
from graven_graph.value import Value, named
from graven_node import replace

_LARGEST = 2**31 - 2**16
"""Up to this, `rescale_long` does not saturate, and so equals `rescale_once`."""


@graph_pass
def narrow_sums(graph: Graph) -> Rule:
    old_uses = count_uses(graph.values(), graph.results)
    uses: dict[Value, int] = {}

    def rule(value: Value, old: Value) -> Value | None:
        uses[value] = old_uses[old]
        if not (isinstance(value, Map) and value.op in REQUANTIZATIONS and value.args[0].dtype == ir.INT64):
            return None
        total, left_shift, *others = value.args
        if _largest(total, uses) * 2.0 ** ops.constant_value(left_shift).max(initial=0) > _LARGEST:
            return None
        return ops.apply(Rounding.ONCE.requantize, _in_words(total), left_shift, *others)

    return rule


def _largest(total: Value, uses: Mapping[Value, int]) -> float:
    """A bound on the magnitude of a sum. It is infinite if anything else reads a part of that sum."""
    if isinstance(total, Constant):
        return float(np.abs(total.data, dtype=np.float64).max(initial=0))
    if uses.get(total) != 1:
        return np.inf
    match total:
        case Conv(source=source, weights=weights) if weights.is_constant:
            largest_input = max(*map(abs, ir.type_limits(source.dtype)), abs(total.fill))
            magnitudes = np.abs(ops.constant_value(weights), dtype=np.float64).sum(axis=(1, 2, 3))
            return float(magnitudes.max(initial=0) * largest_input)
        case Map(op="add" | "sub") | View():
            return sum(_largest(operand, uses) for operand in total.operands)
    return np.inf


def _in_words(total: Value) -> Value:
    with named(total.name):
        match total:
            case Conv():
                return replace(total, result=ir.INT32)
            case Map():
                return ops.apply(total.op, *map(_in_words, total.args))
            case View():
                return replace(total, source=_in_words(total.source))
        return ops.cast(total, ir.INT32)
