"""Which subgraph and which tensors of a TFLite file the options mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from graven_graph import ImportOptions
from graven_tflite import read_model
from graven_tflite.structure import Declaration, Subgraph


@dataclass(frozen=True)
class EntryPoint:
    subgraph: int
    graph: Subgraph
    aliases: Mapping[str, Declaration]
    """The signature's own names for the inputs and outputs."""
    by_name: Mapping[str, Declaration]
    wanted: tuple[Declaration, ...]
    inputs: tuple[Declaration, ...]
    """With `--inputs`, those that it names and those that are bound."""


def entry_point(path: Path, options: ImportOptions) -> EntryPoint:
    file = read_model(path)
    graph = file.subgraphs[0] if options.signature is None else file.signatures[options.signature].subgraph
    signatures = [each for key, each in file.signatures.items() if options.signature in (None, key)]
    aliases = next((each.aliases for each in signatures if each.subgraph is graph), {})
    by_name = {**aliases, **{tensor.name: tensor for tensor in graph.tensors}}
    wanted = tuple(by_name[name] for name in options.outputs) if options.outputs else graph.outputs
    named = dict.fromkeys(
        by_name[name] for name in (*(options.inputs or ()), *options.bindings) if name in by_name
    )
    inputs = tuple(named) if options.inputs else graph.inputs
    return EntryPoint(file.subgraphs.index(graph), graph, aliases, by_name, wanted, inputs)
