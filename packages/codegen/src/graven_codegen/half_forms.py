"""The instructions that widen a float16. Both float8 formats decode through them too."""

from __future__ import annotations

from graven_codegen.forms import Binding, Form, spelling
from graven_ir import Call
from graven_target import Features

_F16C = {
    1: Form("_cvtsh_ss($0)", Binding.ATOM, headers=("immintrin.h",)),
    4: Form("($T)_mm_cvtph_ps(_mm_set1_epi64x((long long)$0))", headers=("immintrin.h",)),
    8: Form("($T)_mm256_cvtph_ps((__m128i)$0)", headers=("immintrin.h",)),
}
# gcc 12 warns in C++ of the undefined vector in the form without a mask.
_AVX512 = Form("($T)_mm512_maskz_cvtph_ps(0xffff, (__m256i)$0)", headers=("immintrin.h",))
_NEON = Form("($T)vcvt_f32_f16(vreinterpret_f16_u16((uint16x4_t)$0))", headers=("arm_neon.h",))
# Every Cortex-M FPU has the instruction, but gcc offers `__fp16` only under a flag that changes the ABI.
# The second branch serves firmware that is built with `-mfloat-abi=soft`.
_VFP_STATEMENTS = """\
float result;
#if defined(__ARM_FP)
__asm__("vcvtb.f32.f16 %0, %1" : "=t"(result) : "t"((uint32_t)$0));
#else
const int exponent = $0 >> 10 & 31, fraction = $0 & 1023;
result = ldexpf((float)(exponent ? fraction + 1024 : 2 * fraction), exponent - 25);
if (exponent == 31) result = fraction ? NAN : INFINITY;
if ($0 >> 15) result = -result;
#endif"""
_VFP = Form("result", statements=_VFP_STATEMENTS, headers=("math.h",))


@spelling("widen_half", name="instruction")
def _widen_half(call: Call, features: Features) -> Form | None:
    lanes, sets = call.dtype.lanes, features.vector_sets
    if "f16c" in sets:
        return _AVX512 if lanes == 16 and "avx512f" in sets else _F16C.get(lanes)
    if "neon" in sets and features.architecture == "aarch64" and lanes == 4:
        return _NEON
    return _VFP if features.arm_architecture and features.has_fpu and lanes == 1 else None
