"""Rewrites a model so that onnxruntime can serve as its reference on every processor.

Without VNNI, it adds pairs of products of unsigned and signed bytes in 16 bits, which saturate. Its own cure,
`session.x64quantprecision`, needs the graph optimisations that change how operators round. The importer
does not use this module.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import onnx
from onnx.helper import make_node, make_tensor
from onnx.inliner import inline_local_functions

from graven_onnx.starts import typed_graph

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
    if not any(_has_products(each.node) for each in (model.graph, *model.functions)):
        return
    if model.functions:  # Only a call gives a function's inputs their types.
        _inline_functions(model)
    _rewrite(model.graph, typed_graph(model), set(), (f"(unsigned {number})" for number in count()))


def _inline_functions(model: onnx.ModelProto) -> None:
    """ONNX skips a function that names another opset, but onnxruntime runs it in the model's own."""
    versions = {each.domain: each.version for each in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            opset.version = versions.get(opset.domain, opset.version)
    model.CopyFrom(inline_local_functions(model))


def _is_product(node: onnx.NodeProto) -> bool:
    return node.op_type in _PRODUCTS and node.domain in ("", "ai.onnx", "com.microsoft")


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _has_products(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        _is_product(node) or any(_has_products(each.node) for each in _subgraphs(node)) for node in nodes
    )


def _rewrite(
    graph: onnx.GraphProto, typed: onnx.GraphProto, signed_outside: set[str], names: Iterator[str]
) -> None:
    """`typed` also has inferred types. Those stay out of the model, as a runtime may find other shapes."""
    signed = signed_outside | set(_signed_tensors(typed))
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        for inner, typed_inner in zip(_subgraphs(node), _subgraphs(typed.node[position]), strict=True):
            _rewrite(inner, typed_inner, signed, names)
        if _is_product(node):
            for offset, added in enumerate(_shift_factors(node, signed, names)):
                graph.node.insert(position + offset, added)


def _signed_tensors(graph: onnx.GraphProto) -> Iterator[str]:
    stored = (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    yield from (each.name for each in stored if each.data_type == _INT8)
    declared = (*graph.input, *graph.value_info, *graph.output)
    yield from (each.name for each in declared if each.type.tensor_type.elem_type == _INT8)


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
