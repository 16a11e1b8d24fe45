"""`--inputs`: makes inner tensors the inputs of a model, with the types that they have there."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import onnx

from graven_graph import Value
from graven_onnx.element_types import type_code
from graven_onnx.structure import Block

_log = logging.getLogger(__name__)


def started_at(block: Block, names: Collection[str]) -> Block:
    """The graph in which no node writes these tensors, and no initializer fills them."""
    nodes = (
        replace(node, outputs=tuple("" if name in names else name for name in node.outputs))
        for node in block.nodes
    )
    stored = {name: tensor for name, tensor in block.initializers.items() if name not in names}
    return Block(tuple(dict.fromkeys([*names, *block.inputs])), stored, tuple(nodes), block.outputs)


def start_infos(
    proto: onnx.ModelProto, names: Sequence[str], computed: Mapping[str, Value], resized: Collection[str]
) -> list[onnx.ValueInfoProto]:
    """What the nodes before them give or, where those are blocked, what the file declares and ONNX infers."""
    declared: Callable[[], dict[str, onnx.ValueInfoProto]] = cache(lambda: _declared(proto))
    infos = []
    for name in names:
        if name in computed:
            shape = None if name in resized else computed[name].shape
            infos.append(onnx.helper.make_tensor_value_info(name, type_code(computed[name].dtype), shape))
        elif name in declared():
            infos.append(declared()[name])
        else:
            _log.warning("the model does not give the type of %r, so it is taken as float32", name)
            infos.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    return infos


def typed_graph(proto: onnx.ModelProto) -> onnx.GraphProto:
    """A copy with the types that ONNX infers, or the model's own graph if ONNX rejects it."""
    try:
        return onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return proto.graph


def _declared(proto: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    graph = typed_graph(proto)
    infos = (*graph.value_info, *graph.output, *graph.input)
    return {info.name: info for info in infos if info.type.WhichOneof("value")}
