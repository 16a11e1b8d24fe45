"""Which weights vectors can read, and how they read four-bit ones."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import VectorUnit
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import FLOAT4, INT4
from graven_datatype import decode
from graven_graph import Array, Constant
from graven_runtime import DataType

_NIBBLES_IN_WORD = 8


def decline_unless_lanes_hold(unit: VectorUnit, total: DataType) -> None:
    decline_unless(unit.has_floats or not total.is_float, f"there are no vectors of {total}")


def decline_other_operands(problem: Problem, unit: VectorUnit) -> None:
    contraction, conv = problem.contraction, problem.contraction.conv
    decline_unless_lanes_hold(unit, conv.dtype)
    source, stored = conv.source.dtype, contraction.weights.dtype
    if conv.dtype in (ir.INT32, ir.INT64):
        has_form = all(of.is_integer and 8 <= of.bits <= 32 for of in (source, stored))
    else:
        is_readable = stored.bits in (8, 16, 32) or stored in (INT4, FLOAT4)
        has_form = conv.dtype == source == conv.weights.dtype == ir.FLOAT32 and is_readable
    decline_unless(has_form, f"it has no form for {source} by {stored}, summed as {conv.dtype}")
    contraction.decline_unless_padding_can_be_multiplied(problem.geometry.is_padded)


def window_runs(problem: Problem) -> tuple[int, int]:
    """The rows and columns of runs of neighbouring inputs. A run is a whole row of taps where it can be."""
    geometry = problem.geometry
    is_plain = problem.contraction.kind == "dense" and problem.contraction.group_scales is None
    joins_taps = is_plain and geometry.columns.dilation == 1
    return geometry.rows.taps, 1 if joins_taps else geometry.columns.taps


def vector_buffer(job: Job, constant: Constant, lane_type: DataType) -> ir.Buffer:
    """A constant that is aligned to the vectors that read it. Each lane reads one `lane_type`."""
    unit = job.goal.vectors
    return job.tensor(constant, alignment=min(unit.words * lane_type.bytes, unit.alignment)).buffer


def nibble_order(lanes: int) -> Array:
    """The lane that each int4 of a stored vector goes to. The lanes take from the vector's words in turn."""
    return np.arange(lanes).reshape(-1, max(lanes // _NIBBLES_IN_WORD, 1)).T.ravel()


def load_nibbles(buffer: ir.Buffer, byte: int, lanes: int) -> ir.Expr:
    """Every lane gets a whole word of int4 weights, and shifts its own to the top and back."""
    words = max(lanes // _NIBBLES_IN_WORD, 1)
    repeated = ir.splat(buffer.load(byte, f"uint{4 * lanes}").cast(f"uint{32 * words}"), lanes // words)
    shifts = ir.vector([ir.const(28 - 4 * (lane // words), ir.INT32) for lane in range(lanes)])
    return (ir.bitcast(repeated, ir.INT32.with_lanes(lanes)) << shifts) >> 28


def decoded(unit: VectorUnit, nibbles: ir.Expr, of: DataType) -> ir.Expr:
    """Vectors read all four-bit weights as int4. Those of float4 then get their type, or are looked up."""
    if of != FLOAT4:
        return nibbles
    words, lanes = nibbles.cast(ir.INT32) & 15, nibbles.dtype.lanes
    if not (unit.table_pairs and lanes == unit.words):
        return ir.call("bitcast", words.cast(ir.UINT8), result=of.with_lanes(lanes))
    numbers = decode(of, np.arange(lanes, dtype=np.uint8) % 16).astype(np.float32)
    table = ir.vector([ir.as_index(int(each)) for each in numbers.view(np.int32)])
    return ir.bitcast(ir.call("look_up_words", words, table, table), ir.FLOAT32.with_lanes(lanes))


def split_nibbles(packed: ir.Expr, to: DataType, offsets: ir.Expr | None, *, high: bool) -> ir.Expr:
    """One half of each byte of a vector, plus any offsets. Without them, bytes come out times 16.

    x86 cannot shift bytes, so those are masked as parts of words.
    """
    if to.bits > 8:
        wide = packed.cast(to)
        halves = wide >> 4 if high else (wide << (to.bits - 4)) >> (to.bits - 4)
        return halves if offsets is None else halves + offsets.cast(to)
    words = ir.bitcast(packed, ir.UINT32.with_lanes(packed.dtype.lanes // 4))
    if offsets is None:
        return ir.bitcast((words if high else words << 4) & 0xF0F0F0F0, packed.dtype)
    # Flipping the sign bit of an int4 adds 8, and leaves no sign to extend.
    return ir.bitcast((words >> 4 if high else words) & 0x0F0F0F0F ^ 0x08080808, packed.dtype) + (offsets - 8)
