"""Norms whose squares neither overflow nor vanish where the result fits its type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph.canonical import number_of
from graven_graph.ops.elementwise import apply, cast, constant, where
from graven_graph.ops.movement import axes_of, split
from graven_graph.ops.reductions import mean, reduce
from graven_graph.primitives import Map
from graven_graph.value import Value
from graven_runtime import DataType

_HEADROOM_BITS = 34
"""For a sum of 2**31 terms, and a few bits to spare."""
_EXACT_ROOTS = 2**40
"""Below this, a root that is worked out in doubles is less than one off."""


def range_scale(x: Value, axes: Iterable[int], *, lifts: bool = True) -> Value:
    """A power of two for each slice along the axes, that brings floats to where they can be squared.

    It is 1 where the magnitudes add up to between about 5e-10 and 9e18, which so keep the bits of the plain
    formula. Smaller ones are scaled only if it `lifts`. A sum is cheaper than a maximum, which minds NaN.
    """
    top, (least, most) = int(np.finfo(x.dtype.numpy).maxexp), _plain_sums(x.dtype)
    total, one = reduce("add", apply("abs", x), axes), constant(1, x.dtype)
    small = where(total < least, most / least, one) if lifts else one
    return where(total > most, 2.0 ** (-(top + _HEADROOM_BITS) // 2), small)


def tests_for_extremes(condition: Value) -> bool:
    """Whether it is one of the comparisons of `range_scale`, on float32."""
    if not (isinstance(condition, Map) and condition.op in ("lt", "gt")):
        return False
    return number_of(condition.args[1]) == _plain_sums(ir.FLOAT32)[condition.op == "gt"]


def _plain_sums(of: DataType) -> tuple[float, float]:
    """Between these sums of magnitudes, the sum of the squares is finite and their mean is normal.

    The first is at most the square of the sum, and the second at least the square of the mean.
    """
    root = int(np.finfo(of.numpy).maxexp) // 2 - 1
    return 2.0 ** (_HEADROOM_BITS - 2 - root), 2.0**root


def l2_norm(x: Value, axes: int | Iterable[int] | None = None) -> Value:
    """The root of the sum of squares, with the axes kept. That of integers is rounded down."""
    listed = axes_of(axes, x.rank)
    if x.dtype.is_integer:
        return _integer_l2_norm(x, listed)
    if x.dtype == ir.FLOAT32 and [x.shape[axis] for axis in listed] == [2]:
        return apply("hypot", *split(x, [1, 1], listed[0]))
    scale = range_scale(x, listed)
    return _plain_norm(x * scale, listed, 2) / scale


def _integer_l2_norm(x: Value, axes: tuple[int, ...]) -> Value:
    """Doubles give an estimate. What its square lacks is small, so wrapping integers find that exactly."""
    root = cast(_plain_norm(cast(x, ir.FLOAT64), axes, 2), ir.UINT64)
    wide = cast(x, ir.UINT64)
    lack = cast(reduce("add", wide * wide, axes) - root * root, ir.INT64)
    exact = where(lack < 0, root - 1, where(lack > 2 * cast(root, ir.INT64), root + 1, root))
    return cast(where(root < _EXACT_ROOTS, exact, root), x.dtype)


def normalized(x: Value, axes: int | Iterable[int], p: Literal[1, 2] = 2) -> Value:
    """Floats divided by their norm along the axes. Zeros stay zeros."""
    listed = axes_of(axes, x.rank)
    scaled = x * range_scale(x, listed)
    norm = _plain_norm(scaled, listed, p)
    return where(norm.eq(0), x, scaled / norm)


def _plain_norm(x: Value, axes: tuple[int, ...], p: int) -> Value:
    return reduce("add", apply("abs", x), axes) if p == 1 else apply("sqrt", reduce("add", x * x, axes))


def inverse_rms(x: Value, axes: int | Iterable[int], epsilon: float) -> Value:
    """`1 / sqrt(mean(x * x) + epsilon)` of floats, with the axes kept."""
    listed = axes_of(axes, x.rank)
    # Beside an epsilon, squares that vanish do not matter.
    scale = range_scale(x, listed, lifts=not epsilon)
    scaled = x * scale
    return scale / apply("sqrt", mean(scaled * scaled, listed) + epsilon * scale * scale)
