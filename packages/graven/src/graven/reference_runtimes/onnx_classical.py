"""Rewrites the nodes of `ai.onnx.ml` whose results the runtimes do not give as they are specified."""

from __future__ import annotations

import onnx
from onnx.helper import make_node

_DEFAULT_OPSET = 13
_TRANSFORMS = {1: "Softmax", b"SOFTMAX": "Softmax", 2: "Sigmoid", b"LOGISTIC": "Sigmoid"}
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor")


def rewrite_classical_nodes(model: onnx.ModelProto) -> None:
    graph = model.graph
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "ZipMap":
            _drop_zip_map(node, graph)
        elif node.op_type in _REGRESSORS and (transform := _split_off_transform(node)):
            graph.node.insert(position + 1, transform)
    if all(each.domain not in ("", "ai.onnx") for each in model.opset_import):
        model.opset_import.add(domain="", version=_DEFAULT_OPSET)


def _drop_zip_map(node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
    """Its scores stay a tensor, in the order of the keys, which a runtime's dictionaries would lose."""
    node.CopyFrom(make_node("Identity", node.input, node.output, node.name))
    for port in (*graph.output, *graph.value_info):
        if port.name in node.output:
            port.ClearField("type")


def _split_off_transform(node: onnx.NodeProto) -> onnx.NodeProto | None:
    """onnxruntime skips these two transforms of a single target, and swaps them in TreeEnsemble."""
    for attribute in node.attribute:
        if attribute.name == "post_transform" and (op := _TRANSFORMS.get(attribute.s or attribute.i)):
            node.attribute.remove(attribute)
            result, node.output[0] = node.output[0], f"{node.output[0]} (before its transform)"
            return make_node(op, node.output, [result])
    return None
