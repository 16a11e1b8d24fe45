"""The constant weights of a convolution: which ones vectors can read, and what they allow."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.simd.bands import fits_bands, is_padded
from graven_graph import Array, Constant, Conv, Layer, Map, ops, topological_order
from graven_runtime import DataType, dtype

INT4 = dtype("int4")
_NIBBLES_IN_WORD = 8


def stored_weights(conv: Conv) -> Constant | None:
    """The weights themselves, or the narrower constant that they are cast from.

    Integers that are computed from constants, such as bytes less a zero point, are stored as computed.
    """
    weights = conv.weights
    if weights.dtype.is_integer and not isinstance(weights, Constant):
        leaves = [part for part in topological_order([weights]) if isinstance(part, Constant)]
        name = max(leaves, key=lambda leaf: leaf.size).name
        weights = Constant(ops.constant_value(weights), weights.dtype, name=name)
    stored = weights.args[0] if isinstance(weights, Map) and weights.op == "cast" else weights
    is_readable = stored.dtype.bits in (8, 16, 32) or (stored.dtype == INT4 and weights.dtype == ir.FLOAT32)
    return stored if isinstance(stored, Constant) and is_readable else None


def is_vector_convolution(layer: Layer) -> bool:
    conv = layer.anchor
    if not (isinstance(conv, Conv) and layer.is_known(conv.weights) and fits_bands(conv)):
        return False
    stored, source = stored_weights(conv), conv.source.dtype
    if stored is None:
        return False
    if stored.dtype == INT4 and _wastes_lanes(conv.shape[3] // conv.groups):
        return False
    if conv.dtype in (ir.INT32, ir.INT64):
        is_narrow = all(of.is_integer and of.bits <= 32 for of in (source, stored.dtype))
        return is_narrow and (conv.dtype == ir.INT32 or largest_sum(conv) < 2**31)
    # A band multiplies its padding by the weights, which would make a NaN of an infinite one.
    return conv.dtype == source == conv.weights.dtype == ir.FLOAT32 and (
        not is_padded(conv) or bool(np.isfinite(ops.constant_value(conv.weights)).all())
    )


def _wastes_lanes(outputs: int) -> bool:
    """Whether padding to whole vectors would undo a noticeable part of what int4 saves."""
    return outputs not in (4, 8) and -outputs % 16 > outputs / 16


def largest_sum(conv: Conv) -> float:
    """A bound on the magnitude of every total of an integer convolution, and of every part of one."""
    largest_input = max(*map(abs, ir.type_limits(conv.source.dtype)), abs(conv.fill))
    weights = ops.constant_value(conv.weights).astype(np.float64)
    return float(np.abs(weights).sum((1, 2, 3)).max()) * largest_input


def total_type(conv: Conv) -> DataType:
    return ir.INT32 if conv.dtype.is_integer else conv.dtype


def window_runs(conv: Conv) -> tuple[int, int]:
    """The rows and columns of runs of neighbouring inputs. A run is a whole row of taps where it can be."""
    joins_taps = conv.groups == 1 and conv.columns.dilation == 1
    return conv.rows.taps, 1 if joins_taps else conv.columns.taps


def packed_buffer(job: Job, like: Constant, data: Array) -> ir.Buffer:
    """Stores rearranged weights under the name and in the type of the original."""
    return job.tensor(Constant(data.ravel(), like.dtype, name=like.name)).buffer


def nibble_order(lanes: int) -> Array:
    """The lane that each int4 of a stored vector goes to. The lanes take from the vector's words in turn."""
    return np.arange(lanes).reshape(-1, max(lanes // _NIBBLES_IN_WORD, 1)).T.ravel()


def load_nibbles(buffer: ir.Buffer, byte: int, lanes: int) -> ir.Expr:
    """Every lane gets a whole word of int4 weights, and shifts its own to the top and back."""
    words = max(lanes // _NIBBLES_IN_WORD, 1)
    repeated = ir.splat(buffer.load(byte, f"uint{4 * lanes}").cast(f"uint{32 * words}"), lanes // words)
    shifts = ir.vector([ir.const(28 - 4 * (lane // words), ir.INT32) for lane in range(lanes)])
    return (ir.bitcast(repeated, ir.INT32.with_lanes(lanes)) << shifts) >> 28
