"""Seeded inputs of several kinds, since uniform noise gives a classifier the same answer every time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graven.running.ports import Array
from graven_datatype import encode, is_emulated
from graven_graph import Gather, Graph, Input, Scatter, Value

Range: TypeAlias = tuple[float, float]

FLOAT_RANGES: tuple[Range, ...] = ((0, 1), (-1, 1), (-4, 4))


def sample_steps(graph: Graph, count: int, ranges: Sequence[Range] = FLOAT_RANGES) -> list[list[Array]]:
    """The inputs of `count` calls. Floats take the ranges in turn, and indices stay inside their tables."""
    random, limits = np.random.default_rng(0), _index_limits(graph)
    steps = []
    for step in range(count):
        pattern, floats = _PATTERNS[step % len(_PATTERNS)], ranges[step % len(ranges)]
        steps.append([_scaled(pattern(random, each.shape), each, floats, limits) for each in graph.inputs])
    return steps


def _scaled(unit: Array, declared: Input, floats: Range, limits: dict[Value, int]) -> Array:
    element = declared.dtype
    if element.is_bool:
        return np.asarray(unit > 0.5)
    if not element.is_integer:
        values = np.asarray(floats[0] + unit * (floats[1] - floats[0]))
        if is_emulated(element):
            return encode(element, values).view(element.numpy)
        return values.astype(element.numpy)
    bounds = np.iinfo(element.numpy)
    if declared in limits:
        low, high = 0, min(limits[declared] - 1, bounds.max)
    elif element.bits <= 16:
        low, high = bounds.min, bounds.max
    else:
        # Beside indices, a wide integer is most likely a mask. Elsewhere it may be a count or a divisor.
        low, high = (0, 1) if limits else (1, 100)
    return np.asarray(np.round(low + unit * (high - low)), element.numpy)


def _index_limits(graph: Graph) -> dict[Value, int]:
    """For each integer input from which an index is computed, the length of the shortest table."""
    limits: dict[Value, int] = {}

    def restrict(value: Value, limit: int) -> None:
        if value.dtype.is_integer:
            limits[value] = min(limit, limits.get(value, limit))

    for value in reversed(graph.values()):
        if value in limits:
            for operand in value.operands:
                restrict(operand, limits[value])
        if isinstance(value, Gather) and value.checked:
            restrict(value.indices, value.source.shape[value.axis])
        elif isinstance(value, Scatter):
            restrict(value.indices, value.source.shape[0])
    return {each: max(limits[each], 1) for each in graph.inputs if each in limits}


# Each pattern gives numbers in [0, 1].


def _waves(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    axes = np.indices(shape, sparse=True)
    phase = random.uniform(0, 7) + sum(axis * random.uniform(-15, 15) / max(axis.size, 1) for axis in axes)
    return np.asarray(0.45 + 0.45 * np.sin(phase) + 0.1 * random.random(shape))


def _noise(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(random.random(shape))


def _patches(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    corners = (axis - axis % (1 + axis.size // 5) for axis in np.indices(shape, sparse=True))
    return np.asarray(_noise(random, shape)[tuple(corners)])


def _murmur(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(random.uniform(0.1, 0.8) + 0.1 * random.random(shape))


def _spots(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(_patches(random, shape) ** 6)


def _swell(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(0.5 + (_noise(random, shape) - 0.5) * _waves(random, shape))


def _extremes(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(np.round(_waves(random, shape) / 2 + _noise(random, shape) / 2))


_PATTERNS: tuple[Callable[[np.random.Generator, tuple[int, ...]], Array], ...] = (
    _waves,
    _noise,
    _patches,
    _murmur,
    _spots,
    _swell,
    _extremes,
)
