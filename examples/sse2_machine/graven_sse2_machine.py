"""An example plug-in: SSE2, which every x86-64 processor has, as a machine with the vector kernels."""

import graven_ir as ir
from graven_codegen import Form
from graven_compiler import DotProduct, Machine, VectorUnit, machine
from graven_compiler.machine_parts import OUTER_PRODUCT_KERNELS, VectorLanes, dot_halves, rescale_in_lanes
from graven_target import Features


def spell_dot_halves(call: ir.Call) -> Form | None:
    if call.dtype != ir.INT32.with_lanes(4):
        return None
    text = "($T)_mm_add_epi32((__m128i)$2, _mm_madd_epi16((__m128i)$0, (__m128i)$1))"
    return Form(text, headers=("emmintrin.h",))


def describe(features: Features) -> Machine | None:
    if features.architecture != "x86_64" or "avx2" in features.vector_sets:
        return None
    vectors = VectorUnit(
        bytes=16,
        registers=16,
        lanes=VectorLanes,
        rescale=rescale_in_lanes,
        dot_products=(DotProduct(dot_halves, ir.INT16, ir.INT16, temporaries=1),),
    )
    spellings = {"dot_halves": spell_dot_halves}
    return Machine(kernels=OUTER_PRODUCT_KERNELS, vectors=vectors, spellings=spellings, has_ample_memory=True)


def register() -> None:
    machine("sse2", level=20)(describe)
