"""Vector types that are no GNU vectors, as RISC-V's are: they have no size, and C's operators refuse them.

A machine with such types spells their operations itself. What it leaves is computed lane by lane, so it must
spell at least `splat`, `vector` and `lane`. The functions here look into operands as a C compiler would.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import graven_ir as ir
from graven_codegen.forms import Definition
from graven_runtime import DataType
from graven_target import Target


@dataclass(frozen=True)
class OpaqueVectors:
    preamble: str
    """The lines of C that declare the types."""
    type_name: Callable[[DataType], str]
    load: Callable[[DataType, str], str]
    """From a vector's type, and a pointer to its first lane, to C."""
    store: Callable[[DataType, str, str], str]
    """The same, with the value last."""


def opaque_vectors_of(target: Target) -> OpaqueVectors | None:
    found = (describe(target.features) for describe in target.kind.ranked_attrs("opaque_vectors."))
    return next(filter(None, found), None)


def scalar_if_uniform(vector: ir.Expr) -> ir.Expr:
    """For an instruction that can take this operand from a scalar register."""
    return vector.args[0] if isinstance(vector, ir.Call) and vector.op == "splat" else vector


def vector_first(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The operands of a commutative instruction whose second may be a scalar."""
    return (a, scalar_if_uniform(b)) if scalar_if_uniform(a) is a else (b, scalar_if_uniform(a))


def on_bytes(call: ir.Call) -> Definition:
    """An operation on vectors of booleans as one on bytes, given only a selection and a cast to boolean."""
    op, of = call.op, call.dtype

    def definition(*args: ir.Expr) -> ir.Expr:
        if op in ("cast", "bitcast"):
            return ir.select(args[0], ir.const(1, of), 0)
        conditions = args[:1] if op == "select" else ()
        widened = [each.cast(ir.UINT8) if each.dtype.is_bool else each for each in args[len(conditions) :]]
        if op in ir.COMPARISONS:
            return ir.call(op, *widened)
        # `ir.cast` would simplify this back to the call that it replaces.
        return ir.Call(
            of, "cast", (ir.call(op, *conditions, *widened, result=ir.UINT8.with_lanes(of.lanes)),)
        )

    return definition


def as_shuffle(lanes: tuple[ir.Expr, ...]) -> tuple[list[ir.Expr], list[int]] | None:
    """If these are lanes of vectors of one type: those vectors, and each lane's place among theirs."""
    sources: dict[ir.Expr, int] = {}
    places = []
    for each in lanes:
        match each:
            case ir.Call(op="lane", args=(source, ir.IntImm(value=number))):
                places.append(sources.setdefault(source, len(sources)) * source.dtype.lanes + number)
            case _:
                return None
    return (list(sources), places) if len({each.dtype for each in sources}) == 1 else None


def as_gather(lanes: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ir.Expr | int] | None:
    """If these are elements of one buffer: an address, and a stride or a vector of indices from it."""
    loads = [each for each in lanes if isinstance(each, ir.Load) and each.dtype == each.buffer.dtype]
    if len(loads) < len(lanes) or any(each.buffer is not loads[0].buffer for each in loads):
        return None
    buffer, indices = loads[0].buffer, tuple(each.index for each in loads)
    match as_shuffle(indices):
        case [vector], places if places == list(range(vector.dtype.lanes)) and vector.limits[0] >= 0:
            return buffer.address(), vector
    stride, *others = (ir.constant_of(after - before) for before, after in pairwise(indices))
    is_even = stride is not None and all(each == stride for each in others)
    return (buffer.address(indices[0]), int(stride or 0)) if is_even else None
