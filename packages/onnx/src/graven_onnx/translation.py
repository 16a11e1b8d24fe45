"""Walks a model's nodes, subgraphs and functions, and collects everything that blocks them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

import graven_ir as ir
from graven_graph import Blocker, ModelError, Step, Value, named, ops, require
from graven_graph.bounded import PADDING_MATTERS, Bounded, Tensor, follows_counts, padded_of, settled
from graven_graph.frontend import UnsupportedError, require_supported
from graven_onnx.errors import BlockedError, blockers_of
from graven_onnx.items import Attempts, Item, plain
from graven_onnx.labels import with_labels
from graven_onnx.limits import MAX_NESTING, MAX_NODES
from graven_onnx.narrow_integers import CONVERTERS, is_unstorable
from graven_onnx.refusals import RANDOM, why_missing
from graven_onnx.registry import find_operator
from graven_onnx.schemas import Schema, find_schema
from graven_onnx.scope import NAMES_PER_NODE, Scope
from graven_onnx.stored_tensors import StoredTensor
from graven_onnx.structure import Block, Function, Node, Reference


class _NodeError(ModelError):
    """A fault that already says in which node it lies."""


def translate(nodes: Iterable[Node], scope: Scope) -> list[Blocker]:
    """Imports the nodes into the scope. Those behind a blocked one are checked as far as they can be."""
    blockers: list[Blocker] = []
    for node in nodes:
        name = scope.name_of(node)
        place = f'node "{name}"'
        if scope.depth > 1 and not scope.hides_names:
            scope.job.inner_steps[Step(name, node.op_type, node.outputs)] = None
        scope.job.spend(1 + len(node.reads) // NAMES_PER_NODE)
        try:
            with named(name):
                if all(each in scope.items for each in node.reads):
                    _import(node, scope)
                    continue
                blockers += _check(node, scope)
        except UnsupportedError as error:
            blockers.append(Blocker(node.op_type, place, scope.job.remedies.reason(error)))
        except BlockedError as error:
            blockers += error.blockers
        except _NodeError:
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            raise _NodeError(f"{node.op_type} {place}: {error}") from error
    return blockers


def _import(node: Node, scope: Scope) -> None:
    inputs = [scope[name] for name in node.inputs]
    _require_storable(node, inputs)
    results = with_labels(node, inputs, partial(_results, node, scope))
    results = [settled(each) if isinstance(each, Value) else each for each in results]
    _require_storable(node, results)
    wanted = max((position + 1 for position, name in enumerate(node.outputs) if name), default=0)
    require_supported(wanted <= len(results), f"only {len(results)} of its {wanted} outputs are supported")
    scope.items.update((name, item) for name, item in zip(node.outputs, results, strict=False) if name)


def _require_storable(node: Node, items: Iterable[Item]) -> None:
    is_storable = node.op_type in CONVERTERS or not any(map(is_unstorable, items))
    require_supported(is_storable, "it computes in a type that is narrower than a byte")


def _check(node: Node, scope: Scope) -> list[Blocker]:
    """For a node whose inputs are unknown: its operator, its attributes and its subgraphs."""
    _results(node, scope, None)
    return [each for block in node.blocks for each in blockers_of(partial(_call, block, scope, None))]


def _results(node: Node, scope: Scope, inputs: list[Item] | None) -> Sequence[Item]:
    require(node.domain in scope.opsets, f"the model imports no operator set {node.domain!r}")
    key, attributes = (node.domain, node.op_type, scope.opsets[node.domain]), _attributes(node, scope)
    operator, schema = find_operator(*key), find_schema(*key)
    if function := _function_of(node, scope):
        scope.job.expect(_expanded_size(function, scope))
        return _expand(function, scope.called_by(node, function, attributes), attributes, inputs)
    if schema:
        schema.check(attributes, inputs)
    if operator:
        converted = operator.attributes.converted(attributes, len(node.outputs))
        return () if inputs is None else operator.outputs(inputs, converted)
    if schema is None or not schema.has_body or node.op_type in RANDOM:
        raise UnsupportedError(why_missing(*key))
    return () if inputs is None else _expand_standard(schema, node, scope, attributes, inputs)


def _function_of(node: Node, scope: Scope) -> Function | None:
    """The model's own function that a node calls, unless a user's operator takes its place."""
    operator = find_operator(node.domain, node.op_type, scope.opsets.get(node.domain, 0))
    if operator and not operator.is_built_in:
        return None
    return scope.job.functions.get((node.domain, node.op_type, node.overload))


def _expanded_size(function: Function, scope: Scope, depth: int = 0) -> int:
    """The fewest nodes that a call expands to: subgraphs may not run, and recursion is refused later."""
    sizes, body = scope.job.function_sizes, function.body
    if body not in sizes and depth <= MAX_NESTING:
        sizes[body] = 0
        called = [_function_of(node, scope) for node in body.nodes_for(body.outputs)]
        sizes[body] = len(called) + sum(_expanded_size(each, scope, depth + 1) for each in called if each)
    return sizes.get(body, 0)


def _attributes(node: Node, scope: Scope) -> dict[str, object]:
    resolved: dict[str, object] = {}
    for name, value in node.attributes.items():
        if isinstance(value, Reference):
            value = scope.call_attributes.get(value.name)
        if isinstance(value, StoredTensor):
            value = value.value
        if value is not None:
            resolved[name] = _Subgraph(scope, value) if isinstance(value, Block) else value
    return resolved


def _expand_standard(
    schema: Schema, node: Node, scope: Scope, attributes: Mapping[str, object], inputs: Sequence[Item]
) -> list[Item]:
    """Half-precision floats are widened for the whole body, which so rounds only at its end."""
    require_supported(not any(isinstance(item, Bounded) for item in inputs), PADDING_MATTERS)
    parser = scope.job.parser
    given: list[Item] = [plain(item) for item in inputs]
    halves = [item.dtype for item in given if _is_half(item)]
    operands = [ops.cast(item, ir.FLOAT32) if _is_half(item) else item for item in given]
    defaults = {name: each and parser.attribute(each, name) for name, each in schema.defaults.items()}
    function = replace(parser.function(schema.body(node, attributes, operands)), attributes=defaults)
    inner = replace(scope.called_by(node, function, attributes), hides_names=True)
    results = [plain(item) for item in _expand(function, inner, attributes, operands)]
    return [
        ops.cast(item, schema.output_type(position, given) or halves[0])
        if halves and isinstance(item, Value) and item.dtype == ir.FLOAT32
        else item
        for position, item in enumerate(results)
    ]


def _is_half(item: Item) -> TypeGuard[Value]:
    return isinstance(item, Value) and item.dtype.bits == 16 and not item.dtype.is_integer


def _expand(
    function: Function, scope: Scope, attributes: Iterable[str], inputs: list[Item] | None
) -> list[Item]:
    for name in attributes:
        require(name in function.attributes, f"its function has no attribute {name!r}")
    absent = len(function.body.inputs) - len(inputs or ())
    require(absent >= 0, f"its function takes only {len(function.body.inputs)} inputs")
    return _call(function.body, scope, None if inputs is None else [*inputs, *[None] * absent])


def _call(block: Block, outer: Scope, inputs: Sequence[Item] | None) -> list[Item]:
    """The outputs of a subgraph or function body. With no inputs given, it is only checked."""
    scope = outer.entered(block, dict(zip(block.inputs, inputs or (), strict=False)))
    if blockers := translate(block.nodes_for(block.outputs), scope):
        raise BlockedError(blockers)
    return [] if inputs is None else [scope[name] for name in block.outputs]


@dataclass(frozen=True)
class _Subgraph:
    scope: Scope
    block: Block

    @property
    def attempts(self) -> Attempts:
        return self.scope.job.attempts[self.block]

    def repeated(self, trips: int) -> Iterator[int]:
        job, cheapest = self.scope.job, MAX_NODES
        for trip in range(trips):
            before = job.nodes
            yield trip
            cheapest = min(cheapest, job.nodes - before)
            # The first trip also pays for inner loops' attempts. Later ones may shrink, so expect half.
            if trip:
                job.expect(cheapest * (trips - trip - 1) // 2)

    @property
    def passes_condition(self) -> bool:
        flags = set(self.block.inputs[1:2])
        for node in self.block.nodes:
            if node.op_type == "Identity" and not node.domain and flags.issuperset(node.inputs):
                flags.update(node.outputs)
        return flags.issuperset(self.block.outputs[:1])

    def outer_values(self) -> list[Value]:
        return list(map(padded_of, self._captured().values()))

    def __call__(self, *inputs: Item, captured: Mapping[Value, Value] | None = None) -> list[Item]:
        count = len(self.block.inputs)
        require(len(inputs) == count, f"its subgraph takes {count} inputs, not {len(inputs)}")
        items = self.scope.items.new_child()
        if captured:
            for name, item in self._captured().items():
                value = captured[padded_of(item)]
                items[name] = replace(item, padded=value) if isinstance(item, Bounded) else value
        return [plain(item) for item in _call(self.block, replace(self.scope, items=items), inputs)]

    def _captured(self) -> dict[str, Tensor]:
        """Without arithmetic on counts, for which a stand-in would hide the bounds."""
        outer = {name: plain(self.scope[name]) for name in self.block.captures}
        return {
            name: item
            for name, item in outer.items()
            if isinstance(item, Bounded)
            or (isinstance(item, Value) and not item.is_constant and not follows_counts(item))
        }
