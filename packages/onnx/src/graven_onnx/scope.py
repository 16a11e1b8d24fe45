"""What the names in a graph, a subgraph or a function's body stand for."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from graven_graph import ModelError, Step
from graven_graph.frontend import Remedies
from graven_onnx.items import Attempts, Item
from graven_onnx.limits import MAX_NESTING, MAX_NODES
from graven_onnx.parsing import Parser
from graven_onnx.stored_tensors import StoredTensor
from graven_onnx.structure import Block, Function, Node

NAMES_PER_NODE = 16
"""Handling this many names counts as a node against the limit."""


@dataclass
class Job:
    """What all the scopes of one import share."""

    parser: Parser
    functions: Mapping[tuple[str, str, str], Function]
    """By domain, name and overload."""
    remedies: Remedies
    nodes: int = 0
    inner_steps: dict[Step, None] = field(default_factory=dict)
    """The nodes of the model's subgraphs and functions, each once however often a loop unrolls it."""
    attempts: dict[Block, Attempts] = field(default_factory=lambda: defaultdict(Attempts))
    function_sizes: dict[Block, int] = field(default_factory=dict)
    """By a function's body, the fewest nodes that a call expands to."""

    def spend(self, nodes: int) -> None:
        self.expect(nodes)
        self.nodes += nodes

    def expect(self, nodes: int) -> None:
        """Refuses now, if so many more nodes will pass the limit."""
        if self.nodes + nodes > MAX_NODES:
            raise ModelError(f"functions and loops expand to more than {MAX_NODES} nodes, which is the limit")


@dataclass(frozen=True)
class Scope:
    """A name that is absent from `items` lies behind something blocked."""

    job: Job
    opsets: Mapping[str, int]
    items: ChainMap[str, Item | StoredTensor] = field(default_factory=ChainMap)
    call_attributes: Mapping[str, object] = field(default_factory=dict)
    caller: str = ""
    """The name of the node whose function this is the body of."""
    hides_names: bool = False
    """In the standard's function bodies, whose node names would mean nothing to the user."""
    depth: int = 0

    def __getitem__(self, name: str) -> Item:
        item = self.items[name] if name else None
        return item.value if isinstance(item, StoredTensor) else item

    def name_of(self, node: Node) -> str:
        return self.caller if self.hides_names else "/".join(filter(None, (self.caller, node.name)))

    def entered(self, block: Block, inputs: Mapping[str, Item]) -> Scope:
        if self.depth > MAX_NESTING:
            raise ModelError(f"functions call themselves, or nest deeper than the limit of {MAX_NESTING}")
        if self.depth:
            self.job.spend(1 + (len(block.initializers) + len(block.nodes)) // NAMES_PER_NODE)
        items = self.items.new_child({**block.initializers, **inputs})
        return replace(self, items=items, depth=self.depth + 1)

    def called_by(self, node: Node, function: Function, attributes: Mapping[str, object]) -> Scope:
        """The scope around a function's body, which sees no tensor of its caller."""
        opsets, given = {**self.opsets, **function.opsets}, {**function.attributes, **attributes}
        return Scope(self.job, opsets, call_attributes=given, caller=self.name_of(node), depth=self.depth)
