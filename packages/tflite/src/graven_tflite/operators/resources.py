"""Resource variables. A handle is a constant: the variable's number."""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import operator
from graven_tflite.requantization import requantized
from graven_tflite.tensors import Declared, Tensor
from graven_tflite.translation import Call


@operator("VAR_HANDLE")
def var_handle(call: Call, *, container: str = "", shared_name: str = "") -> Value:
    return ops.constant(call.translation.resources.number_of(container, shared_name), ir.INT32)


def _variable(call: Call, handle: Tensor, like: Declared) -> tuple[int, Declared]:
    """The variable's number, and a tensor with its quantisation. Until it is assigned, it holds zeros."""
    require(handle.value.is_constant, "which variable it uses depends on the data")
    number = handle.integer
    held = Declared(call.translation.resources.first_reads.get(number, like.declaration))
    if number not in call.translation.variables:
        call.translation.variables.declare(
            number, handle.name, ops.full(like.shape, held.zero_point, like.dtype)
        )
    return number, held


@operator("READ_VARIABLE")
def read_variable(call: Call, handle: Tensor) -> Value:
    number, held = _variable(call, handle, call.output)
    return requantized(call.output, Tensor(held.declaration, call.translation.variables.read(number)))


@operator("ASSIGN_VARIABLE")
def assign_variable(call: Call, handle: Tensor, x: Tensor) -> list[Value]:
    number, held = _variable(call, handle, x)
    call.translation.variables.write(number, requantized(held, x))
    return []


@operator("CALL_ONCE")
def call_once(call: Call, *, init_subgraph_index: int) -> list[Value]:
    """Runs at import: what it assigns is the state that `reset` sets."""
    with call.translation.variables.initializing():
        call.translation.call(init_subgraph_index, [])
    return []
