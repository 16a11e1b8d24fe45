"""Removes channels that no later layer reads, backwards through the graph.

Only integer weights count as zero: in floats, zero times infinity is not zero.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeGuard

import numpy as np

from graven_graph import ops
from graven_graph.graph import Graph, State
from graven_graph.primitives import Constant, Conv, Map, Reshape
from graven_graph.value import Array, Value, named
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_node import map_children, replace

_CHANNEL_MULTIPLE = 4
"""Kernels work on words of four channels, so fewer would save nothing."""


def is_dense(value: Value) -> TypeGuard[Conv]:
    """Whether it is a convolution of one group whose zero weights can be seen and trusted."""
    if not (isinstance(value, Conv) and value.groups == 1 and value.dtype.is_integer):
        return False
    return isinstance(_uncast(value.weights), Constant) and not value.source.is_constant


def _uncast(weights: Value) -> Value:
    is_widened = isinstance(weights, Map) and weights.op == "cast" and weights.args[0].dtype.is_int
    return weights.operands[0] if is_widened and weights.operands[0].dtype.bits < 8 else weights


def changed_weights(weights: Value, change: Callable[[Value], Value]) -> Value:
    """Those of fewer than 8 bits are changed inside their cast, and so stay narrow."""
    return ops.cast(change(_uncast(weights)), weights.dtype)


def channel_sources(value: Value) -> list[Value] | None:
    """The operands whose channel `c` alone gives channel `c` of the value; None if channels mix."""
    sources = [operand for position, operand in enumerate(value.operands) if value.keeps_channels(position)]
    if isinstance(value, Map):
        return sources
    # Only a map's constants are cut down to the channels that stay.
    return sources if sources and not any(source.is_constant for source in sources) else None


def prune_dead_channels(graph: Graph) -> Graph:
    values = [value for value in graph.values() if not value.is_constant]
    kept = _kept_channels(values, graph)
    if not kept:
        return graph
    done: dict[Value, Value] = {}
    for old in values:
        with named(old.name):
            done[old] = _narrowed(old, done, kept)
    states = tuple(State(each.current, each.initial, done.get(each.next, each.next)) for each in graph.states)
    return replace(graph, outputs=tuple(done.get(output, output) for output in graph.outputs), states=states)


def _kept_channels(values: list[Value], graph: Graph) -> dict[Value, Array]:
    """For each value that can lose channels, the numbers of those that stay."""
    family = _families(values)
    fixed = {family.get(result) for result in graph.results}
    for sharer in readers_of_shared_weights(graph):
        fixed.update(family.get(each) for each in (sharer, *sharer.operands))
    readers: dict[Value, list[Conv]] = defaultdict(list)
    for value in values:
        if is_dense(value):
            readers[family[value.source]].append(value)
        elif (sources := channel_sources(value)) is None or not value.rank:
            fixed.update(family.get(each) for each in (value, *value.operands))
        else:
            fixed.update(family.get(operand) for operand in value.operands if operand not in sources)
    kept: dict[Value, Array] = {}
    for head in reversed([value for value in values if family[value] is value and value not in fixed]):
        live = np.zeros(head.shape[-1], bool)
        for conv in readers[head]:
            rows = kept.get(family[conv], slice(None))
            live |= ops.constant_value(conv.weights)[rows].any(axis=(0, 1, 2))
        count = int(live.sum())
        spare = -count % _CHANNEL_MULTIPLE if count else _CHANNEL_MULTIPLE
        live[np.flatnonzero(~live)[:spare]] = True
        if not live.all():
            kept[head] = np.flatnonzero(live)
    return {value: kept[family[value]] for value in values if family[value] in kept}


def _families(values: list[Value]) -> dict[Value, Value]:
    """Maps each value to the first of the values that must keep the same channels."""
    parent = {value: value for value in values}
    position = {value: index for index, value in enumerate(values)}

    def head(value: Value) -> Value:
        while parent[value] is not value:
            parent[value] = parent[parent[value]]
            value = parent[value]
        return value

    for value in values:
        for source in channel_sources(value) or ():
            if not source.is_constant:
                first, second = sorted((head(value), head(source)), key=position.__getitem__)
                parent[second] = first
    return {value: head(value) for value in values}


def _narrowed(old: Value, done: dict[Value, Value], kept: dict[Value, Array]) -> Value:
    channels = kept.get(old)
    if isinstance(old, Conv) and (channels is not None or old.source in kept):
        weights = old.weights
        if channels is not None:
            weights = changed_weights(weights, partial(ops.take, indices=channels, axis=0))
        if old.groups == 1 and old.source in kept:
            weights = changed_weights(weights, partial(ops.take, indices=kept[old.source], axis=3))
        groups = 1 if old.groups == 1 else weights.shape[0]
        return replace(old, source=done[old.source], weights=weights, groups=groups)
    if channels is not None and isinstance(old, Reshape):
        return Reshape(done[old.source], (*old.to[:-1], len(channels)))
    if channels is not None and isinstance(old, Map):
        sliced = {arg: ops.take(arg, channels, -1) for arg in channel_sources(old) or () if arg.is_constant}
        return replace(old, args=tuple(sliced.get(arg, done.get(arg, arg)) for arg in old.args))
    return map_children(old, lambda child: done.get(child, child))
