"""The three transforms. Each is applied down the columns of a tile, and then along its rows.

    inputs    d0 - d2     d1 + d2               d2 - d1               d1 - d3
    filter    g0          (g0 + g1 + g2) / 2    (g0 - g1 + g2) / 2    g2
    outputs   m0 + m1 + m2                      m1 - m2 - m3

So an output takes in only the inputs of its own window, as a direct sum does.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.long_sums import block_length
from graven_graph import Array

TAPS, TILE_OUTPUTS, TILE_INPUTS, PLACES = 3, 2, 4, 16

_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_EPSILON = float(np.finfo(np.float32).eps)
_LONGEST_BLOCK = 128
_TRANSFORM_ROUNDINGS = 5
"""What the transforms add to the variance of the error, in roundings of the whole sum."""


def transformed_filters(weights: Array) -> Array:
    """By place, input and output. Each is rounded once."""
    by_tap = np.moveaxis(weights, 0, -1).reshape(TAPS * TAPS, -1).astype(np.float64)
    return np.asarray(np.kron(_FILTER, _FILTER) @ by_tap, np.float32).reshape(PLACES, -1, len(weights))


def transformed_inputs(builder: ir.Builder, inputs: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Tiles are given row by row."""
    return _both_ways(builder, inputs, lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]])


def transformed_sums(builder: ir.Builder, sums: Sequence[ir.Expr]) -> list[ir.Expr]:
    return _both_ways(builder, sums, lambda m: [m[0] + (m[1] + m[2]), (m[1] - m[2]) - m[3]])


def sums_that_give(outputs: Sequence[ir.Expr]) -> dict[int, ir.Expr]:
    """By place. The sums of the other places are zero."""
    return {0: outputs[0], 3: -outputs[1], 12: -outputs[2], 15: outputs[3]}


def original_weight(
    builder: ir.Builder,
    transformed: Callable[[ir.Expr | int, ir.Expr | int], ir.Expr],
    y: ir.Expr,
    x: ir.Expr,
) -> ir.Expr:
    """The weight of a tap, from those of the places. Along each axis they are `u0`, `u1 - u2` and `u3`.

    A weight of zero must come back as zero, so that it turns an infinite input into NaN. Only the centre's
    needs help: it is made of four rounded numbers, which need not cancel.
    """

    def along(tap: ir.Expr, at: Callable[[ir.Expr | int], ir.Expr]) -> ir.Expr:
        return at(tap + tap // 2) - at(2) * (tap % 2).cast(ir.FLOAT32)

    weight = builder.let("weight", along(y, lambda row: along(x, lambda column: transformed(row, column))))
    inner = [ir.call("abs", transformed(row, column)) for row, column in itertools.product((1, 2), repeat=2)]
    rounding = reduce(operator.add, inner) * ((y * x % 2).cast(ir.FLOAT32) * _EPSILON)
    return ir.select(ir.call("abs", weight) < rounding, ir.const(0, weight.dtype), weight)


def _both_ways(
    builder: ir.Builder, tile: Sequence[ir.Expr], transform: Callable[[Sequence[ir.Expr]], list[ir.Expr]]
) -> list[ir.Expr]:
    columns = [
        [builder.let("part", each) for each in transform(tile[x::TILE_INPUTS])] for x in range(TILE_INPUTS)
    ]
    return [each for row in zip(*columns, strict=True) for each in transform(row)]


def sum_block_length(inputs: int) -> int | None:
    """Where a direct sum is taken in blocks, this one needs shorter ones to be as exact."""
    direct = block_length(ir.FLOAT32, TAPS * TAPS * inputs, of_products=True)
    return None if direct is None or inputs <= min(direct, _LONGEST_BLOCK) else min(direct, _LONGEST_BLOCK)


def error_ratio(weights: Array) -> float:
    """The rounding error to expect of these filters, over that of direct sums, for uncorrelated inputs.

    Adding up `n` terms that are not zero gives an error whose variance is about `n / 2` roundings of the sum.
    A transformed input has four times the variance of one, and an output adds up nine places.
    """
    outputs, *_, inputs = weights.shape
    filters = np.moveaxis(weights, 3, 1).reshape(-1, TAPS * TAPS).astype(np.float64)
    moments, is_used = filters.T @ filters, filters != 0
    corners = itertools.product((_FILTER[:-1], _FILTER[1:]), repeat=2)
    variance = 4 * max(np.trace(each @ moments @ each.T) for each in itertools.starmap(np.kron, corners))
    own_terms = min(is_used.any(1).sum() / outputs, sum_block_length(inputs) or math.inf)
    direct_block = block_length(ir.FLOAT32, TAPS * TAPS * inputs, of_products=True)
    direct_terms = min(is_used.sum() / outputs, (direct_block or math.inf) * is_used.mean())
    own, direct = (own_terms / 2 + _TRANSFORM_ROUNDINGS) * variance, (direct_terms / 2 + 1) * moments.trace()
    return math.sqrt(own / direct) if direct else 1
