"""Links translated functions to each other, and to what lies outside the IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from graven_ir.datatypes import IRError
from graven_ir.expressions import Call, Extern, Symbol, Var
from graven_ir.interpreter.memory import Block, Fault, Pointer, memcpy, memset
from graven_ir.interpreter.translation import Routine, translate
from graven_ir.operations import get_operation
from graven_ir.statements import Allocate, Assembly, Function, Return
from graven_runtime import DataType

AssemblyRunner: TypeAlias = Callable[[Assembly], Routine]
"""Gives a function from the values of a statement's `operands` to the new values of its outputs."""


class Interpreter:
    """Runs functions on little-endian memory, and raises `Fault` where one breaks a rule.

    `names` has the value of each `Symbol`, and a Python function for each `Extern` but `memcpy`,
    `memset` and `__builtin_prefetch`. `assembly` runs the instructions of inline assembly.
    """

    def __init__(
        self, names: Mapping[str, Any] | None = None, assembly: AssemblyRunner | None = None
    ) -> None:
        self.poison = 0xFF
        """What the unwritten bytes of arrays on the stack read as."""
        self.arrays: dict[Allocate, Block] = {}
        """The arrays on the stack. Each is emptied when its declaration runs again."""
        self._names = {
            "memcpy": memcpy,
            "memset": memset,
            "__builtin_prefetch": lambda _: None,
            **(names or {}),
        }
        self._assembly = assembly
        self._routines: dict[Function, Routine] = {}
        self._intrinsics: dict[tuple[str, tuple[DataType, ...]], Routine] = {}

    def run(self, function: Function, *args: Any) -> Any:
        """A buffer takes a `Pointer`, an integer an `int`, and a float or a vector a NumPy value."""
        with np.errstate(all="ignore"):
            return self.routine(function)(*args)

    def routine(self, function: Function) -> Routine:
        if function not in self._routines:
            self._routines[function] = _named_in_faults(function, translate(function, self))
        return self._routines[function]

    def intrinsic(self, call: Call) -> Routine:
        key = call.op, tuple(arg.dtype for arg in call.args)
        if key not in self._intrinsics:
            definition, params = (
                get_operation(call.op).definition,
                tuple(Var(of, "argument") for of in key[1]),
            )
            assert definition is not None
            function = Function(call.op, params, (Return(definition(*params)),), call.dtype)
            self._intrinsics[key] = translate(function, self)
        return self._intrinsics[key]

    def assembly(self, statement: Assembly) -> Routine:
        if self._assembly is None:
            raise IRError(f"the interpreter was not told how to run {statement.lines[0]!r}")
        return self._assembly(statement)

    def named(self, part: Extern | Symbol) -> Any:
        if part.name not in self._names:
            raise IRError(f"the interpreter was not told what {part.name!r} is")
        return self._names[part.name]

    def allocate(self, statement: Allocate) -> Pointer:
        if statement not in self.arrays:
            size = statement.buffer.dtype.bytes
            self.arrays[statement] = Block(statement.buffer.name, statement.count * size, size)
        array = self.arrays[statement]
        array.poison = self.poison
        array.forget()
        return Pointer(array)


def _named_in_faults(function: Function, routine: Routine) -> Routine:
    def call(*args: Any) -> Any:
        try:
            return routine(*args)
        except Fault as fault:
            fault.add_note(f"in {function.name} {function.comment}".rstrip())
            raise

    return call
