"""Operators that run along axes."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.items import Ints
from graven_onnx.operators.indexing import gather_elements
from graven_onnx.operators.positions import along_any_axis
from graven_onnx.operators.precision import for_products, in_float32
from graven_onnx.registry import operator

Reduction: TypeAlias = Callable[[Value, Ints], Value]


def _log_sum(x: Value, axes: Ints) -> Value:
    real = ops.cast(x, ir.FLOAT64) if x.dtype.is_integer else x
    scale = ops.range_scale(real, axes, lifts=False)
    logarithm = ops.apply("log", ops.reduce("add", real * scale, axes)) - ops.apply("log", scale)
    return ops.cast(logarithm, x.dtype)


def _log_sum_exp(x: Value, axes: Ints) -> Value:
    real = ops.cast(x, ir.FLOAT64) if x.dtype.is_integer else x
    largest = ops.reduce("max", real, axes)
    shift = ops.where(ops.apply("isinf", largest), 0, largest)
    return ops.cast(
        ops.apply("log", ops.reduce("add", ops.apply("exp", real - shift), axes)) + shift, x.dtype
    )


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: ops.reduce("add", ops.apply("abs", x), axes),
    "ReduceL2": ops.l2_norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: ops.reduce("max", x, axes),
    "ReduceMean": ops.mean,
    "ReduceMin": lambda x, axes: ops.reduce("min", x, axes),
    "ReduceProd": lambda x, axes: ops.cast(ops.reduce("mul", for_products(x), axes), x.dtype),
    "ReduceSum": lambda x, axes: ops.reduce("add", x, axes),
    "ReduceSumSquare": lambda x, axes: ops.reduce("add", x * x, axes),
}


def _register_reduction(name: str, reduction: Reduction) -> None:
    @operator(name)
    @in_float32
    def reduce(
        x: Value, axes: Ints | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        axes = axes or ([] if noop_with_empty_axes else range(x.rank))
        return reduction(x, axes) if keepdims else ops.squeeze(reduction(x, axes), axes)


def _register_position(name: str, op: str) -> None:
    @operator(name)
    def position(x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
        found = ops.arg_reduce(op, ops.flip(x, axis) if select_last_index else x, axis, keepdims=keepdims)
        return ops.cast(x.shape[axis] - 1 - found if select_last_index else found, ir.INT64)


def _register_cumulative(name: str, op: str, identity: int) -> None:
    @operator(name)
    @in_float32
    def cumulative(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        def along(axis: int) -> Value:
            terms = for_products(x) if op == "mul" else x
            y = ops.cast(ops.scan(op, ops.flip(terms, axis) if reverse else terms, axis), x.dtype)
            shift = np.eye(x.rank, dtype=int)[axis] * exclusive
            y = ops.pad(y, shift.tolist(), (-shift).tolist(), identity)
            return ops.flip(y, axis) if reverse else y

        return along_any_axis(axis, x.rank, x.rank, along)


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)
_register_position("ArgMax", "max")
_register_position("ArgMin", "min")
_register_cumulative("CumSum", "add", 0)
_register_cumulative("CumProd", "mul", 1)


@operator("TopK")
def top_k(
    x: Value, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    require(0 <= k <= x.shape[ops.axis_of(axis, x.rank)], f"axis {axis} of {x.type} has no {k} elements")
    order = ops.argsort(x, axis, descending=largest, count=k)
    return gather_elements(x, order, axis=axis), ops.cast(order, ir.INT64)
