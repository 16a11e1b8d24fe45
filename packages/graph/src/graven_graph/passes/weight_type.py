"""Stores float weights in a narrow datatype. The kernels that read them decode them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

import graven_ir as ir
from graven_datatype import find_format, is_emulated
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.emulation import numbers_of
from graven_graph.errors import FormatRangeError, require
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.passes.weight_encoding import FEW_BITS, INTEGER_WEIGHT_TYPES, encode_weights, require_signed
from graven_graph.primitives import Constant, Conv, Gather
from graven_graph.value import Value, topological_order
from graven_graph.weight_sharing import shared_weights
from graven_node import replace
from graven_runtime import DataType


def store_weights_in(graph: Graph, of: DataType, *, keep: Collection[str] = ()) -> Graph:
    """Narrows the constant operands of convolutions and matrix products, and embedding tables.

    Biases and other constants stay, as do weights that are narrower already and the layers named in `keep`.
    """
    narrowing = Narrowing(graph, of, keep)

    @graph_pass
    def narrow_weights(_: Graph) -> Rule:
        return narrowing.rounded

    return graph if of == ir.FLOAT32 else narrow_weights(graph)


class Narrowing:
    """Which weights of a graph, and of those inside it, get which type."""

    def __init__(self, graph: Graph, of: DataType, keep: Collection[str]) -> None:
        require(
            of in (*INTEGER_WEIGHT_TYPES, ir.FLOAT32) or (of.lanes == 1 and find_format(of)),
            f"cannot store weights in {of}: that takes int8, int4 or a registered format",
        )
        require_signed(of)
        self._of, self._keep = of, keep
        self._tied = _readers_of_tied_embeddings(graph) if of.bits <= FEW_BITS else set()
        self._narrowed: dict[tuple[Value, int, DataType], Value] = {}

    def type_for(self, reader: Value) -> DataType:
        """A table that is also the output layer of a language model loses too much in four bits."""
        return ir.INT8 if reader in self._tied else self._of

    def weight_axes(self, reader: Value) -> dict[str, int]:
        """Those of the reader's own whose weights change."""
        axes, of = {} if reader.name in self._keep else reader.weight_axes, self.type_for(reader)
        return {name: axis for name, axis in axes.items() if _is_worth_narrowing(getattr(reader, name), of)}

    def rounded(self, value: Value, old: Value) -> Value:
        """The rule that rounds each reader's weights without regard to its inputs."""
        changes, of = {}, self.type_for(old)
        for name, axis in self.weight_axes(old).items():
            weights = getattr(value, name)
            if (weights, axis, of) not in self._narrowed:
                numbers = numbers_of(ops.constant_value(weights), weights.dtype)
                with naming_the_layer(value):
                    encoded = encode_weights(np.moveaxis(numbers, axis, 0), of)
                self._narrowed[weights, axis, of] = encoded.decoding(weights, axis)
            changes[name] = self._narrowed[weights, axis, of]
        return canonical(replace(value, **changes)) if changes else value


@contextmanager
def naming_the_layer(reader: Value) -> Iterator[None]:
    """Says whose weights a format cannot hold."""
    try:
        yield
    except FormatRangeError as error:
        raise FormatRangeError(
            f"the weights of the layer {reader.name!r} do not fit: {error}; "
            "keep that layer in float32 (--keep-float) or choose another format"
        ) from None


def _readers_of_tied_embeddings(graph: Graph) -> set[Value]:
    groups = ([reading.reader for reading in group] for group in shared_weights(graph))
    return {reader for readers in groups if set(map(type, readers)) == {Conv, Gather} for reader in readers}


def _is_worth_narrowing(weights: Value, of: DataType) -> bool:
    if not (weights.is_constant and weights.size and (weights.dtype.is_float or is_emulated(weights.dtype))):
        return False
    stored = max(topological_order([weights]), key=lambda each: each.size * isinstance(each, Constant))
    return stored.dtype != of and stored.size * stored.dtype.bits >= weights.size * of.bits
