"""Keeps running totals that wrap in unsigned types, and converts them only where they are read.

A signed one would be converted to unsigned and back in every turn of its loop. Where gcc 12 vectorises
several such totals together, and a wrapping operation follows the loop, it gives that one a partial total.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard, cast

import graven_ir as ir
from graven_node import Node, children, map_children, post_order, replace
from graven_runtime import DataType, dtype


def with_unsigned_totals(body: Sequence[ir.Stmt]) -> Sequence[ir.Stmt]:
    parts = post_order(list[Node](body), _parts_within_function)
    variables = {each: ir.Var(_unsigned(each.dtype), each.name) for each in _variables(parts)}
    arrays = {each: replace(each, dtype=_unsigned(each.dtype)) for each in _arrays(parts)}
    if not (variables or arrays):
        return body
    # Nothing is simplified on the way, since kernels choose the order of their operations.
    done: dict[Node, Node] = {}

    def unsigned(value: ir.Expr) -> ir.Expr:
        return _in_unsigned(cast(ir.Expr, done[value]))

    for part in parts:
        new = part if isinstance(part, ir.Function) else map_children(part, done.__getitem__)
        match part:
            case ir.Var() if part in variables:
                new = ir.Call(part.dtype, "cast", (variables[part],))
            case ir.Let(var=var) | ir.Assign(var=var) if var in variables:
                new = replace(part, var=variables[var], value=unsigned(part.value))
            case ir.Buffer() if part in arrays:
                new = arrays[part]
            case ir.Load(buffer=buffer) if buffer in arrays:
                new = ir.Call(part.dtype, "cast", (replace(cast(ir.Load, new), dtype=arrays[buffer].dtype),))
            case ir.Store(buffer=buffer) if buffer in arrays:
                new = replace(new, value=unsigned(part.value))
        done[part] = new
    return [cast(ir.Stmt, done[statement]) for statement in body]


def _parts_within_function(part: Node) -> Sequence[Node]:
    return () if isinstance(part, ir.Function) else children(part)


def _variables(parts: Sequence[Node]) -> set[ir.Var]:
    """Local ones. Assembly needs its operands as they are, and no vectoriser looks through it."""
    totals = {part.var for part in parts if isinstance(part, ir.Assign) and _wraps(part.value)}
    totals &= {part.var for part in parts if isinstance(part, ir.Let)}
    return totals - {part.value for part in parts if isinstance(part, ir.AssemblyOperand)}


def _arrays(parts: Sequence[Node]) -> set[ir.Buffer]:
    """Local ones that are only used element by element. A compiler turns a short one into variables."""
    totals = {
        part.buffer
        for part in parts
        if isinstance(part, ir.Store) and _wraps(part.value) and part.buffer in post_order([part.value])
    }
    totals &= {part.buffer for part in parts if isinstance(part, ir.Allocate)}
    for part in parts:
        match part:
            case ir.Load(buffer=buffer, dtype=of) | ir.Store(buffer=buffer, value=ir.Expr(dtype=of)):
                if of != buffer.dtype:
                    totals.discard(buffer)
            case ir.Address(buffer=buffer) | ir.AssemblyOperand(value=ir.Buffer() as buffer):
                totals.discard(buffer)
    return totals


def _wraps(value: ir.Expr) -> TypeGuard[ir.Call]:
    """Gcc itself makes arithmetic unsigned where it narrows it from `int`."""
    if not (isinstance(value, ir.Call) and value.op in ("add", "sub", "mul")):
        return False
    return value.dtype.is_int and value.dtype.lanes == 1 and (value.may_wrap or value.dtype.bits < 32)


def _in_unsigned(value: ir.Expr) -> ir.Expr:
    """The same bits. What cannot wrap stays signed, so that a compiler still sees a product of halves."""
    to = _unsigned(value.dtype)
    if _wraps(value):
        return ir.Call(to, value.op, tuple(map(_in_unsigned, value.args)))
    if isinstance(value, ir.Call) and value.op == "cast" and value.args[0].dtype == to:
        return value.args[0]
    return value.cast(to) if isinstance(value, ir.IntImm) else ir.Call(to, "cast", (value,))


def _unsigned(of: DataType) -> DataType:
    return dtype(f"uint{of.bits}")
