"""Statements and functions. A declaration is in scope for the rest of the body that holds it."""

from __future__ import annotations

from enum import Enum

from graven_ir.datatypes import VOID
from graven_ir.expressions import Buffer, Expr, Var
from graven_node import Node, field, node
from graven_runtime import DataType


class Stmt(Node):
    """Something that a function does."""


@node("ir.Let")
class Let(Stmt):
    """Declares a variable. Only a `mutable` one may be assigned later."""

    var: Var = field(binds=True)
    value: Expr
    mutable: bool = False


@node("ir.Assign")
class Assign(Stmt):
    var: Var
    value: Expr


@node("ir.Store")
class Store(Stmt):
    """Writes a value at an element. A type other than the buffer's is treated as in `Load`."""

    buffer: Buffer
    index: Expr
    value: Expr
    aligned: bool = False


@node("ir.Allocate")
class Allocate(Stmt):
    """Declares an uninitialised array on the stack."""

    buffer: Buffer = field(binds=True)
    count: int


@node("ir.Bind")
class Bind(Stmt):
    """Declares a buffer that starts at an address."""

    buffer: Buffer = field(binds=True)
    address: Expr


@node("ir.Advance")
class Advance(Stmt):
    """Moves a bound or parameter buffer by a number of elements."""

    buffer: Buffer
    count: Expr


@node("ir.For")
class For(Stmt):
    """Runs the body for `start`, `start + step`, ... below `stop`, which the body must not change."""

    var: Var = field(binds=True)
    start: Expr
    stop: Expr
    step: int
    body: tuple[Stmt, ...]


@node("ir.While")
class While(Stmt):
    """Runs the body while the condition holds; at least once if the test comes last."""

    condition: Expr
    body: tuple[Stmt, ...]
    test_last: bool = False


@node("ir.If")
class If(Stmt):
    condition: Expr
    then: tuple[Stmt, ...]
    otherwise: tuple[Stmt, ...] = ()


@node("ir.Evaluate")
class Evaluate(Stmt):
    """Runs a call for its effects."""

    value: Expr


@node("ir.Return")
class Return(Stmt):
    value: Expr | None = None


@node("ir.AssemblyOperand")
class AssemblyOperand(Node):
    """A value that assembly refers to as `%[name]`, with its GNU constraint."""

    name: str
    constraint: str
    value: Expr | Buffer


@node("ir.Assembly")
class Assembly(Stmt):
    """Generated GNU inline assembly, for an inner loop that a C compiler cannot allocate registers for."""

    lines: tuple[str, ...]
    outputs: tuple[AssemblyOperand, ...] = ()
    inputs: tuple[AssemblyOperand, ...] = ()
    clobbers: tuple[str, ...] = ()

    @property
    def operands(self) -> tuple[AssemblyOperand, ...]:
        return (*self.outputs, *self.inputs)


class Linkage(Enum):
    EXPORTED = "exported"
    PRIVATE = "private"
    """Never inlined, so that it keeps a stack frame and a symbol of its own."""
    INLINE = "inline"


@node("ir.Function")
class Function(Node):
    """Functions that differ only in names and comments are structurally equal, and can share code."""

    name: str = field(compare=False)
    params: tuple[Var | Buffer, ...] = field(binds=True)
    body: tuple[Stmt, ...]
    result: DataType = VOID
    linkage: Linkage = Linkage.EXPORTED
    comment: str = field(default="", compare=False)


@node("ir.Invoke")
class Invoke(Expr):
    """A call of another function of the IR. A buffer parameter takes an address."""

    function: Function
    args: tuple[Expr, ...]


@node("ir.Threads", variable=True)
class Threads(Buffer):
    """A pointer to the caller's `struct tag`, whose `parallel_for` runs tasks."""

    tag: str = ""


@node("ir.Fork")
class Fork(Stmt):
    """Calls `function(task, *args)` for each task below `count`, perhaps at once, and waits for them all.

    No task may write what another reads or writes.
    """

    threads: Threads
    count: int
    function: Function
    args: tuple[Expr, ...]
