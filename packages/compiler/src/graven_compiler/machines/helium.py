"""Helium, the vector extension of the Cortex-M55 and M85. It adds to what `cortex_m.py` describes.

Each form is one statement of assembly, because `<arm_mve.h>` is slow to parse and gcc 12's fails in C++.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import graven_ir as ir
from graven_codegen import TUNED_LEVEL, Form
from graven_compiler.kernels import banded, fourier, inner_product, maps, pooling, reductions, scalar_tile
from graven_compiler.kernels.inner_product.assembly import LANES, VECTOR_BYTES, transfer, word_load
from graven_compiler.kernels.instructions.real_functions import IN_ARITHMETIC
from graven_compiler.kernels.instructions.saturating_rescaling import rescale_by_rounding_shifts
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.lanes import WidenedLanes
from graven_compiler.kernels.machine import LimitsOf, Machine, VectorUnit, machine
from graven_compiler.kernels.outer_product import stored_rows
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.machines import cortex_m, helium_floats
from graven_compiler.machines.helium_floats import FIRST, SECOND, assembly
from graven_graph import REQUANTIZATIONS, Constant, Gather, Map, Reduce, Rounding, Value, Window, number_of
from graven_target import Features


@machine("helium", level=TUNED_LEVEL + 1)
def describe(features: Features) -> Machine | None:
    core = cortex_m.describe(features)
    if core is None or not features.has_mve:
        return None
    # A loop in lanes is no longer than one in scalars.
    in_lanes = (
        replace(each.IN_LANES, is_large=False) for each in (maps, pooling, reductions, fourier, banded)
    )
    return Machine(
        kernels=(
            stored_rows.FOR_FEW_FLOAT_ROWS,
            *inner_product.KERNELS,
            stored_rows.KERNEL,
            *in_lanes,
            *scalar_tile.KERNELS,
        ),
        scalars=core.scalars,
        vectors=VectorUnit(
            bytes=VECTOR_BYTES,
            registers=8,
            lanes=_HeliumLanes,
            rescale=_in_instructions,
            has_floats=features.has_mve_float,
            totals=1,
        ),
        spellings=dict.fromkeys(_SPELLED, _on_floats_too if features.has_mve_float else _on_integers),
    )


def _in_instructions(element: ir.Expr, limits_of: LimitsOf) -> ir.Expr:
    return ir.rewrite(rescale_by_rounding_shifts(element, limits_of), helium_floats.in_choices)


_INTEGERS = (ir.INT8, ir.UINT8, ir.INT16, ir.UINT16, ir.INT32)
_ON_WORDS = {
    *("add", "sub", "mul", "neg", "abs", "and", "or", "xor", "not", "shl", "shr"),
    *("lt", "le", "gt", "ge", "eq", "ne", "doubling_high_multiply", "rounding_shift"),
    *(rounding.value for rounding in Rounding),
}
_ON_FLOATS = {*helium_floats.OPERATIONS, *IN_ARITHMETIC, "select", "hypot"}
_ON_BOOLEANS = {"and", "or", "xor", "not"}
_FEWEST_DIVIDED = 256
"""For fewer elements, as after a global pool, the scalar division is worth its shorter code."""
_TYPES = (*_INTEGERS, ir.BOOL, ir.FLOAT32)


class _HeliumLanes(WidenedLanes):
    @classmethod
    def widths(cls, unit: VectorUnit, leaves: Sequence[Value], steps: Sequence[Value]) -> tuple[int, ...]:
        for part in (*leaves, *steps):
            has_lanes = part.dtype in _TYPES and (unit.has_floats or not part.dtype.is_float)
            decline_unless(has_lanes, f"there are no vectors of {part.dtype}")
        for step in steps:
            what = step.op if isinstance(step, Map | Reduce | Window) else type(step).__name__
            decline_unless(_has_instruction(step), f"no vector instruction does its {what} of {step.dtype}")
        of, has_table = leaves[0].dtype, any(isinstance(step, Gather) for step in steps)
        stays_narrow = of.is_integer and of.bits < 32 and all(each.dtype == of for each in (*leaves, *steps))
        return (VECTOR_BYTES // of.bytes, LANES) if stays_narrow and not has_table else (LANES,)

    def store(self, buffer: ir.Buffer, index: ir.Expr, vector: ir.Expr) -> None:
        if isinstance(vector, ir.Load):
            # gcc would replace a loop of plain copies with the C library's, which has no vectors.
            vector = self.builder.variable("copied", vector)
            pin(self.builder, vector, constraint="+w")
        super().store(buffer, index, vector)

    def load_words(self, pointer: ir.Buffer, step: int) -> ir.Expr:
        words, size = self._new_vector(pointer), pointer.dtype.bytes
        lines = [
            each.text for each in transfer(word_load(pointer.dtype), "%q[words]", "%[source]", step * size)
        ]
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
            [f"{word_load(table.dtype)} %q[words], [{place}]"], {"words": ("=&w", words)}, inputs, ["memory"]
        )
        return words

    def scatter_words(self, table: ir.Buffer, indices: ir.Expr, words: ir.Expr) -> None:
        inputs = {"words": ("w", words), "output": ("r", table.address()), "at": ("w", indices)}
        self.builder.assembly(["vstrw.32 %q[words], [%[output], %q[at], uxtw #2]"], {}, inputs, ["memory"])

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


def _has_instruction(step: Value) -> bool:
    types = [each.dtype for each in (step, *step.operands)]
    match step:
        case Map(op="cast" | "select"):
            return True
        case Map(op=op) | Reduce(op=op) | Window(op=op) if ir.FLOAT32 in types:
            return op in _ON_FLOATS
        case Map(op="div", args=(_, divisor)):
            return step.dtype == ir.INT32 and (number_of(divisor) or 0) > 1 and step.size >= _FEWEST_DIVIDED
        case Map(op=op) if step.dtype.is_bool and op in _ON_BOOLEANS:
            return True
        case Map(op=op) if op in ("min", "max") or op in REQUANTIZATIONS:
            return all(of in _INTEGERS for of in types)
        case Map(op=op):
            return op in _ON_WORDS and all(of == ir.INT32 for of in types[1:])
        case Reduce(op=op) | Window(op=op):
            return step.dtype in _INTEGERS if op in ("min", "max") else (op, step.dtype) == ("add", ir.INT32)
        case Gather():
            takes_rows = step.axis < step.source.rank - 1 and step.source.shape[-1] >= LANES
            return takes_rows or (step.is_lookup and isinstance(step.source, Constant))
    return step.moves_data


_TAKE_A_SCALAR = {
    "add": "vadd.i32",
    "sub": "vsub.i32",
    "mul": "vmul.i32",
    "saturating_add": "vqadd.s32",
    "doubling_high_multiply": "vqrdmulh.s32",
    "high_multiply": "vqdmulh.s32",
}
_SPELLED = (
    *_TAKE_A_SCALAR,
    *helium_floats.SPELLED,
    "high_product",
    *("min", "max", "shl", "shr", "abs"),
    *("scale_down", "lower_negative", "saturate_byte"),
)


def _on_integers(call: ir.Call) -> Form | None:
    of = call.dtype
    if not (of.is_integer and of.bytes == VECTOR_BYTES and of.bits <= 32):
        return None
    suffix, number = f"{'s' if of.is_int else 'u'}{of.bits}", ir.constant_of(call.args[-1])
    if call.op in ("min", "max"):
        return assembly(f"v{call.op}.{suffix} %q0, %q1, %q2", FIRST, SECOND)
    if call.op in ("shl", "shr") and number is not None and 0 < number < of.bits:
        return assembly(f"v{call.op}.{suffix} %q0, %q1, #{number}", FIRST)
    if of.scalar != ir.INT32:
        return None
    match call.op:
        case "high_product" if number == 0:
            return assembly("vmulh.s32 %q0, %q1, %q2", FIRST, SECOND)
        case "abs":
            return assembly("vabs.s32 %q0, %q1", FIRST)
        case "scale_down" if number:
            return assembly(f"vrshr.s32 %q0, %q1, #{-number}", FIRST)
        case "scale_down":
            return assembly("vrshl.s32 %q0, %q1, %q2", FIRST, SECOND)
        case "lower_negative":
            return assembly("vqdmlah.s32 %q0, %q0, %2", '"0"($0)', '"r"(1)')
        case "saturate_byte":
            return assembly("vqshl.s32 %q0, %q1, #24\\nvshr.s32 %q0, %q0, #24", FIRST)
        case op if op in _TAKE_A_SCALAR and number is not None:
            # A constant goes in a scalar register, of which there are more.
            return assembly(f"{_TAKE_A_SCALAR[op]} %q0, %q1, %2", FIRST, f'"r"((int32_t){number})')
        case op if op in _TAKE_A_SCALAR:
            return assembly(f"{_TAKE_A_SCALAR[op]} %q0, %q1, %q2", FIRST, SECOND)
    return None


def _on_floats_too(call: ir.Call) -> Form | None:
    return helium_floats.spell(call) or _on_integers(call)
