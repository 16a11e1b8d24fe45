"""Look-ups in small tables, which a vector unit can hold in registers and shuffle."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_graph import Array, Constant, Gather, Map, Value, number_of

_ENTRIES, _PART_ENTRIES = 256, 16


def _looked_up(indices: Array, *parts: Array) -> Array:
    return np.asarray(np.concatenate(parts, -1)[..., indices])


ir.register_operation(ir.Operation("look_up_bytes", evaluate=_looked_up, lanewise=False))
ir.register_operation(ir.Operation("look_up_words", evaluate=_looked_up, lanewise=False))


def byte_lookup_steps(step: Value) -> list[Value]:
    """If the step looks up a byte by a byte: itself, and the steps that widen its index."""
    match step:
        case Gather(is_lookup=True, source=Constant(size=size), indices=index) if size == _ENTRIES:
            steps = [step, index]
            if isinstance(index, Map) and index.op == "sub" and number_of(index.args[1]) is not None:
                steps += index.args[::-1]
            match steps[-1]:
                case Map(op="cast", args=(byte,)) if {byte.dtype, step.dtype} <= {ir.INT8, ir.UINT8}:
                    return steps
    return []


def byte_index(part: ir.Expr) -> ir.Expr | None:
    """If this loads a byte at any of 256 places, as another byte says: that place as a uint8."""
    if not (isinstance(part, ir.Load) and part.dtype in (ir.INT8, ir.UINT8)):
        return None
    match list(ir.Linear.of((part.index, 1)).terms.items()):
        case [(ir.Call(op="cast", args=(byte,)), 1)] if byte.dtype in (ir.INT8, ir.UINT8):
            if part.index.limits == (0, _ENTRIES - 1) and byte.limits == ir.type_limits(byte.dtype):
                return byte.cast(ir.UINT8) ^ -byte.limits[0]
    return None


def look_up(table: ir.Buffer, indices: ir.Expr) -> ir.Expr:
    parts = (table.load(at, ir.UINT8.with_lanes(_PART_ENTRIES)) for at in range(0, _ENTRIES, _PART_ENTRIES))
    return ir.call("look_up_bytes", indices, *parts).cast(table.dtype)


def look_up_in_words(table: ir.Buffer, size: int, indices: ir.Expr) -> ir.Expr:
    """Each lane picks the word that holds its entry, and shifts the entry down. `size` counts entries."""
    lanes, per_word = indices.dtype.lanes, 4 // table.dtype.bytes
    parts = (table.load(at, ir.INT32.with_lanes(lanes)) for at in range(0, size, lanes * per_word))
    words = ir.call("look_up_words", indices >> per_word.bit_length() - 1, *parts)
    if per_word == 1:
        return ir.bitcast(words, table.dtype.with_lanes(lanes))
    return (words >> (indices & per_word - 1) * table.dtype.bits).cast(table.dtype)
