"""Cuts an extent into the pieces that loops visit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import graven_ir as ir


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


class Blocks(NamedTuple):
    """`number` blocks of `length` positions each, one after the other from `start`."""

    start: int
    number: int
    length: int


def split(extent: int, length: int, *, joins_rest: bool = False) -> list[Blocks]:
    """Whole blocks of this length, and then one block of the rest, alone or joined to the last whole one."""
    whole, rest = divmod(extent, length)
    if joins_rest and whole and rest:
        whole, rest = whole - 1, rest + length
    blocks = [Blocks(0, whole, length)] if whole else []
    if rest:
        blocks.append(Blocks(whole * length, 1, rest))
    return blocks


def pieces(builder: ir.Builder, extent: int, length: int, name: str) -> Iterator[tuple[ir.Expr, int]]:
    """The start and length of each block of `split`.

    The caller's loop body runs once inside a generated loop over the whole blocks, and once for the rest.
    """
    for start, number, own_length in split(extent, length):
        with builder.loop(start + number * own_length, name, start=start, step=own_length) as first:
            yield first, own_length


def cover(extent: int, lanes: int) -> tuple[int, ...]:
    """Where the fewest vectors start that hold every position. The last may overlap the one before."""
    return tuple(max(min(start, extent - lanes), 0) for start in range(0, extent, lanes))


def even_share(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest parts of about `most` or less. All but the last are whole multiples."""
    if total <= most:
        return total
    parts = ceil_div(total, max(most - most % multiple, multiple))
    return min(round_up(ceil_div(total, parts), multiple), total)
