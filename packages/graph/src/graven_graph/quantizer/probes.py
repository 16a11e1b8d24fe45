"""Chooses the tensors on which trials measure an error."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_graph.compounds import Loop
from graven_graph.primitives import Concat, Map, View
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.selections import following
from graven_graph.quantizer.steps import Kind
from graven_graph.value import Value
from graven_node import post_order


def _is_choice(value: Value) -> bool:
    """Whether it turns floats into positions, as an argmax, a sort and non-max suppression do."""
    reads_floats = any(each.dtype.is_float and not each.is_constant for each in value.operands)
    return reads_floats and not value.dtype.is_float and not isinstance(value, Map | Loop)


def probes_of(flow: Dataflow, selected: set[Value]) -> list[Value]:
    """The outputs, or what they are decided from. `selected` are those whose rows are selected by value.

    A label, a choice of boxes or a confident softmax would hide small errors and then jump. The parts of a
    concatenation count apart, as scores may be joined to boxes that are far larger.
    """
    softmaxes = {step.root for step in flow.steps if step.kind is Kind.BELOW_LARGEST}
    decisions = {value for value in flow.graph.values() if value in softmaxes or _is_choice(value)}
    decided = following(flow.graph.values(), selected | (decisions - flow.before_products))

    def sources(value: Value) -> Sequence[Value]:
        if value in decided and (step := flow.producer.get(value)):
            return step.reads
        keeps_all = value.size >= sum(each.size for each in value.operands)
        is_passed = isinstance(value, Concat | View) and keeps_all
        return value.operands if is_passed or value in decided or value.dtype != ir.FLOAT32 else ()

    ends = [value for value in post_order(flow.graph.outputs, sources) if not sources(value)]
    return [value for value in ends if value.dtype == ir.FLOAT32 and not value.is_constant]
