"""Rewrites a model so that onnxruntime can serve as its reference on every processor.

Without VNNI, it adds pairs of products of unsigned and signed bytes in 16 bits, which saturate. Its own cure,
`session.x64quantprecision`, needs the graph optimisations that change how operators round. The importer
does not use this module.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import onnx
from onnx.helper import make_node, make_tensor

# Positions among a node's inputs: those that are int8 if the other factor is signed too,
# and then the values and the zero point of each factor to be shifted.
_PRODUCTS = {
    "ConvInteger": ((1, 3), [(0, 2)]),
    "DynamicQuantizeLSTM": ((), [(1, 9), (2, 11)]),
    "DynamicQuantizeMatMul": ((), [(1, 3)]),
    "MatMulInteger": ((0, 2), [(1, 3)]),
    "MatMulIntegerToFloat": ((0, 4), [(1, 5)]),
    "QAttention": ((0, 6), [(1, 7)]),
    "QGemm": ((0, 2), [(3, 5)]),
    "QLinearConv": ((0, 2), [(3, 5)]),
    "QLinearMatMul": ((0, 2), [(3, 5)]),
}
_INT8 = onnx.TensorProto.INT8


def unsign_mixed_products(model: onnx.ModelProto) -> None:
    """Adds 128 to the signed factor of each product with an unsigned one, and to its zero point."""
    _rewrite(model.graph, set(), (f"(unsigned {number})" for number in count()))


def _rewrite(graph: onnx.GraphProto, signed_outside: set[str], names: Iterator[str]) -> None:
    signed = signed_outside | set(_signed_tensors(graph))
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rewrite(attribute.g, signed, names)
        if node.op_type in _PRODUCTS and node.domain in ("", "ai.onnx", "com.microsoft"):
            for offset, added in enumerate(_shift_factors(node, signed, names)):
                graph.node.insert(position + offset, added)


def _signed_tensors(graph: onnx.GraphProto) -> Iterator[str]:
    """Those that are stored or declared as int8."""
    yield from (each.name for each in graph.initializer if each.data_type == _INT8)
    yield from (
        each.name for each in (*graph.input, *graph.value_info) if each.type.tensor_type.elem_type == _INT8
    )
    for node in graph.node:
        if node.op_type == "Constant" and any(each.t.data_type == _INT8 for each in node.attribute):
            yield from node.output


def _shift_factors(node: onnx.NodeProto, signed: set[str], names: Iterator[str]) -> list[onnx.NodeProto]:
    """Gives the node new inputs, and returns the nodes that compute them."""
    other, factors = _PRODUCTS[node.op_type]
    signed_inputs = {position for position, name in enumerate(node.input) if name in signed}
    if not signed_inputs.isdisjoint(other):
        return []
    added: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        added.append(make_node(op, inputs, [name := next(names)], **attributes))
        return name

    def shifted(name: str) -> str:
        total = add("Constant", value=make_tensor("", onnx.TensorProto.INT32, [], [128]))
        if name:
            total = add("Add", add("Cast", name, to=onnx.TensorProto.INT32), total)
        return add("Cast", total, to=onnx.TensorProto.UINT8)

    for factor in factors:
        if not signed_inputs.isdisjoint(factor):
            node.input.extend([""] * (max(factor) + 1 - len(node.input)))
            for position in factor:
                node.input[position] = shifted(node.input[position])
    return added
