"""Lengths that only a run knows, and the arithmetic that models do on them.

A length is a value of the graph, together with a formula in the loop IR over the counts that it comes from.
The formula's limits bound the length, and its simplifier sees that `n + (100 - n)` is fixed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.errors import UnsupportedError
from graven_graph.fusion import storage_of
from graven_graph.primitives import AtMost, Concat, Gather, Map, Reduce, View
from graven_graph.value import Array, Value
from graven_node import post_order
from graven_runtime import DataType

FAR = 2**30
"""Stands for any larger number, as for the end of a slice that has none."""
_LONGEST_VECTOR = 256
_TYPES = (ir.BOOL, ir.INT32, ir.INT64)
_ORDERINGS = ("min", "max", "select", "cast", "eq", "ne", "lt", "le", "gt", "ge")
"""Operations for which `FAR` is as good as the number that it stands for."""


@dataclass
class Ledger:
    """What is known of the lengths of one model."""

    most_rows: int | None = None
    has_lengths: bool = False
    formulas: dict[Value, Array] = field(default_factory=dict)
    """Arrays of expressions, with None where an element does not follow from counts."""
    made: dict[Hashable, Any] = field(default_factory=dict)
    """Results by what they were made from. Selecting twice by one mask gives one length, not two."""


_LEDGER: ContextVar[Ledger] = ContextVar("ledger")


@contextmanager
def bounding(most_rows: int | None = None) -> Iterator[None]:
    """Bounded tensors are built inside this. A run fails if an operator selects more than `most_rows`."""
    token = _LEDGER.set(Ledger(most_rows))
    try:
        yield
    finally:
        _LEDGER.reset(token)


def ledger() -> Ledger:
    return _LEDGER.get()


@dataclass(frozen=True, eq=False)
class Length:
    value: Value
    """An int32 of rank 0."""
    formula: ir.Expr

    def __post_init__(self) -> None:
        stored = storage_of(self.value)
        ledger().formulas[stored] = np.full(stored.shape, self.formula, object)
        ledger().has_lengths = True

    def __repr__(self) -> str:
        return f"at most {most_of(self)}"

    def __add__(self, other: Extent) -> Extent:
        return combined("add", self, other)

    def __radd__(self, other: int) -> Extent:
        return combined("add", other, self)

    def __sub__(self, other: Extent) -> Extent:
        return combined("sub", self, other)

    def __rsub__(self, other: int) -> Extent:
        return combined("sub", other, self)

    def __mul__(self, other: Extent) -> Extent:
        return combined("mul", self, other)

    def __rmul__(self, other: int) -> Extent:
        return combined("mul", other, self)

    def __floordiv__(self, other: Extent) -> Extent:
        return combined("floordiv", self, other)

    def __rfloordiv__(self, other: int) -> Extent:
        return combined("floordiv", other, self)


Extent: TypeAlias = int | Length


def value_of(extent: Extent) -> Value:
    return extent.value if isinstance(extent, Length) else ops.constant(extent, ir.INT32)


def formula_of(extent: Extent) -> ir.Expr:
    return extent.formula if isinstance(extent, Length) else ir.as_index(extent)


def most_of(extent: Extent) -> int:
    return formula_of(extent).limits[1]


def least_of(extent: Extent) -> int:
    return formula_of(extent).limits[0]


def are_same(a: Extent, b: Extent) -> bool:
    """Whether they are equal in every run."""
    return formula_of(a).eq(formula_of(b)).limits == (1, 1)


def compared(op: str, a: Extent, b: Extent) -> Value:
    """A constant, if the bounds decide it."""
    low, high = ir.call(op, formula_of(a), formula_of(b)).limits
    return ops.constant(bool(low)) if low == high else ops.apply(op, value_of(a), value_of(b))


def combined(op: str, a: Extent, b: Extent) -> Extent:
    formula = ir.call(op, formula_of(a), formula_of(b))
    known = _among(formula, a, b)
    return Length(ops.apply(op, value_of(a), value_of(b)), formula) if known is None else known


def chosen(op: str, a: Extent, b: Extent, then: Extent, otherwise: Extent) -> Extent:
    """`then` where `a` compares so with `b`, and else `otherwise`."""
    formula = ir.select(ir.call(op, formula_of(a), formula_of(b)), formula_of(then), formula_of(otherwise))
    known = _among(formula, then, otherwise)
    if known is not None:
        return known
    return Length(ops.where(compared(op, a, b), value_of(then), value_of(otherwise)), formula)


def _among(formula: ir.Expr, *extents: Extent) -> Extent | None:
    if isinstance(formula, ir.IntImm):
        return formula.value
    return next((each for each in extents if formula_of(each) is formula), None)


def product(extents: Sequence[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total *= extent
    return total


def counted(count: Value, most: int) -> Extent:
    """Declares that an int32 lies between 0 and `most`, so that shapes may be computed from it."""
    if count.is_constant or not most:
        return int(ops.constant_value(count).item()) if most else 0
    return Length(ops.reshape(count, ()), ir.Var(ir.INT32, "count", (0, most)))


def row_limit(most: int) -> int:
    """That many rows, or the user's tighter bound."""
    return min(most, ledger().most_rows or most)


def limited(extent: Extent) -> Extent:
    """The length under the user's bound. A run in which it is longer fails."""
    most, made = row_limit(most_of(extent)), ledger().made
    if isinstance(extent, int) or most == most_of(extent):
        return extent
    if least_of(extent) > most:
        raise UnsupportedError(f"it has at least {least_of(extent)} rows, and --max-rows is {most}")
    if extent.formula not in made:
        bounds = (min(least_of(extent), 0), most)
        made[extent.formula] = Length(AtMost(extent.value, most), ir.Var(ir.INT32, "count", bounds))
    length: Length = made[extent.formula]
    return length


def as_vector(extents: Sequence[Extent], of: DataType) -> Value:
    """A shape as a tensor. An element that is picked from it is a constant if that extent is."""
    parts = [ops.cast(value_of(each), of) for each in extents]
    return ops.stack(parts) if parts else ops.constant([], of)


def extents_in(vector: Value) -> list[Extent] | None:
    """Its elements, if each is a constant or follows from counts."""
    formulas: list[Any] = _formulas(vector).ravel().tolist() if vector.size <= _LONGEST_VECTOR else [None]
    if None in formulas or vector.dtype.is_bool:
        return None
    flat = ops.reshape(vector, [vector.size])
    return [_extent(flat[at], formula) for at, formula in enumerate(formulas)]


def _extent(value: Value, formula: ir.Expr) -> Extent:
    if isinstance(formula, ir.IntImm):
        return formula.value
    if max(map(abs, formula.limits)) >= FAR:
        value = ops.clip(value, -FAR, FAR)  # As its formula is, or the cast could wrap around.
    return Length(ops.cast(value, ir.INT32), formula)


def follows_counts(value: Value) -> bool:
    """Whether it is computed at run time, from counts and constants alone."""
    return _is_small_integer(value) and not value.is_constant and None not in _formulas(value).flat


def settled(value: Value) -> Value:
    """As a constant, if it is computed from counts and yet the same for all of them."""
    if not (ledger().has_lengths and follows_counts(value)):
        return value
    formulas = _formulas(value)
    if not all(isinstance(each, ir.IntImm) and abs(each.value) < FAR for each in formulas.flat):
        return value
    return ops.constant(np.reshape([each.value for each in formulas.flat], value.shape), value.dtype)


def _is_small_integer(value: Value) -> bool:
    return value.dtype in _TYPES and value.size <= _LONGEST_VECTOR


def _formulas(root: Value) -> Array:
    known = ledger().formulas

    def parts(value: Value) -> tuple[Value, ...]:
        if value in known or value.is_constant or not _is_small_integer(value):
            return ()
        if type(value) is Gather and value.indices.is_constant and not value.checked:
            return (value.source,)
        return value.operands if isinstance(value, View | Concat | Map | Reduce) else ()

    for value in post_order([root], parts):
        if value not in known:
            known[value] = _formulas_from(value, [known[each] for each in parts(value)])
    return known[root]


def _formulas_from(value: Value, operands: Sequence[Array]) -> Array:
    if value.is_constant and _is_small_integer(value):
        of, numbers = _formula_type(value), np.clip(ops.constant_value(value).astype(np.int64), -FAR, FAR)
        return _each(lambda number: ir.const(int(number), of), numbers)
    if not operands:
        return np.broadcast_to(np.array(None), value.shape)
    if isinstance(value, Map):
        return _each(partial(_applied, value.op, _formula_type(value)), *operands)
    if isinstance(value, Reduce):
        return _reduced(value, operands[0])
    indices = [ops.constant_value(value.indices)] if isinstance(value, Gather) else []
    return np.asarray(value.evaluate(*operands, *indices), object)


def _reduced(value: Reduce, terms: Array) -> Array:
    source = storage_of(value.source)
    is_tally = isinstance(source, Map) and source.op == "cast" and source.args[0].dtype.is_bool
    if value.size != 1 or not terms.size:
        return np.full(value.shape, None)
    if is_tally and value.op == "add":
        return np.full(value.shape, ir.Var(ir.INT32, "count", (0, source.size)), object)
    combine = partial(_applied, value.op, _formula_type(value))
    return np.full(
        value.shape, reduce(combine, terms.flat) if terms.size <= _LONGEST_VECTOR else None, object
    )


def _applied(op: str, of: DataType, *args: ir.Expr | None) -> ir.Expr | None:
    known = [arg for arg in args if arg is not None]
    if len(known) < len(args) or op == "bitcast":
        return None
    if op == "cast":
        return known[0].cast(of)
    result = ir.call(op, *known)
    # Larger numbers could overflow here, where the model computes in 64 bits.
    is_exact = all(max(map(abs, each.limits)) < FAR for each in (*known, result))
    return result if is_exact or op in _ORDERINGS else None


def _formula_type(value: Value) -> DataType:
    return ir.BOOL if value.dtype.is_bool else ir.INT32


def _each(function: Any, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
