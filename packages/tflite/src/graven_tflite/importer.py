"""Imports one entry point of a file, under the user's options."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from numpy.typing import ArrayLike

from graven_graph import (
    BlockedModelError,
    Blocker,
    Graph,
    ImportOptions,
    Input,
    Model,
    ModelError,
    Outline,
    Port,
    Step,
    Value,
    importing,
    ops,
)
from graven_graph.bounded import padded_of
from graven_graph.frontend import (
    UNNAMED,
    Remedies,
    bound_constant,
    count_blockers,
    returnable,
    why_open,
    with_counts,
)
from graven_runtime import suggest
from graven_tflite.call_tree import CallTree
from graven_tflite.cutting import cut
from graven_tflite.reader import read_model
from graven_tflite.structure import Declaration, Instruction, ModelFile, Signature, Subgraph
from graven_tflite.translation import Translation

T = TypeVar("T")

_MOST_LISTED = 12


def import_model(path: str | os.PathLike[str], options: ImportOptions = ImportOptions()) -> Model:  # noqa: B008
    """Raises `BlockedModelError` if the model cannot be compiled, and `ModelError` if it is malformed."""
    with importing(path, options.max_rows):
        return _import(Path(path), options)


def _import(path: Path, options: ImportOptions) -> Model:
    if options.dims:
        raise ModelError("a TFLite model has no named dimensions; use --shape INPUT=1,2,3 in place of --dim")
    file = read_model(path)
    signature = _signature(file, options.signature)
    subgraph = signature.subgraph
    if not subgraph.outputs and not options.outputs:
        raise ModelError("it has no outputs")
    if len(set(subgraph.inputs)) < len(subgraph.inputs):
        raise ModelError("it lists one tensor as two inputs")
    starts, ends = (
        [_find(name, subgraph.tensors, signature, "tensor") for name in names or ()]
        for names in (options.inputs, options.outputs)
    )
    starts = list(dict.fromkeys(starts))
    namable = [*starts, *(each for each in subgraph.inputs if each not in starts)]
    shapes = _by_input(options.shapes, namable, signature)
    bindings = _by_input(options.bindings, namable, signature)
    if starts or ends:
        calls = CallTree(file.subgraphs, subgraph)
        if starts and shapes.keys() - starts:
            shapes = _shapes_at(starts, cut(subgraph, calls, [], starts), file, shapes, bindings) | shapes
        subgraph = cut(subgraph, calls, starts, ends or subgraph.outputs)
    ports = {each: _input_port(each, shapes.get(each)) for each in subgraph.inputs}
    args = {each: _argument(each, port, bindings.get(each)) for each, port in ports.items()}
    inputs = {each: arg for each, arg in args.items() if isinstance(arg, Input)}
    blockers = [
        Blocker("input", f'"{each.name}"', reason) for each in inputs if (reason := why_open(ports[each]))
    ]

    translation = Translation(
        CallTree(file.subgraphs, subgraph),
        Remedies(each.name for each in inputs),
        follows_litert=options.rounding == "litert",
        is_resized=bool(shapes or bindings),
        is_open=bool(blockers),
    )
    values = translation.run(subgraph, list(args.values()))
    aliases = {tensor: alias for alias, tensor in signature.aliases.items()}
    outputs = with_counts(
        [
            (replace(_output_port(each, padded_of(values[each])), alias=aliases.get(each)), values[each])
            for each in subgraph.outputs
        ]
    )
    outline = Outline(
        tuple(replace(ports[each], name=each.name_in_file, alias=aliases.get(each)) for each in inputs),
        tuple(port for port, _ in outputs),
        tuple(_step(each, each in translation.blocked_instructions) for each in subgraph.instructions),
        sum(each.data.size for part in file.subgraphs for each in part.tensors if each.data is not None),
        tuple(_step(each) for callee in translation.called for each in callee.instructions),
    )
    blockers += [*_port_blockers([*inputs, *subgraph.outputs]), *translation.blockers.values()]
    blockers += [found for each in subgraph.outputs for found in count_blockers(each.name, values[each])]
    if blockers:
        raise BlockedModelError(path.name, outline, blockers, map(padded_of, values.values()))
    results = tuple(value for _, value in outputs)
    graph = Graph(tuple(inputs.values()), results, states=translation.variables.states())
    tensors, counted_axes = returnable({each.name: value for each, value in values.items() if each.dtype})
    return Model(outline, graph, tensors, file.data_files, counted_axes=counted_axes)


def _signature(file: ModelFile, key: str | None) -> Signature:
    """Without a key, the first subgraph, which is what an interpreter runs."""
    if key is None:
        first = file.subgraphs[0]
        return next((each for each in file.signatures.values() if each.subgraph is first), Signature(first))
    if key not in file.signatures:
        raise ModelError(f"it has no signature {key!r}; it has {_listing(file.signatures)}")
    return file.signatures[key]


def _listing(names: Iterable[str]) -> str:
    quoted = list(map(repr, names))
    if len(quoted) > _MOST_LISTED:
        quoted[_MOST_LISTED:] = ["..."]
    return ", ".join(quoted) or "none"


def _find(name: str, among: Sequence[Declaration], signature: Signature, kind: str) -> Declaration:
    found = next((each for each in among if each.name == name), signature.aliases.get(name))
    if found is not None and found in among:
        return found
    if namesakes := [each.name for each in among if each.name_in_file == name]:
        raise ModelError(f"the name {name!r} does not tell its {kind}s apart; use {_listing(namesakes)}")
    names = [each.name for each in among]
    raise ModelError(f"it has no {kind} {name!r}{suggest(name, names) or '; it has ' + _listing(names)}")


def _by_input(
    given: Mapping[str, T], inputs: Sequence[Declaration], signature: Signature
) -> dict[Declaration, T]:
    return {_find(name, inputs, signature, "input"): each for name, each in given.items()}


def _shapes_at(
    starts: Sequence[Declaration],
    head: Subgraph,
    file: ModelFile,
    shapes: Mapping[Declaration, Sequence[int]],
    bindings: Mapping[Declaration, ArrayLike],
) -> dict[Declaration, Sequence[int]]:
    """The shapes that inner tensors have once the model's own inputs are resized."""
    args = [_argument(each, _input_port(each, shapes.get(each)), bindings.get(each)) for each in head.inputs]
    calls = CallTree(file.subgraphs, head)
    values = Translation(calls, Remedies(), follows_litert=False, is_resized=True, is_open=False).run(
        head, args
    )
    return {each: tuple(map(int, _output_port(each, padded_of(values[each])).shape)) for each in starts}


def _input_port(tensor: Declaration, shape: Sequence[int] | None) -> Port:
    """Converters store an open extent as 1. That is a fair batch size, but no length or height."""
    if shape is None:
        extents = tuple(
            UNNAMED if axis in tensor.open_axes and axis > 0 and extent == 1 else extent
            for axis, extent in enumerate(tensor.shape)
        )
    elif tensor.shape and len(shape) != len(tensor.shape):
        raise ModelError(f"input {tensor.name!r} has {len(tensor.shape)} axes, not {len(shape)}")
    else:
        extents = tuple(map(int, shape))
    return Port(tensor.name, extents, tensor.dtype, tensor.quantization)


def _argument(tensor: Declaration, port: Port, bound: ArrayLike | None) -> Value:
    if bound is not None:
        return bound_constant(port, bound, name=tensor.name_in_file)
    extents = [extent if isinstance(extent, int) else 1 for extent in port.shape]
    if tensor.is_complex:
        return ops.placeholder(tensor.name, [*extents, 2], "float32")
    return ops.placeholder(tensor.name, extents, tensor.dtype or "int32")


def _output_port(tensor: Declaration, value: Value) -> Port:
    return Port(
        tensor.name_in_file, value.shape[: value.rank - tensor.is_complex], tensor.dtype, tensor.quantization
    )


def _step(instruction: Instruction, is_blocked: bool = False) -> Step:
    written = tuple(each.name for each in instruction.outputs if each.dtype)
    read = tuple(each.name for each in instruction.inputs if each)
    return Step(instruction.name, instruction.operator, written, read, is_blocked)


def _port_blockers(ports: Iterable[Declaration]) -> list[Blocker]:
    return [
        Blocker(port.type_name, f'tensor "{port.name}"', "an input or output cannot have this type")
        for port in ports
        if port.dtype is None or port.dtype.bits < 8
    ]
