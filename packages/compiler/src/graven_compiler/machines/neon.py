"""NEON on AArch64, with the operations that the GNU vector extension lacks or compiles badly."""

from __future__ import annotations

import graven_ir as ir
from graven_codegen import Form
from graven_compiler.kernels import outer_product
from graven_compiler.kernels.instructions.lane_rescaling import rescale_in_lanes
from graven_compiler.kernels.instructions.vectors import dot_bytes, dot_halves
from graven_compiler.kernels.lanes import VectorLanes
from graven_compiler.kernels.machine import DotProduct, Machine, VectorUnit, machine
from graven_target import Features


@machine("neon")
def describe(features: Features) -> Machine | None:
    if "neon" not in features.vector_sets or features.architecture != "aarch64":
        return None
    halves = DotProduct(dot_halves, ir.INT16, ir.INT16, temporaries=1)
    has_sdot = "dotprod" in features.vector_sets
    return Machine(
        kernels=outer_product.KERNELS,
        vectors=VectorUnit(
            bytes=16,
            registers=32,
            lanes=VectorLanes,
            rescale=rescale_in_lanes,
            dot_products=(DotProduct(dot_bytes, ir.INT8, ir.INT8), halves) if has_sdot else (halves,),
            has_interleaves=True,
            table_widths=(16,),
        ),
        spellings={
            **{op: _instruction for op, _, _ in _TEXTS if has_sdot or op != "dot_bytes"},
            **dict.fromkeys(("interleave_low", "interleave_high"), _interleave),
            "look_up_bytes": _look_up_bytes,
        },
        has_ample_memory=True,
    )


_ON_FLOATS = {
    "multiply_add": "vfmaq_f32((float32x4_t)$2, (float32x4_t)$0, (float32x4_t)$1)",
    "sqrt": "vsqrtq_f32((float32x4_t)$0)",
    "rint": "vrndnq_f32((float32x4_t)$0)",
    "floor": "vrndmq_f32((float32x4_t)$0)",
    "ceil": "vrndpq_f32((float32x4_t)$0)",
    "trunc": "vrndq_f32((float32x4_t)$0)",
}
_WIDE_PRODUCT = (
    "vshrn_high_n_s64(vshrn_n_s64(vmlal_s32(vmovl_s32(vget_low_s32((int32x4_t)$2)), "
    "vget_low_s32((int32x4_t)$0), vget_low_s32((int32x4_t)$1)), {0}), "
    "vmlal_high_s32(vmovl_high_s32((int32x4_t)$2), (int32x4_t)$0, (int32x4_t)$1), {0})"
)
_ON_WORDS = {
    "min": "vminq_s32((int32x4_t)$0, (int32x4_t)$1)",
    "max": "vmaxq_s32((int32x4_t)$0, (int32x4_t)$1)",
    "abs": "vabsq_s32((int32x4_t)$0)",
    "doubling_high_multiply_in_words": "vqrdmulhq_s32((int32x4_t)$0, (int32x4_t)$1)",
    "dot_bytes": "vdotq_s32((int32x4_t)$2, (int8x16_t)$0, (int8x16_t)$1)",
    "dot_halves": (
        "((uint32x4_t)$2 + (uint32x4_t)vpaddq_s32("
        "vmull_s16(vget_low_s16((int16x8_t)$0), vget_low_s16((int16x8_t)$1)), "
        "vmull_high_s16((int16x8_t)$0, (int16x8_t)$1)))"
    ),
    "fraction_product": _WIDE_PRODUCT.format(31),
    "high_product": _WIDE_PRODUCT.format(32),
}
_FLOATS, _WORDS = ir.FLOAT32.with_lanes(4), ir.INT32.with_lanes(4)
_TEXTS = {
    **{(op, _FLOATS, _FLOATS): text for op, text in _ON_FLOATS.items()},
    **{(op, _WORDS, _WORDS): text for op, text in _ON_WORDS.items()},
    ("cast", _FLOATS, _WORDS): "vcvtq_s32_f32((float32x4_t)$0)",
}


def _instruction(call: ir.Call) -> Form | None:
    text = _TEXTS.get((call.op, call.args[0].dtype, call.dtype))
    return None if text is None else Form(f"($T){text}", headers=("arm_neon.h",))


def _interleave(call: ir.Call) -> Form | None:
    of, half = call.dtype, 1 if call.op == "interleave_low" else 2
    if of.bytes not in (8, 16):
        return None
    name, lanes = f"vzip{half}{'q' if of.bytes == 16 else ''}_u{of.bits}", f"uint{of.bits}x{of.lanes}_t"
    return Form(f"($T){name}(({lanes})$0, ({lanes})$1)", headers=("arm_neon.h",))


def _look_up_bytes(_: ir.Call) -> Form:
    """Each instruction covers 64 entries, and leaves the lanes whose index lies beyond them."""
    statements, found = [], "vdupq_n_u8(0)"
    for quarter in range(4):
        parts = ", ".join(f"(uint8x16_t)${1 + 4 * quarter + part}" for part in range(4))
        statements.append(f"const uint8x16x4_t quarter{quarter} = {{{{{parts}}}}};")
        found = f"vqtbx4q_u8({found}, quarter{quarter}, (uint8x16_t)($0 ^ {64 * quarter}))"
    return Form(f"($T){found}", statements="\n".join(statements), headers=("arm_neon.h",))
