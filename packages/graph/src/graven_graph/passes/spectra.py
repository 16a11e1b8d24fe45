"""Lets a Fourier transform give the magnitudes or powers of its bins, where nothing else reads them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graven_graph import ops
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.layouts import choose_layouts
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Fourier, Map, Reduce, Reshape, Slice, Spectrum, Transpose
from graven_graph.value import Array, Value
from graven_node import post_order


class _Norm(NamedTuple):
    """The magnitude of each bin of a transform, in order, or its square."""

    transform: Fourier
    squared: bool


def fuse_spectra(graph: Graph) -> Graph:
    """The maps after a spectrum then move into its layout, to be its epilogue."""
    has_transform = any(isinstance(part, Fourier) for part in post_order(graph))
    return choose_layouts(_with_spectra(graph)) if has_transform else graph


@graph_pass
def _with_spectra(graph: Graph) -> Rule:
    uses = count_uses(graph.values(), graph.results)
    rewritten: dict[Value, Value] = {}

    def rule(value: Value, old: Value) -> Value:
        norm = _norm(old)
        if norm is not None and _is_only_reader(old, norm.transform, uses):
            was = norm.transform
            source = rewritten[was.source]
            spectrum = Spectrum(source, was.length, was.inverse, was.is_real, norm.squared, name=was.name)
            value = ops.reshape(spectrum, old.shape)
        rewritten[old] = value
        return value

    return rule


def _norm(value: Value) -> _Norm | None:
    match value:
        case Map(op="hypot", args=(first, second)):
            transform, squared = _transform_of(first, second), False
        case Map(op="add", args=terms):
            transform, squared = _transform_of(*map(_root_of, terms)), True
        case Reduce(op="add", source=source, axes=(axis,)) if source.shape[axis] == 2:
            root = _root_of(source)
            parts = () if root is None else ops.split(ops.reshape(root, source.shape), [1, 1], axis)
            transform, squared = _transform_of(*parts), True
        case Map(op="mul") if isinstance(root := _root_of(value), Value):
            magnitude = storage_of(root)
            norm = _norm(magnitude) if isinstance(magnitude, Map) and magnitude.op == "hypot" else None
            transform, squared = None if norm is None else norm.transform, True
        case _:
            return None
    return None if transform is None else _Norm(transform, squared)


def _root_of(value: Value) -> Value | None:
    """What the value is the square of."""
    square = storage_of(value)
    is_square = isinstance(square, Map) and square.op == "mul" and square.args[0] is square.args[1]
    return square.operands[0] if is_square else None


def _transform_of(*parts: Value | None) -> Fourier | None:
    """The transform of which two values are all the real and all the imaginary parts, in either order."""
    found = [None if part is None else _positions(part) for part in parts]
    match found:
        case [(transform, first), (other, second)] if transform is other and 2 * first.size == transform.size:
            pairs = (
                np.sort(np.stack([first.ravel(), second.ravel()], -1)) if first.size == second.size else ()
            )
            return transform if np.array_equal(np.ravel(pairs), np.arange(transform.size)) else None
    return None


def _positions(value: Value) -> tuple[Fourier, Array] | None:
    """The complex floats that a value is a view of, and the flat position there of each of its elements."""
    views = []
    while isinstance(value, Reshape | Slice | Transpose):
        views.append(value)
        value = value.source
    if not (isinstance(value, Fourier) and value.shape[-1] == 2 and value.dtype.is_float):
        return None
    positions: Array = np.arange(value.size).reshape(value.shape)
    for view in reversed(views):
        positions = view.evaluate(positions)
    return value, positions


def _is_only_reader(norm: Value, transform: Value, uses: Mapping[Value, int]) -> bool:
    """Whether the transform, and all between it and its norm, serve nothing else."""
    between = post_order([norm], lambda part: () if part is transform else part.operands)
    own_uses = count_uses((part for part in between if part is not transform), ())
    return all(uses[part] == count for part, count in own_uses.items())
