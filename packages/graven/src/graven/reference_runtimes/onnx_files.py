"""onnxruntime, and the evaluator of the `onnx` package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from graven.reference_runtimes.onnx_classical import rewrite_classical_nodes
from graven.reference_runtimes.query import Form, Query, Results
from graven_graph import Array
from graven_onnx import ExternalData, unsign_mixed_products


def run_onnxruntime(query: Query) -> Results:
    import onnxruntime

    model, wanted = _model(query)
    unsign_mixed_products(model)
    options = onnxruntime.SessionOptions()
    # Its fusions change how quantised operators round.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return (session.run(wanted, feed) for feed in _feeds(query, model.graph))


def run_onnx(query: Query) -> Results:
    from onnx.reference import ReferenceEvaluator

    from graven.reference_runtimes.onnx_operators import replacements

    model, wanted = _model(query)
    feeds = _feeds(query, model.graph)
    if query.form is Form.FLOAT64:
        _widen(model)
        feeds = ({name: _widened(array) for name, array in feed.items()} for feed in feeds)
    evaluator = ReferenceEvaluator(model, new_ops=replacements(model))
    return (list(map(np.asarray, evaluator.run(wanted, feed))) for feed in feeds)


def _model(query: Query) -> tuple[onnx.ModelProto, list[str]]:
    """The model, with its external data read in and the wanted tensors among its outputs."""
    model = onnx.load(query.path, format="protobuf", load_external_data=False)
    # The runtimes' own loaders refuse the links of a download cache.
    files = ExternalData(query.path)
    for part in _messages(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == part.EXTERNAL:
            entries = {entry.key: entry.value for entry in part.external_data}
            element = onnx.helper.tensor_dtype_to_np_dtype(part.data_type)
            size = int(entries.get("length", np.prod(part.dims) * element.itemsize))
            part.raw_data, part.data_location = files.read(entries, size).tobytes(), part.DEFAULT
            del part.external_data[:]
        elif isinstance(part, onnx.AttributeProto) and part.name == "accuracy_level":
            part.i = 0  # Any other lets MatMulNBits round its float input.
    rewrite_classical_nodes(model)
    own = [each.name for each in model.graph.output]
    wanted = list(query.options.outputs or own)
    if query.options.inputs:
        _start_at(model.graph, query, wanted)
        own = []
    computed = _pin(model.graph, query)
    wanted = [computed.get(name, name) for name in wanted]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted({*wanted} - {*own}))
    return model, wanted


def _start_at(graph: onnx.GraphProto, query: Query, wanted: Sequence[str]) -> None:
    """Makes the tensors of `--inputs` inputs. The nodes before them go, since a runtime may lack those."""
    starts = query.start_types
    needed, kept = {*wanted, *query.pinned}, []
    for node in reversed(graph.node):
        node.output[:] = [f"{name} (unused)" if name in starts else name for name in node.output]
        if not needed.isdisjoint(node.output):
            needed.update(
                name for part in _messages(node) if isinstance(part, onnx.NodeProto) for name in part.input
            )
            kept.append(node)
    needed -= starts.keys()
    inputs = [_value_info(name, of.dtype.numpy, of.shape) for name, of in starts.items()]
    inputs += [each for each in graph.input if each.name in needed]
    stored = [each for each in graph.initializer if each.name in needed]
    for field, items in (graph.node, kept[::-1]), (graph.input, inputs), (graph.initializer, stored):
        del field[:]
        field.extend(items)
    del graph.output[:], graph.value_info[:]


def _value_info(name: str, element: np.dtype[Any], shape: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(element), shape)


def _pin(graph: onnx.GraphProto, query: Query) -> dict[str, str]:
    """Makes the pinned tensors inputs, and gives the new names under which their operators write."""
    computed = {name: f"{name} (as computed)" for name in query.pinned}
    for node in graph.node:
        node.output[:] = [computed.get(name, name) for name in node.output]
    for name, (first, *_) in query.pinned.items():
        graph.input.append(_value_info(name, first.dtype, first.shape))
    return computed


def _widen(model: onnx.ModelProto) -> None:
    """Makes every float32 constant and cast float64. The evaluator does not read declared types."""
    for part in _messages(model):
        if isinstance(part, onnx.TensorProto) and part.data_type == part.FLOAT:
            part.CopyFrom(onnx.numpy_helper.from_array(_widened(onnx.numpy_helper.to_array(part)), part.name))
        elif isinstance(part, onnx.AttributeProto) and (part.name, part.i) == ("to", onnx.TensorProto.FLOAT):
            part.i = onnx.TensorProto.DOUBLE
        elif isinstance(part, onnx.AttributeProto) and part.name in ("value_float", "value_floats"):
            numbers = np.array(part.f if part.name == "value_float" else part.floats, np.float64)
            part.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(numbers)))


def _widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _messages(part)


def _feeds(query: Query, graph: onnx.GraphProto) -> Iterator[dict[str, Array]]:
    stored = {each.name for each in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
    bound, elements = {}, {}
    for port in graph.input:
        if port.name in query.options.bindings or port.name not in stored:
            of = port.type.tensor_type
            shape = [each.dim_value if each.HasField("dim_value") else -1 for each in of.shape.dim]
            element = elements[port.name] = onnx.helper.tensor_dtype_to_np_dtype(of.elem_type)
            bound[port.name] = query.bound([port.name], shape, element)
    for feed in query.feeds(list(bound.values())):
        yield {name: _typed(array, elements[name]) for name, array in zip(bound, feed, strict=True)}


def _typed(array: Array, element: np.dtype[Any]) -> Array:
    """A type that NumPy lacks comes as words, or an integer of a few bits as bytes."""
    if array.dtype == element:
        return array
    return array.astype(element) if "int" in element.name else array.view(element)
