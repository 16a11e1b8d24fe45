"""What the `onnx` package knows of an operator: the types that it takes, and the body that defines it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx.helper import make_attribute

from graven_graph import GraphError, Value, require
from graven_graph.bounded import Bounded
from graven_graph.frontend import require_supported
from graven_graph.quantized import Quantized
from graven_onnx.element_types import type_code
from graven_onnx.items import Item
from graven_onnx.structure import Node
from graven_runtime import DataType

NEWEST_OPSET = onnx.defs.onnx_opset_version()


class Schema:
    def __init__(self, schema: Any, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._inputs = [(each.type_str, frozenset(each.types), each.is_homogeneous) for each in schema.inputs]
        self._required = [
            (position, each.name)
            for position, each in enumerate(schema.inputs)
            if each.option == each.option.Single and not any("optional" in name for name in each.types)
        ]
        self.defaults: dict[str, onnx.AttributeProto | None] = {
            name: each.default_value if each.default_value.type else None
            for name, each in schema.attributes.items()
        }
        self.has_body = bool(schema.has_function or schema.has_context_dependent_function)

    def check(self, attributes: Iterable[str], inputs: Sequence[Item] | None) -> None:
        """Refuses attributes, and numbers and types of inputs, that the specification does not allow."""
        for name in attributes:
            require_supported(name in self.defaults, f"it has no attribute {name!r} in opset {self._opset}")
        if inputs is not None:
            self._check_inputs(inputs)

    def _check_inputs(self, inputs: Sequence[Item]) -> None:
        low, high = self._schema.min_input, self._schema.max_input
        require(low <= len(inputs) <= high, f"it cannot take {len(inputs)} inputs")
        for position, name in self._required:
            require(position < len(inputs) and inputs[position] is not None, f"its input {name!r} is missing")
        bound: dict[str, DataType] = {}
        for position, item in enumerate(inputs):
            if isinstance(item, Value | Quantized | Bounded):
                variable, allowed, homogeneous = self._inputs[min(position, len(self._inputs) - 1)]
                names = _type_names(item.dtype)
                require(not allowed.isdisjoint(names), f"its input {position} cannot be {item.dtype}")
                other = bound.setdefault(variable, item.dtype) if homogeneous else item.dtype
                require(other == item.dtype, f"its inputs mix {other} and {item.dtype}")

    def output_type(self, position: int, inputs: Sequence[Item]) -> DataType | None:
        """The element type of an output, if it must be that of one of the inputs."""
        variable = self._schema.outputs[min(position, len(self._schema.outputs) - 1)].type_str
        alike = (item for item, (own, *_) in zip(inputs, self._inputs, strict=False) if own == variable)
        return next((item.dtype for item in alike if isinstance(item, Value)), None)

    def body(
        self, node: Node, attributes: Mapping[str, object], inputs: Sequence[Item]
    ) -> onnx.FunctionProto:
        """The standard's definition in terms of other operators, for this node."""
        schema = self._schema
        if schema.has_context_dependent_function:
            version = self._nearest(schema.context_dependent_function_opset_versions)
            types = [_type_proto(item).SerializeToString() for item in inputs]
            call = self._resolved(node, attributes).SerializeToString()
            try:
                text = schema.get_context_dependent_function_with_opset_version(version, call, types)
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
                raise GraphError(str(error)) from None
        else:
            text = schema.get_function_with_opset_version(self._nearest(schema.function_opset_versions))
        require(text, "its attributes do not fit its inputs")
        body: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
        # A body leaves undefined the outputs that the node does not ask for.
        wanted = [
            own if given else body.output[0] for own, given in zip(body.output, node.outputs, strict=False)
        ]
        body.output[:] = wanted
        return body

    def _resolved(self, node: Node, attributes: Mapping[str, object]) -> onnx.NodeProto:
        """The node with the values of the attributes that refer to its function's."""
        call = onnx.helper.make_node(node.op_type, node.inputs, node.outputs)
        for each in (each for each in node.proto.attribute if each.name in attributes):
            kind = self._schema.attributes[each.name].type
            require(each.type == int(kind), f"its attribute {each.name!r} has the wrong type")
            given = attributes[each.name]
            require_supported(
                not each.ref_attr_name or isinstance(given, int | float | str | list),
                f"its attribute {each.name!r} comes from its function, and is a tensor or a graph",
            )
            call.attribute.append(
                make_attribute(each.name, given, attr_type=each.type) if each.ref_attr_name else each
            )
        return call

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= self._opset), default=min(versions))


@cache
def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    is_known = 0 < opset < 2**31 and onnx.defs.has(name, opset, domain)
    return Schema(onnx.defs.get_schema(name, opset, domain), opset) if is_known else None


@cache
def _type_names(of: DataType) -> tuple[str, str]:
    tensor = f"tensor({onnx.TensorProto.DataType.Name(type_code(of)).lower()})"
    return tensor, f"optional({tensor})"


def _type_proto(item: Item) -> onnx.TypeProto:
    if isinstance(item, Value):
        return onnx.helper.make_tensor_type_proto(type_code(item.dtype), item.shape)
    return onnx.TypeProto()
