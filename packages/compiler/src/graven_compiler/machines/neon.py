"""NEON on AArch64 and on 32-bit Arm, with what the GNU vector extension lacks or compiles badly."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_codegen import Definition, Form
from graven_compiler.kernels import outer_product
from graven_compiler.kernels.instructions.real_functions import ROUNDINGS_IN_ARITHMETIC
from graven_compiler.kernels.instructions.saturating_rescaling import rescale_and_saturate
from graven_compiler.kernels.instructions.vectors import dot_byte_pairs, dot_bytes, widening_multiply_add
from graven_compiler.kernels.lanes import VectorLanes
from graven_compiler.kernels.machine import DotProduct, Machine, Speller, VectorUnit, machine
from graven_runtime import DataType
from graven_target import Features


@machine("neon")
def describe(features: Features) -> Machine | None:
    if "neon" not in features.vector_sets:
        return None
    is_64_bit, has_sdot = features.pointer_bits == 64, "dotprod" in features.vector_sets
    of_bytes = (
        DotProduct(dot_bytes, ir.INT8, ir.INT8)
        if has_sdot
        else DotProduct(dot_byte_pairs, ir.INT8, ir.INT8, temporaries=1, operand=ir.INT16)
    )
    on_words = {**_ON_WORDS, **(_WITH_DOT_PRODUCT if has_sdot else {})}
    on_floats = _ON_FLOATS_64 if is_64_bit else _ON_FLOATS_32
    spellings: dict[str, Speller] = {
        **{op: partial(_instruction, _WORDS, text) for op, text in on_words.items()},
        **{op: partial(_instruction, _FLOATS, text) for op, text in on_floats.items()},
        **dict.fromkeys(("min", "max"), _extreme),
        **dict.fromkeys(("interleave_low", "interleave_high"), _interleave),
        **dict.fromkeys(("cast", "saturated_byte"), _conversion),
        **(
            {"look_up_bytes": _look_up_bytes}
            if is_64_bit
            else dict.fromkeys(ROUNDINGS_IN_ARITHMETIC, _rounding)
        ),
    }
    vectors = VectorUnit(
        bytes=16,
        # There are 16, but gcc spills unless it has one to itself.
        registers=32 if is_64_bit else 15,
        lanes=VectorLanes,
        rescale=rescale_and_saturate,
        dot_products=(of_bytes, DotProduct(widening_multiply_add, ir.INT16, ir.INT16, operand=ir.INT16)),
        is_in_order=not is_64_bit,
        has_interleaves=True,
        table_widths=(16,) if is_64_bit else (),
    )
    return Machine(kernels=outer_product.KERNELS, vectors=vectors, spellings=spellings, has_ample_memory=True)


_FLOATS, _WORDS = ir.FLOAT32.with_lanes(4), ir.INT32.with_lanes(4)
_HIGH_HALF = "vshrn_n_s64(vmlal_s32(vmovl_s32(vget_{0}_s32(#2)), vget_{0}_s32(#0), vget_{0}_s32(#1)), 32)"

# In these tables, `#0` is an argument as the header's type for the vector that the table is for.
_ON_WORDS = {
    "abs": "vabsq_s32(#0)",
    "doubling_high_multiply": "vqrdmulhq_s32(#0, #1)",
    "high_multiply": "vqdmulhq_s32(#0, #1)",
    "high_product": f"vcombine_s32({_HIGH_HALF.format('low')}, {_HIGH_HALF.format('high')})",
    "saturating_add": "vqaddq_s32(#0, #1)",
    "scale_down": "vrshlq_s32(#0, #1)",
    "dot_byte_pairs": "vpadalq_s16(#2, vmull_s8((int8x8_t)$0, (int8x8_t)$1))",
    "widening_multiply_add": "vmlal_s16(#2, (int16x4_t)$1, (int16x4_t)$0)",
}
_WITH_DOT_PRODUCT = {"dot_bytes": "vdotq_s32(#2, (int8x16_t)$0, (int8x16_t)$1)"}
_ON_FLOATS_64 = {
    "multiply_add": "vfmaq_f32(#2, #0, #1)",
    "sqrt": "vsqrtq_f32(#0)",
    "rint": "vrndnq_f32(#0)",
    "floor": "vrndmq_f32(#0)",
    "ceil": "vrndpq_f32(#0)",
    "trunc": "vrndq_f32(#0)",
}
# In 32 bits NEON flushes subnormal numbers, so gcc would compute C's own operators lane by lane.
_ON_FLOATS_32 = {
    "multiply_add": "vmlaq_f32(#2, #0, #1)",
    **{op: f"v{op}q_f32(#0, #1)" for op in ("add", "sub", "mul")},
    **{op: f"vc{op}q_f32(#0, #1)" for op in ("eq", "lt", "le", "gt", "ge")},
    "ne": "vmvnq_u32(vceqq_f32(#0, #1))",
    "isnan": "vmvnq_u32(vceqq_f32(#0, #0))",
}


def _form(text: str, statements: str = "") -> Form:
    return Form(f"($T){text}", statements=statements, headers=("arm_neon.h",))


def _instruction(of: DataType, text: str, call: ir.Call) -> Form | None:
    return _form(text.replace("#", f"({of}_t)$")) if call.args[-1].dtype == of else None


def _suffix(of: DataType) -> str:
    return f"{'f' if of.is_float else 's' if of.is_int else 'u'}{of.bits}"


def _fills_register(of: DataType) -> bool:
    return of.lanes > 1 and of.bytes in (8, 16) and of.bits <= 32 and not of.is_bool


def _extreme(call: ir.Call) -> Form | Definition | None:
    of, op = call.dtype, call.op
    if of == _FLOATS:
        # The instruction would give a NaN of either operand.
        return lambda a, b: ir.select(b < a if op == "min" else b > a, b, a)
    name = f"v{op}{'q' if of.bytes == 16 else ''}_{_suffix(of)}"
    return _form(f"{name}(({of}_t)$0, ({of}_t)$1)") if _fills_register(of) else None


def _rounding(call: ir.Call) -> Definition | None:
    return ROUNDINGS_IN_ARITHMETIC[call.op] if call.dtype == _FLOATS else None


def _conversion(call: ir.Call) -> Form | None:
    """Lanes double or halve one step at a time. A vector of four bytes lies in the low half of eight."""
    of, to = call.args[0].dtype, call.dtype
    if not all(each.bytes == 4 == each.lanes or _fills_register(each) for each in (of, to)) or to.is_bool:
        return None
    if of.is_float or of.is_bool:
        return _form("vcvtq_s32_f32((float32x4_t)$0)") if (of, to) == (_FLOATS, _WORDS) else None
    if of.bits == to.bits and not to.is_float:
        return None
    sign, kind = _suffix(of)[0], "int" if of.is_int else "uint"
    text = f"({kind}8x8_t)vdup_n_u32((uint32_t)$0)" if of.bytes == 4 else f"({of}_t)$0"
    for bits in (each for each in (8, 16) if of.bits <= each < to.bits):
        text = f"vmovl_{sign}{bits}({text})"
        text = f"vget_low_{sign}16({text})" if bits * of.lanes == 32 else text
    for bits in (each for each in (32, 16) if to.bits < each <= of.bits):
        text = f"vcombine_{sign}16({text}, vdup_n_{sign}16(0))" if bits * of.lanes == 64 else text
        text = f"v{'q' if call.op == 'saturated_byte' else ''}movn_{sign}{bits}({text})"
    if to.is_float:
        return _form(f"vcvtq_f32_{sign}32({text})")
    return _form(f"vget_lane_u32((uint32x2_t){text}, 0)" if to.bytes == 4 else text)


def _interleave(call: ir.Call) -> Form | None:
    of, half = call.dtype, int(call.op == "interleave_high")
    name, lanes = f"vzip{'q' if of.bytes == 16 else ''}_u{of.bits}", f"uint{of.bits}x{of.lanes}_t"
    return _form(f"{name}(({lanes})$0, ({lanes})$1).val[{half}]") if _fills_register(of) else None


def _look_up_bytes(_: ir.Call) -> Form:
    """Each instruction covers 64 entries, and leaves the lanes whose index lies beyond them."""
    statements, found = [], "vdupq_n_u8(0)"
    for quarter in range(4):
        parts = ", ".join(f"(uint8x16_t)${1 + 4 * quarter + part}" for part in range(4))
        statements.append(f"const uint8x16x4_t quarter{quarter} = {{{{{parts}}}}};")
        found = f"vqtbx4q_u8({found}, quarter{quarter}, (uint8x16_t)($0 ^ {64 * quarter}))"
    return _form(found, "\n".join(statements))
