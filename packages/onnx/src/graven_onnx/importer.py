"""From a file to a `Model`."""

from __future__ import annotations

import logging
import os
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from onnx import ValueInfoProto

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
from graven_graph.bounded import Bounded, Tensor, padded_of, with_lengths_of
from graven_graph.frontend import (
    ANY_SHAPE,
    Remedies,
    UnsupportedError,
    count_blockers,
    returnable,
    with_counts,
)
from graven_onnx.inputs import declared_port, options_for, resolve_inputs, with_rows
from graven_onnx.items import Item, Labels, plain
from graven_onnx.narrow_integers import in_bytes, is_narrow, port_type
from graven_onnx.parsing import Parser, domain_of, opsets_of, read_proto
from graven_onnx.port_quantization import quantizations
from graven_onnx.registry import ML
from graven_onnx.schemas import NEWEST_OPSET
from graven_onnx.scope import Job, Scope
from graven_onnx.starts import start_infos, started_at
from graven_onnx.stored_tensors import StoredTensor
from graven_onnx.structure import Block, Node
from graven_onnx.translation import translate
from graven_runtime import load_plugins, suggest
from graven_target import PLUGIN_GROUP

_log = logging.getLogger(__name__)


def import_model(path: str | os.PathLike[str], options: ImportOptions = ImportOptions()) -> Model:  # noqa: B008
    """Raises `BlockedModelError` for a valid model that cannot be compiled, and `ModelError` otherwise."""
    load_plugins(PLUGIN_GROUP)
    with importing(path, options.max_rows):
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
    wanted = _wanted(list(map(declared_port, proto.graph.output)), block, options.outputs)
    infos, dropped = list(proto.graph.input), set[str]()
    if any(node.domain == ML for node in block.nodes):
        options = with_rows([info for info in infos if info.name not in block.initializers], options)
    if starts := list(dict.fromkeys(options.inputs or ())):
        _require_tensors(starts, block)
        head = _values_of(starts, block, infos, options, Scope(Job(parser, functions, Remedies()), opsets))
        # The model's own inputs keep their symbolic dimensions, which `--dim` and `--shape` fix for all.
        own = {info.name: info for info in infos if info.name not in block.initializers}
        infos = [
            *(own.get(i.name, i) for i in start_infos(proto, starts, head, options.shapes)),
            *(i for i in infos if i.name not in starts),
        ]
        block = started_at(block, starts)
        dropped = set(block.inputs) - set(starts) - block.read_for(port.name for port in wanted)
    inputs = resolve_inputs(infos, block.initializers, options, dropped)
    nodes = block.nodes_for(port.name for port in wanted)

    job = Job(parser, functions, Remedies(port.name for port in inputs.ports))
    scope = Scope(job, opsets).entered(block, inputs.values)
    found = {node: translate([node], scope) for node in nodes}
    refused = {port.name: _output_blockers(port, scope) for port in wanted}
    blockers = [*inputs.blockers, *chain(*found.values(), *refused.values())]
    scales, tensors = (
        quantizations(nodes, scope),
        _tensors_in(scope, {name for name in refused if not refused[name]}),
    )
    ports = [replace(port, quantization=scales.get(port.name)) for port in wanted]
    ready = [port for port in ports if port.name in tensors and not refused[port.name]]
    outputs = with_counts(
        [
            (_typed(port, scope[port.name], padded_of(tensors[port.name])), tensors[port.name])
            for port in ready
        ]
    )
    outline = Outline(
        tuple(replace(port, quantization=scales.get(port.name)) for port in inputs.ports),
        tuple(_as_far_as_known(ports, outputs) if blockers else (port for port, _ in outputs)),
        tuple(_step(node, bool(found[node]) or any(map(refused.get, node.outputs))) for node in nodes),
        sum(tensor.declared_bytes for tensor in parser.stored),
        tuple(job.inner_steps),
    )
    if blockers:
        raise BlockedModelError(path.name, outline, blockers, map(padded_of, tensors.values()))
    if not (options.shapes or options.dims or options.bindings):
        _warn_of_stale_shapes(path, wanted, outline.outputs)
    graph = Graph(tuple(inputs.arguments), tuple(value for _, value in outputs))
    values, counted_axes = returnable(tensors)
    class_names = {name: item.names for name in tensors if isinstance(item := scope[name], Labels)}
    data_files = tuple(parser.external.paths)
    return Model(outline, graph, values, data_files, class_names=class_names, counted_axes=counted_axes)


def _require_tensors(names: Sequence[str], block: Block) -> None:
    for name in names:
        if not name or name not in block.defined:
            raise ModelError(f"the model has no tensor {name!r}{suggest(name, block.defined)}")


def _wanted(declared: Sequence[Port], block: Block, names: Sequence[str] | None) -> Sequence[Port]:
    _require_tensors(names or (), block)
    wanted = declared if names is None else [Port(name, ANY_SHAPE, None) for name in names]
    if not wanted:
        raise ModelError("the model has no outputs")
    return wanted


def _values_of(
    names: Sequence[str], block: Block, infos: Sequence[ValueInfoProto], options: ImportOptions, outer: Scope
) -> dict[str, Value]:
    """Those of these tensors that nothing blocks, and whose shapes are fixed."""
    inputs = resolve_inputs(infos, block.initializers, options_for(infos, options))
    scope = outer.entered(block, inputs.values)
    translate(block.nodes_for(names), scope)
    items = {name: scope[name] for name in names if name in scope.items}
    items = {name: plain(item) for name, item in items.items() if not isinstance(item, Labels)}
    return {name: item for name, item in items.items() if isinstance(item, Value)}


def _tensors_in(scope: Scope, outputs: Container[str]) -> dict[str, Tensor]:
    """Those that were computed. A stored one is decoded only if it is an output."""
    names = (
        name for name, item in scope.items.items() if name in outputs or not isinstance(item, StoredTensor)
    )
    return {name: found for name in names if (found := _as_tensor(scope[name])) is not None}


def _as_tensor(item: Item) -> Tensor | None:
    """As an output would have it."""
    x = item.indices if isinstance(item, Labels) else plain(item)
    if not isinstance(x, Value | Bounded):
        return None
    return with_lengths_of(x, in_bytes(padded_of(x))) if is_narrow(x.dtype) else x


def _output_blockers(declared: Port, scope: Scope) -> list[Blocker]:
    if declared.name not in scope.items:
        return []
    try:
        if (x := _as_tensor(scope[declared.name])) is None:
            raise UnsupportedError("it is a sequence or an empty optional, not a tensor")
    except UnsupportedError as error:
        return [Blocker("output", f'"{declared.name}"', str(error))]
    if declared.dtype and port_type(declared.dtype) != x.dtype:
        raise ModelError(f"the output {declared.name!r} is declared {declared.dtype}, but is {x.dtype}")
    return count_blockers(declared.name, x)


def _typed(port: Port, item: Item, value: Value) -> Port:
    class_names = item.names if isinstance(item, Labels) else ()
    return replace(port, shape=value.shape, dtype=value.dtype, class_names=class_names)


def _as_far_as_known(declared: Sequence[Port], computed: Sequence[tuple[Port, Value]]) -> list[Port]:
    known = {port.name: port for port, _ in reversed(computed)}
    return [known.get(port.name, port) for port in declared]


def _step(node: Node, is_blocked: bool) -> Step:
    return Step(node.name, node.op_type, tuple(filter(None, node.outputs)), node.reads, is_blocked)


def _warn_of_stale_shapes(path: Path, declared: Sequence[Port], computed: Sequence[Port]) -> None:
    """No refusal: exporters and ONNX's own inference write wrong shapes into models that runtimes run."""
    for claim, port in zip(declared, computed, strict=False):
        is_fixed = claim.shape and all(isinstance(extent, int) for extent in claim.shape)
        if is_fixed and claim.shape != port.shape and port.counted_axis is None:
            message = "%s declares the output %r as %s, but its operators give %s, and so does the C"
            _log.warning(message, path, port.name, list(claim.shape), list(port.shape))
