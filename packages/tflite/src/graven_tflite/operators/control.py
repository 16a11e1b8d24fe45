"""Operators that call subgraphs. Variables that a subgraph assigns travel with its arguments."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import partial

from graven_graph import Graph, Input, ModelError, Value, count_trips, number_of, ops, require
from graven_tflite.limits import MAX_UNROLLED_TRIPS
from graven_tflite.registry import operator
from graven_tflite.requantization import requantized
from graven_tflite.structure import Declaration
from graven_tflite.tensors import Declared, Tensor
from graven_tflite.translation import Call

_FEW_TRIPS = 64
"""After unrolling so many, it pays to count the rest, and so to refuse a loop past the limit at once."""


def _rescaled(
    values: Sequence[Value], old: Sequence[Declaration | None], new: Sequence[Declaration | None]
) -> list[Value]:
    """Values that pass from one subgraph's tensors into another's, which may have other scales."""
    require(len(values) == len(old) == len(new), "it and its subgraph differ in their inputs or outputs")
    return [
        requantized(Declared(target), Tensor(source, value)) if source and target and target.dtype else value
        for value, source, target in zip(values, old, new, strict=True)
    ]


def _run(call: Call, index: int, args: Sequence[Value]) -> list[Value]:
    """Calls a subgraph. A loop's body gives the operator's inputs again, and other subgraphs its outputs."""
    subgraph, instruction = call.translation.calls.subgraphs[index], call.instruction
    given = instruction.inputs[len(instruction.inputs) - len(args) :]
    results = call.translation.call(index, _rescaled(args, given, subgraph.inputs))
    if index == call.options.get("cond_subgraph_index"):
        return results
    if call.operator != "WHILE":
        return _rescaled(results, subgraph.outputs, instruction.outputs)
    # What the body only passes on is not rounded to its scale and back.
    ends = zip(
        subgraph.inputs, subgraph.outputs, args, _rescaled(results, subgraph.outputs, given), strict=True
    )
    return [arg if taken is returned else result for taken, returned, arg, result in ends]


def _threaded(call: Call, index: int, keys: Sequence[Hashable], args: Sequence[Value]) -> list[Value]:
    """Calls a subgraph, with the variables `keys` after both the arguments and the results."""
    variables, count = call.translation.variables, len(args) - len(keys)
    with variables.aside():
        variables.assigned.update(zip(keys, args[count:], strict=True))
        return [*_run(call, index, args[:count]), *map(variables.read, keys)]


def _assigned_by(call: Call, indices: Sequence[int], args: Sequence[Value]) -> list[Hashable]:
    """The variables that the subgraphs change, found by a trial call."""
    variables, keys = call.translation.variables, {}
    for index in filter(call.translation.calls.changes_state, indices):
        with variables.aside():
            variables.assigned = {}
            _run(call, index, args)
            keys.update(variables.assigned)
    return list(keys)


def _results(call: Call, keys: Sequence[Hashable], results: Sequence[Value]) -> Sequence[Value]:
    count = len(results) - len(keys)
    call.translation.variables.assigned.update(zip(keys, results[count:], strict=True))
    return results[:count]


@operator("IF", types=("bool",))
def if_(
    call: Call, condition: Tensor, *inputs: Tensor, then_subgraph_index: int, else_subgraph_index: int
) -> Sequence[Value]:
    args = [each.value for each in inputs]
    keys = _assigned_by(call, [then_subgraph_index, else_subgraph_index], args)
    results = ops.branch(
        ops.reshape(condition.value, ()),
        [*args, *map(call.translation.variables.read, keys)],
        lambda *inner: _threaded(call, then_subgraph_index, keys, inner),
        lambda *inner: _threaded(call, else_subgraph_index, keys, inner),
    )
    return _results(call, keys, results)


@operator("WHILE")
def while_(
    call: Call, *inputs: Tensor, cond_subgraph_index: int, body_subgraph_index: int
) -> Sequence[Value]:
    args = [each.value for each in inputs]
    results = _repeated(call, cond_subgraph_index, body_subgraph_index, args)
    return _rescaled(results, call.instruction.inputs, call.instruction.outputs)


def _repeated(call: Call, condition: int, body: int, args: Sequence[Value]) -> Sequence[Value]:
    """A loop in C if that can be had, or else unrolled.

    Trying both forms at each level of nested loops would take exponential time, so a loop that is translated
    again starts from how it ended the last time.
    """
    translation, loop = call.translation, call.instruction
    if loop in translation.blocked_loops and (results := _blocked(call, condition, body, args)):
        return results
    forms = (_unrolled, _looped) if loop in translation.unrolled_loops else (_looped, _unrolled)
    for form in forms:
        if results := translation.attempt(partial(form, call, condition, body, args)):
            translation.blocked_loops.discard(loop)
            if form is _unrolled:
                translation.unrolled_loops.add(loop)
            return results
        translation.calls.repeat(condition, body)
    translation.blocked_loops.add(loop)
    return _blocked(call, condition, body, args) or _looped(call, condition, body, args)


def _blocked(call: Call, condition: int, body: int, args: Sequence[Value]) -> Sequence[Value] | None:
    """Stand-ins for the results, if one translation of the body shows that both forms are blocked."""
    translation, known = call.translation, len(call.translation.blockers)
    translation.calls.repeat(condition, body)
    with translation.variables.aside():
        flags = list(map(number_of, _run(call, condition, args)))
        if flags == [True]:
            _run(call, body, args)  # The first trip knows the most.
        elif flags != [False]:
            _looped(call, condition, body, args)
    return [Input(arg.type) for arg in args] if len(translation.blockers) > known else None


def _unrolled(call: Call, condition: int, body: int, args: Sequence[Value]) -> Sequence[Value]:
    """With a constant counter, a body may use it in shapes, as the converter does to write into a list."""
    known, first_types = len(call.translation.blockers), [arg.type for arg in args]
    for trip in itertools.count():
        flags = list(map(number_of, _run(call, condition, args)))
        if flags == [False]:
            return args
        require(flags == [True], "its number of trips depends on the data")
        # Where a tensor grows, its shape may be what ends the loop, and no counter tells when.
        is_countable = trip == _FEW_TRIPS and [arg.type for arg in args] == first_types
        trips_left = _trips_left(call, condition, body, args) if is_countable else 1
        if trip + trips_left > MAX_UNROLLED_TRIPS:
            break
        call.translation.calls.repeat(condition, body)
        args = _run(call, body, args)
        require(len(call.translation.blockers) == known, "its body is blocked")
    raise ModelError(
        f"the loop {call.instruction.name!r} must be unrolled, since its shapes depend on its counter, "
        f"and has more than the limit of {MAX_UNROLLED_TRIPS} trips"
    )


def _trips_left(call: Call, condition: int, body: int, args: Sequence[Value]) -> int:
    """At least so many, found by running only the counters. The rest of the body may be blocked."""
    any_trip = [Input(arg.type) for arg in args]
    with call.translation.without_trace():
        results = _run(call, body, any_trip)
        flags = _run(call, condition, results)
    iteration = ops.placeholder("iteration", (), "int32")
    return count_trips(Graph((iteration, *any_trip), (flags[0], *results)), args) or 1


def _looped(call: Call, condition: int, body: int, inputs: Sequence[Value]) -> Sequence[Value]:
    subgraph = call.translation.calls.subgraphs[body]
    require(len(subgraph.inputs) == len(subgraph.outputs) == len(inputs), "its body must give what it takes")
    # What the body only passes on is not carried, so weights stay constants and are never copied.
    carried = [at for at in range(len(inputs)) if subgraph.inputs[at] is not subgraph.outputs[at]]
    any_trip = [Input(value.type) if at in carried else value for at, value in enumerate(inputs)]
    keys = _assigned_by(call, [condition, body], any_trip)
    args = [*inputs, *map(call.translation.variables.read, keys)]
    carried += range(len(inputs), len(args))

    def among_args(changed: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(carried, changed, strict=True))
        return [replaced.get(at, arg) for at, arg in enumerate(args)]

    def test(values: Sequence[Value]) -> list[Value]:
        """Whether to go on, then what is carried."""
        results = _threaded(call, condition, keys, values)
        require(len(results) == 1 + len(keys), "its condition must give one value")
        after = [*values[: len(inputs)], *results[1:]]
        return [results[0], *(after[at] for at in carried)]

    def step(_: Value, *changed: Value) -> list[Value]:
        return test(_threaded(call, body, keys, among_args(changed)))

    enter, *first = test(args)
    return _results(call, keys, among_args(ops.loop(step, first, enter=enter)))


@operator("STABLEHLO_COMPOSITE")
def composite(call: Call, *inputs: Tensor, decomposition_subgraph_index: int) -> list[Value]:
    return _run(call, decomposition_subgraph_index, [each.value for each in inputs])
