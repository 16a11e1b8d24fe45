"""WebAssembly's 128-bit SIMD, without the relaxed instructions, so that every engine gives the same bits."""

from __future__ import annotations

from functools import partial

import graven_ir as ir
from graven_codegen import Definition, Form, scalar_if_uniform
from graven_compiler.kernels import outer_product
from graven_compiler.kernels.instructions.uniform_shifts import rescale_by_uniform_shifts
from graven_compiler.kernels.instructions.vectors import dot_halves
from graven_compiler.kernels.lanes import VectorLanes
from graven_compiler.kernels.machine import DotProduct, Machine, Speller, VectorUnit, machine
from graven_runtime import DataType
from graven_target import Features


@machine("wasm")
def describe(features: Features) -> Machine | None:
    if "simd128" not in features.vector_sets:
        return None
    spellings: dict[str, Speller] = {
        **{op: partial(_instruction, _WORDS, text) for op, text in _ON_WORDS.items()},
        **{op: partial(_instruction, _FLOATS, text) for op, text in _ON_FLOATS.items()},
        **dict.fromkeys(("min", "max"), _extreme),
        **dict.fromkeys(("shl", "shr"), _shift_by_lanes),
        "cast": _conversion,
    }
    vectors = VectorUnit(
        bytes=16,
        # An engine on x86-64 has 16, and keeps one for itself.
        registers=15,
        lanes=VectorLanes,
        rescale=rescale_by_uniform_shifts,
        dot_products=(DotProduct(dot_halves, ir.INT16, ir.INT16, temporaries=1),),
        has_interleaves=True,
        loads_first=True,
        fuses_floats=False,
    )
    return Machine(kernels=outer_product.KERNELS, vectors=vectors, spellings=spellings, has_ample_memory=True)


_FLOATS, _WORDS = ir.FLOAT32.with_lanes(4), ir.INT32.with_lanes(4)
# `#0 * #1 + #2` in 64 bits, for the first two lanes and for the last two.
_LOW, _HIGH = (
    f"wasm_i64x2_add(wasm_i64x2_extmul_{half}_i32x4(#0, #1), wasm_i64x2_extend_{half}_i32x4(#2))"
    for half in ("low", "high")
)
_HALVES = "wasm_i16x8_narrow_i32x4(#0, #0)"


def _from_bit_31(low: str, high: str) -> str:
    """Bits 31 to 62 of two vectors of 64-bit lanes, side by side."""
    return f"wasm_i32x4_shuffle(wasm_u64x2_shr({low}, 31), wasm_u64x2_shr({high}, 31), 0, 2, 4, 6)"


# In these tables, `#0` is an argument as the header's one type for all vectors.
_ON_WORDS = {
    "abs": "wasm_i32x4_abs(#0)",
    "dot_halves": "wasm_i32x4_add(#2, wasm_i32x4_dot_i16x8(#0, #1))",
    "high_product": f"wasm_i32x4_shuffle({_LOW}, {_HIGH}, 1, 3, 5, 7)",
    "fraction_product": _from_bit_31(_LOW, _HIGH),
    "with_sign_of": "(($0 ^ ($1 >> 31)) - ($1 >> 31))",
    "saturated_byte": f"wasm_i32x4_extract_lane(wasm_i8x16_narrow_i16x8({_HALVES}, {_HALVES}), 0)",
}
_ON_FLOATS = {
    "rint": "wasm_f32x4_nearest(#0)",
    **{op: f"wasm_f32x4_{op}(#0)" for op in ("sqrt", "floor", "ceil", "trunc")},
}


def _form(text: str, statements: str = "") -> Form:
    text, statements = (each.replace("#", "(v128_t)$") for each in (f"($T){text}", statements))
    return Form(text, statements=statements, headers=("wasm_simd128.h",))


def _instruction(of: DataType, text: str, call: ir.Call) -> Form | None:
    return _form(text) if call.args[0].dtype == of else None


def _extreme(call: ir.Call) -> Form | None:
    of = call.dtype
    if of == _FLOATS:
        # Unlike `min`, `pmin` is defined as C's `b < a ? b : a`.
        return _form(f"wasm_f32x4_p{call.op}(#0, #1)")
    is_covered = of.is_integer and of.bytes == 16 and of.bits <= 32
    return _form(f"wasm_{str(of)[0]}{of.bits}x{of.lanes}_{call.op}(#0, #1)") if is_covered else None


def _conversion(call: ir.Call) -> Form | None:
    is_truncation = (call.args[0].dtype, call.dtype) == (_FLOATS, _WORDS)
    return _form("wasm_i32x4_trunc_sat_f32x4(#0)") if is_truncation else None


def _power_of_two(exponent: str) -> str:
    """Byte `n` of `2**exponent` is entry `exponent - 8 * n` of a table, and a missing entry reads as zero."""
    in_each_byte = f"wasm_i32x4_mul((v128_t)({exponent} & 31), wasm_i8x16_splat(1))"
    entries = f"wasm_i8x16_sub({in_each_byte}, wasm_i32x4_splat(0x18100800))"
    return f"const v128_t power = wasm_i8x16_swizzle(wasm_u64x2_make(0x8040201008040201, 0), {entries});"


def _shift_by_lanes(call: ir.Call) -> Form | Definition | None:
    """No instruction shifts each lane by its own amount, so these multiply."""
    if call.dtype.bits != 32 or call.dtype.lanes != 4 or scalar_if_uniform(call.args[1]).dtype.lanes == 1:
        return None
    if call.op == "shl":
        return _form("wasm_i32x4_mul(#0, power)", _power_of_two("$1"))
    if call.dtype.is_int:
        # A negative number shifts as its complement does.
        return lambda x, by: (
            ((x ^ (x >> 31)).cast(ir.UINT32) >> by.cast(ir.UINT32)).cast(ir.INT32) ^ (x >> 31)
        )
    # `x >> n` is bits 31 to 62 of `x * 2**(31 - n)`, and the low five bits of `~n` are `31 - n`.
    low, high = (f"wasm_u64x2_extmul_{half}_u32x4(#0, power)" for half in ("low", "high"))
    return _form(_from_bit_31(low, high), _power_of_two("~$1"))
