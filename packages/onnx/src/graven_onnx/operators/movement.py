"""Operators that rearrange elements in a way that is known at compile time."""

from typing import Literal

import numpy as np

from graven_graph import Value, frontend, ops, require
from graven_onnx.items import Ints
from graven_onnx.limits import require_small
from graven_onnx.operators.windows import channels_first, channels_last
from graven_onnx.registry import operator


@operator("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return ops.transpose(x, perm or None)


@operator("Expand")
def expand(x: Value, shape: Ints) -> Value:
    own = (1,) * (len(shape) - x.rank) + x.shape
    wanted = [*own[: len(own) - len(shape)], *shape]
    return ops.broadcast_to(x, [old if new == 1 else new for old, new in zip(own, wanted, strict=True)])


@operator("Tile", since=6)
def tile(x: Value, repeats: Ints) -> Value:
    return ops.tile(x, repeats)


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    # Exporters join empty tensors of any shape to others, and runtimes accept that.
    return ops.concat([part for part in parts if part.size] or parts, axis)


@operator("Split", since=2)
def split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> tuple[Value, ...]:
    extent = x.shape[ops.axis_of(axis, x.rank)]
    require(
        (len(split) if split else num_outputs or output_count) == output_count, "its outputs are miscounted"
    )
    step = -(-extent // output_count)
    sizes = split or [max(min(step, extent - part * step), 0) for part in range(output_count)]
    return tuple(ops.split(x, sizes, axis))


@operator("Slice")
def slice_of(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    require(
        len(starts) == len(ends) == len(ops.axes_of(axes, x.rank)) == len(steps), "its lists do not match"
    )
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike in Python, a backward slice that starts before the axis keeps the first element.
        x = ops.slice_axis(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Pad", since=2)
def pad(
    x: Value,
    pads: Ints,
    value: Value | float = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    padded = [ops.axis_of(axis, x.rank) for axis in (range(x.rank) if axes is None else axes)]
    require(len(pads) == 2 * len(padded), f"pads needs {2 * len(padded)} numbers, not {list(pads)}")
    before, after = [0] * x.rank, [0] * x.rank
    for position, axis in enumerate(padded):
        before[axis], after[axis] = pads[position :: len(padded)]
    if mode == "constant":
        return ops.pad(x, before, after, 0 if isinstance(value, Value) and not value.size else value)
    x = ops.pad(x, [min(amount, 0) for amount in before], [min(amount, 0) for amount in after])
    for axis, extent in enumerate(x.shape):
        first, last = max(before[axis], 0), max(after[axis], 0)
        if first or last:
            require(extent, f"an empty axis has nothing to {mode}-pad with")
            require_small(first + extent + last, "a padded axis")
            sources = np.pad(np.arange(extent), (first, last), mode)
            x = ops.concat(
                [ops.take(x, sources[:first], axis), x, ops.take(x, sources[first + extent :], axis)], axis
            )
    return x


BlockOrder = Literal["DCR", "CRD"]
"""Whether the channels count through depth, column and row, or through column, row and depth."""


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    return channels_first(frontend.depth_to_space(channels_last(x), blocksize, channel_major=mode == "CRD"))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    return channels_first(frontend.space_to_depth(channels_last(x), blocksize, channel_major=mode == "CRD"))
