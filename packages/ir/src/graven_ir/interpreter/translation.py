"""Translates one function of the IR into Python, which runs many times faster than a walk of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from graven_ir import statements as s
from graven_ir.datatypes import VOID, IRError, Limits
from graven_ir.evaluator import evaluate, operands
from graven_ir.expressions import Address, Buffer, Call, Expr, Extern, IntImm, Load, Symbol, Var
from graven_ir.interpreter import values
from graven_ir.interpreter.memory import Fault, Pointer
from graven_ir.interpreter.races import run_tasks
from graven_ir.operations import get_operation
from graven_ir.rules import constant_of
from graven_node import Node, post_order
from graven_runtime import DataType

Routine = Callable[..., Any]


class Surroundings(Protocol):
    """What a function refers to outside itself."""

    def routine(self, function: s.Function) -> Routine: ...

    def intrinsic(self, call: Call) -> Routine: ...

    def assembly(self, statement: s.Assembly) -> Routine: ...

    def named(self, part: Extern | Symbol) -> Any: ...

    def allocate(self, statement: s.Allocate) -> Pointer: ...


def translate(function: s.Function, surroundings: Surroundings) -> Routine:
    return _Translation(surroundings, function).routine()


def _stride(buffer: Buffer) -> int:
    return 1 if buffer.dtype == VOID else buffer.dtype.bytes


def _alignment(buffer: Buffer, of: DataType, *, aligned: bool) -> int:
    return of.bytes if aligned or of == buffer.dtype else 1


class _Translation:
    """Each variable is a local. A buffer `v` is two: `v_block` and `v_offset`.

    The source holds only numbers and generated names; every other object is a global that `_refer` names.
    """

    def __init__(self, surroundings: Surroundings, function: s.Function) -> None:
        self._surroundings, self._function = surroundings, function
        self._lines: list[str] = []
        self._depth = 1
        self._globals: dict[str, Any] = {"Pointer": Pointer}
        self._scope: dict[Node, str] = {}

    def routine(self) -> Routine:
        params = [f"p{index}" for index in range(len(self._function.params))]
        for param, value in zip(self._function.params, params, strict=True):
            self._declare(param, value)
        self._statements([*self._function.body, s.Return()])
        exec("\n".join([f"def routine({', '.join(params)}):", *self._lines]), self._globals)
        routine: Routine = self._globals["routine"]
        return routine

    def _emit(self, line: str) -> None:
        self._lines.append(" " * self._depth + line)

    def _refer(self, anything: object) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = anything
        return name

    def _temporary(self, source: str) -> str:
        name = f"t{len(self._lines)}"
        self._emit(f"{name} = {source}")
        return name

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._emit(f"{head}:")
        self._depth += 1
        self._emit("pass")
        outer = dict(self._scope)
        yield
        self._depth, self._scope = self._depth - 1, outer

    # Variables

    def _name(self, variable: Var | Buffer) -> str:
        if variable not in self._scope:
            raise IRError(f"{variable.name!r} is used where it is not declared")
        return self._scope[variable]

    def _declare(self, variable: Var | Buffer, value: str) -> None:
        self._scope[variable] = f"v{len(self._lines)}"
        self._set(variable, value)

    def _set(self, variable: Var | Buffer, value: str) -> None:
        name = self._name(variable)
        if isinstance(variable, Buffer):
            self._emit(f"{name}_block, {name}_offset = {value}")
            return
        self._emit(f"{name} = {value}")
        if variable.bounds is not None:
            self._check_bounds(variable.name, name, variable.dtype, variable.bounds)

    def _check_bounds(self, label: str, value: str, of: DataType, bounds: Limits) -> None:
        check = f"{self._refer(values.check_bounds)}({self._refer(label)}, {value}, {bounds})"
        is_outside = f"if not {bounds[0]} <= {value} <= {bounds[1]}: "
        self._emit(is_outside + check if values.is_python_int(of) else check)

    def _offset(self, buffer: Buffer, index: str) -> str:
        return f"{self._name(buffer)}_offset + {index} * {_stride(buffer)}"

    # Statements

    def _statements(self, body: Sequence[s.Stmt]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: s.Stmt) -> None:
        match statement:
            case s.Let(var=var, value=value):
                self._declare(var, self._value(value))
            case s.Assign(var=var, value=value):
                self._set(var, self._value(value))
            case s.Store():
                self._store(statement)
            case s.Allocate(buffer=buffer):
                self._declare(buffer, f"{self._refer(self._surroundings.allocate)}({self._refer(statement)})")
            case s.Bind(buffer=buffer, address=address):
                _check_const_is_kept(buffer, address)
                self._declare(buffer, self._value(address))
            case s.Advance(buffer=buffer, count=count):
                self._emit(f"{self._name(buffer)}_offset = {self._offset(buffer, self._value(count))}")
            case s.For(var=var, start=start, stop=stop, step=step):
                with self._block(f"for counter in range({self._value(start)}, {self._value(stop)}, {step})"):
                    self._declare(var, "counter")
                    self._statements(statement.body)
            case s.While(condition=condition, test_last=test_last):
                with self._block("while True"):
                    self._statements(statement.body if test_last else ())
                    self._emit(f"if not {self._value(condition)}: break")
                    self._statements(() if test_last else statement.body)
            case s.If(condition=condition):
                with self._block(f"if {self._value(condition)}"):
                    self._statements(statement.then)
                with self._block("else"):
                    self._statements(statement.otherwise)
            case s.Evaluate(value=value):
                self._value(value)
            case s.Return(value=result):
                self._emit(f"return {self._result(result)}")
            case s.Assembly():
                self._assembly(statement)
            case s.Fork(count=count, function=function, args=args):
                routine, given = self._surroundings.routine(function), ", ".join(map(self._value, args))
                self._emit(f"{self._refer(run_tasks)}({self._refer(routine)}, {count}, [{given}])")
            case _:
                raise IRError(f"the interpreter cannot run {type(statement).__name__}")

    def _store(self, store: s.Store) -> None:
        buffer, of = store.buffer, store.value.dtype
        if buffer.const:
            raise Fault(f"a write through {buffer.name!r}, which points to constants")
        offset = self._offset(buffer, self._value(store.index))
        data = f"{self._refer(values.encoder(of))}({self._value(store.value)})"
        alignment = _alignment(buffer, of, aligned=store.aligned)
        self._emit(f"{self._name(buffer)}_block.write({offset}, {data}, {alignment})")

    def _result(self, result: Expr | None) -> str:
        return "None" if result is None else self._value(result)

    def _assembly(self, statement: s.Assembly) -> None:
        # With no instructions, it only steers the C compiler's use of registers.
        if not any(statement.lines):
            return
        args = ", ".join(self._operand(each.value) for each in statement.operands)
        results = self._temporary(f"{self._refer(self._surroundings.assembly(statement))}({args})")
        for position, output in enumerate(statement.outputs):
            if not isinstance(output.value, Var | Buffer):
                raise IRError(f"the output {output.name!r} of assembly is no variable")
            self._set(output.value, f"{results}[{position}]")

    # Expressions

    def _operand(self, operand: Expr | Buffer) -> str:
        return self._value(operand.address() if isinstance(operand, Buffer) else operand)

    def _value(self, root: Expr) -> str:
        """Emits every part of an expression, both sides of a `select` too, and names the result."""
        names: dict[Expr, str] = {}
        for part in post_order([root], lambda part: operands(part) if constant_of(part) is None else ()):
            if isinstance(part, Var):
                names[part] = self._name(part)
            elif isinstance(part, IntImm):
                names[part] = f"({int(part.value)})"
            elif constant_of(part) is not None:
                names[part] = self._refer(evaluate(part)[()])
            else:
                names[part] = self._temporary(self._source(part, [names[each] for each in operands(part)]))
                if isinstance(part, Call) and _promises_bounds(part):
                    self._check_bounds(part.op, names[part], part.dtype, part.limits)
        return names[root]

    def _source(self, part: Expr, args: list[str]) -> str:
        match part:
            case Load(buffer=buffer, dtype=of):
                alignment = _alignment(buffer, of, aligned=part.aligned)
                offset = self._offset(buffer, args[0])
                data = f"{self._name(buffer)}_block.read({offset}, {of.bytes}, {alignment})"
                return f"{self._refer(values.decoder(of))}({data})"
            case Address(buffer=buffer):
                return f"Pointer({self._name(buffer)}_block, {self._offset(buffer, args[0])})"
            case Symbol():
                return self._refer(self._surroundings.named(part))
            case Extern():
                routine = self._surroundings.named(part)
            case s.Invoke(function=function):
                for param, arg in zip(function.params, part.args, strict=True):
                    _check_const_is_kept(param, arg)
                routine = self._surroundings.routine(function)
            case Call() if get_operation(part.op).definition:
                routine = self._surroundings.intrinsic(part)
            case Call():
                if source := values.integer_source(part, args):
                    return source
                routine = values.numpy_operation(part)
            case _:
                raise IRError(f"the interpreter cannot evaluate {type(part).__name__}")
        return f"{self._refer(routine)}({', '.join(args)})"


def _promises_bounds(call: Call) -> bool:
    """Whether it is an intrinsic that declares limits, which its definition might not keep."""
    operation = get_operation(call.op)
    return operation.definition is not None and operation.limits is not None


def _check_const_is_kept(receiver: Var | Buffer, value: Expr) -> None:
    if isinstance(receiver, Buffer) and isinstance(value, Address) and value.buffer.const > receiver.const:
        raise Fault(f"{receiver.name!r} is writable, but points into the constants of {value.buffer.name!r}")
