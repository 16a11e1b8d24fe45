"""The wider types in which operators of several steps compute."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import graven_ir as ir
from graven_graph import Value, ops

F = TypeVar("F", bound=Callable[..., Any])


def widen(x: Value) -> Value:
    return ops.cast(x, ir.FLOAT32) if x.dtype.bits < 32 and not ir.is_integral(x.dtype) else x


def for_products(x: Value) -> Value:
    """Floats as float64, since a running product or power can leave float32's range and come back."""
    return x if ir.is_integral(x.dtype) else ops.cast(x, ir.FLOAT64)


def in_float32(function: F) -> F:
    """Makes an operator of several steps round to its first input's narrow type once, as runtimes do."""

    @wraps(function)
    def widened(first: Value, *others: Any, **attributes: Any) -> Any:
        operands = [widen(each) if isinstance(each, Value) else each for each in (first, *others)]
        result = function(*operands, **attributes)

        def narrowed(value: Value) -> Value:
            return ops.cast(value, first.dtype) if value.dtype == operands[0].dtype else value

        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return cast(F, widened)
