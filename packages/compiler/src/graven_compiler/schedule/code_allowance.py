"""The flash that `--flash-budget` allows for code, with no C compiler: a price for each operation of the IR.

The prices err high for `-O2`. docs/command-line.md lists them, and `bench.flash_allowance` checks them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import graven_ir as ir
from graven_codegen import Form, SpellingChoice
from graven_compiler.kernels.machine import Goal
from graven_compiler.schedule.program import Program
from graven_compiler.schedule.steps import Choose, ExternalCall, Repeat, Step, Stream
from graven_datatype import lower_datatypes
from graven_linker import Interface, LinkOptions
from graven_node import Node, children, post_order, structural_hash
from graven_runtime import DataType

_BASE = 2048
"""The entry points, `memcpy` and integer division."""
_OTHER_INTERFACE = 2048
_STEP = 96
"""A call in `run` with its arguments, and the entry and exit of its function."""
_OPERATION, _VECTOR_OPERATION, _FLOAT_OPERATION = 5, 10, 20
_INLINED_ROUTINE = 256
"""Each use of a custom datatype's routine, which the C compiler may copy into its callers."""
_SOFTWARE_FLOATS = {ir.FLOAT32: 5120, ir.FLOAT64: 10240}
_MATH_FUNCTION = 4096
"""For float32. It doubles for float64."""

_SHORT_MATH_FUNCTIONS = {"isnan", "isinf", "abs", "nearest_word", "truncated_word"}
_C_OPERATOR = re.compile(r" [-+*/?] ")


@dataclass(frozen=True)
class CodeAllowance:
    goal: Goal
    link: LinkOptions
    has_parallel_run: bool = False

    def of_program(self, program: Program) -> int:
        steps = list(_all_steps(program.steps))
        total = _BASE + _STEP * (len(steps) + len(program.states))
        total += sum(len(step.external.source or "") for step in steps if isinstance(step, ExternalCall))
        if self.link.interface is not Interface.PLAIN:
            total += _OTHER_INTERFACE + _STEP * (
                len(program.parameters) + len(program.inputs + program.outputs)
            )
        splits = [call.split.function for call in program.kernel_calls if call.split]
        if self.has_parallel_run:
            total += _STEP * (len(steps) + len(splits))
        return total + sum(self._count([*(call.function for call in program.kernel_calls), *splits]))

    def of_functions(self, functions: Sequence[ir.Function]) -> int:
        """With the functions that they call, but not the library's routines."""
        return self._count(functions)[0]

    def _count(self, functions: Sequence[ir.Function]) -> tuple[int, int]:
        """The bytes of generated code, in which equal functions count once, and of the library's routines."""
        parts = post_order(lower_datatypes(functions, self.goal.target))
        distinct = {structural_hash(part): part for part in parts if isinstance(part, ir.Function)}
        prices = _Prices(self.goal)
        generated = sum(prices.of_all(children(function)) for function in distinct.values())
        return generated, sum(prices.routines.values())


def _all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        match step:
            case Stream():
                yield from step.calls
            case Choose():
                yield from _all_steps([*step.then, *step.otherwise])
            case Repeat():
                yield from _all_steps(step.body)


class _Prices:
    """Prices generated code, and notes in `routines` what it calls that is linked only once."""

    def __init__(self, goal: Goal) -> None:
        self._spell, scalars = SpellingChoice(goal.target), goal.machine.scalars
        self._has_floats = scalars is not None and scalars.has_floats and goal.features.has_fpu
        self._calls: dict[tuple[str, tuple[DataType, ...], DataType], int] = {}
        self.routines: dict[object, int] = {}

    def of_all(self, roots: Sequence[Node]) -> int:
        """Of these nodes and all within them, up to other functions."""
        parts = post_order(roots, lambda part: () if isinstance(part, ir.Function) else children(part))
        return sum(map(self._of_node, parts))

    def _of_node(self, node: Node) -> int:
        match node:
            case ir.Call():
                key = node.op, tuple(arg.dtype for arg in node.args), node.dtype
                if key not in self._calls:
                    self._calls[key] = self._of_call(node)
                return self._calls[key]
            case ir.Load() | ir.Store() | ir.Address() | ir.Advance():
                return _OPERATION
            case ir.For() | ir.While() | ir.If():
                return 2 * _OPERATION
            case ir.Extern(support=ir.Support(source=source)) if source:
                return _INLINED_ROUTINE
            case ir.Invoke(args=args) | ir.Extern(args=args):
                return (2 + len(args)) * _OPERATION
            case ir.Assembly(lines=lines):
                return sum(map(bool, lines)) * _OPERATION
            case ir.Support(source=source):
                self.routines[source] = len(source)
        return 0

    def _of_call(self, call: ir.Call) -> int:
        form = self._spell(call)
        if not isinstance(form, Form | None):
            return self.of_all([form(*(ir.Var(arg.dtype, "argument") for arg in call.args))])
        if form is None:
            lane = ir.Call(
                call.dtype.scalar, call.op, tuple(ir.Var(arg.dtype.scalar, "lane") for arg in call.args)
            )
            return call.dtype.lanes * (self._of_node(lane) + _VECTOR_OPERATION) if call.dtype.lanes > 1 else 0
        floats = {each.dtype.scalar for each in (call, *call.args) if each.dtype.is_float}
        for of in floats:
            is_in_hardware = of == ir.FLOAT32 and self._has_floats
            if not is_in_hardware:
                self.routines[of] = _SOFTWARE_FLOATS.get(of, 0)
            is_short = call.op in _SHORT_MATH_FUNCTIONS or (call.op == "sqrt" and is_in_hardware)
            if "math.h" in form.headers and not is_short:
                self.routines[call.op, of] = _MATH_FUNCTION * of.bits // 32
        price = _FLOAT_OPERATION if floats else _VECTOR_OPERATION if call.dtype.lanes > 1 else _OPERATION
        return price * max(len(_C_OPERATOR.findall(form.statements)), 1)
