"""A model's graphs and functions as plain objects: checked, and with each node after its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import onnx

from graven_graph import ModelError
from graven_onnx.stored_tensors import StoredTensor


@dataclass(frozen=True)
class Reference:
    """In a function's body, an attribute that takes the value of one of the call's."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    """An absent input or output has an empty name."""

    name: str
    domain: str
    op_type: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]
    proto: onnx.NodeProto

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.attributes.values() if isinstance(value, Block)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its subgraphs use from outside."""
        return (*filter(None, self.inputs), *(name for block in self.blocks for name in block.captures))


@dataclass(frozen=True, eq=False)
class Block:
    """A graph, a subgraph or a function's body."""

    inputs: tuple[str, ...]
    initializers: Mapping[str, StoredTensor]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @cached_property
    def defined(self) -> set[str]:
        return {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The names that it uses and leaves to an enclosing graph to define."""
        used = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return tuple(dict.fromkeys(name for name in used if name not in self.defined))

    def nodes_for(self, outputs: Iterable[str]) -> list[Node]:
        """The nodes that these tensors depend on."""
        needed, live = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(node.reads)
        return live[::-1]

    def read_for(self, outputs: Iterable[str]) -> set[str]:
        """These tensors, and all that they depend on."""
        names = set(outputs)
        return names.union(*(node.reads for node in self.nodes_for(names)))


@dataclass(frozen=True)
class Function:
    body: Block
    opsets: Mapping[str, int]
    attributes: Mapping[str, object] = field(default_factory=dict)
    """Each attribute that a call may set, with its default or None."""


def in_order(nodes: Sequence[Node], given: Iterable[str]) -> tuple[Node, ...]:
    """The file's order where that is valid. Some exporters do not sort, and runtimes accept that."""
    position = dict.fromkeys(given, -1)
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in position:
                raise ModelError(f"the tensor {name!r} is defined twice")
            position[name] = index
    needs = {
        index: [position[name] for name in node.reads if position.get(name, -1) >= 0]
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index in needs for earlier in needs[index]):
        return tuple(nodes)
    try:
        return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ModelError(f"the graph has a cycle through the node {nodes[error.args[1][0]].name!r}") from None
