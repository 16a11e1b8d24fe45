"""Has layers read one copy of a matrix that they need in different orders, such as a tied embedding.

A convolution's kernel packs its weights in an order of its own, which no gather and no transposed reader
could follow. So these dense layers become matrix products, which read any view of a matrix where it lies.
The views would be folded away by any pass that rebuilds them, so this one comes last.
"""

from __future__ import annotations

from graven_graph import ops
from graven_graph.graph import Graph
from graven_graph.passes.layouts import choose_layouts
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Constant, Conv, Gather, MatMul, Transpose
from graven_graph.value import Value, topological_order
from graven_graph.weight_sharing import Reading, shared_weights
from graven_node import Node, map_children, replace


def tie_weights(graph: Graph) -> Graph:
    """The matrix is stored with a row for each output of the layer that has the most work."""
    is_turned: dict[Value, bool] = {}
    for group in filter(_needs_tying, shared_weights(graph)):
        lead = max(group, key=lambda reading: reading.reader.macs)
        is_turned |= {reading.reader: reading.is_transposed != lead.is_transposed for reading in group}

    def rule(value: Value, old: Value) -> Value | None:
        if old not in is_turned:
            return None
        if isinstance(value, Gather):
            return replace(value, source=_stored_transposed(value.source)) if is_turned[old] else None
        assert isinstance(value, Conv)
        matrix = ops.transpose(ops.reshape(value.weights, (1, value.shape[3], -1)), (0, 2, 1))
        return as_matrix_product(value, matrix if is_turned[old] else _stored_transposed(matrix))

    @graph_pass
    def tie(_: Graph) -> Rule:
        return rule

    # The epilogues move up to the products.
    return choose_layouts(tie(graph)) if is_turned else graph


def as_matrix_product(dense: Value, matrix: Value) -> Value:
    """A pointwise convolution, with `matrix` of the shape [1, inputs, outputs] for its weights."""
    assert isinstance(dense, Conv)
    rows = ops.reshape(dense.source, (1, -1, dense.source.shape[3]))
    return ops.reshape(MatMul(rows, matrix, dense.dtype), dense.shape)


def _needs_tying(group: list[Reading]) -> bool:
    """Readers of one kind and orientation store equal arrays as they are."""
    are_matrices = all(
        reader.is_pointwise if isinstance(reader, Conv) else words.rank == 2 for reader, words, _ in group
    )
    return are_matrices and len({(type(reader), is_transposed) for reader, _, is_transposed in group}) > 1


def _stored_transposed(matrix: Value) -> Value:
    """The same value, decoded from words that are stored with their last two axes swapped."""
    axes = (*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2)
    done: dict[Node, Value] = {}
    for part in topological_order([matrix]):
        if isinstance(part, Constant) and part.shape == matrix.shape:
            done[part] = Transpose(replace(part, data=part.data.transpose(axes)), axes)
        else:
            done[part] = map_children(part, lambda child: done.get(child, child))
    return done[matrix]
