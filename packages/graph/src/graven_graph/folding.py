"""Decides what is computed at compile time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from graven_graph.compounds import Compound
from graven_graph.errors import require
from graven_graph.graph import evaluate
from graven_graph.primitives import Broadcast, Constant, Learned, Map, Pad, Repeat, Reshape, View, array_type
from graven_graph.value import Value, topological_order
from graven_ir import is_integral

MAX_FOLDED_BYTES = 1 << 30
MAX_FOLDING_WORK = 1 << 32
MAX_FOLDED_GROWTH = 1 << 24
"""A constant that would be this many bytes larger than what it is made from is computed at run time."""
_SMALL_BYTES = 1024
_SMALL_WEIGHT_BYTES = 64
"""Narrow weights and their scales come in many small tensors, which would add up if each were widened."""
LONGEST_DECODING = 32
"""In steps. A view of narrow weights rebuilds their decoding, and a kernel runs it for each weight."""
_DECODING = ("add", "sub", "mul")


@dataclass
class _Budget:
    bytes: int = 0
    work: int = 0

    def spend(self, value: Value) -> None:
        if isinstance(value, View) and isinstance(value.source, Constant) and not _copies(value):
            return
        self.bytes += value.type.bytes
        self.work += value.pending_work
        require(
            self.bytes <= MAX_FOLDED_BYTES,
            f"constants fold to more than the limit of {MAX_FOLDED_BYTES} bytes",
        )
        require(
            self.work <= MAX_FOLDING_WORK,
            f"constants take more than the limit of {MAX_FOLDING_WORK} steps to fold",
        )


def _copies(view: View) -> bool:
    """Whether NumPy may have to copy to evaluate a view of a constant."""
    is_regrouping = [n for n in view.shape if n != 1] != [n for n in view.source.shape if n != 1]
    return isinstance(view, Reshape) and is_regrouping and not view.source.evaluate().flags.c_contiguous


_BUDGET: ContextVar[_Budget | None] = ContextVar("folding_budget", default=None)


@contextmanager
def limited_folding() -> Iterator[None]:
    """Bounds all the folding in the block together. An importer reads each file inside one."""
    token = _BUDGET.set(_Budget())
    try:
        yield
    finally:
        _BUDGET.reset(token)


def counted(value: Value) -> Value:
    """Charges the limits for a value that is worked out at compile time."""
    if budget := _BUDGET.get():
        budget.spend(value)
    return value


def fold(value: Value) -> Value:
    """The value as a `Constant`, unless it needs an input or is better stored as what it is made from."""
    if isinstance(value, Constant | Compound) or not value.operands:
        return value
    if value.size == 0:
        return Constant(np.zeros(value.shape, array_type(value.dtype)), value.dtype, name=value.name)
    if value.constant_bytes is None or _stays_unfolded(value, value.constant_bytes):
        return value
    counted(value)
    largest = max(value.operands, key=lambda operand: operand.constant_bytes or 0)
    data, name = np.asarray(evaluate([value])[0]), largest.name or value.name
    if not any(isinstance(part, Learned) for part in topological_order([value])):
        return Constant(data, value.dtype, name=name)
    limits = largest.limits if isinstance(value, View) and isinstance(largest, Learned) else ()
    return Learned(data, value.dtype, limits, name=name)


def _stays_unfolded(value: Value, stored_bytes: int) -> bool:
    if value.type.bytes <= max(stored_bytes, _SMALL_WEIGHT_BYTES if _may_be_weights(value) else _SMALL_BYTES):
        return False
    if value.type.bytes > stored_bytes + MAX_FOLDED_GROWTH or isinstance(value, Broadcast | Repeat):
        return True
    if value.pending_steps > LONGEST_DECODING:
        return False
    # Narrow weights stay narrow in flash: the kernel that reads them decodes them.
    continues_decoding = any(not isinstance(operand, Constant) for operand in value.operands)
    if isinstance(value, Map):
        return value.op == "cast" or (continues_decoding and value.op in _DECODING)
    return continues_decoding and isinstance(value, View | Pad)


def _may_be_weights(value: Value) -> bool:
    if value.rank < 2 or isinstance(value, Broadcast):
        return False
    if is_integral(value.dtype):
        return any(operand.dtype.is_integer and operand.dtype.bits < 8 for operand in value.operands)
    return not all(
        isinstance(operand, Constant) and operand.uniform is not None for operand in value.operands
    )
