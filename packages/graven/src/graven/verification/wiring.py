"""The operators of a model's main graph, as the file connects them. No importer has a hand in this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graven.files.models import Format
from graven_graph import ImportOptions

_SCALED_BY_SECOND_INPUT = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Operator:
    """A tensor that is left out has the name ""."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """With the `scale` of a conversion, if it is constant, and the `axis` of ARG_MAX and ARG_MIN."""
    is_plain: bool = True
    """A function of its inputs that the format defines: it has no state and calls no subgraph."""


@dataclass(frozen=True)
class Wiring:
    operators: tuple[Operator, ...]
    outputs: tuple[str, ...]
    """Those that the options ask for, by names that tell them apart."""
    quantized: frozenset[str] = field(default_factory=frozenset)
    """The tensors that declare a scale, as only TFLite's do."""
    fed_back: tuple[str, ...] = ()
    """The tensors that become inputs of the next step."""


def read_wiring(path: Path, file_format: Format, options: ImportOptions) -> Wiring:
    """No operator writes a tensor that `--inputs` names."""
    wiring = _read_onnx(path, options) if file_format is Format.ONNX else _read_tflite(path, options)
    starts = set(options.inputs or ())
    operators = (
        replace(each, outputs=tuple("" if name in starts else name for name in each.outputs))
        for each in wiring.operators
    )
    return replace(wiring, operators=tuple(operators))


def _read_onnx(path: Path, options: ImportOptions) -> Wiring:
    import onnx

    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    constants = {each.name: each for each in graph.initializer}
    operators = []
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            constants[node.output[0]] = attributes.pop("value")
        scale = constants.get(node.input[1]) if node.op_type in _SCALED_BY_SECOND_INPUT else None
        if scale is not None and scale.data_location != scale.EXTERNAL:
            attributes["scale"] = onnx.numpy_helper.to_array(scale).astype(np.float64)
        operators.append(Operator(node.op_type, tuple(node.input), tuple(node.output), attributes))
    return Wiring(tuple(operators), tuple(options.outputs or (each.name for each in graph.output)))


def _read_tflite(path: Path, options: ImportOptions) -> Wiring:
    from graven.reference_runtimes.tflite_entry import entry_point

    entry, operators = entry_point(path, options), []
    for each in entry.graph.instructions:
        attributes: dict[str, Any] = {}
        if each.operator in ("ARG_MAX", "ARG_MIN") and (axis := each.inputs[1]) and axis.data is not None:
            attributes["axis"] = int(axis.data.view(axis.type_name.lower())[0])
        elif each.operator in ("QUANTIZE", "DEQUANTIZE"):
            integers = each.outputs[0] if each.operator == "QUANTIZE" else each.inputs[0]
            if integers and integers.quantization:
                attributes["scale"] = integers.quantization.scales.astype(np.float64)
        inputs, outputs = (tuple(t.name if t else "" for t in end) for end in (each.inputs, each.outputs))
        has_state = each.changes_state or each.operator == "READ_VARIABLE"
        is_plain = not (each.is_custom or each.callees or has_state)
        operators.append(Operator(each.operator, inputs, outputs, attributes, is_plain))
    quantized = frozenset(tensor.name for tensor in entry.graph.tensors if tensor.quantization)
    return Wiring(tuple(operators), tuple(tensor.name for tensor in entry.wanted), quantized)
