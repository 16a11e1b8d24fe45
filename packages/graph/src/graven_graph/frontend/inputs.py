"""The rules of `--bind` and `--shape`, for an input whose extents may still be names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from graven_graph import ops
from graven_graph.frontend.model import ModelError, Port
from graven_graph.value import Array, Value
from graven_ir import is_integral
from graven_runtime import DataType, shell_word

UNNAMED = "?"
"""An open extent that has no name for `--dim`."""
ANY_SHAPE = ("...",)
"""The shape of an input whose rank is open too."""


def pinned_to(port: Port, shape: Sequence[int], option: str) -> Port:
    """The port with a shape that agrees with each of its fixed extents."""
    pairs = zip(port.shape, shape, strict=False)
    fits = len(shape) == len(port.shape) and all(isinstance(old, str) or old == new for old, new in pairs)
    if not fits and port.shape != ANY_SHAPE:
        raise ModelError(f"{option} gives {port.name!r} the shape {list(shape)}, but it is {_listed(port)}")
    return replace(port, shape=tuple(map(int, shape)))


def why_open(port: Port) -> str | None:
    """If an extent is open, the reason to refuse the input, with the option to add."""
    open_extents = list(dict.fromkeys(extent for extent in port.shape if isinstance(extent, str)))
    if not open_extents:
        return None
    example = ",".join("N" if isinstance(extent, str) else str(extent) for extent in port.shape)
    remedy = "--shape " + shell_word(f"{port.name}={'N,N,...' if port.shape == ANY_SHAPE else example}")
    if not {UNNAMED, *ANY_SHAPE} & set(open_extents):
        remedy = " ".join("--dim " + shell_word(f"{name}=N") for name in open_extents) + f" or {remedy}"
    return f"its shape {_listed(port)} is not fixed; add {remedy}"


def bound_constant(port: Port, given: ArrayLike, *, name: str) -> Value:
    """The constant, called `name`, that takes an input's place.

    An array of the input's shape is taken as it is, and gives any open extents. Where none is open, one
    number fills the input, and a flat list, or an array that differs only in axes of 1, is reshaped.
    """
    data = np.asarray(given)
    if port.dtype is None or not can_bind(data, port.dtype):
        raise ModelError(f"--bind gives {port.name!r} a value that its type, {port.dtype}, cannot hold")
    extents = [extent for extent in port.shape if isinstance(extent, int)]
    if len(extents) == len(port.shape):
        if data.size == 1 and math.prod(extents) != 1:
            return ops.broadcast_to(ops.constant(data.reshape(()), port.dtype, name=name), extents)
        is_flat = data.ndim == 1 and data.size == math.prod(extents)
        if is_flat or long_axes(data.shape) == long_axes(extents):
            data = data.reshape(extents)
    pinned_to(port, data.shape, "--bind")
    return ops.constant(data, port.dtype, name=name)


def long_axes(shape: Sequence[int]) -> list[int]:
    """The extents other than 1. Shapes that agree in these hold their elements in the same order."""
    return [extent for extent in shape if extent != 1]


def can_bind(given: Array, element: DataType) -> bool:
    """Whether an input of the type can take the values. Only a float type may round them."""
    if not np.can_cast(given.dtype, np.float64, "same_kind"):
        return False
    with np.errstate(invalid="ignore"):
        return not is_integral(element) or np.array_equal(given.astype(element.numpy), given)


def _listed(port: Port) -> str:
    return f"[{', '.join(map(str, port.shape))}]"
