"""The 16 matrix products of a batch, for one block of output channels.

    transformed inputs    | tile 0: place 0: channel 0, 1, ... | place 1 ... | gap | tile 1 ...
    weights               | place 0: input 0: the block's channels | input 1 ... | place 1 ...
    sums                  | tile 0: place 0: the block's channels | place 1 ... | gap | tile 1 ...

Each gap is one vector. Without it, the same place of all tiles would often fall into one set of the cache.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import graven_ir as ir
from graven_compiler.kernels.lanes import combine_lanes
from graven_compiler.kernels.long_sums import RegisterSums
from graven_compiler.kernels.loops import ceil_div, round_up
from graven_compiler.kernels.outer_product.winograd.batches import Batches
from graven_compiler.kernels.outer_product.winograd.transforms import (
    PLACES,
    TAPS,
    TILE_INPUTS,
    TILE_OUTPUTS,
    original_weight,
    sum_block_length,
    sums_that_give,
)

_CACHE_LINE_FLOATS = 16


@dataclass(frozen=True)
class TileLayout:
    """Of the transformed inputs, or the sums. Each place has room for `depth` channels."""

    depth: int
    lanes: int

    @staticmethod
    def of(channels: int, lanes: int) -> TileLayout:
        return TileLayout(round_up(channels, lanes), lanes)

    def offset(self, tile: ir.Expr | int, place: ir.Expr | int = 0) -> ir.Expr:
        return ir.as_index(tile * (PLACES * self.depth + self.lanes) + place * self.depth)


@dataclass(frozen=True)
class Products:
    """Of a block of `width` channels, whose transformed filters begin at `start` in the layer's `weights`."""

    builder: ir.Builder
    batches: Batches
    width: int
    weights: ir.Buffer
    start: ir.Expr
    sums: ir.Buffer

    @property
    def layout(self) -> TileLayout:
        return TileLayout.of(self.width, self.batches.unit.words)

    @property
    def _zero(self) -> ir.Expr:
        return ir.const(0, ir.FLOAT32.with_lanes(self.batches.unit.words))

    def multiply(self, transformed: ir.Buffer) -> ir.Expr:
        """Stores the sums, and gives whether any may be infinite or NaN."""
        builder, batches, zero, layout = self.builder, self.batches, self._zero, self.layout
        source, height = TileLayout.of(batches.inputs, layout.lanes), batches.shape.rows
        offsets = range(0, layout.depth, layout.lanes)
        everything = builder.variable("everything", zero)
        with builder.loop(PLACES, "place") as place, builder.loop(batches.tiles, "tile", step=height) as tile:
            first = builder.let("first", ir.minimum(tile, batches.tiles - height))
            inputs = builder.pointer("inputs", transformed, source.offset(first, place))
            weights = builder.pointer("weights", self.weights, self._start_of(place))
            fetch_ahead = self._prefetcher(place + 1, tile // height)
            totals = {(row, at): builder.variable("total", zero) for row in range(height) for at in offsets}
            blocks = RegisterSums(builder, list(totals.values()), sum_block_length(batches.inputs))
            with blocks.loop(batches.inputs, "k"):
                held = {at: builder.let("weight", weights.load(at, zero.dtype)) for at in offsets}
                for row in range(height):
                    value = ir.splat(builder.let("value", inputs[source.offset(row)]), layout.lanes)
                    for at, weight in held.items():
                        builder.assign(totals[row, at], ir.multiply_add(value, weight, totals[row, at]))
                fetch_ahead()
                builder.advance(inputs, 1)
                builder.advance(weights, layout.depth)
            blocks.finish()
            sums = builder.pointer("sums", self.sums, layout.offset(first, place))
            for (row, at), total in totals.items():
                builder.store(sums, layout.offset(row) + at, total)
            builder.assign(everything, everything + _tree_sum(list(totals.values())))
        return ~_is_finite(combine_lanes(operator.add, everything))

    def _start_of(self, place: ir.Expr | int) -> ir.Expr:
        return self.start + place * self.batches.inputs * self.layout.depth

    def _prefetcher(self, place: ir.Expr, turn: ir.Expr) -> Callable[[], None]:
        """What each step does to fetch a turn's part of the next place's weights, unless the cache has them.

        Otherwise the first turn of each place would wait for memory, and the others would leave it idle.
        """
        builder, batches = self.builder, self.batches
        if batches.weight_bytes <= batches.unit.caches[1]:
            return lambda: None
        step = ceil_div(self.layout.depth, ceil_div(batches.tiles, batches.shape.rows))
        length, total = step * batches.inputs, batches.weight_bytes // ir.FLOAT32.bytes
        ahead = builder.pointer(
            "ahead", self.weights, ir.minimum(self._start_of(place) + turn * length, total - length)
        )

        def fetch() -> None:
            for at in range(0, step, _CACHE_LINE_FLOATS):
                builder.emit(ir.Evaluate(ir.Extern(ir.VOID, "__builtin_prefetch", (ahead.address(at),))))
            builder.advance(ahead, step)

        return fetch

    def redo_directly(self, window_of: Callable[[ir.Expr], ir.Buffer], pitch: int) -> None:
        """Replaces sums that are not finite by ones that give what a direct convolution does.

        The transforms subtract inputs from each other, which would turn an infinite one into NaN.
        `window_of` points at the inputs of a tile, whose rows are `pitch` apart.
        """
        builder, zero, layout, depth = self.builder, self._zero, self.layout, self.batches.inputs
        with (
            builder.loop(self.batches.tiles, "tile") as tile,
            builder.loop(layout.depth, "at", step=layout.lanes) as at,
        ):
            window, sums = window_of(tile), builder.pointer("sums", self.sums, layout.offset(tile) + at)
            totals = [builder.variable("total", zero) for _ in range(TILE_OUTPUTS**2)]
            with builder.loops([TAPS, TAPS, depth], "k") as (y, x, k):

                def transformed(row: ir.Expr | int, column: ir.Expr | int) -> ir.Expr:
                    position = self._start_of(row * TILE_INPUTS + column) + k * layout.depth + at
                    return self.weights.load(position, zero.dtype)

                weight = builder.let("weight", original_weight(builder, transformed, y, x))
                for number, total in enumerate(totals):
                    down, along = divmod(number, TILE_OUTPUTS)
                    value = window[(y + down) * pitch + (x + along) * depth + k]
                    builder.assign(total, ir.multiply_add(ir.splat(value, layout.lanes), weight, total))
            found = [sums.load(layout.offset(0, place), zero.dtype) for place in range(PLACES)]
            are_finite, direct = (
                builder.let("are_finite", reduce(operator.and_, map(_is_finite, found))),
                sums_that_give(totals),
            )
            for place, own in enumerate(found):
                builder.store(
                    sums, layout.offset(0, place), ir.select(are_finite, own, direct.get(place, zero))
                )


def _is_finite(number: ir.Expr) -> ir.Expr:
    return ir.call("abs", number) < math.inf


def _tree_sum(terms: Sequence[ir.Expr]) -> ir.Expr:
    half = ceil_div(len(terms), 2)
    return terms[0] if len(terms) == 1 else _tree_sum(terms[:half]) + _tree_sum(terms[half:])
