"""Local simplifications, applied to every value as it is built or rebuilt."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

import graven_ir as ir
from graven_graph.folding import LONGEST_DECODING, fold
from graven_graph.primitives import (
    Broadcast,
    Concat,
    Constant,
    Conv,
    Fourier,
    Frames,
    Gather,
    Map,
    Pad,
    PartialGather,
    Reduce,
    Repeat,
    Reshape,
    Slice,
    Sweep,
    Transpose,
    Window,
    as_fixed,
    with_extent,
)
from graven_graph.value import Array, Shape, Value
from graven_node import replace

_NEUTRAL = {"mul": 1, "div": 1}
"""Second operands that change nothing. Among floats, adding zero changes -0.0."""

_NEUTRAL_IN_INTEGERS = _NEUTRAL | dict.fromkeys(("add", "sub", "shl", "shr"), 0)


def canonical(value: Value) -> Value:
    """The simplest known value that equals this one. Its operands must be canonical already."""
    folded = fold(value)
    simpler = _simpler(value) if folded is value else folded
    return value if simpler is None else simpler


def number_of(value: Value) -> float | None:
    """The number that every element is, if the value is such a constant of a plain type."""
    if isinstance(value, Constant) and value.uniform is not None:
        number: float = value.uniform.item()
        return number if ir.is_integral(value.dtype) or value.dtype.is_float else None
    return None


def present_number_of(value: Value) -> float | None:
    """`number_of`, also of a learned constant of one element. It is for other learned ones, not for code."""
    return number_of(as_fixed(value) if value.size == 1 else value)


def regrouped(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape in which an operand that broadcasts to `old` broadcasts to `old` reshaped to `new`."""
    # Neighbouring axes form a run if the operand repeats along all of them, or along none.
    runs: list[tuple[bool, int]] = []
    for own, extent in zip(operand, old, strict=True):
        if extent > 1:
            repeats = own == 1
            so_far = runs.pop()[1] if runs and runs[-1][0] == repeats else 1
            runs.append((repeats, so_far * extent))
    shape = []
    for extent in new:
        repeats, left = runs.pop(0) if extent > 1 else (True, 1)
        if left % extent:
            return None
        if left > extent:
            runs.insert(0, (repeats, left // extent))
        shape.append(1 if repeats else extent)
    return tuple(shape)


def _is_decoded(value: Value) -> bool:
    """Whether it is arithmetic on narrow constants, into which a view must move to rearrange the data."""
    return isinstance(value, Map) and value.is_constant and value.pending_steps <= LONGEST_DECODING


def _mapped(original: Value, args: Sequence[Value]) -> Value:
    return canonical(replace(original, args=tuple(map(canonical, args))))


@singledispatch
def _simpler(_: Value) -> Value | None:
    return None


@_simpler.register
def _map(value: Map) -> Value | None:
    first = value.args[0]
    if value.op in ("cast", "bitcast") and first.dtype == value.dtype:
        return first
    if any(isinstance(arg, Broadcast) for arg in value.args):
        compact = _mapped(value, [arg.source if isinstance(arg, Broadcast) else arg for arg in value.args])
        return canonical(Broadcast(compact, value.shape))
    if value.op == "cast" and isinstance(first, Map) and first.op == "cast" and _is_lossless(first):
        return _mapped(value, first.args)
    if isinstance(first, Map) and first.op == value.op == "bitcast":
        return _mapped(value, first.args)
    if isinstance(first, Map) and _flips_back(value, first):
        return first.args[0]
    if value.op == "select" and (condition := number_of(first)) is not None:
        return canonical(Broadcast(value.args[1 if condition else 2], value.shape))
    neutral = _NEUTRAL_IN_INTEGERS if value.dtype.is_integer else _NEUTRAL
    if value.op in neutral and first.shape == value.shape and number_of(value.args[1]) == neutral[value.op]:
        return first
    return None


def _flips_back(outer: Map, inner: Map) -> bool:
    """Whether both are an exclusive or with the same number."""
    if not (outer.op == inner.op == "xor" and outer.args[1].size == inner.args[1].size == 1):
        return False
    mask = number_of(outer.args[1])
    return mask is not None and mask == number_of(inner.args[1])


def _is_lossless(cast: Map) -> bool:
    source = cast.args[0].dtype
    if source.is_float and cast.dtype.is_float:
        return source.bits < cast.dtype.bits
    return ir.is_integral(source) and cast.dtype.is_integer and ir.fits(ir.type_limits(source), cast.dtype)


@_simpler.register
def _reshape(value: Reshape) -> Value | None:
    source = value.source
    if source.shape == value.to:
        return source
    if isinstance(source, Reshape):
        return canonical(Reshape(source.source, value.to))
    if isinstance(source, Repeat):
        return _reshaped_repeat(source, value.to)
    if _is_decoded(source):
        shapes = [regrouped(arg.shape, source.shape, value.to) for arg in source.operands]
        args = [Reshape(arg, to) for arg, to in zip(source.operands, shapes, strict=True) if to is not None]
        return _mapped(source, args) if len(args) == len(shapes) else None
    return None


def _reshaped_repeat(repeat: Repeat, to: Shape) -> Value | None:
    """A reshape moves inside if it keeps the repeated axis whole."""
    before = math.prod(repeat.shape[: repeat.axis])
    for axis, extent in enumerate(to):
        if (math.prod(to[:axis]), extent) == (before, repeat.extent):
            compact = with_extent(to, axis, repeat.source.shape[repeat.axis])
            return replace(repeat, source=canonical(Reshape(repeat.source, compact)), axis=axis)
    return None


@_simpler.register
def _repeat(value: Repeat) -> Value | None:
    return value.source if value.source.shape == value.shape else None


@_simpler.register
def _transpose(value: Transpose) -> Value | None:
    source = value.source
    if isinstance(source, Transpose):
        return canonical(Transpose(source.source, tuple(source.axes[axis] for axis in value.axes)))
    moved = [axis for axis in value.axes if source.shape[axis] != 1]
    if moved == sorted(moved):
        return canonical(Reshape(source, value.shape))
    if isinstance(source, Repeat):
        turned = canonical(Transpose(source.source, value.axes))
        return replace(source, source=turned, axis=value.inverse[source.axis])
    if _is_decoded(source):
        return _mapped(source, [Transpose(arg, value.axes) for arg in source.operands])
    return None


@_simpler.register
def _slice(value: Slice) -> Value | None:
    source = value.source
    if value.ranges == list(map(range, source.shape)):
        return source
    if isinstance(source, Slice):
        starts = tuple(outer[start] for outer, start in zip(source.ranges, value.starts, strict=True))
        steps = tuple(map(math.prod, zip(source.steps, value.steps, strict=True)))
        return canonical(Slice(source.source, starts, steps, value.counts))
    if isinstance(source, Concat):
        return _slice_of_one_part(value, source)
    if isinstance(source, Repeat) and value.ranges[source.axis] == range(source.extent):
        counts = with_extent(value.counts, source.axis, source.source.shape[source.axis])
        return replace(source, source=canonical(replace(value, source=source.source, counts=counts)))
    if _is_decoded(source):
        return _mapped(source, [_sliced_like(arg, value) for arg in source.operands])
    return None


def _slice_of_one_part(value: Slice, source: Concat) -> Value | None:
    picked = value.ranges[source.axis]
    first, last = (bisect_right(source.starts, end) - 1 for end in (picked[0], picked[-1]))
    if first != last:
        return None
    starts = with_extent(value.starts, source.axis, picked[0] - source.starts[first])
    return canonical(Slice(source.parts[first], starts, value.steps, value.counts))


def _sliced_like(operand: Value, model: Slice) -> Slice:
    starts = tuple(
        start if extent > 1 else 0 for start, extent in zip(model.starts, operand.shape, strict=True)
    )
    counts = tuple(
        count if extent > 1 else 1 for count, extent in zip(model.counts, operand.shape, strict=True)
    )
    return Slice(operand, starts, model.steps, counts)


@_simpler.register
def _broadcast(value: Broadcast) -> Value | None:
    if isinstance(value.source, Broadcast):
        return Broadcast(value.source.source, value.to)
    return value.source if value.source.shape == value.to else None


@_simpler.register
def _concat(value: Concat) -> Value | None:
    parts = tuple(part for part in value.parts if part.size)
    if len(parts) == 1:
        return parts[0]
    return Concat(parts, value.axis) if len(parts) < len(value.parts) else None


@_simpler.register
def _pad(value: Pad) -> Value | None:
    source = value.source
    if source.size == 0:
        return canonical(Broadcast(canonical(Reshape(value.fill, (1,) * value.rank)), value.shape))
    if source.shape == value.shape:
        return source
    return _padded_decoding(value, source) if _is_decoded(source) and number_of(value.fill) == 0 else None


def _padded_decoding(value: Pad, source: Value) -> Value | None:
    """Moves zero padding inside `cast(constant)`. Zero bits are the number zero in almost every format."""
    narrow = source.operands[0]
    if not (isinstance(source, Map) and source.op == "cast" and isinstance(narrow, Constant)):
        return None
    zero = Constant(np.zeros((), narrow.data.dtype), narrow.dtype)
    if number_of(fold(Map("cast", (zero,), source.dtype))) != 0:
        return None
    return _mapped(source, [Pad(narrow, zero, value.before, value.after)])


@_simpler.register
def _gather(value: Gather) -> Value | None:
    source, indices, axis = value.source, value.indices, value.axis
    if not isinstance(indices, Constant) or isinstance(value, PartialGather):
        return None
    picked = indices.data.ravel().astype(np.int64)
    if picked.min() < 0 or picked.max() >= source.shape[axis]:
        return None
    steps = np.unique(np.diff(picked)).tolist() or [1]
    if len(steps) == 1 and steps[0]:
        starts, strides = with_extent((0,) * source.rank, axis, int(picked[0])), (1,) * source.rank
        counts = with_extent(source.shape, axis, picked.size)
        sliced = canonical(Slice(source, starts, with_extent(strides, axis, steps[0]), counts))
        return canonical(Reshape(sliced, value.shape))
    if indices.rank == 2 and (framed := _as_frames(source, axis, picked.reshape(indices.shape))) is not None:
        return framed
    narrowest = next(of for of in (ir.UINT8, ir.UINT16, ir.INT32) if picked.max() <= ir.type_limits(of)[1])
    if value.checked or indices.dtype != narrowest:
        narrowed = Constant(indices.data.astype(narrowest.numpy), narrowest, name=indices.name)
        return Gather(source, narrowed, axis, checked=False)
    return None


def _as_frames(source: Value, axis: int, picked: Array) -> Value | None:
    """Exporters cut a signal into frames with a table of positions, which rise evenly both ways."""
    strides, dilations = (np.unique(np.diff(picked, axis=along)).tolist() for along in range(2))
    if len(strides) != 1 or len(dilations) != 1 or min(*strides, *dilations) < 1:
        return None
    first, last = int(picked[0, 0]), int(picked[-1, -1])
    starts, counts = (
        with_extent((0,) * source.rank, axis, first),
        with_extent(source.shape, axis, last + 1 - first),
    )
    sweep = Sweep(picked.shape[1], strides[0], dilations[0])
    if first or sweep.count(source.shape[axis]) > len(picked):
        source = canonical(Slice(source, starts, (1,) * source.rank, counts))
    return canonical(Frames(source, axis, sweep))


@_simpler.register
def _frames(value: Frames) -> Value | None:
    """Frames of whole blocks of a signal are frames of the signal itself, which keeps its axis of time."""
    source, axis, sweep = value.source, value.axis, value.sweep
    if value.shape[axis] == 1 and value.size == source.size:
        return canonical(Reshape(source, value.shape))
    if not (isinstance(source, Reshape) and sweep.dilation == 1 and axis + 1 < source.rank):
        return None
    block = source.shape[axis + 1]
    signal = canonical(
        Reshape(source, (*source.shape[:axis], source.shape[axis] * block, *source.shape[axis + 2 :]))
    )
    if [n for n in signal.shape if n != 1] != [n for n in source.source.shape if n != 1] or block == 1:
        return None
    frames = canonical(Frames(signal, axis, Sweep(sweep.taps * block, sweep.stride * block)))
    return canonical(Reshape(frames, value.shape))


@_simpler.register
def _fourier(value: Fourier) -> Value | None:
    """A transform adds the zeros after each signal itself."""
    source = value.source
    pad = source.source if isinstance(source, Reshape) else source
    if not (isinstance(pad, Pad) and number_of(pad.fill) == 0 and not any(pad.before)):
        return None
    axis, *others = (axis for axis, amount in enumerate(pad.after) if amount)
    if others or (pad.shape[axis], math.prod(pad.shape[axis + 1 :])) != source.shape[-2:]:
        return None
    shorter = with_extent(source.shape, source.rank - 2, pad.source.shape[axis])
    return replace(value, source=canonical(Reshape(pad.source, shorter)))


@_simpler.register
def _reduce(value: Reduce) -> Value | None:
    axes = tuple(sorted({axis for axis in value.axes if value.source.shape[axis] != 1}))
    if not axes:
        return value.source
    return None if axes == value.axes else Reduce(value.op, value.source, axes)


@_simpler.register
def _window(value: Window) -> Value | None:
    if (value.rows.taps, value.columns.taps) != value.source.shape[1:3] or value.shape[1:3] != (1, 1):
        return None
    if any(sweep.before or sweep.reach >= sweep.taps for sweep in (value.rows, value.columns)):
        return None
    return canonical(Reduce(value.op, canonical(Map("cast", (value.source,), value.result)), (1, 2)))


@_simpler.register
def _conv(value: Conv) -> Value | None:
    weights = value.weights
    if value.weights.size == 0:
        zero = Constant(np.zeros((1,) * 4, value.dtype.numpy), value.dtype)
        return canonical(Broadcast(zero, value.shape))
    if (
        isinstance(weights, Map)
        and weights.is_constant
        and weights.op == "mul"
        and weights.dtype == value.dtype
    ):
        narrow, scale = sorted(weights.args, key=lambda arg: -arg.size)
        if scale.size == scale.shape[0] and narrow.shape == weights.shape:
            # A scale per output channel is paid once per result instead of once per weight.
            per_channel = canonical(Reshape(scale, (1, 1, 1, scale.size)))
            return canonical(
                Map("mul", (canonical(replace(value, weights=narrow)), per_channel), value.dtype)
            )
    _, height, width, _ = value.source.shape
    rows, columns = _trimmed(value.rows, height), _trimmed(value.columns, width)
    if (rows, columns) == (value.rows, value.columns):
        return None
    return replace(value, rows=rows, columns=columns)


def _trimmed(sweep: Sweep, extent: int) -> Sweep:
    """The sweep without padding that no tap reads, and without strides and dilations that have no effect."""
    count = sweep.count(extent)
    after = max((count - 1) * sweep.stride + sweep.reach + 1 - sweep.before - extent, 0)
    stride = 1 if count == 1 and sweep.before + extent + after == sweep.reach + 1 else sweep.stride
    return Sweep(sweep.taps, stride, sweep.dilation if sweep.taps > 1 else 1, sweep.before, after)
