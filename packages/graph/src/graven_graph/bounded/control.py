"""Branches whose results have lengths that depend on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import graven_ir as ir
from graven_graph import ops
from graven_graph.bounded.lengths import Extent, are_same, counted, formula_of, most_of, value_of
from graven_graph.bounded.tensor import Bounded, Tensor, extents_of, padded_of, resized, tensor
from graven_graph.errors import UnsupportedError
from graven_graph.value import Value


def branch(
    condition: Value,
    args: Sequence[Value],
    then: Callable[..., Sequence[Tensor]],
    otherwise: Callable[..., Sequence[Tensor]],
) -> list[Tensor]:
    """As `ops.branch`. Where one side's result is bounded, the other's may have any extents."""
    sides: list[tuple[Tensor, Tensor]] = []
    differing: dict[tuple[ir.Expr, ir.Expr], tuple[Extent, Extent]] = {}

    def reconciled(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[list[Value]]:
        """Each side's results in the larger size, and then its own side of each length that differs."""
        if len(first) != len(second) or not all(map(_can_merge, first, second)):
            types = (", ".join(f"{x.dtype}{list(extents_of(x))}" for x in side) for side in (first, second))
            raise UnsupportedError(f"its output shapes depend on the data: {' or '.join(types)}")
        sides.extend(zip(first, second, strict=True))
        for a, b in (pair for x, y in sides for pair in zip(extents_of(x), extents_of(y), strict=True)):
            if not are_same(a, b):
                differing[formula_of(a), formula_of(b)] = a, b
        shapes = [list(map(max, padded_of(x).shape, padded_of(y).shape)) for x, y in sides]
        return [
            [*map(resized, map(padded_of, results), shapes), *(value_of(n[at]) for n in differing.values())]
            for at, results in enumerate((first, second))
        ]

    results = ops.branch(condition, args, then, otherwise, reconciled)
    counts = zip(differing.items(), results[len(sides) :], strict=True)
    merged = {key: counted(count, max(map(most_of, pair))) for (key, pair), count in counts}

    def extents(x: Tensor, y: Tensor) -> list[Extent]:
        pairs = zip(extents_of(x), extents_of(y), strict=True)
        return [merged.get((formula_of(a), formula_of(b)), a) for a, b in pairs]

    return [tensor(padded, extents(*pair)) for padded, pair in zip(results, sides, strict=False)]


def _can_merge(x: Tensor, y: Tensor) -> bool:
    if isinstance(x, Bounded) or isinstance(y, Bounded):
        return (x.dtype, x.rank) == (y.dtype, y.rank)
    return x.type == y.type
