"""Operations that stored IR dumps name and no kernel writes. Their definitions give those dumps a meaning."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.instructions import saturating_rescaling

for _name in ("high_multiply", "scale_down", "saturating_add", "lower_negative", "saturate_byte"):
    ir.intrinsic(f"helium_{_name}")(getattr(saturating_rescaling, _name))


@ir.intrinsic("saturate_to_byte", limits=lambda _: (-128, 127))
def saturate_to_byte(x: ir.Expr) -> ir.Expr:
    return ir.clamp(x, -128, 127)


@ir.intrinsic("halve_to_byte", limits=lambda _: (-128, 127))
def halve_to_byte(x: ir.Expr) -> ir.Expr:
    return ir.clamp(x >> 1, -128, 127)


@ir.intrinsic("saturate_to_halfword", limits=lambda _: (-32768, 32767))
def saturate_to_halfword(x: ir.Expr) -> ir.Expr:
    return ir.clamp(x, -32768, 32767)
