"""Prints expressions as C."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from graven_codegen.c_types import CodegenError, c_literal, qualified
from graven_codegen.forms import Binding, Form
from graven_codegen.prelude import Prelude
from graven_ir import (
    UINT8,
    VOID,
    Address,
    Buffer,
    Call,
    Expr,
    Extern,
    FloatImm,
    Function,
    IntImm,
    Invoke,
    Load,
    Symbol,
    Threads,
    Var,
    bitcast,
)
from graven_node import Node
from graven_runtime import DataType

_ARGUMENT = re.compile(r"\$(\d+)")


class Unit(Protocol):
    """The file that an expression is printed into."""

    prelude: Prelude

    def form_of(self, call: Call) -> Form: ...

    def name_of(self, function: Function) -> str: ...

    def task_of(self, function: Function) -> str: ...


class Text(NamedTuple):
    code: str
    binding: Binding = Binding.ATOM

    def at_least(self, binding: Binding) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


class ExpressionPrinter:
    def __init__(self, unit: Unit, names: Mapping[Node, str]) -> None:
        self._unit, self._prelude, self._names = unit, unit.prelude, names

    def __call__(self, expr: Expr) -> str:
        return self.text(expr).code

    def name(self, variable: Var | Buffer) -> str:
        if variable not in self._names:
            raise CodegenError(f"{variable.name!r} is used where it is not declared")
        return self._names[variable]

    def text(self, expr: Expr) -> Text:
        match expr:
            case Var():
                return Text(self.name(expr))
            case IntImm() | FloatImm():
                if not math.isfinite(expr.value):
                    self._prelude.headers.add("math.h")
                literal = c_literal(expr.value, expr.dtype)
                return Text(literal, Binding.UNARY if literal[0] in "-(" else Binding.ATOM)
            case Call():
                return self._apply(self._unit.form_of(expr), expr)
            case Load(dtype=of) if of.is_bool and of.lanes > 1:
                return self.text(expr.buffer.load(expr.index, UINT8.with_lanes(of.lanes)).cast(of))
            case Load(buffer=buffer, dtype=of) if of.lanes > 1 and self._prelude.opaque_vectors:
                stored = _in_elements_of(buffer, of)
                if stored != of:
                    return self.text(bitcast(buffer.load(expr.index, stored), of))
                self._prelude.type_name(of)
                return Text(self._prelude.opaque_vectors.load(of, self._first_lane(buffer, expr.index)))
            case Load():
                return self.place(expr.buffer, expr.index, expr.dtype, aligned=expr.aligned)
            case Address():
                return self._address(expr.buffer, expr.index)
            case Symbol():
                return Text(expr.name)
            case Extern():
                if expr.support:
                    self._prelude.support(expr.support)
                return Text(f"{expr.name}({', '.join(map(self, expr.args))})")
            case Invoke(function=function):
                args = map(self.argument, function.params, expr.args)
                return Text(f"{self._unit.name_of(function)}({', '.join(args)})")
        raise CodegenError(f"C has no form for {type(expr).__name__}")

    def store(self, buffer: Buffer, index: Expr, value: Expr, *, aligned: bool) -> str:
        if value.dtype.is_bool and value.dtype.lanes > 1:
            value = value.cast(UINT8)
        if value.dtype.lanes == 1 or not self._prelude.opaque_vectors:
            return f"{self.place(buffer, index, value.dtype, aligned=aligned).code} = {self(value)}"
        value = bitcast(value, _in_elements_of(buffer, value.dtype))
        return self._prelude.opaque_vectors.store(value.dtype, self._first_lane(buffer, index), self(value))

    def place(self, buffer: Buffer, index: Expr, of: DataType, *, aligned: bool) -> Text:
        """The memory at an element, as something to read or assign."""
        if of == buffer.dtype:
            return Text(f"{self.name(buffer)}[{self(index)}]")
        pointee = qualified(self._prelude.aliasing_type_name(of, aligned=aligned), const=buffer.const)
        return Text(f"*({pointee} *){self._address(buffer, index).at_least(Binding.UNARY)}", Binding.UNARY)

    def pointer_type(self, buffer: Buffer) -> str:
        pointee = (
            f"struct {buffer.tag}" if isinstance(buffer, Threads) else self._prelude.type_name(buffer.dtype)
        )
        return f"{qualified(pointee, const=buffer.const)} *"

    def argument(self, param: Var | Buffer, value: Expr) -> str:
        """A value for a variable, or an address for a buffer, with the cast that C++ would insist on."""
        text = self.text(value)
        if isinstance(param, Var) or param.dtype == VOID:
            return text.code
        if isinstance(value, Address) and value.buffer.dtype == param.dtype:
            return text.code
        is_untyped = (
            isinstance(value, Address) and value.buffer.dtype == VOID and text.binding is Binding.ATOM
        )
        # The memory plan has aligned it, which `-Wcast-align` takes on trust only from a `void *`.
        through = (
            "" if is_untyped or param.dtype.bytes == 1 else f"({qualified('void', const=param.const)} *)"
        )
        return f"({self.pointer_type(param)}){through}{text.at_least(Binding.UNARY)}"

    def _address(self, buffer: Buffer, index: Expr) -> Text:
        base = self.name(buffer)
        if isinstance(index, IntImm) and index.value == 0:
            return Text(base)
        if buffer.dtype == VOID:
            base = f"({qualified('uint8_t', const=buffer.const)} *){base}"
        return Text(f"{base} + {self.text(index).at_least(Binding.PRODUCT)}", Binding.SUM)

    def _first_lane(self, buffer: Buffer, index: Expr) -> str:
        address = self._address(buffer, index)
        if not buffer.dtype.is_bool:
            return address.code
        return f"({qualified('uint8_t', const=buffer.const)} *){address.at_least(Binding.UNARY)}"

    def _apply(self, form: Form, call: Call) -> Text:
        if form.arguments:
            call = Call(call.dtype, call.op, form.arguments)
        self._prelude.headers.update(form.headers)
        for of in (*form.types, *(arg.dtype for arg in call.args)):
            self._prelude.type_name(of)
        result = self._prelude.type_name(call.dtype)
        template = form.text.replace("$T", result)
        mentions = [int(index) for index in _ARGUMENT.findall(form.statements + template)]
        if form.statements or len(mentions) > len(set(mentions)):
            used = sorted(set(mentions))
            params = [f"{self._prelude.type_name(call.args[index].dtype)} a{index}" for index in used]
            body = f"{form.statements.replace('$T', result)}\nreturn {template};".lstrip()
            hint = f"{call.op}_{call.args[0].dtype if call.dtype.is_bool else call.dtype}"
            name = self._prelude.inline_function(hint, result, params, _ARGUMENT.sub(r"a\1", body))
            return Text(f"{name}({', '.join(self(call.args[index]) for index in used)})")
        return Text(_ARGUMENT.sub(self._filler(form, call, template), template), form.binding)

    def _filler(self, form: Form, call: Call, template: str) -> Callable[[re.Match[str]], str]:
        def fill(match: re.Match[str]) -> str:
            index = int(match[1])
            text = self.text(call.args[index])
            before, after = template[: match.start()].rstrip(), template[match.end() :]
            if before.endswith(("(", ",")) and after.startswith((")", ",")):
                return text.code
            return text.at_least(form.operands[index] if index < len(form.operands) else Binding.UNARY)

        return fill


def _in_elements_of(buffer: Buffer, vector: DataType) -> DataType:
    """An opaque vector moves as the buffer's own type, whose alignment is all that its address surely has."""
    element = UINT8 if buffer.dtype.is_bool or buffer.dtype == VOID else buffer.dtype
    return element.with_lanes(vector.bytes // element.bytes)
