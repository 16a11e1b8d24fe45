"""Prints IR as text for people. To store IR and load it again, use the JSON of `graven_node`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from graven_ir import statements as s
from graven_ir.expressions import Address, Buffer, Call, Expr, Extern, FloatImm, IntImm, Load, Symbol, Var
from graven_ir.sharing import name_shared_expressions
from graven_node import Node, post_order

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "floormod": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}


def print_ir(root: Expr | s.Stmt | s.Function) -> str:
    """An expression, a statement, or a function after the functions that it calls."""
    if isinstance(root, s.Function):
        functions = [part for part in post_order([root]) if isinstance(part, s.Function)]
        return "\n\n".join("\n".join(_Printer().function(function)) for function in functions)
    statement = s.Evaluate(root) if isinstance(root, Expr) else root
    return "\n".join(_Printer().body(name_shared_expressions([statement])))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Node, str] = {}
        self._taken: Counter[str] = Counter()

    def name(self, variable: Var | Buffer) -> str:
        if variable not in self._names:
            self._taken[variable.name] += 1
            count = self._taken[variable.name]
            self._names[variable] = variable.name if count == 1 else f"{variable.name}.{count}"
        return self._names[variable]

    def declare(self, variable: Var | Buffer) -> str:
        star = "*" if isinstance(variable, Buffer) else ""
        return f"{self.name(variable)}: {variable.dtype}{star}"

    def function(self, function: s.Function) -> Iterator[str]:
        if function.comment:
            yield f"# {function.comment!r}"
        head = f"def {function.name}({', '.join(map(self.declare, function.params))}) -> {function.result}"
        yield from self.block(head, name_shared_expressions(function.body))

    def block(self, head: str, body: Sequence[s.Stmt]) -> Iterator[str]:
        yield f"{head}:"
        yield from (f"    {line}" for line in list(self.body(body)) or ["pass"])

    def body(self, body: Sequence[s.Stmt]) -> Iterator[str]:
        for statement in body:
            match statement:
                case s.For(var=var, start=start, stop=stop, step=step):
                    span = f"{self.text(start)}, {self.text(stop)}" + (f", {step}" if step != 1 else "")
                    yield from self.block(f"for {self.name(var)} in range({span})", statement.body)
                case s.While(condition=condition, test_last=test_last):
                    keyword = "do while" if test_last else "while"
                    yield from self.block(f"{keyword} {self.text(condition)}", statement.body)
                case s.If(condition=condition, otherwise=otherwise):
                    yield from self.block(f"if {self.text(condition)}", statement.then)
                    if otherwise:
                        yield from self.block("else", otherwise)
                case s.Assembly():
                    bound = (f"{each.name}={self.text(each.value)}" for each in statement.operands)
                    yield f"assembly({', '.join(bound)}):"
                    yield from (f"    {line}" for line in statement.lines)
                case _:
                    yield self.line(statement)

    def line(self, statement: s.Stmt) -> str:
        match statement:
            case s.Let(var=variable, value=value) | s.Bind(buffer=variable, address=value):
                return f"{self.declare(variable)} = {self.text(value)}"
            case s.Assign(var=var, value=value):
                return f"{self.name(var)} = {self.text(value)}"
            case s.Store(buffer=buffer, index=index, value=value):
                return f"{self.text(Load(value.dtype, buffer, index))} = {self.text(value)}"
            case s.Allocate(buffer=buffer, count=count):
                return f"{self.name(buffer)}: {buffer.dtype}[{count}]"
            case s.Advance(buffer=buffer, count=elements):
                return f"{self.name(buffer)} += {self.text(elements)}"
            case s.Return(value=result):
                return "return" if result is None else f"return {self.text(result)}"
            case s.Evaluate(value=value):
                return self.text(value)
            case s.Fork(threads=threads, count=count, function=function, args=args):
                return f"fork {count} on {self.name(threads)}: {self.applied(function.name, args)}"
        return repr(statement)

    def text(self, expr: Expr | Buffer, *, nested: bool = False) -> str:
        match expr:
            case Var() | Buffer():
                return self.name(expr)
            case IntImm() | FloatImm():
                return repr(expr.value)
            case Symbol():
                return expr.name
            case Load(buffer=buffer, index=index):
                viewed = f" as {expr.dtype}" if expr.dtype != buffer.dtype else ""
                return f"{self.name(buffer)}[{self.text(index)}{viewed}]"
            case Address(buffer=buffer, index=index):
                return f"&{self.name(buffer)}[{self.text(index)}]"
            case Call(op=op, args=args) if op in _INFIX:
                text = f" {_INFIX[op]} ".join(self.text(arg, nested=True) for arg in args)
                return f"({text})" if nested else text
            case Call(op="cast", args=args):
                return self.applied(str(expr.dtype), args)
            case Call(op="bitcast" | "splat" as op, args=args):
                return self.applied(f"{op}[{expr.dtype}]", args)
            case Call(op=name, args=args) | Extern(name=name, args=args):
                return self.applied(name, args)
            case s.Invoke(function=function, args=args):
                return self.applied(function.name, args)
        return repr(expr)

    def applied(self, head: str, args: Sequence[Expr]) -> str:
        return f"{head}({', '.join(map(self.text, args))})"
