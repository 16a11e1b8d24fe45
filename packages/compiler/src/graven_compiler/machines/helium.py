"""Helium, the vector extension of the Cortex-M55 and M85. It adds to what `cortex_m.py` describes.

Each form is one statement of assembly, because `<arm_mve.h>` is slow to parse and gcc 12's fails in C++.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import graven_ir as ir
from graven_codegen import TUNED_LEVEL, Form
from graven_compiler.kernels import inner_product, maps, pooling, reductions, scalar_tile, stored_rows
from graven_compiler.kernels.inner_product.assembly import LANES, VECTOR_BYTES, transfer
from graven_compiler.kernels.instructions.saturating_rescaling import rescale_by_rounding_shifts
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.lanes import WidenedLanes
from graven_compiler.kernels.machine import Machine, VectorUnit, machine
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.machines import cortex_m
from graven_graph import REQUANTIZATIONS, Constant, Gather, Map, Reduce, Rounding, Value, Window
from graven_target import Features


@machine("helium", level=TUNED_LEVEL + 1)
def describe(features: Features) -> Machine | None:
    core = cortex_m.describe(features)
    if core is None or not features.has_mve:
        return None
    # A loop in lanes is no longer than one in scalars.
    in_lanes = (replace(each.IN_LANES, is_large=False) for each in (maps, pooling, reductions))
    return Machine(
        kernels=(stored_rows.KERNEL, *inner_product.KERNELS, *in_lanes, *scalar_tile.KERNELS),
        scalars=core.scalars,
        vectors=VectorUnit(
            bytes=VECTOR_BYTES,
            registers=8,
            lanes=_HeliumLanes,
            rescale=rescale_by_rounding_shifts,
            has_floats=features.has_mve_float,
            totals=1,
        ),
        spellings=dict.fromkeys(_SPELLED, _on_floats_too if features.has_mve_float else _on_integers),
    )


_INTEGERS = (ir.INT8, ir.UINT8, ir.INT16, ir.UINT16, ir.INT32)
_ON_ANY_INTEGER = {"cast", "min", "max"}
_ON_WORDS = {
    *("add", "sub", "mul", "neg", "abs", "and", "or", "xor", "not", "shl", "shr"),
    *("lt", "le", "gt", "ge", "eq", "ne", "doubling_high_multiply", "rounding_shift"),
    *(rounding.value for rounding in Rounding),
}
_ON_FLOATS = {"add", "sub", "mul", "min", "max"}


class _HeliumLanes(WidenedLanes):
    @classmethod
    def widths(cls, unit: VectorUnit, leaves: Sequence[Value], steps: Sequence[Value]) -> tuple[int, ...]:
        for leaf in (*leaves, *steps[-1:]):
            has_lanes = leaf.dtype in _INTEGERS or (leaf.dtype == ir.FLOAT32 and unit.has_floats)
            decline_unless(has_lanes, f"there are no vectors of {leaf.dtype}")
        for step in steps:
            what = step.op if isinstance(step, Map | Reduce | Window) else type(step).__name__
            decline_unless(_has_instruction(step), f"no vector instruction does its {what} of {step.dtype}")
        stays_bytes = (
            all(each.dtype == leaves[0].dtype for each in (*leaves, *steps)) and leaves[0].dtype.bits == 8
        )
        return (
            (VECTOR_BYTES, LANES)
            if stays_bytes and not any(isinstance(s, Gather) for s in steps)
            else (LANES,)
        )

    def store(self, buffer: ir.Buffer, index: ir.Expr, vector: ir.Expr) -> None:
        if isinstance(vector, ir.Load):
            # gcc would replace a loop of plain copies with the C library's, which has no vectors.
            vector = self.builder.variable("copied", vector)
            pin(self.builder, vector, constraint="+w")
        super().store(buffer, index, vector)

    def load_words(self, pointer: ir.Buffer, step: int) -> ir.Expr:
        words, size = self._new_vector(pointer), pointer.dtype.bytes
        lines = [each.text for each in transfer(_load(pointer), "%q[words]", "%[source]", step * size)]
        # Only low registers can address a load that widens.
        register = "r" if size == 4 else "l"
        if step:
            self.builder.assembly(
                lines, {"words": ("=w", words), "source": (f"+{register}", pointer)}, {}, ["memory"]
            )
        else:
            self.builder.assembly(
                lines, {"words": ("=w", words)}, {"source": (register, pointer)}, ["memory"]
            )
        return words

    def gather_words(self, table: ir.Buffer, indices: ir.Expr) -> ir.Expr:
        words, scale = self._new_vector(table), table.dtype.bytes.bit_length() - 1
        place = f"%[source], %q[at], uxtw #{scale}" if scale else "%[source], %q[at]"
        inputs = {"source": ("r", table.address()), "at": ("w", indices)}
        self.builder.assembly(
            [f"{_load(table)} %q[words], [{place}]"], {"words": ("=&w", words)}, inputs, ["memory"]
        )
        return words

    def store_words(self, pointer: ir.Buffer, words: ir.Expr, step: int) -> None:
        size = pointer.dtype.bytes
        lines = [
            each.text for each in transfer(f"vstr{_SIZES[size]}.32", "%q[words]", "%[output]", step * size)
        ]
        self.builder.assembly(lines, {"output": ("+l", pointer)}, {"words": ("w", words)}, ["memory"])

    def _new_vector(self, source: ir.Buffer) -> ir.Var:
        of = ir.FLOAT32 if source.dtype.is_float else ir.INT32
        return self.builder.variable(source.name, ir.const(0, of.with_lanes(LANES)))


_SIZES = {1: "b", 2: "h", 4: "w"}


def _load(source: ir.Buffer) -> str:
    of = source.dtype
    return "vldrw.32" if of.bytes == 4 else f"vldr{_SIZES[of.bytes]}.{'s' if of.is_int else 'u'}32"


def _has_instruction(step: Value) -> bool:
    types = [each.dtype for each in (step, *step.operands)]
    match step:
        case Map(op=op) | Reduce(op=op) | Window(op=op) if ir.FLOAT32 in types:
            # A float extreme of many terms needs comparisons, to keep a NaN.
            return set(types) == {ir.FLOAT32} and op in (_ON_FLOATS if isinstance(step, Map) else {"add"})
        case Map(op="select"):
            return step.dtype in _INTEGERS
        case Map(op=op) if op in _ON_ANY_INTEGER or op in REQUANTIZATIONS:
            return all(of in _INTEGERS for of in types)
        case Map(op=op):
            return op in _ON_WORDS and all(of == ir.INT32 for of in types[1:])
        case Reduce(op=op) | Window(op=op):
            return op in ("min", "max") or (op == "add" and step.dtype == ir.INT32)
        case Gather():
            return step.is_lookup and isinstance(step.source, Constant) and step.dtype in _INTEGERS
    return step.moves_data


_TAKE_A_SCALAR = {
    "add": "vadd.i32",
    "sub": "vsub.i32",
    "mul": "vmul.i32",
    "helium_saturating_add": "vqadd.s32",
    "doubling_high_multiply": "vqrdmulh.s32",
    "helium_high_multiply": "vqdmulh.s32",
}
_SPELLED = (
    *_TAKE_A_SCALAR,
    *("min", "max", "shl", "shr", "abs"),
    *("helium_scale_down", "helium_lower_negative", "helium_saturate_byte"),
)
_FIRST, _SECOND = '"w"($0)', '"w"($1)'


def _assembly(text: str, *inputs: str) -> Form:
    return Form("result", statements=f'$T result;\n__asm__("{text}" : "=w"(result) : {", ".join(inputs)});')


def _on_integers(call: ir.Call) -> Form | None:
    of = call.dtype
    if call.op in ("min", "max") and of.is_integer and of.bytes == VECTOR_BYTES and of.bits <= 32:
        return _assembly(f"v{call.op}.{'s' if of.is_int else 'u'}{of.bits} %q0, %q1, %q2", _FIRST, _SECOND)
    if of != ir.INT32.with_lanes(LANES):
        return None
    number = ir.constant_of(call.args[-1])
    match call.op:
        case "shl" | "shr" if number is not None and 0 < number < 32:
            return _assembly(f"v{call.op}.s32 %q0, %q1, #{number}", _FIRST)
        case "abs":
            return _assembly("vabs.s32 %q0, %q1", _FIRST)
        case "helium_scale_down" if number:
            return _assembly(f"vrshr.s32 %q0, %q1, #{-number}", _FIRST)
        case "helium_scale_down":
            return _assembly("vrshl.s32 %q0, %q1, %q2", _FIRST, _SECOND)
        case "helium_lower_negative":
            return _assembly("vqdmlah.s32 %q0, %q0, %2", '"0"($0)', '"r"(1)')
        case "helium_saturate_byte":
            return _assembly("vqshl.s32 %q0, %q1, #24\\nvshr.s32 %q0, %q0, #24", _FIRST)
        case op if op in _TAKE_A_SCALAR and number is not None:
            # A constant goes in a scalar register, of which there are more.
            return _assembly(f"{_TAKE_A_SCALAR[op]} %q0, %q1, %2", _FIRST, f'"r"((int32_t){number})')
        case op if op in _TAKE_A_SCALAR:
            return _assembly(f"{_TAKE_A_SCALAR[op]} %q0, %q1, %q2", _FIRST, _SECOND)
    return None


def _on_floats_too(call: ir.Call) -> Form | None:
    """These flush subnormal numbers to zero, which is why gcc does not choose them itself."""
    if call.dtype != ir.FLOAT32.with_lanes(LANES) or call.op not in _ON_FLOATS:
        return _on_integers(call)
    if call.op not in ("min", "max"):
        return _assembly(f"v{call.op}.f32 %q0, %q1, %q2", _FIRST, _SECOND)
    # The instruction passes over a NaN, but one in the first operand must stay. A comparison would need
    # the predicate register, which gcc and clang cannot both be told is clobbered.
    lines = (
        *("vabs.f32 %q1, %q2", "vadd.i32 %q1, %q1, %4", "vshr.s32 %q1, %q1, #31"),
        *(f"v{call.op}nm.f32 %q0, %q2, %q3", "vorr %q0, %q0, %q1"),
    )
    operands = '"=w"(result), "=&w"(is_nan) : "w"($0), "w"($1), "r"(0x7FFFFF)'
    text = "\\n".join(lines)
    return Form("result", statements=f'$T result, is_nan;\n__asm__("{text}" : {operands});')
