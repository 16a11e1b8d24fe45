"""Writes a function statement by statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from graven_ir.datatypes import HANDLE, INT32, VOID, IRError, Limits, is_integral
from graven_ir.expressions import Buffer, Expr, FloatImm, IntImm, Operand, Var
from graven_ir.interning import const
from graven_ir.simplifier import as_index
from graven_ir.statements import (
    Advance,
    Allocate,
    Assembly,
    AssemblyOperand,
    Assign,
    Bind,
    Evaluate,
    For,
    Function,
    If,
    Invoke,
    Let,
    Linkage,
    Return,
    Stmt,
    Store,
    While,
)
from graven_node import replace
from graven_runtime import DataType, DataTypeLike, dtype


def invoke(function: Function, *args: Operand | Buffer) -> Invoke:
    """A call of the function. A buffer stands for the address of its first element."""
    if len(args) != len(function.params):
        raise IRError(f"{function.name} takes {len(function.params)} arguments, not {len(args)}")
    return Invoke(function.result, function, tuple(map(_argument, function.params, args)))


def _argument(param: Var | Buffer, arg: Operand | Buffer) -> Expr:
    value = arg.address() if isinstance(arg, Buffer) else arg
    return _typed(value, HANDLE if isinstance(param, Buffer) else param.dtype)


def _typed(value: Operand, of: DataType) -> Expr:
    if not isinstance(value, Expr):
        return const(value, of)
    if value.dtype != of:
        raise IRError(f"expected a value of {of}, not of {value.dtype}")
    return value


class Builder:
    """Collects parameters and statements. Loops and branches are `with` blocks."""

    def __init__(self, name: str, *, linkage: Linkage = Linkage.EXPORTED, comment: str = "") -> None:
        self.name, self.linkage, self.comment = name, linkage, comment
        self.params: list[Var | Buffer] = []
        self.result = VOID
        self._bodies: list[list[Stmt]] = [[]]
        self._last_condition: Expr | None = None

    def finish(self) -> Function:
        body = tuple(self._bodies[0])
        return Function(self.name, tuple(self.params), body, self.result, self.linkage, self.comment)

    def emit(self, *statements: Stmt) -> None:
        self._bodies[-1] += statements
        self._last_condition = None

    def buffer(self, name: str, of: DataTypeLike, *, const: bool = False, restrict: bool = False) -> Buffer:
        """Adds a pointer parameter."""
        buffer = Buffer(name, dtype(of), const, restrict)
        self.params.append(buffer)
        return buffer

    def scalar(self, name: str, of: DataTypeLike = INT32, bounds: Limits | None = None) -> Var:
        """Adds a value parameter."""
        var = Var(dtype(of), name, bounds)
        self.params.append(var)
        return var

    def let(self, name: str, value: Expr) -> Expr:
        """Computes a value here, once."""
        limits = value.limits if is_integral(value.dtype) else None
        # The simplifier would replace every use of a variable that has only one possible value.
        if isinstance(value, IntImm | FloatImm) or (limits and limits[0] == limits[1]):
            return value
        var = Var(value.dtype, name, limits)
        self.emit(Let(var, value))
        return var

    def variable(self, name: str, initial: Expr, bounds: Limits | None = None) -> Var:
        """Declares a variable that `assign` may change."""
        var = Var(initial.dtype, name, bounds)
        self.emit(Let(var, initial, mutable=True))
        return var

    def assign(self, var: Var, value: Operand) -> None:
        self.emit(Assign(var, _typed(value, var.dtype)))

    def store(self, buffer: Buffer, index: Expr | int, value: Operand, *, aligned: bool = False) -> None:
        """Writes an element, or several if the value is a vector of the buffer's type."""
        lanes = value.dtype.lanes if isinstance(value, Expr) else buffer.dtype.lanes
        self.store_as(buffer, index, _typed(value, buffer.dtype.with_lanes(lanes)), aligned=aligned)

    def store_as(self, buffer: Buffer, index: Expr | int, value: Expr, *, aligned: bool = False) -> None:
        """Writes the bytes of a value of any type, starting at an element."""
        if buffer.const:
            raise IRError(f"the buffer {buffer.name!r} is constant")
        self.emit(Store(buffer, as_index(index), value, aligned))

    def array(self, name: str, of: DataTypeLike, count: int) -> Buffer:
        buffer = Buffer(name, dtype(of))
        self.emit(Allocate(buffer, count))
        return buffer

    def pointer(
        self, name: str, into: Buffer, index: Expr | int = 0, of: DataTypeLike | None = None
    ) -> Buffer:
        """A buffer that starts at an element of another, and that `advance` may move."""
        buffer = Buffer(name, into.dtype if of is None else dtype(of), into.const)
        self.emit(Bind(buffer, into.address(index)))
        return buffer

    def advance(self, buffer: Buffer, count: Expr | int) -> None:
        self.emit(Advance(buffer, as_index(count)))

    def invoke(self, function: Function, *args: Operand | Buffer) -> None:
        self.emit(Evaluate(invoke(function, *args)))

    def assembly(
        self,
        lines: Sequence[str],
        outputs: Mapping[str, tuple[str, Var | Buffer]],
        inputs: Mapping[str, tuple[str, Expr | Buffer]],
        clobbers: Sequence[str] = (),
    ) -> None:
        """Operands are given as `name: (constraint, value)`."""
        written = tuple(AssemblyOperand(name, *operand) for name, operand in outputs.items())
        read = tuple(AssemblyOperand(name, *operand) for name, operand in inputs.items())
        self.emit(Assembly(tuple(lines), written, read, tuple(clobbers)))

    def leave(self, value: Expr | None = None) -> None:
        """Returns from the function."""
        self.result = VOID if value is None else value.dtype
        self.emit(Return(value))

    @contextmanager
    def collect(self) -> Iterator[list[Stmt]]:
        """Gathers the statements of the block instead of emitting them."""
        self._bodies.append([])
        try:
            yield self._bodies[-1]
        finally:
            self._bodies.pop()

    @contextmanager
    def loop(
        self, stop: Expr | int, name: str = "i", *, start: Expr | int = 0, step: int = 1
    ) -> Iterator[Expr]:
        """Counts from `start` up to `stop`. A loop that runs once, or never, leaves no loop behind."""
        first, end = as_index(start), as_index(stop)
        if step < 1:
            raise IRError(f"a loop's step must be positive, not {step}")
        shortest, longest = (end - first).limits
        if shortest > 0 and longest <= step:
            yield first if isinstance(first, IntImm) else self.let(name, first)
            return
        low, high = first.limits[0], max(end.limits[1] - 1, first.limits[0])
        var = Var(INT32, name, (low, high - (high - low) % step if isinstance(first, IntImm) else high))
        with self.collect() as body:
            yield var
        if body and longest > 0:
            self.emit(For(var, first, end, step, tuple(body)))

    @contextmanager
    def loops(self, extents: Sequence[Expr | int], name: str = "i") -> Iterator[list[Expr]]:
        """Nested loops, the first outermost."""
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(stop, f"{name}{axis}")) for axis, stop in enumerate(extents)]

    @contextmanager
    def repeat_while(self, condition: Expr, *, test_last: bool = False) -> Iterator[None]:
        with self.collect() as body:
            yield
        self.emit(While(condition, tuple(body), test_last))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.collect() as body:
            yield
        if not isinstance(condition, IntImm):
            self.emit(If(condition, tuple(body)))
        elif condition.value:
            self.emit(*body)
        self._last_condition = condition

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` block just before it."""
        condition = self._last_condition
        if condition is None:
            raise IRError("`otherwise` must directly follow a `when` block")
        with self.collect() as body:
            yield
        if not isinstance(condition, IntImm):
            self.emit(replace(self._bodies[-1].pop(), otherwise=tuple(body)))
        else:
            self.emit(*(() if condition.value else body))
