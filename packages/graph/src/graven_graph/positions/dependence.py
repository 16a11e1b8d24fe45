"""How the positions along one axis of a value come from those of its operands.

Most primitives move nothing along most axes, and say so with the trait `axes_in_step`. The few that do move
positions have a class each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.positions.spans import clipped, cut
from graven_graph.primitives import (
    Broadcast,
    Concat,
    Frames,
    Gather,
    Pad,
    Reshape,
    Slice,
    Sliding,
    Sweep,
    with_extent,
)
from graven_graph.value import Array, Value, named
from graven_node import map_children, replace

Primitive = TypeVar("Primitive", bound=Value, covariant=True)
_LONGEST_PERIOD = 64


class Dependence(Generic[Primitive]):
    """This base is for a value whose position `n` reads position `n` of its operands."""

    are_side_by_side = False
    """Whether each position reads one of the operands, and not all of them."""

    def __init__(self, value: Primitive, axis: int, axes: Mapping[int, int]) -> None:
        self.value, self.axis = value, axis
        self.axes = axes
        """By an operand's position, the axis of it that is followed. The other operands are read whole."""

    @property
    def moves_nothing(self) -> bool:
        """Whether each position reads just the same one of each operand that is followed."""
        every = range(self.value.shape[self.axis])
        return all(self.needs(every[n : n + 1], at) == [every[n : n + 1]] for at in self.axes for n in every)

    def needs(self, span: range, position: int) -> list[range]:
        """The positions of an operand that these positions read."""
        return [span]

    def rate(self) -> Fraction | None:
        """How many positions it has for each one of an operand. None if it does not keep their order."""
        return Fraction(1)

    def within(self, span: range, position: int, shift: int) -> range:
        """The positions that read only this span of an operand, and follow it when it moves by `shift`."""
        return span

    def part(self, span: range, read: Callable[[int, range], Value], whole: Callable[[int], Value]) -> Value:
        """Computes these positions. By an operand's position, `read` gives a span of it and `whole` all."""
        with named(self.value.name):
            operands = [
                ops.concat([read(at, each) for each in self.needs(span, at)], self.axes[at])
                if at in self.axes
                else whole(at)
                for at in range(len(self.value.operands))
            ]
            return self._rebuilt(span, operands)

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        """Each operand that is followed has just the positions that `needs` named."""
        given = iter(operands)
        return canonical(map_children(self.value, lambda old: next(given) if isinstance(old, Value) else old))


def dependence_of(value: Value, axis: int) -> Dependence[Value] | None:
    """None if a position may depend on any other."""
    if value.size == 0:
        return None
    match value:
        case Sliding() if axis in (1, 2):
            return _Swept(value, axis, {0: axis})
        case Frames() if axis == value.axis:
            return _Swept(value, axis, {0: axis})
        case Slice():
            return _Sliced(value, axis, {0: axis})
        case Pad():
            return _Padded(value, axis, {0: axis})
        case Concat() if axis == value.axis:
            return _Joined(value, axis, dict.fromkeys(range(len(value.parts)), axis))
        case Broadcast():
            return _Repeated(value, axis, {} if value.source.shape[axis] == 1 else {0: axis})
        case Reshape():
            outer, shape = math.prod(value.shape[:axis]), value.source.shape
            alike = [
                each for each in range(len(shape)) if math.prod(shape[:each]) == outer and shape[each] > 1
            ]
            return _Regrouped(value, axis, {0: alike[0]}) if alike else None
        case Gather() if _has_fixed_places(value) and 0 <= axis - value.axis < value.indices.rank:
            return _Picked(value, axis, {0: value.axis})
    axes = value.axes_in_step(axis)
    return None if axes is None else Dependence(value, axis, axes)


def longest_run(holds: Array, axis: int) -> range:
    """The most neighbouring positions along the axis at which every element is true."""
    along = holds.all(tuple(each for each in range(holds.ndim) if each != axis))
    ends = np.flatnonzero(np.diff(along, prepend=False, append=False)).tolist()
    return max(map(range, ends[::2], ends[1::2]), key=len, default=range(0))


def _has_fixed_places(gather: Gather) -> bool:
    return gather.indices.is_constant and not gather.checked and not gather.source.is_constant


def _divided_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


class _Swept(Dependence[Sliding | Frames]):
    """A convolution, a pool or frames. Positions of the source that no tap reads are left out."""

    @cached_property
    def _field(self) -> str:
        if isinstance(self.value, Frames):
            return "sweep"
        return "rows" if self.axis == 1 else "columns"

    @cached_property
    def _sweep(self) -> Sweep:
        sweep: Sweep = getattr(self.value, self._field)
        return sweep

    def needs(self, span: range, position: int) -> list[range]:
        return self._part_of_sweep(span)[0]

    def rate(self) -> Fraction:
        return Fraction(1, self._sweep.stride)

    def within(self, span: range, position: int, shift: int) -> range:
        sweep = self._sweep
        first = _divided_up(span.start + sweep.before, sweep.stride)
        return range(first, (span.stop - 1 + sweep.before - sweep.reach) // sweep.stride + 1)

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        _, sweep = self._part_of_sweep(span)
        weights = dict(zip(self.value.weight_axes, operands[1:], strict=True))
        return canonical(replace(self.value, source=operands[0], **weights, **{self._field: sweep}))

    def _part_of_sweep(self, span: range) -> tuple[list[range], Sweep]:
        """The spans of the source to join, and the sweep over them that gives these positions."""
        sweep, extent = self._sweep, self.value.source.shape[self.axis]
        # The distances between windows and between taps, or 0 where there is only one.
        stride = span.step * sweep.stride if len(span) > 1 else 0
        dilation = sweep.dilation if sweep.taps > 1 else 0
        first = span[0] * sweep.stride - sweep.before
        last = span[-1] * sweep.stride - sweep.before + sweep.reach
        if first >= 0 and last < extent and 0 < 2 * len(span) * stride <= dilation:
            # The taps lie far apart, so each gets a block of its own.
            starts = (first + tap * dilation for tap in range(sweep.taps))
            blocks = [range(start, start + len(span) * stride, stride) for start in starts]
            return blocks, Sweep(sweep.taps, dilation=len(span))
        step = math.gcd(stride, dilation) or 1
        read = range(first, last + 1, step)
        inside, before = clipped(read, 0, extent), len(clipped(read, first, 0))
        after = len(read) - len(inside) - before
        return [inside], Sweep(sweep.taps, stride // step or 1, dilation // step or 1, before, after)


class _Sliced(Dependence[Slice]):
    @cached_property
    def _picked(self) -> range:
        return self.value.ranges[self.axis]

    def needs(self, span: range, position: int) -> list[range]:
        picked = self._picked[span.start : span.stop : span.step]
        return [picked if picked.step > 0 else picked[::-1]]

    def rate(self) -> Fraction:
        return Fraction(1, abs(self._picked.step))

    def within(self, span: range, position: int, shift: int) -> range:
        start, step = self._picked.start, self._picked.step
        if step < 0:
            return range(0)
        return range(_divided_up(span.start - start, step), _divided_up(span.stop - start, step))

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        start, step = (0, 1) if self._picked.step > 0 else (len(span) - 1, -1)
        old, axis = self.value, self.axis
        fields = zip((old.starts, old.steps, old.counts), (start, step, len(span)), strict=True)
        return canonical(Slice(operands[0], *(with_extent(each, axis, own) for each, own in fields)))


def _moved(span: range, distance: int) -> range:
    return range(span.start + distance, span.stop + distance, span.step)


class _Padded(Dependence[Pad]):
    def needs(self, span: range, position: int) -> list[range]:
        return [clipped(_moved(span, -self.value.before[self.axis]), 0, self.value.source.shape[self.axis])]

    def within(self, span: range, position: int, shift: int) -> range:
        return _moved(span, self.value.before[self.axis])

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        (source, fill), old, axis = operands, self.value, self.axis
        before = len(clipped(span, 0, old.before[axis]))
        after = len(span) - before - source.shape[axis]
        return canonical(
            Pad(source, fill, with_extent(old.before, axis, before), with_extent(old.after, axis, after))
        )


class _Joined(Dependence[Concat]):
    are_side_by_side = True

    def needs(self, span: range, position: int) -> list[range]:
        extent = self.value.parts[position].shape[self.axis]
        return [clipped(_moved(span, -self.value.starts[position]), 0, extent)]

    def within(self, span: range, position: int, shift: int) -> range:
        return _moved(span, self.value.starts[position])


class _Repeated(Dependence[Broadcast]):
    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        return ops.broadcast_to(operands[0], with_extent(self.value.shape, self.axis, len(span)))


class _Regrouped(Dependence[Reshape]):
    """The same axes lie before both, so each position of either is a run of the same line of elements."""

    @cached_property
    def _runs(self) -> tuple[int, int]:
        """The elements in one position of the result, and in one of the source."""
        value = self.value
        return math.prod(value.shape[self.axis + 1 :]), math.prod(value.source.shape[self.axes[0] + 1 :])

    def needs(self, span: range, position: int) -> list[range]:
        own, theirs = self._runs
        if own == theirs:
            return [span]
        return [range(span[0] * own // theirs, _divided_up((span[-1] + 1) * own, theirs))]

    def rate(self) -> Fraction:
        own, theirs = self._runs
        return Fraction(theirs, own)

    def within(self, span: range, position: int, shift: int) -> range:
        own, theirs = self._runs
        return range(_divided_up(span.start * theirs, own), span.stop * theirs // own)

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        (own, theirs), shape, axis = self._runs, self.value.shape, self.axis
        if own == theirs:
            return ops.reshape(operands[0], with_extent(shape, axis, len(span)))
        count, skipped = span[-1] + 1 - span[0], span[0] * own % theirs
        lines = ops.reshape(operands[0], (math.prod(shape[:axis]), -1))
        between = ops.reshape(lines[:, skipped : skipped + count * own], with_extent(shape, axis, count))
        return cut(between, axis, range(0, count, span.step))


class _Picked(Dependence[Gather]):
    """A gather at constant places, such as framing, resizing or reflected padding."""

    @cached_property
    def _places(self) -> Array:
        """With the followed axis first."""
        places = ops.constant_value(self.value.indices).astype(np.int64)
        return np.moveaxis(places, self.axis - self.value.axis, 0)

    def needs(self, span: range, position: int) -> list[range]:
        places = self._places[span.start : span.stop : span.step]
        return [range(int(places.min()), int(places.max()) + 1)]

    def rate(self) -> Fraction | None:
        """That of its middle. Either end may be padding, which is shorter than the source."""
        places = self._places.reshape(len(self._places), -1)[:, 0]
        for period in range(1, min(len(places), _LONGEST_PERIOD + 1)):
            advances = places[period:] - places[:-period]
            usual = int(np.sort(advances)[len(advances) * 2 // 3])
            if usual > 0 and 3 * len(longest_run(advances == usual, 0)) > len(advances):
                return Fraction(period, usual)
        is_stretched = np.all(np.diff(places) >= 0)
        return Fraction(len(places), self.value.source.shape[self.value.axis]) if is_stretched else None

    def within(self, span: range, position: int, shift: int) -> range:
        places, own_shift = self._places, int(shift * (self.rate() or 0))
        if not 0 < own_shift < len(places):
            return range(0)
        earlier, later = places[:-own_shift], places[own_shift:]
        run = longest_run((later == earlier + shift) & (earlier >= span.start) & (later < span.stop), 0)
        return range(run.start, run.stop + own_shift) if run else run

    def _rebuilt(self, span: range, operands: Sequence[Value]) -> Value:
        places = self._places[span.start : span.stop : span.step]
        indices = np.moveaxis(places - places.min(), 0, self.axis - self.value.axis)
        return ops.take(operands[0], indices, self.value.axis, checked=False)
