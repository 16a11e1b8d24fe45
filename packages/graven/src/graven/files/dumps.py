"""The IR after a pass, as text to read and as JSON to load again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import graven_compiler  # noqa: F401 (its kernels register the intrinsics that a loop IR dump names)
from graven.errors import OptionError
from graven_graph import (
    Constant,
    Graph,
    ImportOptions,
    Input,
    Model,
    ModelError,
    Outline,
    Port,
    Quantization,
    Value,
    print_graph,
    require,
)
from graven_ir import Function, print_ir
from graven_node import Node, from_json, post_order, to_json
from graven_runtime import GravenError, suggest

EVERY_PASS = "all"


@dataclass
class Dumper:
    """Observes a compilation, and keeps the files of the passes that were asked for."""

    wanted: frozenset[str]
    outline: Outline
    files: dict[str, str] = field(default_factory=dict)
    passes: list[str] = field(default_factory=list)

    def observe(self, stage: str, ir: Node) -> None:
        stem = f"ir/{len(self.passes):02}_{stage}"
        self.passes.append(stage)
        if self.wanted.isdisjoint({stage, EVERY_PASS}):
            return
        assert isinstance(ir, Graph | Function)
        ports = {"inputs": _labels(self.outline.inputs), "outputs": _labels(self.outline.outputs)}
        self.files[f"{stem}.json"] = to_json({"ir": ir, **ports})
        self.files[f"{stem}.txt"] = f"{print_graph(ir) if isinstance(ir, Graph) else print_ir(ir)}\n"

    def check_complete(self) -> None:
        for stage in sorted(self.wanted - {EVERY_PASS, *self.passes}):
            raise OptionError(
                f"--dump-ir: no pass is named {stage!r}{suggest(stage, self.passes)}\n"
                f"choose from {', '.join([EVERY_PASS, *self.passes])}"
            )


def _labels(ports: Iterable[Port]) -> list[dict[str, Any]]:
    """What a graph does not hold, and the header needs."""
    return [
        {"name": port.name, "quantization": port.quantization, "class_names": port.class_names}
        | ({} if port.counted_axis is None else {"counted_axis": port.counted_axis})
        for port in ports
    ]


def read_ir(path: str | os.PathLike[str]) -> Graph | Function:
    """The graph, or the loop IR of `run`, in a JSON file that `--dump-ir` wrote."""
    ir: Graph | Function = _read(Path(path))["ir"]
    return ir


def read_dumped_model(path: Path, options: ImportOptions) -> Model:
    dump = _read(path)
    graph = dump["ir"]
    if not isinstance(graph, Graph):
        raise ModelError(f"{path} holds loop IR; only the dump of a pass on the graph can be compiled")
    if options != ImportOptions():
        raise ModelError(f"{path} is imported already, so the options for reading a model do not apply")
    try:
        _check_graphs(graph)
        inputs, outputs = _ports(dump["inputs"], graph.inputs), _ports(dump["outputs"], graph.outputs)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged: {error}") from None
    stored = sum(part.type.bytes for part in post_order(graph) if isinstance(part, Constant))
    return Model(Outline(inputs, outputs, (), stored), graph, {})


def _read(path: Path) -> Mapping[str, Any]:
    refusal = f"{path} is JSON, where a .tflite or .onnx file or a dump of --dump-ir is needed"
    try:
        dump = from_json(path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except GravenError as error:
        raise ModelError(f"{refusal} (read as a dump: {error})") from None
    if not (isinstance(dump, Mapping) and isinstance(dump.get("ir"), Graph | Function)):
        raise ModelError(refusal)
    return dump


def _ports(labels: Iterable[Mapping[str, Any]], values: Iterable[Value]) -> tuple[Port, ...]:
    ports = []
    for label, value in zip(labels, values, strict=True):
        if not (isinstance(label["name"], str) and isinstance(label["quantization"], Quantization | None)):
            raise TypeError("an input or output lacks its name or its quantisation")
        names, axis = tuple(map(str, label.get("class_names", ()))), label.get("counted_axis")
        if axis is not None and axis not in range(value.rank):
            raise ValueError("an output is counted along an axis that it lacks")
        port = Port(label["name"], value.shape, value.dtype, label["quantization"])
        ports.append(replace(port, class_names=names, counted_axis=axis))
    return tuple(ports)


def _check_graphs(root: Graph) -> None:
    """What the builders of a graph ensure, and its nodes do not check for themselves."""
    for part in post_order(root):
        if isinstance(part, Graph):
            declared = [*part.inputs, *(state.current for state in part.states)]
            used = {value for value in part.values() if isinstance(value, Input)}
            require(
                used <= set(declared) and len(set(declared)) == len(declared), "its inputs are misdeclared"
            )
