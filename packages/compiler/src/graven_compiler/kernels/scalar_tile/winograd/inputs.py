"""The input transform, `B d B'`: first down each column, which neighbouring tiles share, then along rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.instructions.words import (
    add_halves,
    pack_halves,
    pin,
    subtract_halves,
    widen_even_bytes,
    widen_odd_bytes,
)
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.scalar_tile.winograd.strip import TILE_INPUTS, TILE_OUTPUTS, WORD_BYTES, Strip

_Arithmetic: TypeAlias = tuple[Callable[[ir.Expr, ir.Expr], ir.Expr], Callable[[ir.Expr, ir.Expr], ir.Expr]]
_ON_NUMBERS: _Arithmetic = operator.add, operator.sub
_ON_PAIRS: _Arithmetic = add_halves, subtract_halves
_UNROLL = 4


def input_function(strip: Strip) -> ir.Function:
    """It takes `(planes, row0, row1, row2, row3, first, stop, fill)`.

    The strip's columns from `first` up to `stop` lie inside the source, and each row points at the first
    of those. The others are padding, whose value is `fill`.
    """
    comment = f"Winograd's transform of {strip.tiles} tile(s) of {strip.channels} channels"
    builder = ir.Builder(f"winograd_inputs_{strip.tiles}", linkage=ir.Linkage.PRIVATE, comment=comment)
    planes = builder.buffer("planes", ir.INT16)
    rows = [builder.buffer("row", ir.INT8, const=True) for _ in range(TILE_INPUTS)]
    first, stop = builder.scalar("first"), builder.scalar("stop")
    fill = builder.scalar("fill", bounds=ir.type_limits(ir.INT8))
    with builder.loop(strip.columns, "column") as column:
        to = builder.pointer("to", planes, _column_position(strip, column))
        pin(builder, to)
        with builder.when((column >= first) & (column < stop)):
            _transform_column(builder, strip, rows, to)
        with builder.otherwise():
            _transform_padding(builder, strip, fill, to)
    with builder.loop(TILE_INPUTS, "row") as row:
        at = builder.pointer("at", planes, row * TILE_INPUTS * strip.plane_size)
        with builder.loop(strip.steps, "step"):
            _transform_row(builder, strip, at)
            builder.advance(at, strip.step_size)
            pin(builder, at)
    return builder.finish()


def _times_b(d: Sequence[ir.Expr], place: int, arithmetic: _Arithmetic) -> ir.Expr:
    add, subtract = arithmetic
    operation, left, right = ((subtract, 0, 2), (add, 1, 2), (subtract, 2, 1), (subtract, 1, 3))[place]
    return operation(d[left], d[right])


def _column_position(strip: Strip, column: ir.Expr) -> ir.Expr:
    """Between the two passes, a row's columns lie in the places of its results, which are more."""
    return column // strip.tiles * strip.plane_size + column % strip.tiles * strip.depth


def _store(builder: ir.Builder, to: ir.Buffer, position: ir.Expr | int, value: ir.Expr, depth: int) -> None:
    builder.store_as(to, position, value if depth == 2 else value.cast(ir.INT16), aligned=True)


def _transform_column(builder: ir.Builder, strip: Strip, rows: Sequence[ir.Buffer], to: ir.Buffer) -> None:
    """Leaves the rows at the next column."""

    def put(position: int, column: Sequence[ir.Expr], depth: int) -> None:
        for place in range(TILE_INPUTS):
            value = _times_b(column, place, _ON_PAIRS if depth == 2 else _ON_NUMBERS)
            _store(builder, to, position + place * TILE_INPUTS * strip.plane_size, value, depth)

    def runs(count: int, length: int, channels_each: int) -> Iterator[int]:
        """Counts within runs of `length`, after each of which the pointers move."""
        for _, own_length in pieces(builder, count, length, "run"):
            for number in range(own_length):
                yield number
                pin(builder, to, *rows)
            for row in rows:
                builder.advance(row, own_length * channels_each)
            builder.advance(to, own_length * channels_each // strip.depth * strip.step_size)

    for number in runs(strip.words, _UNROLL, WORD_BYTES):
        words = [builder.let("word", row.load(number * WORD_BYTES, ir.INT32)) for row in rows]
        for step, widen in enumerate((widen_even_bytes, widen_odd_bytes), 2 * number):
            put(step * strip.step_size, [builder.let("pair", widen(word)) for word in words], 2)
    for number in runs(strip.channels - strip.words * WORD_BYTES, _UNROLL, 1):
        step, half = divmod(number, strip.depth)
        column = [builder.let("input", row[number].cast(ir.INT32)) for row in rows]
        put(step * strip.step_size + half, column, 1)


def _transform_padding(builder: ir.Builder, strip: Strip, fill: ir.Expr, to: ir.Buffer) -> None:
    column = [_times_b([fill] * TILE_INPUTS, place, _ON_NUMBERS) for place in range(TILE_INPUTS)]
    values = [
        builder.let("padding", pack_halves(each, each) if strip.depth == 2 else each) for each in column
    ]
    with builder.loop(strip.steps, "step") as step:
        for place, value in enumerate(values):
            position = step * strip.step_size + place * TILE_INPUTS * strip.plane_size
            _store(builder, to, position, value, strip.depth)


def _transform_row(builder: ir.Builder, strip: Strip, at: ir.Buffer) -> None:
    """One step of one row of every tile, in place."""
    has_pairs, columns = strip.depth == 2, []
    for column in range(strip.columns):
        position = _column_position(strip, ir.as_index(column))
        value = at.load(position, ir.INT32, aligned=True) if has_pairs else at[position].cast(ir.INT32)
        columns.append(builder.let("column", value))
    for first in range(0, strip.tiles, 2):
        tiles = range(first, min(first + 2, strip.tiles))
        for place in range(TILE_INPUTS):
            # The results of two tiles are neighbours, and one instruction stores both.
            arithmetic = _ON_PAIRS if has_pairs else _ON_NUMBERS
            values = [
                builder.let("value", _times_b(columns[tile * TILE_OUTPUTS :], place, arithmetic))
                for tile in tiles
            ]
            for tile, value in zip(tiles, values, strict=True):
                _store(builder, at, place * strip.plane_size + tile * strip.depth, value, strip.depth)
