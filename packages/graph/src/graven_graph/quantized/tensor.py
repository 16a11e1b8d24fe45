"""A real tensor that is still held as integers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

import graven_ir as ir
from graven_graph import ops
from graven_graph.primitives import Concat, Conv, Map, View
from graven_graph.quantization import Rounding, centered, rescale, saturate, signed_form, zero_point_of
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value, named
from graven_runtime import DataType

_FRACTION_BITS = 14
_NEGLIGIBLE_STEPS = 2.0**-6
"""How far rounding a bias to an integer may move a result, in steps of the result's type."""
_NARROWED_FRACTION_BITS = 12
"""An int64 sum that is narrowed to int32 keeps at least so many bits below a step of the result."""


def collapsed(numbers: Array) -> Array:
    """One number of rank 0, if they are all the same."""
    return np.asarray(numbers.flat[0]) if numbers.size and np.all(numbers == numbers.flat[0]) else numbers


def compact(learned: Array) -> Array:
    """`collapsed`, for numbers that may be equal only until the next update."""
    return learned if is_updatable() and learned.size > 1 else collapsed(learned)


@dataclass(frozen=True, eq=False)
class Quantized:
    """`clip((stored - zero_point) * scale, low, high)`, as a tensor of `dtype`.

    An operation that has no integer form reads `real`. `requantized` goes from integers to integers, and so
    rounds only once. The scale is float32, in which runtimes multiply scales. The zero point is float64,
    since it also holds any constant that was added. Both have rank 0 or the tensor's rank.
    """

    stored: Value
    scale: Array
    zero_point: Array
    dtype: DataType
    low: float = -np.inf
    high: float = np.inf
    was_unsigned: bool = False
    """Whether the file has it unsigned. As weights, it then has a zero point that training moves."""

    @property
    def is_uniform(self) -> bool:
        """Whether one scale and one zero point serve the whole tensor."""
        return self.scale.ndim == self.zero_point.ndim == 0

    def varies_only_along(self, axis: int) -> bool:
        """Whether the scale and the zero point are the same along every other axis."""
        return all(each.size == 1 or each.size == each.shape[axis] for each in (self.scale, self.zero_point))

    @property
    def is_clipped(self) -> bool:
        return self.low > -np.inf or self.high < np.inf

    @property
    def _is_plain(self) -> bool:
        """Whether nothing waits for a requantisation: no bounds, and no constant in the zero point."""
        low, high = ir.type_limits(self.stored.dtype)
        fits = np.array_equal(self.zero_point, np.clip(np.rint(self.zero_point), low, high))
        return fits and not self.is_clipped

    @property
    def is_narrow(self) -> bool:
        """Whether it has at most 8 bits, as has its zero point: what integer kernels take as weights."""
        return self.stored.dtype.bits <= 8 and self._is_plain

    @property
    def is_activation(self) -> bool:
        """Whether it is int8 or int16 with one scale and one zero point, as a layer takes and gives."""
        return self.is_uniform and self.stored.dtype in (ir.INT8, ir.INT16) and self._is_plain

    @property
    def reach(self) -> int:
        """The furthest that a stored number can be from its zero point."""
        low, high = ir.type_limits(self.stored.dtype)
        return int(max(high - self.zero_point.min(), self.zero_point.max() - low))

    def if_in_range(self) -> Quantized | None:
        """Itself, unless working out its scale or zero point has left the normal numbers of float32."""
        limits = np.finfo(np.float32)
        is_scaled = np.all((self.scale >= limits.tiny) & (self.scale <= limits.max))
        return self if is_scaled and np.all(np.abs(self.zero_point) <= limits.max) else None

    @cached_property
    def real(self) -> Value:
        with named(self.stored.name):
            x = ops.cast(self.stored, ir.FLOAT32)
            # Apart from the whole part, a tiny constant that was added keeps its bits.
            whole = np.rint(self.zero_point)
            is_calibrated = is_updatable() and not self.stored.is_constant
            for offset, may_change in (whole, True), (self.zero_point - whole, self.stored.dtype.bits > 16):
                x = x - offset if offset.any() or (is_calibrated and may_change) else x
            x *= self.scale
            bounds = (bound if np.isfinite(bound) else None for bound in (self.low, self.high))
            return ops.cast(ops.clip(x, *bounds), self.dtype)

    @property
    def centered(self) -> Value:
        return centered(self.stored, np.rint(self.zero_point))

    @np.errstate(all="ignore")
    def requantized(
        self,
        scale: Array,
        zero_point: Array,
        to: DataType,
        rounding: Rounding = Rounding.EVEN,
        *,
        may_keep: bool = True,
    ) -> Value | None:
        """As integers of another scale and zero point; None where only floats would be right.

        Unless it `may_keep` them, it rescales even the integers that have that scale and zero point now.
        """
        if isinstance(self.stored, Concat) and not self.is_uniform and not scale.ndim + zero_point.ndim:
            # Part by part, the multipliers are immediates, and a part of the right scale costs nothing.
            parts = [
                part.requantized(scale, zero_point, to, rounding, may_keep=not is_updatable())
                for part in self._parts(self.stored)
            ]
            found = [part for part in parts if part is not None]
            return ops.concat(found, self.stored.axis) if len(found) == len(parts) else None
        is_long = self.stored.dtype == ir.INT64
        # At these ratios any sum rounds to 0 already, and a dead channel's may be far lower.
        ratio = np.asarray(np.maximum(self.scale / scale, 2.0**-60 if is_long else 2.0**-32))
        is_offset_held = np.all(np.abs(self.zero_point) < (2**52 if is_long else 2**30))
        if not (np.all(ratio < 2.0**10) and is_offset_held):
            return None
        fraction = np.abs(self.zero_point - np.rint(self.zero_point))
        is_byte = self.stored.dtype.bits <= 8
        # Offsets for each channel, such as a bias of 0, are whole steps only until the next update.
        has_fraction = fraction.any() or (is_updatable() and is_byte and fraction.ndim > 0)
        is_affine = rounding is Rounding.ONCE and is_byte and not self.is_clipped
        if is_affine and (has_fraction or ratio.ndim) and np.all(np.abs(self.zero_point * ratio) < 2**14):
            return self._remapped(ratio, zero_point, to)
        if has_fraction and self.stored.dtype.bits <= 16:
            finer = self._finer().if_in_range()
            return None if finer is None else finer.requantized(scale, zero_point, to, rounding)
        if np.any(fraction * ratio > _NEGLIGIBLE_STEPS) or (self.is_clipped and scale.ndim + zero_point.ndim):
            return None
        limits = np.array(ir.type_limits(to))
        if self.is_clipped:
            limits = np.clip(
                np.rint(np.array([self.low, self.high], np.float32) / scale) + zero_point, *limits
            )
        low, high = map(int, limits)
        if (
            may_keep
            and self.stored.dtype == to
            and np.all(ratio == 1)
            and np.all(self.zero_point == zero_point)
        ):
            ends = (ops.learned(end, to) for end in (low, high))
            return ops.clip(self.stored, *ends) if self.is_clipped else self.stored
        if is_long:
            total, ratio = self._narrowed(ratio)
        else:
            # Unlike `centered`, it may have an offset beyond the stored type's limits.
            total = ops.cast(self.stored, ir.INT32) - ops.learned(np.rint(self.zero_point), ir.INT32)
        if self.stored.dtype.bits > 16 and self._may_overflow(ratio):
            # The product saturates long before it could overflow.
            reach = np.minimum(2.0**29 / ratio.astype(np.float64), 2**31 - 1)
            total = ops.clip(total, -reach, reach)
        steps = rescale(total, ratio, rounding) + zero_point_of(to, zero_point)
        bounds = low if self.low > -np.inf else None, high if self.high < np.inf else None
        return saturate(steps, to, *bounds, is_relu=self.low == 0)

    def _may_overflow(self, ratio: Array) -> bool:
        """Whether wide sums need a bound before they are rescaled.

        In updatable code they all get one, but for a convolution's, whose size the types of its terms limit.
        """
        if not is_updatable():
            return bool(ratio.max() >= 1)
        total = self.stored
        while isinstance(total, View) or (
            isinstance(total, Map) and total.op == "add" and total.args[1].is_constant
        ):
            total = total.operands[0]
        if not (isinstance(total, Conv) and total.source.dtype.bits == 8):
            return True
        largest = math.prod(total.weights.shape[1:]) * 255**2 + np.abs(self.zero_point)
        return bool(np.any((ratio >= 1) & (largest * ratio >= 2**30)))

    def _remapped(self, ratio: Array, zero_point: Array, to: DataType) -> Value:
        """Bytes leave room in a word for a precise factor, so one product and a shift do."""
        offset = zero_point + 0.5 - self.zero_point * ratio
        shift = 30 - int(np.frexp(np.max(128 * ratio + np.abs(offset)))[1])
        factors, offsets = (
            ops.table(role, np.rint(each * 2.0**shift), ir.INT32)
            for role, each in (("factor", ratio), ("offset", offset))
        )
        amount = ops.table("shift", shift, ir.INT32, limits=(0, 31))
        return saturate((ops.cast(self.stored, ir.INT32) * factors + offsets) >> amount, to)

    def _narrowed(self, ratio: Array) -> tuple[Value, Array]:
        """Centred int64 sums as int32, without the bits that lie far below a step; and their new ratio."""
        dropped = np.maximum(-np.frexp(ratio)[1] - _NARROWED_FRACTION_BITS, 0).astype(np.int64)
        total = self.stored + ops.learned((1 << dropped >> 1) - np.rint(self.zero_point).astype(np.int64))
        total = ops.clip(total >> ops.table("shift", dropped, ir.INT64), -(2**30), 2**30)
        return ops.cast(total, ir.INT32), np.asarray(ratio * 2.0**dropped)

    def _parts(self, joined: Concat) -> Iterator[Quantized]:
        ends = np.cumsum([part.shape[joined.axis] for part in joined.parts])[:-1]
        scales, zero_points = (
            list(map(collapsed, np.split(each, ends, joined.axis)))
            if each.shape[joined.axis :][:1] > (1,)
            else [compact(each)] * len(joined.parts)
            for each in (self.scale, self.zero_point)
        )
        for part, scale, zero_point in zip(joined.parts, scales, zero_points, strict=True):
            yield replace(self, stored=part, scale=scale, zero_point=zero_point)

    def _finer(self) -> Quantized:
        steps = 2**_FRACTION_BITS
        stored = ops.cast(self.stored, ir.INT32) << _FRACTION_BITS
        return replace(self, stored=stored, scale=self.scale / steps, zero_point=self.zero_point * steps)


def dequantize(
    stored: Value, scale: ArrayLike, zero_point: ArrayLike, to: DataType = ir.FLOAT32
) -> Quantized:
    """The real tensor that integers stand for. Unsigned ones become signed, as the kernels take them."""
    scales, zero_points = np.asarray(scale, np.float32), np.asarray(zero_point, np.float64)
    signed, zero_points = signed_form(stored, zero_points)
    return Quantized(
        signed, compact(scales), compact(np.asarray(zero_points)), to, was_unsigned=signed is not stored
    )


def nearest_integers(steps: Value, zero_point: Value, to: DataType | None = None) -> Value:
    """Quantises floats that are divided by the scale already, by default to the zero point's type.

    Ties go to even.
    """
    to, nearest = to or zero_point.dtype, ops.apply("rint", steps)
    # A cast from a float saturates by itself, though only to whole bytes.
    if to.bits > 8:
        return ops.cast(nearest + ops.cast(zero_point, steps.dtype), to)
    whole = ops.cast(ops.cast(nearest, ir.INT16), ir.INT32) + ops.cast(zero_point, ir.INT32)
    return ops.cast(ops.cast(ops.clip(whole, *ir.type_limits(to)), ir.INT8), to)
