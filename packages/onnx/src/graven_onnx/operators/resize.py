"""Resize, one axis at a time. Every position and weight is worked out at compile time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, ops, require, with_extent
from graven_onnx.items import Floats, Ints, known
from graven_onnx.limits import require_small
from graven_onnx.operators.precision import widen
from graven_onnx.registry import operator

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS: dict[Nearest, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MOST_UNROLLED_TAPS = 8


@dataclass(frozen=True)
class _Axis:
    number: int
    old: int
    new: int
    scale: np.float32
    region: Floats = (0, 1)

    def sources(self, coordinates: Coordinates) -> Array:
        """Where each output lies in the input. In float32, since runtimes' choice of pixel depends on it."""
        at, last = np.arange(self.new, dtype=np.float32), self.old - 1
        start, end = np.array(self.region, np.float32)
        match coordinates:
            case "asymmetric":
                return at / self.scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / self.scale
            case "align_corners":
                return at * last / max(self.new - 1, 1)
            case "tf_crop_and_resize" if self.new == 1:
                return np.asarray(at + (start + end) * last / 2)
            case "tf_crop_and_resize":
                return np.asarray(start * last + at * (end - start) * last / (self.new - 1))
            case "pytorch_half_pixel" if self.new == 1:
                return at
        shift = (
            self.old / 2 * (1 - self.new / (self.scale * self.old))
            if coordinates == "half_pixel_symmetric"
            else 0
        )
        return np.asarray(shift + (at + 0.5) / self.scale - 0.5)

    def along(self, numbers: Array, rank: int) -> Array:
        return numbers.reshape(with_extent((1,) * rank, self.number, *numbers.shape))


def cubic_weight(distance: Value, a: float = -0.75) -> Value:
    """Keys' kernel, for distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return ops.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _filter(sources: Array, radius: int, stretch: float, a: float) -> tuple[Array, Array]:
    """The taps around each source position, and their weights."""
    reach = int(np.ceil(radius * stretch))
    require_small(len(sources) * 2 * reach, "its filter")
    taps = np.floor(sources)[:, None] + np.arange(1 - reach, 1 + reach)
    distances = np.minimum(np.abs(taps - sources[:, None]) / stretch, radius)
    return taps, 1 - distances if radius == 1 else ops.constant_value(
        cubic_weight(ops.constant(distances), a)
    )


def _interpolated(x: Value, axis: _Axis, taps: Array, weights: Array) -> Value:
    taps = np.clip(taps, 0, axis.old - 1).astype(np.int64)
    if taps.shape[1] > _MOST_UNROLLED_TAPS:
        terms = ops.take(x, taps, axis.number) * axis.along(weights, x.rank)
        return ops.reduce("add", terms, axis.number + 1, keepdims=False)
    columns = [(tap, weight) for tap, weight in zip(taps.T, weights.T, strict=True) if weight.any()]
    return reduce(
        Value.__add__, [ops.take(x, tap, axis.number) * axis.along(w, x.rank) for tap, w in columns]
    )


def _axes(x: Value, numbers: Ints, region: Floats, scales: Floats, sizes: Ints, policy: str) -> list[_Axis]:
    require(bool(scales) != bool(sizes), "it needs either scales or sizes")
    require(
        len(scales or sizes) == len(numbers) == len(region) // 2, f"its inputs do not fit {len(numbers)} axes"
    )
    old = np.array([x.shape[number] for number in numbers], np.float32)
    factors = np.array(scales, np.float32) if scales else np.array(sizes, np.float32) / np.maximum(old, 1)
    require(np.all((factors >= 0) & np.isfinite(factors)), "its scales and sizes cannot be negative")
    if sizes and policy != "stretch":
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
        sizes = [int(extent + 0.5) for extent in factors * old]
    new = sizes or [int(extent) for extent in factors * old]
    require_small(max(new), "a resized axis")
    return [
        _Axis(number, x.shape[number], new[index], factors[index], region[index :: len(numbers)])
        for index, number in enumerate(numbers)
    ]


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None,
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Nearest = "round_prefer_floor",
) -> Value:
    numbers = [ops.axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    require(len(set(numbers)) == len(numbers), "its axes repeat")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = (
        known(roi, "input 'roi'").tolist() if crops and roi is not None else sorted([0, 1] * len(numbers))
    )
    y = x if mode == "nearest" else widen(x)
    if mode != "nearest" and x.dtype.is_integer:
        y = ops.cast(x, ir.FLOAT32 if x.dtype.bits < 32 else ir.FLOAT64)
    outside = np.zeros((), bool)
    for axis in _axes(x, numbers, region, scales, sizes, keep_aspect_ratio_policy):
        if axis.scale == 1 and not crops:
            continue
        sources = axis.sources(coordinate_transformation_mode)
        require(np.isfinite(sources).all(), "its region is not finite")
        if crops:
            outside = outside | axis.along((sources < 0) | (sources > axis.old - 1), x.rank)
        if mode == "nearest" or not axis.new:
            y = ops.take(
                y, np.clip(_ROUNDINGS[nearest_mode](sources), 0, axis.old - 1).astype(int), axis.number
            )
            continue
        stretch = max(1 / float(axis.scale), 1) if antialias else 1
        taps, weights = _filter(sources, 1 if mode == "linear" else 2, stretch, cubic_coeff_a)
        weights = weights * ((taps >= 0) & (taps < axis.old)) if exclude_outside else weights
        totals = weights.sum(1, keepdims=True)
        y = _interpolated(y, axis, taps, weights / np.where(totals, totals, 1))
    y = ops.where(ops.constant(outside), extrapolation_value, y) if outside.any() else y
    return ops.cast(ops.apply("rint", y) if y.dtype != x.dtype and x.dtype.is_integer else y, x.dtype)


@operator("Upsample", since=7)
@operator("Resize", since=10)
def upsample(x: Value, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    # Runtimes round down where an axis grows, and up where it shrinks.
    steps: dict[Nearest, Floats] = {"ceil": [min(s, 1) for s in scales], "floor": [max(s, 1) for s in scales]}
    for rounding, factors in steps.items():
        x = resize(
            x, None, factors, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding
        )
    return x
