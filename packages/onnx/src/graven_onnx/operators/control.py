"""If, Loop and Scan."""

from collections.abc import Sequence
from functools import partial

import graven_ir as ir
from graven_graph import Value, bounded, number_of, ops, require
from graven_graph.bounded import Bounded, Tensor
from graven_graph.frontend import UnsupportedError, require_supported
from graven_onnx.errors import BlockedError, blockers_of
from graven_onnx.items import Ints, Item, Subgraph
from graven_onnx.limits import MAX_UNROLLED
from graven_onnx.operators.windows import per_axis
from graven_onnx.registry import operator

_TRUE = ops.constant(True)


def _any_tensors(items: Sequence[Item]) -> list[Tensor]:
    found = [item for item in items if isinstance(item, Value | Bounded)]
    require_supported(len(found) == len(items), "a sequence or optional in it varies at run time")
    return found


def tensors(items: Sequence[Item]) -> list[Value]:
    found = [item for item in _any_tensors(items) if isinstance(item, Value)]
    require_supported(
        len(found) == len(items), "the length of a tensor that it passes on depends on the data"
    )
    return found


@operator("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    condition = ops.reshape(condition, ())
    if (choice := number_of(condition)) is not None:
        return tuple((then_branch if choice else else_branch)())
    # With no argument, nothing would count as inside the branches, not even what can fail.
    outer = [*then_branch.outer_values(), *else_branch.outer_values()]
    if all(value.is_constant for value in outer):
        outer.append(condition)
    finished = []

    def run(body: Subgraph, *args: Value) -> list[Tensor]:
        results = _any_tensors(body(captured=dict(zip(outer, args, strict=True))))
        finished.append(body)
        return results

    try:
        return tuple(bounded.branch(condition, outer, partial(run, then_branch), partial(run, else_branch)))
    except BlockedError as error:
        raise BlockedError([*error.blockers, *(() if finished else blockers_of(else_branch))]) from None


@operator("Loop")
def loop(limit: Value | None, condition: Value | None, *initial: Item, body: Subgraph) -> tuple[Item, ...]:
    """As in onnxruntime, the body's condition ends the loop even if the node has none of its own.

    It becomes a loop in C if it can. If its shapes depend on the iteration it is unrolled, which needs a
    known number of trips. Trying both ways at each level of nested loops would take exponential time, so an
    import starts from how the last one ended.
    """
    limit = None if limit is None else ops.reshape(limit, ())
    condition = _TRUE if condition is None else ops.reshape(condition, ())
    attempts = body.attempts
    if attempts.was_unrolled and (unrolled := _unrolled(limit, condition, initial, body)) is not None:
        return unrolled
    if attempts.was_blocked and number_of(condition) and (limit is None or (number_of(limit) or 0) > 0):
        # The first trip knows the most. If that is still blocked, so are both ways.
        body(ops.constant(0, ir.INT64), _TRUE, *initial)
    try:
        rolled = _rolled(limit, condition, tensors(initial), body)
    except (UnsupportedError, BlockedError):
        attempts.was_blocked = True
        unrolled = None if attempts.was_unrolled else _unrolled(limit, condition, initial, body)
        if unrolled is None:
            raise
        attempts.was_unrolled, attempts.was_blocked = True, False
        return unrolled
    attempts.was_unrolled = attempts.was_blocked = False
    return tuple(rolled)


def _rolled(limit: Value | None, condition: Value, initial: list[Value], body: Subgraph) -> list[Value]:
    trips = None if limit is None else number_of(limit)

    def step(iteration: Value, *carried: Value) -> list[Value]:
        count = ops.cast(iteration, ir.INT64)
        again, *results = tensors(body(count, _TRUE, *carried))
        require(again.dtype.is_bool and again.size == 1, f"its condition is {again.type}")
        same = [value.type for value in results[: len(carried)]] == [value.type for value in carried]
        require_supported(same, "the shapes of its carried values change between iterations")
        is_counted = trips is not None and number_of(again) == number_of(condition) == 1
        collects = len(results) > len(carried)
        require_supported(is_counted or not collects, "the length of its output depends on the data")
        require_supported(limit is not None or number_of(again) != 1, "it never ends")
        return [again if limit is None or trips is not None else again & (count + 1 < limit), *results]

    most = ops.UNBOUNDED if trips is None else int(min(max(trips, 0), ops.UNBOUNDED))
    return ops.loop(step, initial, most, enter=condition if limit is None else condition & (limit > 0))


def _unrolled(
    limit: Value | None, condition: Value, carried: Sequence[Item], body: Subgraph
) -> tuple[Item, ...] | None:
    """None if the number of trips is not known."""
    trips, again = MAX_UNROLLED + 1 if limit is None else number_of(limit), number_of(condition)
    if trips is None or again is None:
        return None
    most = int(min(trips, MAX_UNROLLED + 1)) if again else 0
    collected: list[list[Value]] = []
    for trip in body.repeated(most) if body.passes_condition else range(most):
        flag, *results = body(ops.constant(trip, ir.INT64), _TRUE, *carried)
        require(len(results) >= len(carried), "its body gives too few results")
        again, carried = number_of(tensors([flag])[0]), results[: len(carried)]
        collected.append(tensors(results[len(carried) :]))
        if again is None:
            return None
        if not again:
            break
        if most > MAX_UNROLLED and (body.passes_condition or trip == MAX_UNROLLED):
            require_supported(limit is None, f"it must be unrolled, and has more than {MAX_UNROLLED} trips")
            return None
    return (*carried, *(ops.stack(column) for column in zip(*collected, strict=True)))


@operator("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> tuple[Value, ...]:
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sources = [
        ops.move_axis(ops.flip(x, axis) if backwards else x, axis, 0)
        for x, axis, backwards in _directed(scanned, scan_input_axes, scan_input_directions)
    ]
    require(len({x.shape[0] for x in sources}) == 1, "its scanned inputs differ in length")

    def step(iteration: Value, *carried: Value) -> list[Value]:
        return [_TRUE, *tensors(body(*carried, *(ops.take(x, iteration, checked=False) for x in sources)))]

    results = ops.loop(step, states, sources[0].shape[0])
    stacked = _directed(results[len(states) :], scan_output_axes, scan_output_directions)
    moved = [ops.move_axis(ops.flip(y, 0) if backwards else y, 0, axis) for y, axis, backwards in stacked]
    return (*results[: len(states)], *moved)


def _directed(
    values: Sequence[Value], axes: Ints | None, directions: Ints | None
) -> list[tuple[Value, int, int]]:
    lists = (
        per_axis(axes, len(values), 0, "a list of axes"),
        per_axis(directions, len(values), 0, "directions"),
    )
    return list(zip(values, *lists, strict=True))


@operator("Scan", since=8)
def batched_scan(
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints | None = None,
) -> tuple[Value, ...]:
    require_supported(
        lengths is None, "its input 'sequence_lens' is not supported; export to opset 9 or later"
    )

    one_scan = partial(scan, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    def step(batch: Value) -> list[Value]:
        return [_TRUE, *one_scan(*(ops.take(x, batch) for x in inputs))]

    return tuple(ops.loop(step, [], inputs[0].shape[0]))
