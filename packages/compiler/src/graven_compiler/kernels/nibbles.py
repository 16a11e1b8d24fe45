"""Keeps int4 weights two to a byte, for the kernels that compute in vectors."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.lanes import Lanes, write_run
from graven_compiler.kernels.problem.contraction import Contraction
from graven_graph import Array, Constant


def nibble_offsets(contraction: Contraction) -> Array | None:
    """If the weights are int4: for each channel, what a zero point has added to numbers from -8 to 7.

    A weight of zero, which pads a filter to whole vectors, must be among those that a channel can store.
    """
    if contraction.nibbles_and_offsets is None:
        return None
    _, offsets = contraction.nibbles_and_offsets
    return offsets.astype(np.int8) if np.all((offsets > -8) & (offsets <= 8)) else None


def has_nibbles(contraction: Contraction) -> bool:
    """Whether the weights are int4 as they stand."""
    offsets = nibble_offsets(contraction)
    return offsets is not None and not offsets.any()


def paired(low: Array, high: Array) -> Array:
    """The bytes that have these numbers in their low and high halves."""
    return np.asarray(low.astype(np.int8) & 15 | high.astype(np.int8) << 4)


def folded(numbers: Array, name: str) -> Constant:
    """The last axis, of even length, in half as many bytes. Its first half takes their low bits."""
    return Constant(paired(*np.split(numbers, 2, axis=-1)), ir.INT8, name=name)


def unfold(lanes: Lanes, to: ir.Buffer, source: ir.Buffer, count: int) -> None:
    """Writes the numbers that `folded` left in `count` bytes."""
    wide = ir.INT32 if to.dtype.is_float else to.dtype
    top = wide.bits - 4
    write_run(
        lanes, to, ir.as_index(0), count, lambda at: ((source[at].cast(wide) << top) >> top).cast(to.dtype)
    )
    write_run(lanes, to, ir.as_index(count), count, lambda at: (source[at].cast(wide) >> 4).cast(to.dtype))
