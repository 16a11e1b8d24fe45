"""Operations that select by value, and so give their results a length that depends on the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.bounded.lengths import (
    Extent,
    combined,
    compared,
    counted,
    ledger,
    limited,
    most_of,
    row_limit,
    value_of,
)
from graven_graph.bounded.movement import take
from graven_graph.bounded.tensor import (
    Tensor,
    extents_of,
    filled,
    full,
    guarded,
    padded_of,
    ramp,
    require_fixed,
    spliced,
    tensor,
)
from graven_graph.canonical import canonical, number_of
from graven_graph.errors import require
from graven_graph.primitives import Suppress, SuppressionRules, TruePositions, identity_of
from graven_graph.value import Value


def true_positions(x: Tensor) -> Tensor:
    """The flat positions (int32), in the padded tensor, of the elements that are not zero."""
    made = ledger().made
    if x not in made:
        mask = filled(x, 0) if x.dtype.is_bool else filled(x, 0).ne(0)
        made[x] = _true_positions(ops.reshape(mask, [mask.size]))
    positions: Tensor = made[x]
    return positions


def _true_positions(mask: Value) -> Tensor:
    if mask.is_constant:
        return ops.constant(np.flatnonzero(ops.constant_value(mask)), ir.INT32)
    length = limited(counted(ops.reduce("add", ops.cast(mask, ir.INT32)), mask.size))
    return tensor(canonical(TruePositions(mask, most_of(length))), [length])


def coordinates(positions: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Flat positions as int64 tuples, which lie along this axis of a matrix."""
    flat, (length,) = padded_of(positions), extents_of(positions)
    extents = (length, len(shape)) if axis else (len(shape), length)
    if not shape:
        return full(extents, ops.constant(0, ir.INT64))
    parts = []
    for extent in reversed(shape[1:]):
        parts.append(flat % extent)
        flat //= extent
    return tensor(ops.stack([ops.cast(part, ir.INT64) for part in (flat, *parts[::-1])], axis), extents)


def nonzero(x: Tensor, axis: int) -> Tensor:
    """The coordinates of the elements that are not zero, as tuples along this axis."""
    return coordinates(true_positions(x), padded_of(x).shape, axis)


def argsort(x: Tensor, axis: int, count: Extent, *, descending: bool) -> Tensor:
    """The first `count` of the positions (int32) that sort the axis, stably. Too few fail the run."""
    axis, own = ops.axis_of(axis, x.rank), extents_of(x)
    last = identity_of("max" if descending else "min", x.dtype)
    keys = filled(x, math.nan if last == math.inf else last, [axis])
    order = ops.argsort(
        keys, axis, descending=descending, count=max(min(most_of(count), keys.shape[axis]), 0)
    )
    return tensor(guarded(order, compared("le", count, own[axis])), spliced(own, axis, count))


class Distinct(NamedTuple):
    values: Tensor
    first_positions: Tensor
    inverse: Tensor
    """For each row of the source, its position among the values."""
    counts: Tensor


def unique(x: Tensor, *, in_order_of_value: bool) -> Distinct:
    """The distinct rows of the first axis: in rising order, or in that of their first appearance."""
    require_fixed(x, range(1, x.rank))
    length, bound = extents_of(x)[0], padded_of(x).shape[0]
    rows = ops.reshape(padded_of(x), (bound, math.prod(padded_of(x).shape[1:])))
    if not bound:
        nothing = ops.constant([], ir.INT32)
        return Distinct(x, nothing, nothing, nothing)
    order = _lexical_order(rows, length)
    ordered = ops.take(rows, order, checked=False)
    differs = ops.reduce("max", ordered[1:].ne(ordered[:-1]), 1, keepdims=False)
    begins_run = ops.pad(differs, [1], [0], True)
    starts = true_positions(tensor(begins_run, [length]))
    (count,) = extents_of(starts)
    ends = ops.pad(filled(starts, value_of(length))[1:], [0], [1], value_of(length))
    first, sizes = ops.take(order, padded_of(starts), checked=False), ends - padded_of(starts)
    run = ops.scan("add", ops.cast(begins_run, ir.INT32), 0) - 1
    inverse = tensor(ops.scatter(run, order, run), [length])
    if not in_order_of_value:
        by_first = ops.argsort(filled(tensor(first, [count]), bound), 0)
        first, sizes = (ops.take(each, by_first, checked=False) for each in (first, sizes))
        inverse = take(tensor(ops.scatter(by_first, by_first, ramp(0, by_first.size)), [count]), inverse)
    first_positions = tensor(first, [count])
    return Distinct(take(x, first_positions), first_positions, inverse, tensor(sizes, [count]))


def _lexical_order(rows: Value, length: Extent) -> Value:
    """Stable sorts by each column, the last first. Padding starts at the end, and stays there."""

    def sorted_by(column: Value, order: Value) -> Value:
        keys = tensor(ops.take(column, order, checked=False), [length])
        moves = ops.argsort(filled(keys, math.nan if rows.dtype.is_float else identity_of("min", rows.dtype)))
        return ops.take(order, moves, checked=False)

    def step(trip: Value, order: Value) -> list[Value]:
        column = ops.take(rows, rows.shape[1] - 1 - trip, 1, checked=False)
        return [ops.constant(True), sorted_by(column, order)]

    start = ramp(0, rows.shape[0])
    if rows.shape[1] > 1:
        return ops.loop(step, [start], rows.shape[1])[0]
    return sorted_by(rows[:, 0], start) if rows.shape[1] else start


@dataclass(frozen=True)
class Kept:
    """What a suppression keeps, with zeros past `count`."""

    positions: Value
    """Flat ones, in the padded scores."""
    scores: Value
    count: Extent


def suppress(
    boxes: Tensor,
    scores: Tensor,
    limit: Value,
    score_threshold: Value,
    overlap_threshold: Value,
    rules: SuppressionRules,
    *,
    decay: Value | None = None,
    rows: int | None = None,
) -> Kept:
    """See `Suppress`. Without `rows`, there are as many as can be kept, under the user's bound."""
    shapes = f"the boxes {list(extents_of(boxes))} do not fit the scores {list(extents_of(scores))}"
    require(boxes.rank == scores.rank == 3, shapes)
    require_fixed(boxes, [0, 2])
    require_fixed(scores, [0, 1])
    (_, box_count, _), (_, _, score_count) = extents_of(boxes), extents_of(scores)
    require(box_count == score_count or not isinstance(box_count + score_count, int), shapes)
    bound = min(padded_of(boxes).shape[1], padded_of(scores).shape[2])
    candidates = guarded(padded_of(scores), compared("eq", box_count, score_count))
    limit = ops.cast(ops.clip(ops.reshape(limit, ()), 0, bound), ir.INT32)
    per_class = number_of(limit)
    most = math.prod(candidates.shape[:2]) * (bound if per_class is None else int(per_class))
    # One row more than the user's bound shows whether a run exceeds it.
    room = min(most, row_limit(most) + 1) if rows is None else rows
    found = canonical(
        Suppress(
            padded_of(boxes)[:, :bound],
            candidates[:, :, :bound],
            value_of(combined("min", box_count, score_count)),
            limit,
            ops.reshape(score_threshold, ()),
            ops.reshape(overlap_threshold, ()),
            None if decay is None else ops.reshape(decay, ()),
            rules,
            room,
        )
    )
    is_kept, positions = found[0] >= 0, ops.maximum(found[0], 0)
    count = counted(ops.reduce("add", ops.cast(is_kept, ir.INT32)), min(room, most))
    if bound != candidates.shape[2]:
        positions = positions // bound * candidates.shape[2] + positions % bound
    if decay is not None:
        finals = ops.bitcast(found[1], ir.FLOAT32)
    elif candidates.size:
        finals = ops.where(is_kept, ops.take(ops.reshape(candidates, [candidates.size]), positions), 0)
    else:
        finals = ops.full([room], 0, ir.FLOAT32)
    return Kept(positions, finals, limited(count) if rows is None else count)
