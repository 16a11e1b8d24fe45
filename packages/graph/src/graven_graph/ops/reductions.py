"""Operations along axes."""

from __future__ import annotations

import math
from collections.abc import Iterable

from graven_graph.canonical import canonical
from graven_graph.ops.elementwise import apply, cast, where
from graven_graph.ops.movement import axes_of, axis_of, squeeze
from graven_graph.primitives import ArgReduce, PartialSort, Reduce, Scan, Sort
from graven_graph.value import Value
from graven_ir import FLOAT32, INT32, INT64, fits, type_limits


def reduce(op: str, x: Value, axes: int | Iterable[int] | None = None, *, keepdims: bool = True) -> Value:
    """Combines by `add`, `mul`, `min` or `max`, in the type of `x`."""
    listed = axes_of(axes, x.rank)
    result = canonical(Reduce(op, x, listed))
    return result if keepdims else squeeze(result, listed)


def widened(x: Value) -> Value:
    """Half-precision values as float32, in which runtimes sum them. Other types stay."""
    return cast(x, FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def mean(x: Value, axes: int | Iterable[int] | None = None, *, keepdims: bool = True) -> Value:
    """That of integers is exact, and rounded towards zero."""
    listed = axes_of(axes, x.rank)
    count = math.prod(x.shape[axis] for axis in listed)
    if not x.dtype.is_integer:
        return cast(reduce("add", widened(x), listed, keepdims=keepdims) / count, x.dtype)
    result = _integer_mean(x, listed, max(count, 1))
    return result if keepdims else squeeze(result, listed)


def _integer_mean(x: Value, axes: tuple[int, ...], count: int) -> Value:
    low, high = type_limits(x.dtype)
    for wide in (INT32, INT64):
        if fits((low * count, high * count), wide):
            return cast(reduce("add", cast(x, wide), axes) / count, x.dtype)
    # No type is wider, so quotients and remainders are summed apart.
    remainder = reduce("add", x % count, axes)
    floor = reduce("add", x // count, axes) + remainder // count
    return where((floor < 0) & (remainder % count).ne(0), floor + 1, floor)


def arg_reduce(op: str, x: Value, axis: int, *, keepdims: bool = True) -> Value:
    """The position (int32) of the first `min` or `max`."""
    result = canonical(ArgReduce(op, x, axis_of(axis, x.rank)))
    return result if keepdims else squeeze(result, axis)


def scan(op: str, x: Value, axis: int) -> Value:
    return canonical(Scan(op, x, axis_of(axis, x.rank)))


def argsort(x: Value, axis: int = -1, *, descending: bool = False, count: int | None = None) -> Value:
    """The positions (int32) that sort the axis, stably, or only the first `count` of them."""
    axis = axis_of(axis, x.rank)
    return canonical(Sort(x, axis, descending) if count is None else PartialSort(x, axis, descending, count))


def softmax(x: Value, axes: int | Iterable[int] = -1) -> Value:
    listed = axes_of(axes, x.rank)
    powers = apply("exp", widened(x - reduce("max", x, listed)))
    return cast(powers / reduce("add", powers, listed), x.dtype)


def log_softmax(x: Value, axes: int | Iterable[int] = -1) -> Value:
    listed = axes_of(axes, x.rank)
    shifted = widened(x - reduce("max", x, listed))
    # The largest term is 1. Left out of the sum, it does not swamp the others when they are tiny.
    is_largest = shifted.eq(0)
    ties = reduce("add", cast(is_largest, shifted.dtype), listed) - 1
    others = reduce("add", where(is_largest, 0, apply("exp", shifted)), listed)
    return cast(shifted - apply("log1p", others + ties), x.dtype)
