"""Prints one function as C."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import graven_ir as ir
from graven_codegen.c_types import CodegenError, qualified
from graven_codegen.expression_printer import ExpressionPrinter, Unit
from graven_codegen.header_layout import function_text, initialiser
from graven_codegen.identifiers import Namespace, c_comment, c_string
from graven_codegen.liveness import without_unused
from graven_codegen.unsigned_totals import with_unsigned_totals
from graven_codegen.wrapping import wrapped
from graven_node import Node

_SPECIFIERS = {ir.Linkage.EXPORTED: "", ir.Linkage.PRIVATE: "GV_PRIVATE ", ir.Linkage.INLINE: "GV_INLINE "}

ROLLED_MACRO = """\
#if defined(__clang__)
#define GV_ROLLED _Pragma("clang loop unroll(disable)")
#else
#define GV_ROLLED
#endif"""


class FunctionPrinter:
    def __init__(self, unit: Unit, visible: Iterable[str], keep_loops: bool) -> None:
        """`visible` are the outer names that the function uses, which its variables must not hide."""
        self._unit = unit
        self._before_loop = "GV_ROLLED " if keep_loops else ""
        self._namespace = Namespace(visible)
        self._names: dict[Node, str] = {}
        self._declared: list[Node] = []
        self._c = ExpressionPrinter(unit, self._names)

    def print(self, function: ir.Function, name: str) -> str:
        used: set[Node] = set()
        body = ir.name_shared_expressions(with_unsigned_totals(without_unused(function.body, used)))
        params = ", ".join(map(self._declare, function.params)) or "void"
        lines = [c_comment(function.comment)] if function.comment else []
        result = self._unit.prelude.type_name(function.result)
        lines.append(f"{_SPECIFIERS[function.linkage]}{result} {name}({params}) {{")
        lines += [f"  (void){self._names[param]};" for param in function.params if param not in used]
        return wrapped("\n".join([*lines, *self._block(body), "}"]))

    def print_task(self, function: ir.Function, callee: str, name: str) -> str:
        """`struct name`, of the function's arguments after the first, and `name_start`, which unpacks it."""
        members = [f"  {self._declare(param)};" for param in function.params[1:]]
        arguments = "".join(f", given->{self._names[param]}" for param in function.params[1:])
        body = [
            f"const struct {name} *given = (const struct {name} *)argument;",
            f"{callee}(task{arguments});",
        ]
        start = function_text(f"static void {name}_start(void *argument, int32_t task)", body)
        return wrapped("\n".join([f"struct {name} {{", *members, "};", start]))

    def _declare(self, variable: ir.Var | ir.Buffer) -> str:
        name = self._names[variable] = self._namespace.claim(variable.name)
        self._declared.append(variable)
        if isinstance(variable, ir.Var):
            return f"{self._unit.prelude.type_name(variable.dtype)} {name}"
        restrict = "GV_RESTRICT " if variable.restrict else ""
        return f"{self._c.pointer_type(variable)}{restrict}{name}"

    def _end_scope(self, depth: int) -> None:
        while len(self._declared) > depth:
            self._namespace.release(self._names.pop(self._declared.pop(), ""))

    def _block(self, body: Sequence[ir.Stmt]) -> list[str]:
        depth = len(self._declared)
        lines = [f"  {line}" for statement in body for line in self._statement(statement)]
        self._end_scope(depth)
        return lines

    def _statement(self, statement: ir.Stmt) -> Iterator[str]:
        c = self._c
        match statement:
            case ir.For(var=var, step=step):
                depth = len(self._declared)
                start, head = c(statement.start), self._declare(var)
                test = c(ir.Call(ir.BOOL, "lt", (var, statement.stop)))
                advance = f"++{c(var)}" if step == 1 else f"{c(var)} += {step}"
                yield f"{self._before_loop}for ({head} = {start}; {test}; {advance}) {{"
                yield from (*self._block(statement.body), "}")
                self._end_scope(depth)
            case ir.While(condition=condition, test_last=True):
                yield from (
                    f"{self._before_loop}do {{",
                    *self._block(statement.body),
                    f"}} while ({c(condition)});",
                )
            case ir.While(condition=condition):
                yield from (
                    f"{self._before_loop}while ({c(condition)}) {{",
                    *self._block(statement.body),
                    "}",
                )
            case ir.If(condition=condition, otherwise=otherwise):
                yield from (f"if ({c(condition)}) {{", *self._block(statement.then))
                if otherwise:
                    yield from ("} else {", *self._block(otherwise))
                yield "}"
            case ir.Assembly():
                yield from self._assembly(statement)
            case ir.Fork():
                yield from self._fork(statement)
            case _:
                yield f"{self._simple(statement)};"

    def _simple(self, statement: ir.Stmt) -> str:
        c = self._c
        match statement:
            case ir.Let(var=var, value=value, mutable=mutable):
                initial = c(value)
                # Before a pointer type, `const` would apply to what it points at.
                is_const = not mutable and not var.dtype.is_handle
                return f"{qualified(self._declare(var), const=is_const)} = {initial}"
            case ir.Assign(var=var, value=value):
                return f"{c(var)} = {c(value)}"
            case ir.Store(buffer=buffer, index=index, value=value, aligned=aligned):
                return c.store(buffer, index, value, aligned=aligned)
            case ir.Allocate(buffer=buffer, count=count):
                self._declare(buffer)
                element = self._unit.prelude.type_name(buffer.dtype)
                return f"GV_LOCAL {element} {c.name(buffer)}[{max(count, 1)}]"
            case ir.Bind(buffer=buffer, address=address):
                initial = c.argument(buffer, address)
                return f"{self._declare(buffer)} = {initial}"
            case ir.Advance(buffer=buffer, count=elements):
                return f"{c.name(buffer)} += {c(elements)}"
            case ir.Evaluate(value=value):
                return c(value) if value.dtype == ir.VOID else f"(void)({c(value)})"
            case ir.Return(value=result):
                return "return" if result is None else f"return {c(result)}"
        raise CodegenError(f"C has no form for {type(statement).__name__}")

    def _fork(self, fork: ir.Fork) -> Iterator[str]:
        """The arguments have a block of their own, so that all the forks of a function share their stack."""
        task, threads = self._unit.task_of(fork.function), self._c.name(fork.threads)
        arguments = initialiser(map(self._c.argument, fork.function.params[1:], fork.args))
        yield "{"
        yield f"  struct {task} gv_given = {arguments};"
        yield f"  {threads}->parallel_for({threads}->context, {task}_start, &gv_given, {fork.count});"
        yield "}"

    def _assembly(self, statement: ir.Assembly) -> Iterator[str]:
        def operand(bound: ir.AssemblyOperand) -> str:
            value = self._c.name(bound.value) if isinstance(bound.value, ir.Buffer) else self._c(bound.value)
            return f"[{bound.name}] {c_string(bound.constraint)}({value})"

        yield "__asm__ volatile("
        yield from (f'    {c_string(line)[:-1]}\\n"' for line in statement.lines)
        yield f"    : {', '.join(map(operand, statement.outputs))}"
        yield f"    : {', '.join(map(operand, statement.inputs))}"
        yield f"    : {', '.join(map(c_string, statement.clobbers))});"
