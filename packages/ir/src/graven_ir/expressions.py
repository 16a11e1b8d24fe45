"""Expressions: pure, total and typed.

Integer arithmetic wraps and no operation traps, so any expression may be shared or evaluated early.
"""

from __future__ import annotations

from functools import cached_property
from typing import NoReturn, TypeAlias

# The simplifier builds these classes and their operators call it, so its names are looked up at each call.
import graven_ir as ir
from graven_ir.datatypes import HANDLE, IRError, Limits, fits, type_limits
from graven_ir.operations import get_operation
from graven_node import Node, field, node
from graven_runtime import DataType, DataTypeLike


@node("ir.Expr")
class Expr(Node):
    """A value. Operators build simplified expressions; `==` is identity, so compare with `eq`."""

    dtype: DataType

    @cached_property
    def limits(self) -> Limits:
        """Bounds on every value (of every lane) that an integer or boolean expression can take."""
        return type_limits(self.dtype)

    def cast(self, to: DataTypeLike) -> Expr:
        return ir.cast(self, to)

    def eq(self, other: Operand) -> Expr:
        return ir.call("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        return ir.call("ne", self, other)

    def __bool__(self) -> NoReturn:
        raise IRError("an expression has no truth value until it runs; use `&`, `|` or `select`")

    def __add__(self, other: Operand) -> Expr:
        return ir.call("add", self, other)

    def __radd__(self, other: Number) -> Expr:
        return ir.call("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return ir.call("sub", self, other)

    def __rsub__(self, other: Number) -> Expr:
        return ir.call("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return ir.call("mul", self, other)

    def __rmul__(self, other: Number) -> Expr:
        return ir.call("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return ir.call("div", self, other)

    def __rtruediv__(self, other: Number) -> Expr:
        return ir.call("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return ir.call("floordiv", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return ir.call("floormod", self, other)

    def __and__(self, other: Operand) -> Expr:
        return ir.call("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return ir.call("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return ir.call("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return ir.call("shl", self, other)

    def __rlshift__(self, other: Number) -> Expr:
        return ir.call("shl", other, self)

    def __rshift__(self, other: Operand) -> Expr:
        return ir.call("shr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return ir.call("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return ir.call("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return ir.call("gt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return ir.call("ge", self, other)

    def __neg__(self) -> Expr:
        return ir.call("neg", self)

    def __invert__(self) -> Expr:
        return ir.call("not", self)


Number: TypeAlias = int | float
Operand: TypeAlias = Expr | Number


@node("ir.Var", variable=True)
class Var(Expr):
    """A named value. `bounds` is a promise about every value that it ever holds."""

    name: str = field(compare=False)
    bounds: tuple[int, int] | None = None

    @cached_property
    def limits(self) -> Limits:
        return self.bounds or type_limits(self.dtype)


@node("ir.IntImm")
class IntImm(Expr):
    """An integer or boolean constant."""

    value: int

    @cached_property
    def limits(self) -> Limits:
        return self.value, self.value


@node("ir.FloatImm")
class FloatImm(Expr):
    """A constant of a float or custom type, held as a double."""

    value: float


@node("ir.Call")
class Call(Expr):
    """A registered operation applied to arguments."""

    op: str
    args: tuple[Expr, ...]

    @cached_property
    def unwrapped_limits(self) -> Limits | None:
        """Bounds on the exact result, before it wraps to the type; None if unknown."""
        rule = get_operation(self.op).limits
        return rule(self) if rule else None

    @cached_property
    def may_wrap(self) -> bool:
        return self.unwrapped_limits is None or not fits(self.unwrapped_limits, self.dtype)

    @cached_property
    def limits(self) -> Limits:
        exact = self.unwrapped_limits
        return type_limits(self.dtype) if exact is None or self.may_wrap else exact


@node("ir.Buffer", variable=True)
class Buffer(Node):
    """A pointer to elements of one type. A `void` buffer is indexed in bytes."""

    name: str = field(compare=False)
    dtype: DataType
    const: bool = False
    restrict: bool = False

    def __getitem__(self, index: Expr | int) -> Expr:
        return self.load(index)

    def load(self, index: Expr | int, as_type: DataTypeLike | None = None, *, aligned: bool = False) -> Expr:
        """The element at `index`, or the memory that starts there read as another (wider or vector) type."""
        return ir.simplifier.load(self, index, as_type, aligned=aligned)

    def address(self, index: Expr | int = 0) -> Address:
        return Address(HANDLE, self, ir.as_index(index))


@node("ir.Load")
class Load(Expr):
    """A read of memory. A type other than the buffer's needs no alignment unless `aligned` promises it."""

    buffer: Buffer
    index: Expr
    aligned: bool = False


@node("ir.Address")
class Address(Expr):
    """The address of an element."""

    buffer: Buffer
    index: Expr


@node("ir.Symbol")
class Symbol(Expr):
    """Something that a header names: a macro, or an array for its address."""

    name: str


@node("ir.Support")
class Support(Node):
    """Fixed C that an external call needs. It is printed once, after what it requires."""

    source: str
    headers: tuple[str, ...] = ()
    requires: tuple[Support, ...] = ()


@node("ir.Extern")
class Extern(Expr):
    """A call of a C function by name."""

    name: str
    args: tuple[Expr, ...]
    support: Support | None = None
