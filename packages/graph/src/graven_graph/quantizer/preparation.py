"""Brings a float graph into the form in which its layers are quantised."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import canonical, number_of
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph
from graven_graph.ops.norms import tests_for_extremes
from graven_graph.passes import (
    BY_VALUE,
    Rule,
    absorb_padding,
    choose_layouts,
    fold_channel_scales,
    fuse_spectra,
    graph_pass,
    multiply_by_bands,
    share_equal_values,
    turn_sequences,
)
from graven_graph.primitives import Broadcast, Constant, Map, Reshape
from graven_graph.quantizer.packed_states import split_packed_states
from graven_graph.updatability import is_updatable
from graven_graph.value import Value
from graven_node import replace


def prepare(graph: Graph) -> Graph:
    return with_final_weights(_multiply_by_reciprocals(_assume_moderate_norms(split_packed_states(graph))))


def with_final_weights(graph: Graph) -> Graph:
    """After the passes that change a layer's weights or windows, which must come before those are fitted."""
    for each in (
        multiply_by_bands,
        choose_layouts,
        fuse_spectra,
        turn_sequences,
        share_equal_values,
        absorb_padding,
        fold_channel_scales,
    ):
        graph = graph if is_updatable() and each in BY_VALUE else each(graph)
    return graph


@graph_pass
def _assume_moderate_norms(_: Graph) -> Rule:
    """Drops the guards with which norms survive numbers that no quantised tensor holds.

    What is left of them is constants whose elements are all the same, so those become single numbers.
    """

    def rule(value: Value, _: Value) -> Value | None:
        if isinstance(value, Map) and value.op == "select" and tests_for_extremes(value.args[0]):
            return canonical(Broadcast(value.args[2], value.shape))
        if isinstance(value, Map):
            args = tuple(
                arg[(slice(1),) * arg.rank] if number_of(arg) is not None else arg for arg in value.args
            )
            return canonical(Broadcast(canonical(replace(value, args=args)), value.shape))
        source = value.operands[0] if isinstance(value, Reshape | Broadcast) else None
        if isinstance(source, Broadcast) and isinstance(source.source, Constant) and source.source.size == 1:
            return ops.broadcast_to(ops.reshape(source.source, (1,) * value.rank), value.shape)
        return None

    return rule


@graph_pass
def _multiply_by_reciprocals(_: Graph) -> Rule:
    """A divisor is mostly one number for each row, so its reciprocal is cheap to look up."""

    def rule(value: Value, _: Value) -> Value | None:
        if not (isinstance(value, Map) and value.op == "div" and value.dtype == ir.FLOAT32):
            return None
        dividend, divisor = value.args
        if (divisor.size == 1 and divisor.is_constant) or (dividend.size == 1 and dividend.is_constant):
            return None
        return dividend * ops.reshape(1 / storage_of(divisor), divisor.shape)

    return rule
