"""From a file to a `Model`."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graven_graph import (
    BlockedModelError,
    Blocker,
    Graph,
    ImportOptions,
    Model,
    ModelError,
    Outline,
    Port,
    Step,
    Value,
    importing,
)
from graven_graph.frontend import ANY_SHAPE, Remedies, UnsupportedError
from graven_onnx.inputs import declared_port, resolve_inputs
from graven_onnx.items import Item, Labels, plain
from graven_onnx.narrow_integers import in_bytes, is_narrow, port_type
from graven_onnx.parsing import Parser, domain_of, opsets_of, read_proto
from graven_onnx.port_quantization import quantizations
from graven_onnx.schemas import NEWEST_OPSET
from graven_onnx.scope import Job, Scope
from graven_onnx.stored_tensors import StoredTensor
from graven_onnx.structure import Block
from graven_onnx.translation import translate
from graven_runtime import load_plugins, suggest
from graven_target import PLUGIN_GROUP

_log = logging.getLogger(__name__)


def import_model(path: str | os.PathLike[str], options: ImportOptions = ImportOptions()) -> Model:  # noqa: B008
    """Raises `BlockedModelError` for a valid model that cannot be compiled, and `ModelError` otherwise."""
    load_plugins(PLUGIN_GROUP)
    with importing(path):
        return _import(Path(path), options)


def _import(path: Path, options: ImportOptions) -> Model:
    if options.signature is not None:
        raise ModelError("an ONNX model has one entry point, so there is no signature to choose")
    proto, parser = read_proto(path), Parser(path)
    block, opsets = parser.graph(proto.graph), opsets_of(proto.opset_import)
    if block.captures:
        raise ModelError(f"the tensor {block.captures[0]!r} is used, but nothing defines it")
    if opsets.get("", 0) > NEWEST_OPSET:
        raise ModelError(f"its opset {opsets['']} is newer than {NEWEST_OPSET}; upgrade the onnx package")
    functions = {(domain_of(f.domain), f.name, f.overload): parser.function(f) for f in proto.functions}
    inputs = resolve_inputs(proto.graph.input, block.initializers, options)
    wanted = _wanted(list(map(declared_port, proto.graph.output)), block, options.outputs)
    nodes = block.nodes_for(port.name for port in wanted)

    blocked = {port.name for port in inputs.ports} - set(inputs.values)
    job = Job(parser, functions, Remedies(port.name for port in inputs.ports))
    scope = Scope(job, opsets, varying=blocked).entered(block, inputs.values)
    blockers = [*inputs.blockers, *translate(nodes, scope)]
    outputs = [_output(port, scope, blockers) for port in wanted]
    scales = quantizations(nodes, scope)
    outline = Outline(
        tuple(replace(port, quantization=scales.get(port.name)) for port in inputs.ports),
        tuple(replace(port, quantization=scales.get(port.name)) for port, _ in outputs),
        tuple(Step(node.name, node.op_type, tuple(filter(None, node.outputs))) for node in nodes),
        sum(tensor.declared_bytes for tensor in parser.stored),
        tuple(job.inner_steps),
    )
    if blockers:
        imported = (item for item in scope.items.values() if isinstance(item, Value))
        raise BlockedModelError(path.name, outline, blockers, imported)
    if not (options.shapes or options.dims or options.bindings):
        _warn_of_stale_shapes(path, wanted, outline.outputs)
    graph = Graph(tuple(inputs.arguments), tuple(value for _, value in outputs if value is not None))
    computed = {name: item for name, item in scope.items.items() if not isinstance(item, StoredTensor)}
    tensors = {name: value for name, item in computed.items() if (value := _as_tensor(item)) is not None}
    class_names = {name: item.names for name, item in computed.items() if isinstance(item, Labels)}
    class_names |= {port.name: port.class_names for port in outline.outputs if port.class_names}
    return Model(outline, graph, tensors, tuple(parser.external.paths), class_names=class_names)


def _as_tensor(item: Item) -> Value | None:
    """As an output would have it."""
    value = item.indices if isinstance(item, Labels) else plain(item)
    if not isinstance(value, Value):
        return None
    return in_bytes(value) if is_narrow(value.dtype) else value


def _wanted(declared: Sequence[Port], block: Block, names: Sequence[str] | None) -> Sequence[Port]:
    for name in names or ():
        if not name or name not in block.defined:
            raise ModelError(f"the model has no tensor {name!r}{suggest(name, block.defined)}")
    wanted = declared if names is None else [Port(name, ANY_SHAPE, None) for name in names]
    if not wanted:
        raise ModelError("the model has no outputs")
    return wanted


def _output(declared: Port, scope: Scope, blockers: list[Blocker]) -> tuple[Port, Value | None]:
    if declared.name not in scope.items:
        return declared, None
    try:
        item = scope[declared.name]
        if (value := _as_tensor(item)) is None:
            raise UnsupportedError("it is a sequence or an empty optional, not a tensor")
    except UnsupportedError as error:
        blockers.append(Blocker("output", f'"{declared.name}"', str(error)))
        return declared, None
    if declared.dtype and port_type(declared.dtype) != value.dtype:
        raise ModelError(f"the output {declared.name!r} is declared {declared.dtype}, but is {value.dtype}")
    class_names = item.names if isinstance(item, Labels) else ()
    return Port(declared.name, value.shape, value.dtype, class_names=class_names), value


def _warn_of_stale_shapes(path: Path, declared: Sequence[Port], computed: Sequence[Port]) -> None:
    """No refusal: exporters and ONNX's own inference write wrong shapes into models that runtimes run."""
    for claim, port in zip(declared, computed, strict=True):
        is_fixed = claim.shape and all(isinstance(extent, int) for extent in claim.shape)
        if is_fixed and claim.shape != port.shape:
            message = "%s declares the output %r as %s, but its operators give %s, and so does the C"
            _log.warning(message, path, port.name, list(claim.shape), list(port.shape))
