"""Finds two multiplications and a shift that give the bits of a quantised addition's three rescalings."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, signed_form
from graven_tflite.tensors import Tensor

_RADIUS = 6
"""How far from the nearest integer each factor is sought."""


def as_linear_sum(
    exact: Callable[[Tensor, Tensor], Value],
    terms: tuple[Tensor, Tensor],
    ratios: tuple[float, float],
    visible: tuple[int, int],
) -> Value | None:
    """`(a * A + b * B + C) >> shift`, if it equals `exact` on all pairs of bytes, clipped to `visible`.

    `ratios` are the real factors that `exact` stands for.
    """
    reach = sum(
        abs(ratio) * max(abs(limit - term.zero_point) for limit in ir.type_limits(term.dtype))
        for ratio, term in zip(ratios, terms, strict=True)
    )
    shift = 30 - math.floor(math.log2(reach + 2)) if reach < 2**16 else 0
    if not 0 < shift <= 29:
        return None
    a, b = np.mgrid[-128:128, -128:128]
    every = (
        replace(term, value=ops.constant(signed + 128 * (term.dtype == ir.UINT8), term.dtype))
        for term, signed in zip(terms, (a[:, :1], b[:1]), strict=True)
    )
    wanted = np.clip(ops.constant_value(exact(*every)).astype(np.int64), *visible)
    first, second = (round(ratio * 2**shift) for ratio in ratios)
    # Each pair bounds C from below, from above, or both. Only the tightest bounds can matter.
    least = (wanted << shift) - first * a - second * b
    floors, ceilings = wanted > visible[0], wanted < visible[1]
    if not (floors.any() and ceilings.any()):
        return None
    floors &= least >= least[floors].max() - 512 * _RADIUS
    ceilings &= least <= least[ceilings].min() + 512 * _RADIUS
    below, above = (np.stack([least[each], -a[each], -b[each]], 1) for each in (floors, ceilings))
    for nudges in sorted(product(range(-_RADIUS, _RADIUS + 1), repeat=2), key=lambda each: math.hypot(*each)):
        offset = int((below @ (1, *nudges)).max())
        if offset >= (above @ (1, *nudges)).min() + 2**shift:
            continue
        factors = first + nudges[0], second + nudges[1]
        sums = factors[0] * a + factors[1] * b + offset
        if ir.fits((int(sums.min()), int(sums.max())), ir.INT32):
            left, right = (_signed(term) * factor for term, factor in zip(terms, factors, strict=True))
            total: Value = left + right + offset
            return total >> shift
    return None


def _signed(term: Tensor) -> Value:
    return ops.cast(signed_form(term.value, 0)[0], ir.INT32)
