"""Sparse constants: a tree with one level for each axis, and for each axis of a block."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tflite

from graven_graph import Array, Shape, TensorType, require
from graven_tflite.flatbuffer import Source
from graven_tflite.structure import Level, Sparsity

_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def read_sparsity(table: Any, source: Source) -> Sparsity:
    def vector(kind: int, union: Any) -> Array:
        if kind not in _VECTORS or union is None:
            return np.zeros(0, np.int64)
        typed = _VECTORS[kind]()
        typed.Init(union.Bytes, union.Pos)
        return source.numbers(typed.ValuesAsNumpy()).astype(np.int64)

    def level(each: Any) -> Level:
        if each.Format() == tflite.DimensionType.DENSE:
            return Level(each.DenseSize())
        segments = vector(each.ArraySegmentsType(), each.ArraySegments())
        return Level(each.DenseSize(), segments, vector(each.ArrayIndicesType(), each.ArrayIndices()))

    order, blocked = (
        source.numbers(each) for each in (table.TraversalOrderAsNumpy(), table.BlockMapAsNumpy())
    )
    levels = map(level, source.tables(table, "DimMetadata"))
    return Sparsity(tuple(order.tolist()), tuple(blocked.tolist()), tuple(levels))


def densified(values: Array, sparsity: Sparsity, of: TensorType, name: str) -> Array:
    """Flat, with zeros where nothing is stored."""
    positions = _positions(sparsity, of.shape, f"the sparse tensor {name!r} is damaged")
    require(positions.size <= values.size, f"the sparse tensor {name!r} has too few values")
    dense = np.zeros(math.prod(of.shape), values.dtype)
    dense[positions] = values[: positions.size]
    return dense


def _positions(sparsity: Sparsity, shape: Shape, refusal: str) -> Array:
    """The flat position of each stored value."""
    rank, order, blocked = len(shape), sparsity.traversal_order, sparsity.block_map
    is_sound = sorted(order) == list(range(rank + len(blocked))) and len(sparsity.levels) == len(order)
    require(is_sound and len(set(blocked) & set(range(rank))) == len(blocked), refusal)
    sizes = [sparsity.levels[order.index(rank + block)].dense_size for block in range(len(blocked))]
    extents, strides = [*shape, *sizes], [math.prod(shape[axis + 1 :]) for axis in (*range(rank), *blocked)]
    for axis, size in zip(blocked, sizes, strict=True):
        require(size > 0 and shape[axis] % size == 0, refusal)
        extents[axis], strides[axis] = shape[axis] // size, strides[axis] * size
    positions = np.zeros(1, np.int64)
    for axis, (dense_size, segments, indices) in zip(order, sparsity.levels, strict=True):
        if segments is None or indices is None:
            require(dense_size == extents[axis], refusal)
            positions = np.add.outer(positions, np.arange(dense_size) * strides[axis]).ravel()
            continue
        require(segments.size == positions.size + 1 and segments[0] == 0, refusal)
        counts, indices = np.diff(segments), indices[: segments[-1]]
        require(counts.min(initial=0) >= 0 and counts.max(initial=0) <= extents[axis], refusal)
        require(indices.size == segments[-1] and np.all((indices >= 0) & (indices < extents[axis])), refusal)
        positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions
