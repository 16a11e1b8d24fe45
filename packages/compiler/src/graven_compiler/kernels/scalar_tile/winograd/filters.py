"""The filter transform, `G g G'`, which is done while compiling, and the proof that nothing overflows."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.kernels.scalar_tile.winograd.strip import Strip
from graven_graph import Array

_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int32)
_LARGEST_INPUT = 4 * 128
"""A transformed input is a sum or difference of four bytes."""


def transformed(filters: Array) -> Array:
    """From output, row, column and input to output, plane and input."""
    by_tap = filters.reshape(len(filters), -1, filters.shape[3]).astype(np.int32)
    return np.asarray(np.kron(_G, _G) @ by_tap)


def decline_unless_exact(filters: Array) -> None:
    """Every value on the way to an output is a signed sum that takes each product at most twice."""
    decline_unless(filters.itemsize <= 2, "its weights are wider than 16 bits")
    magnitudes = np.abs(transformed(filters))
    decline_unless(ir.fits((0, int(magnitudes.max())), ir.INT16), "its transformed weights are no int16")
    largest = 2 * _LARGEST_INPUT * int(magnitudes.sum(axis=(1, 2), dtype=np.int64).max())
    decline_unless(ir.fits((0, largest), ir.INT32), "its transformed sums may not fit 32 bits")


def packed(filters: Array, blocks: Array, strip: Strip) -> Array:
    """By block, plane, step and channel of the block: an int16, or a word that holds a pair."""
    in_order = transformed(filters)[..., strip.channel_order].astype("<i2")
    whole_steps = np.pad(in_order, [(0, 0), (0, 0), (0, strip.steps * strip.depth - strip.channels)])
    by_step = np.ascontiguousarray(whole_steps).view(f"<i{2 * strip.depth}")[blocks]
    return np.moveaxis(by_step, 1, 3)
