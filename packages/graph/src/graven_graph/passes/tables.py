"""Turns arithmetic on one 8-bit tensor, such as a swish made of a sigmoid and a product, into a table."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Gather, Map
from graven_graph.quantization import RESCALINGS
from graven_graph.value import Value
from graven_node import Node, map_children

_MOST_STEPS = 64
_ENTRIES = 256


@graph_pass
def tabulate_functions(graph: Graph) -> Rule:
    values = graph.values()
    uses, order = count_uses(values, graph.results), {value: index for index, value in enumerate(values)}
    functions: dict[Value, tuple[Value, list[Value]]] = {}
    covered: set[Value] = set()
    for value in reversed(values):
        is_candidate = value.dtype.is_integer and 8 <= value.dtype.bits <= 16 and value not in covered
        found = _longest_function(value, uses, order) if is_candidate and not value.is_constant else None
        if found and _is_worthwhile(found[1]):
            functions[value] = found
            covered.update(step for step in found[1] if _is_byte(step))
    rewritten: dict[Value, Value] = {}

    def rule(value: Value, old: Value) -> Value:
        if old in functions:
            source, steps = functions[old]
            value = ops.lookup(_table(source, steps), rewritten[source])
        rewritten[old] = value
        return value

    return rule


def _is_byte(value: Value) -> bool:
    return value.dtype in (ir.INT8, ir.UINT8)


def _longest_function(
    result: Value, uses: Mapping[Value, int], order: Mapping[Value, int]
) -> tuple[Value, list[Value]] | None:
    """The earliest 8-bit value that alone decides the result, and the steps from there, the last first."""
    found = None
    steps: list[Value] = []
    reads: Counter[Value] = Counter()
    pending = [(-order[result], result)]
    while pending and len(steps) < _MOST_STEPS:
        _, value = heapq.heappop(pending)
        if steps and _is_byte(value):
            found = found if pending else (value, steps.copy())
            # A value that others read is stored anyway. Going past it would keep two tensors alive.
            if reads[value] < uses[value]:
                break
        if not value.is_elementwise or value.shape != result.shape or not value.rank:
            break
        if isinstance(value, Gather) and not value.source.is_constant:
            break
        steps.append(value)
        for operand in value.operands[1:] if isinstance(value, Gather) else value.operands:
            if not (operand.is_constant and operand.size == 1):
                reads[operand] += 1
                if reads[operand] == 1:
                    heapq.heappush(pending, (-order[operand], operand))
    return found if found and found[0].shape == result.shape else None


def _is_worthwhile(steps: Sequence[Value]) -> bool:
    """Floats always are, so that an integer model has the same bits with every C library."""
    if any(not ir.is_integral(step.dtype) for step in steps):
        return True
    rescales = any(isinstance(step, Map) and step.op in RESCALINGS for step in steps)
    return sum(isinstance(step, Gather) for step in steps) > 1 or (rescales and steps[0].size > _ENTRIES)


def _table(source: Value, steps: Sequence[Value]) -> Value:
    every = np.arange(_ENTRIES) + ir.type_limits(source.dtype)[0]
    done: dict[Node, Value] = {
        source: ops.constant(every.reshape(-1, *[1] * (source.rank - 1)), source.dtype)
    }
    for step in reversed(steps):
        done[step] = map_children(step, lambda child: done.get(child, child))
    return ops.learned(ops.constant_value(done[steps[0]]).ravel(), steps[0].dtype, name="table")
