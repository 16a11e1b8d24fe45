"""Constants and elementwise arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

import graven_ir as ir
from graven_datatype import is_emulated
from graven_graph.canonical import canonical
from graven_graph.emulation import stored_as
from graven_graph.errors import GraphError, require
from graven_graph.graph import evaluate
from graven_graph.primitives import Constant, Input, Map, Reshape, array_type, as_learned
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Operand, TensorType, Value, name_in_layer
from graven_runtime import DataType, DataTypeLike, dtype


def placeholder(name: str, shape: Sequence[int], of: DataTypeLike) -> Input:
    """An input of a graph, or the current value of a state."""
    return Input(TensorType(tuple(map(int, shape)), dtype(of)), name=name)


def constant(data: ArrayLike, of: DataTypeLike | None = None, *, name: str | None = None) -> Constant:
    """Numbers as a tensor, in their own NumPy type unless one is given. The data is not copied.

    For a type that NumPy lacks, a NumPy array of its own unsigned word is taken as encoded already.
    NumPy's floats count as `learned`, and Python's as part of an operator's definition.
    """
    array = np.asarray(data)
    element = dtype(array.dtype.newbyteorder("=") if of is None else of)
    with np.errstate(over="ignore"):
        if is_emulated(element) and array.dtype.newbyteorder("=") != element.numpy:
            array = stored_as(array, element)
        else:
            try:
                array = np.asarray(data, array_type(element))
            except OverflowError:
                raise GraphError(f"{element} cannot hold {array}") from None
    made = Constant(array, element) if name is None else Constant(array, element, name=name)
    is_data = isinstance(data, np.ndarray | np.generic) and data.dtype.kind == "f"
    return as_learned(made) if is_data else made


def learned(
    data: ArrayLike, of: DataTypeLike | None = None, *, name: str | None = None, limits: tuple[int, ...] = ()
) -> Constant:
    """A constant that training or calibration can change, within `limits` if they are given."""
    return as_learned(constant(data, of, name=name), limits)


def table(
    role: str, data: ArrayLike, of: DataTypeLike | None = None, *, limits: tuple[int, ...] = ()
) -> Constant:
    """A constant that the model's file does not hold, named after the layer that it is made for."""
    return learned(data, of, name=name_in_layer(role), limits=limits)


def as_value(operand: Operand, of: DataType) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, of)


def constant_value(value: Value) -> Array:
    """The elements of a value that is known at compile time."""
    return np.asarray(evaluate([value])[0])


def leaves_range(product: Value, *factors: Value) -> bool:
    """Whether a constant float product or quotient is not finite, or has vanished though no factor had.

    A rewrite that would make such a constant must not be made. Subnormal numbers count as vanished, since
    they have lost bits and some processors read them as zero. Updatable code overlooks those beside far
    larger ones: any training may leave dead channels.
    """
    numbers, least = constant_value(product), np.finfo(product.dtype.numpy).tiny
    vanished = abs(numbers) < least
    if is_updatable() and abs(numbers).max(initial=0) > least * 2.0**64:
        vanished = np.zeros_like(vanished)
    for factor in factors:
        vanished = vanished & (abs(constant_value(factor)) >= least)
    return bool(vanished.any() or not np.isfinite(numbers).all())


def apply(op: str, *args: Operand, result: DataTypeLike | None = None) -> Value:
    """An operation of the loop IR (`ir.list_operations()`) on each element, with NumPy's broadcasting."""
    same_typed = args[1:] if op == "select" else args
    like = next((arg for arg in same_typed if isinstance(arg, Value)), None)
    if like is None:
        raise GraphError(f"{op} needs a tensor among its operands, to give the numbers a type")
    values = [as_value(arg, like.dtype) for arg in args]
    rank = max(value.rank for value in values)
    aligned = tuple(canonical(Reshape(value, (1,) * (rank - value.rank) + value.shape)) for value in values)
    try:
        of = ir.get_operation(op).result(*(arg.dtype for arg in aligned)) if result is None else dtype(result)
    except ir.IRError as error:
        raise GraphError(f"{op}: {error}") from None
    require(not of.is_bool or op not in ("add", "sub", "mul", "div", "neg"), f"{op} does not take booleans")
    return canonical(Map(op, aligned, of))


def cast(x: Value, to: DataTypeLike) -> Value:
    """Integers wrap. Floats truncate and saturate when they become integers."""
    return x if x.dtype == dtype(to) else apply("cast", x, result=to)


def bitcast(x: Value, to: DataTypeLike) -> Value:
    require(dtype(to).bits == x.dtype.bits, f"cannot read {x.dtype} as {to}: their widths differ")
    return apply("bitcast", x, result=to)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return apply("select", condition, if_true, if_false)


def _extreme(op: str, a: Value, b: Operand) -> Value:
    b = as_value(b, a.dtype)
    if ir.is_integral(a.dtype) or (b.is_constant and not constant_value(apply("isnan", b)).any()):
        return apply(op, a, b)
    return where(apply("isnan", b), b, apply(op, a, b))


def minimum(a: Value, b: Operand) -> Value:
    """As in NumPy, a NaN on either side gives NaN."""
    return _extreme("min", a, b)


def maximum(a: Value, b: Operand) -> Value:
    """As in NumPy, a NaN on either side gives NaN."""
    return _extreme("max", a, b)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)
