"""Cuts a long signal into the hops that a streamed library takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graven.errors import InputError
from graven.running.ports import Array, LibraryPort
from graven_graph import with_extent


def is_signal(port: LibraryPort, array: Array) -> bool:
    """Whether it has the port's shape, but for a streamed axis's length and a missing batch axis of 1.

    Where the port's other axes are all 1, a plain list of samples serves too.
    """
    if _is_mono(port, array):
        return True
    axis, shape = port.streamed_axis, (1,) * (array.ndim + 1 == len(port.shape)) + array.shape
    if axis is None or len(shape) != len(port.shape) or axis < len(shape) - array.ndim:
        return False
    return all(
        given == taken or at == axis for at, (given, taken) in enumerate(zip(shape, port.shape, strict=True))
    )


def _is_mono(port: LibraryPort, array: Array) -> bool:
    axis = port.streamed_axis
    return axis is not None and array.ndim == 1 and port.shape[axis] == math.prod(port.shape)


def hops_of(port: LibraryPort, signal: Array) -> list[Array]:
    assert port.streamed_axis is not None
    axis, hop = port.streamed_axis - len(port.shape), port.shape[port.streamed_axis]
    if _is_mono(port, signal):
        signal = signal.reshape(with_extent(port.shape, port.streamed_axis, len(signal)))
    count, rest = divmod(signal.shape[axis], hop)
    if rest or not count:
        advice = f"drop the last {rest} or add {hop - rest}" if count else f"add {hop - rest}"
        raise InputError(
            f"the signal for {port.name!r} has {signal.shape[axis]} positions, "
            f"which are no whole number of hops of {hop}; {advice}"
        )
    return [port.conform(each) for each in np.split(signal, count, axis)]


def in_steps(inputs: Sequence[LibraryPort], columns: Sequence[Sequence[Array]]) -> list[list[Array]]:
    """From the arrays of each input. One that is not streamed may have one array for all the hops."""
    hops = max(
        (len(column) for port, column in zip(inputs, columns, strict=True) if port.streamed_axis is not None),
        default=1,
    )
    columns = [
        list(column) * hops if port.streamed_axis is None and len(column) == 1 else column
        for port, column in zip(inputs, columns, strict=True)
    ]
    if len(counts := {len(column) for column in columns}) > 1:
        raise InputError(f"the inputs have different numbers of steps, {sorted(counts)}")
    return list(map(list, zip(*columns, strict=True))) or [[]]
