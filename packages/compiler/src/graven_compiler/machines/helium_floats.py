"""Helium's forms for vectors of float32. They flush subnormal numbers to zero, so gcc never chooses them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import graven_ir as ir
from graven_codegen import Form
from graven_node import Node

FIRST, SECOND = '"w"($0)', '"w"($1)'
_FLOATS, _WORDS = ir.FLOAT32.with_lanes(4), ir.INT32.with_lanes(4)
_UNARY = {
    "neg": "vneg",
    "abs": "vabs",
    "rint": "vrintn",
    "floor": "vrintm",
    "ceil": "vrintp",
    "trunc": "vrintz",
}
_TESTS = ("eq", "ne", "gt", "ge")
"""The instruction's own `lt` and `le` are true of a NaN."""
_MIRRORED = {"lt": "gt", "le": "ge"}
OPERATIONS = (
    *_UNARY,
    *ir.COMPARISONS,
    "isnan",
    "add",
    "sub",
    "mul",
    "div",
    "sqrt",
    "multiply_add",
    "min",
    "max",
    "cast",
)


def _register_choice(test: str) -> Callable[..., ir.Expr]:
    @ir.intrinsic(f"helium_choose_{test}", result=lambda *types: types[-1])
    def choose(a: ir.Expr, b: ir.Expr, chosen: ir.Expr, other: ir.Expr) -> ir.Expr:
        return ir.select(ir.call(test, a, b), chosen, other)

    return choose


_CHOICES = {test: _register_choice(test) for test in _TESTS}
SPELLED = (*OPERATIONS, *(f"helium_choose_{test}" for test in _TESTS))


def in_choices(part: Node) -> ir.Expr | None:
    """A selection by a comparison of floats as a predicated move, which needs no mask."""
    match part:
        case ir.Call(op="select", args=(ir.Call(op="or", args=(first, second)), chosen, other)):
            if second.dtype.is_bool and isinstance(second, ir.Call) and _test_of(second):
                return ir.rewrite(ir.select(second, chosen, ir.select(first, chosen, other)), in_choices)
        case ir.Call(op="select", args=(ir.Call() as condition, chosen, other)) if not chosen.dtype.is_bool:
            if found := _test_of(condition):
                test, (a, b) = found
                return _CHOICES[test](condition.args[a], condition.args[b], chosen, other)
    return None


def _test_of(call: ir.Call) -> tuple[str, tuple[int, int]] | None:
    """The instruction's condition for a comparison of floats, and which arguments it takes."""
    if call.args[0].dtype.scalar != ir.FLOAT32:
        return None
    if call.op in _MIRRORED:
        return _MIRRORED[call.op], (1, 0)
    if call.op == "isnan":
        return "ne", (0, 0)
    return (call.op, (0, 1)) if call.op in _TESTS else None


def assembly(text: str, *inputs: str, clobbers: str = "") -> Form:
    operands = f'"=w"(result) : {", ".join(inputs)}' + (f" : {clobbers}" if clobbers else "")
    return Form("result", statements=f'$T result;\n__asm__("{text}" : {operands});')


def spell(call: ir.Call) -> Form | None:
    types = call.args[0].dtype, call.dtype
    if call.op == "cast":
        suffix = {(_FLOATS, _WORDS): "s32.f32", (_WORDS, _FLOATS): "f32.s32"}.get(types)
        return None if suffix is None else assembly(f"vcvt.{suffix} %q0, %q1", FIRST)
    if types[0] != _FLOATS:
        return None
    match call.op:
        case "add" | "sub" | "mul" as op:
            if scalar := _in_scalar_register(call.args[1]):
                return assembly(f"v{op}.f32 %q0, %q1, %2", FIRST, scalar)
            return assembly(f"v{op}.f32 %q0, %q1, %q2", FIRST, SECOND)
        case "multiply_add":
            return _multiply_add(call)
        case "div" | "sqrt":
            return _lane_by_lane(call)
        case "min" | "max" as op:
            return _where("gt", (0, 1) if op == "min" else (1, 0), "$1", "$0")
        case op if op in _UNARY:
            return assembly(f"{_UNARY[op]}.f32 %q0, %q1", FIRST)
        case op if op.startswith("helium_choose_"):
            return _where(op.rpartition("_")[2], (0, 1), "$2", "$3")
    found = _test_of(call)
    return None if found is None else _where(*found, "~none", "none", "const $T none = {0, 0, 0, 0};")


def _in_scalar_register(operand: ir.Expr) -> str | None:
    """A constant goes in a general register, of which there are more."""
    number = ir.constant_of(operand)
    return None if number is None else f'"r"({np.float32(number).view(np.uint32):#x}u)'


def _multiply_add(call: ir.Call) -> Form:
    if factor := _in_scalar_register(call.args[1]):
        return assembly("vfma.f32 %q0, %q2, %3", '"0"($2)', FIRST, factor)
    if addend := _in_scalar_register(call.args[2]):
        return assembly("vfmas.f32 %q0, %q2, %3", '"0"($0)', SECOND, addend)
    return assembly("vfma.f32 %q0, %q2, %q3", '"0"($2)', FIRST, SECOND)


def _lane_by_lane(call: ir.Call) -> Form:
    """Only the scalar unit divides and takes roots. Its registers s0 to s7 are the lanes of q0 and q1."""
    operands = range(len(call.args))
    lines = [f"vmov q{operand}, %q{operand + 1}" for operand in operands]
    for lane in range(_FLOATS.lanes):
        lines.append(
            f"v{call.op}.f32 s{lane}, " + ", ".join(f"s{4 * operand + lane}" for operand in operands)
        )
    clobbers = ", ".join(f'"q{operand}"' for operand in operands)
    return assembly(
        "\\n".join([*lines, "vmov %q0, q0"]), *(FIRST, SECOND)[: len(operands)], clobbers=clobbers
    )


def _where(test: str, compared: tuple[int, int], chosen: str, other: str, *declarations: str) -> Form:
    """Clang cannot be told that the predicate register is clobbered, so there it is saved."""
    text = f"vpt.f32 {test}, %q[a], %q[b]\\nvorrt %q0, %q[chosen], %q[chosen]"
    inputs = f'[a] "w"(${compared[0]}), [b] "w"(${compared[1]}), [chosen] "w"({chosen})'
    lines = (
        *declarations,
        f"$T result = {other};",
        "#ifdef __clang__",
        "uint32_t saved;",
        f'__asm__("vmrs %1, p0\\n{text}\\nvmsr p0, %1" : "+w"(result), "=&r"(saved) : {inputs});',
        "#else",
        f'__asm__("{text}" : "+w"(result) : {inputs} : "p0");',
        "#endif",
    )
    return Form("result", statements="\n".join(lines))
