"""Prints functions, and all that they need, as one C file."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_codegen.assumptions import Assumptions, target_guard
from graven_codegen.c_types import CodegenError
from graven_codegen.forms import Binding, Definition, Form
from graven_codegen.function_printer import ROLLED_MACRO, FunctionPrinter
from graven_codegen.header_layout import join_sections
from graven_codegen.identifiers import c_comment
from graven_codegen.opaque_vectors import opaque_vectors_of
from graven_codegen.prelude import Prelude
from graven_codegen.spelling_choice import SpellingChoice
from graven_codegen.wrapping import wrapped
from graven_node import Node, children, post_order, structural_equal, structural_hash
from graven_runtime import DataType
from graven_target import Target


def print_c(
    functions: Sequence[ir.Function] | ir.Function,
    target: Target | str = "portable",
    *,
    includes: Sequence[str] = (),
    comment: str = "",
    keep_loops: bool = False,
) -> str:
    """A file that defines the functions and those that they invoke. It compiles as C99 and as C++.

    Functions that are not exported and differ only in their names are printed once. With `keep_loops`,
    clang is told not to unroll, which at `-O2` can make its code four times as long.
    """
    roots = [functions] if isinstance(functions, ir.Function) else functions
    target = Target.parse(target)
    source = _Source(target, keep_loops)
    for function in roots:
        source.name_of(function)
    sections = [
        wrapped(c_comment(comment)) if comment else "",
        target_guard(target),
        *source.assumptions.guards,
        ROLLED_MACRO if keep_loops else "",
    ]
    definitions = [source.assumptions.guarded(*defined) for defined in source.definitions.items()]
    return join_sections([*sections, *source.prelude.sections(includes), *definitions])


class _Source:
    def __init__(self, target: Target, keep_loops: bool) -> None:
        self.prelude = Prelude(opaque_vectors_of(target))
        self.assumptions = Assumptions(target.features)
        self.definitions: dict[ir.Function, str] = {}
        self._spell, self._keep_loops = SpellingChoice(target), keep_loops
        self._names: dict[ir.Function, str] = {}
        self._tasks: dict[str, str] = {}
        self._by_hash: dict[int, ir.Function] = {}
        self._expansions: dict[tuple[str, tuple[DataType, ...], DataType], str] = {}

    def name_of(self, function: ir.Function) -> str:
        if function not in self._names:
            self._names[function] = self._define(function)
        return self._names[function]

    def task_of(self, function: ir.Function) -> str:
        """The name under which `FunctionPrinter.print_task` has printed the function."""
        callee = self.name_of(function)
        if callee not in self._tasks:
            name = self._tasks[callee] = self.prelude.helper_name(f"fork_{function.name}")
            printer = FunctionPrinter(self, (), self._keep_loops)
            defined = function if function in self.definitions else self._by_hash[structural_hash(function)]
            self.definitions[defined] += f"\n\n{printer.print_task(function, callee, name)}"
        return self._tasks[callee]

    def _define(self, function: ir.Function) -> str:
        if function.linkage is ir.Linkage.EXPORTED:
            return self._print(function, function.name)
        twin = self._by_hash.setdefault(structural_hash(function), function)
        if twin is not function and structural_equal(twin, function):
            return self._names[twin]
        return self._print(function, self.prelude.helper_name(function.name))

    def _print(self, function: ir.Function, name: str) -> str:
        def within(part: Node) -> Sequence[Node]:
            return () if isinstance(part, ir.Function) else children(part)

        parts = list(post_order(children(function), within))
        self.assumptions.note(function, parts)
        visible = [part.name for part in parts if isinstance(part, ir.Symbol | ir.Extern | ir.Function)]
        self.definitions[function] = FunctionPrinter(self, visible, self._keep_loops).print(function, name)
        return name

    def form_of(self, call: ir.Call) -> Form:
        found = self._spell(call)
        if isinstance(found, Form):
            return found
        key = call.op, tuple(arg.dtype for arg in call.args), call.dtype
        if key not in self._expansions:
            self._expansions[key] = self.name_of(_expansion(*key, found))
        arguments = ", ".join(f"${index}" for index in range(len(call.args)))
        return Form(f"{self._expansions[key]}({arguments})", Binding.ATOM)


def _expansion(
    op: str, types: Sequence[DataType], result: DataType, definition: Definition | None
) -> ir.Function:
    """An operation that has no form, as a function: its definition, or one lane at a time."""
    operation = ir.get_operation(op)
    builder = ir.Builder(f"{op}_{result}", linkage=ir.Linkage.INLINE)
    args = [builder.scalar(f"a{index}", of) for index, of in enumerate(types)]
    if definition:
        builder.leave(definition(*args))
    elif operation.lanewise and result.lanes > 1:
        lanes = [[ir.lane(arg, index) for arg in args] for index in range(result.lanes)]
        builder.leave(ir.vector([ir.call(op, *lane, result=result.scalar) for lane in lanes]))
    else:
        raise CodegenError(f"C has no form for {op} of {', '.join(map(str, types))}")
    return builder.finish()
