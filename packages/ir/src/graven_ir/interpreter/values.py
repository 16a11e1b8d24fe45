"""How the interpreter holds values, and the core operations on them.

A scalar integer or boolean is a Python `int`, because index arithmetic is most of the work. A float or a
vector is a NumPy value, and gets the meaning that the evaluator gives it. An address is a `Pointer`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graven_ir.datatypes import Limits, is_integral, type_limits
from graven_ir.evaluator import evaluate_operation
from graven_ir.expressions import Call
from graven_ir.interpreter.memory import Fault
from graven_ir.operations import get_operation
from graven_runtime import DataType

_ON_INTEGERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "abs": "abs({0})",
    "floordiv": "{0} // {1} if {1} else 0",
    "floormod": "{0} % {1} if {1} else 0",
    "shl": "{0} << ({1} & {mask})",
    "shr": "{0} >> ({1} & {mask})",
    "cast": "{0}",
}
_NEVER_WRAP = {
    "min": "{1} if {1} < {0} else {0}",
    "max": "{1} if {1} > {0} else {0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "select": "{1} if {0} else {2}",
}


def is_python_int(of: DataType) -> bool:
    return of.lanes == 1 and is_integral(of)


def integer_source(call: Call, args: Sequence[str]) -> str | None:
    """Python for a common operation on scalar integers. None leaves it to `numpy_operation`."""
    if call.op == "cast" and call.args[0].dtype.is_handle:
        return _wrapped(f"{args[0]}.number", call.dtype)
    # Pointers into one block compare by their offsets, as tuples do.
    if not all(is_python_int(part.dtype) or part.dtype.is_handle for part in (call, *call.args)):
        return None
    if call.op in _NEVER_WRAP:
        return _NEVER_WRAP[call.op].format(*args)
    if call.op not in _ON_INTEGERS or call.dtype.is_bool:
        return None
    exact = _ON_INTEGERS[call.op].format(*args, mask=call.dtype.bits - 1)
    return _wrapped(exact, call.dtype) if call.may_wrap else exact


def _wrapped(source: str, of: DataType) -> str:
    low, high = type_limits(of)
    return f"((({source}) - {low}) & {high - low}) + {low}"


def numpy_operation(call: Call) -> Callable[..., Any]:
    """The function that computes a core operation from the values of its arguments."""
    types, result = [arg.dtype for arg in call.args], call.dtype
    evaluate = get_operation(call.op).evaluate
    if evaluate and result.lanes > 1:
        return lambda *vectors: np.asarray(evaluate(*vectors), result.numpy)
    if evaluate and call.op in ("add", "sub", "mul") and result.is_float:
        return evaluate

    def compute(*values: Any) -> Any:
        arrays = [np.asarray(value, of.numpy) for value, of in zip(values, types, strict=True)]
        value = evaluate_operation(call.op, arrays, types, result)
        return int(value) if is_python_int(result) else value

    return compute


def decoder(of: DataType) -> Callable[[bytearray], Any]:
    """The function from bytes in memory to a value."""
    element, signed = of.numpy, of.is_int
    if is_python_int(of):
        return lambda data: int.from_bytes(data, "little", signed=signed)
    if of.lanes == 1:
        return lambda data: np.frombuffer(data, element)[0]
    return lambda data: np.frombuffer(data, element)


def encoder(of: DataType) -> Callable[[Any], bytes]:
    """The function from a value to its bytes in memory."""
    size, signed = of.bytes, of.is_int
    if is_python_int(of):
        return lambda value: value.to_bytes(size, "little", signed=signed)
    return lambda value: value.tobytes()


def check_bounds(name: str, value: Any, bounds: Limits) -> None:
    if np.min(value) < bounds[0] or np.max(value) > bounds[1]:
        raise Fault(f"{name!r} is {value}, outside its promised bounds {bounds}")
