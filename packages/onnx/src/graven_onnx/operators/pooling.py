"""Pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import graven_ir as ir
from graven_graph import Array, Sweep, Value, as_signed, as_unsigned, ops, require
from graven_graph.frontend import require_supported
from graven_node import replace
from graven_onnx.items import Ints
from graven_onnx.limits import require_small
from graven_onnx.operators.positions import positions
from graven_onnx.operators.precision import for_products, in_float32
from graven_onnx.operators.windows import Kernel, channels_first, channels_last
from graven_onnx.registry import operator


class Pool:
    """The windows of a pooling operator over these spatial extents."""

    def __init__(self, extents: Sequence[int], kernel: Kernel, ceil_mode: bool) -> None:
        self.extents, self.declared = extents, kernel.sweeps(extents)
        self.sweeps = list(map(_rounded_up, self.declared, extents)) if ceil_mode else self.declared

    def combine(self, op: str, x: Value) -> Value:
        return channels_first(ops.window(op, channels_last(x), self.sweeps))

    def sizes(self, count_padding: bool) -> Array:
        """How many elements each window averages.

        What `ceil_mode` adds does not count, as in onnxruntime and PyTorch. ONNX's reference can count it,
        and for dilated windows, which PyTorch lacks, nothing settles which was meant.
        """
        require_small(math.prod(map(Sweep.count, self.sweeps, self.extents)), "the pooled image")
        sweeps, extents = list(self.sweeps), list(self.extents)
        for axis, own in enumerate(self.declared if count_padding else ()):
            after = min(own.after, sweeps[axis].after)
            require_supported(
                own.dilation == 1 or after == sweeps[axis].after,
                "runtimes disagree on count_include_pad for a dilated window added by ceil_mode; use pads",
            )
            sweeps[axis] = replace(own, before=0, after=sweeps[axis].after - after)
            extents[axis] += own.before + after
        return ops.constant_value(channels_first(ops.window_sizes(sweeps, extents, ir.INT32)))


def _rounded_up(sweep: Sweep, extent: int) -> Sweep:
    """Adds a last, partial window, unless that would start in the padding."""
    count = -(-(sweep.before + extent + sweep.after - sweep.reach - 1) // sweep.stride) + 1
    count -= (count - 1) * sweep.stride >= sweep.before + extent
    needed = (count - 1) * sweep.stride + sweep.reach + 1 - sweep.before - extent
    return replace(sweep, after=max(needed, 0))


@operator("AveragePool")
@in_float32
def average_pool(
    x: Value, *, ceil_mode: bool = False, count_include_pad: bool = False, kernel: Kernel
) -> Value:
    pool = Pool(x.shape[2:], kernel, ceil_mode)
    return pool.combine("add", x) / np.maximum(pool.sizes(count_include_pad), 1)


def _norm(x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    require(p > 0, "p must be positive")
    powers = ops.apply("pow", for_products(ops.apply("abs", x)), p)
    return ops.cast(ops.apply("pow", total(powers), 1 / p), x.dtype)


@operator("LpPool", since=2)
@in_float32
def lp_pool(x: Value, *, ceil_mode: bool = False, kernel: Kernel, p: int = 2) -> Value:
    pool = Pool(x.shape[2:], kernel, ceil_mode)
    return _norm(x, p, partial(pool.combine, "add"))


@operator("MaxPool")
def max_pool(
    x: Value, *, ceil_mode: bool = False, kernel: Kernel, storage_order: bool = False, output_count: int = 1
) -> tuple[Value, ...]:
    pool = Pool(x.shape[2:], kernel, ceil_mode)
    # Between quantised layers the changes of signedness cancel, and the int8 kernels apply.
    y = as_unsigned(pool.combine("max", as_signed(x))) if x.dtype == ir.UINT8 else pool.combine("max", x)
    return (y,) if output_count == 1 else (y, _positions_of_maxima(x, pool, storage_order))


def _positions_of_maxima(x: Value, pool: Pool, column_major: bool) -> Value:
    require(x.size and all(map(Sweep.count, pool.sweeps, pool.extents)), f"no window fits {x.type}")
    # Each window's list of positions, in which a tap in the padding repeats the nearest one inside.
    rank, image = len(pool.extents), math.prod(pool.extents)
    counts = list(map(Sweep.count, pool.sweeps, pool.extents))
    require_small(math.prod(counts) * math.prod(sweep.taps for sweep in pool.sweeps), "the list of taps")
    coordinates = []
    for axis, (sweep, extent) in enumerate(zip(pool.sweeps, pool.extents, strict=True)):
        starts = np.arange(counts[axis])[:, None] * sweep.stride - sweep.before
        taps = np.clip(
            np.arange(sweep.taps), -(starts // sweep.dilation), (extent - 1 - starts) // sweep.dilation
        )
        others = [other for other in range(2 * rank) if other % rank != axis]
        coordinates.append(np.expand_dims(starts + taps * sweep.dilation, others))
    read, reported = (
        np.ravel_multi_index(coordinates, tuple(pool.extents), "clip", order).reshape(math.prod(counts), -1)
        for order in ("C", "F" if column_major else "C")
    )
    best = ops.arg_reduce("max", ops.take(ops.reshape(x, (-1, image)), read, 1), -1, keepdims=False)
    chosen = best + ops.arange(len(read)) * read.shape[1]
    found = ops.take(ops.constant(reported.ravel(), ir.INT32), chosen, checked=False)
    return ops.cast(ops.reshape(found + positions(found.shape, 0) * image, (*x.shape[:2], *counts)), ir.INT64)


@operator("MaxUnpool")
def max_unpool(x: Value, indices: Value, output_shape: Ints | None = None, *, kernel: Kernel) -> Value:
    sweeps = zip(kernel.sweeps(x.shape[2:]), x.shape[2:], strict=True)
    shape = (*x.shape[:2], *((n - 1) * s.stride + s.reach + 1 - s.before - s.after for s, n in sweeps))
    require(indices.shape == x.shape, f"the indices {indices.type} do not fit {x.type}")
    shape = tuple(output_shape or shape)
    zeros = ops.full([math.prod(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter(zeros, ops.reshape(indices, [x.size]), ops.reshape(x, [x.size])), shape)


@operator("GlobalAveragePool")
@in_float32
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce("max", x, range(2, x.rank))


@operator("GlobalLpPool", since=2)
@in_float32
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _norm(x, p, partial(ops.reduce, "add", axes=range(2, x.rank)))
