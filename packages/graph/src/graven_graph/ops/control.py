"""Loops, branches and external calls. Bodies are Python functions that may use any outer value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import graven_ir as ir
from graven_graph.canonical import number_of
from graven_graph.compounds import COUNTER, UNBOUNDED, Branch, Compound, External, Loop, Result
from graven_graph.graph import Graph
from graven_graph.ops.elementwise import as_value
from graven_graph.ops.movement import reshape
from graven_graph.primitives import Input
from graven_graph.value import TensorType, Value
from graven_node import map_children, post_order

Body: TypeAlias = Callable[..., Sequence[Value]]


def loop(
    body: Body, carried: Sequence[Value], trips: int = UNBOUNDED, *, enter: Value | bool = True
) -> list[Value]:
    """Repeats `body(iteration, *carried) -> (again, *carried, *collected)`; see `Loop`.

    `iteration` is an int32 of rank 0. What does not depend on it or on a carried value runs once, outside,
    unless it could fail a run in which the loop is not entered.
    """
    inputs = [Input(COUNTER), *(Input(value.type) for value in carried)]
    again, *outputs = body(*inputs)
    outputs = [reshape(again, ()), *outputs]
    entered = reshape(as_value(enter, ir.BOOL), ())
    captured = _outer_values(inputs, outputs, always_runs=trips > 0 and bool(number_of(entered)))
    graph = _closed(inputs, captured, outputs)
    return _results(Loop(entered, tuple(carried), tuple(captured), graph, trips))


def branch(
    condition: Value,
    args: Sequence[Value],
    then: Callable[..., Sequence[Any]],
    otherwise: Callable[..., Sequence[Any]],
    reconcile: Callable[[Any, Any], Sequence[Sequence[Value]]] = lambda *results: results,
) -> list[Value]:
    """`then(*args)` or `otherwise(*args)`. Only what depends on the arguments is skipped when not chosen.

    `reconcile` takes the results of both, and gives for each side values of the same types.
    """
    known = number_of(condition)
    if known is not None:
        return list((then if known else otherwise)(*args))
    passed = [arg for arg in dict.fromkeys(args) if not arg.is_constant]
    traces = []
    for body in (then, otherwise):
        inputs = {arg: Input(arg.type, name=arg.name) for arg in passed}
        traces.append((list(inputs.values()), list(body(*(inputs.get(arg, arg) for arg in args)))))
    owns, results = zip(*traces, strict=True)
    traces = list(zip(owns, map(list, reconcile(*results)), strict=True))
    captured = list(dict.fromkeys(value for trace in traces for value in _outer_values(*trace)))
    graphs = [_closed(own, captured, outputs) for own, outputs in traces]
    return _results(Branch(reshape(condition, ()), (*passed, *captured), *graphs))


def external(
    function: str, args: Sequence[Value], results: Sequence[TensorType], source: str | None = None
) -> list[Value]:
    """Calls a C function; see `External`."""
    return _results(External(function, tuple(args), tuple(results), source))


def _results(compound: Compound) -> list[Value]:
    return [Result(compound, position) for position in range(len(compound.results))]


def _outer_values(
    inputs: Sequence[Input], outputs: Sequence[Value], *, always_runs: bool = False
) -> list[Value]:
    """What the body uses that is neither constant nor computed from its inputs."""
    inner: set[Value] = set(inputs)
    used = list(outputs)
    # Walking into older values, for each loop of a model, would take quadratic time.
    oldest = min((each.serial for each in inputs), default=math.inf)
    for value in post_order(outputs, lambda value: value.operands if value.serial > oldest else ()):
        is_guarded = value.serial > oldest and value.can_fail and not always_runs
        if is_guarded or any(operand in inner for operand in value.operands):
            inner.add(value)
            used += value.operands
    return [value for value in dict.fromkeys(used) if value not in inner and not value.is_constant]


def _closed(inputs: Sequence[Input], captured: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    stand_ins = [Input(value.type, name=value.name) for value in captured]
    done: dict[Value, Value] = dict(zip(captured, stand_ins, strict=True))
    for value in post_order(outputs, lambda value: () if value in done else value.operands):
        if value not in done:
            done[value] = map_children(value, lambda child: done.get(child, child))
    return Graph((*inputs, *stand_ins), tuple(done[output] for output in outputs))
