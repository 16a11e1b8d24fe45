"""Keeps clang from a wrong comparison of floats on Helium.

Clang compares a vector with a scalar as `vcmp.f32 lt, q0, r0`, which is true for a NaN where C's `<` is
false. It does so in the loops that it vectorises by itself, too. Operands that pass through an empty
statement of assembly are neither vectorised nor seen to be one scalar repeated.
"""

from __future__ import annotations

from dataclasses import replace

from graven_codegen import scalar_forms, vector_forms
from graven_codegen.forms import GENERIC_LEVEL, Form, spelling
from graven_ir import FLOAT32, Call
from graven_target import Features

_ORDERINGS = ("lt", "le", "gt", "ge")
_ON_SCALARS = {
    **dict.fromkeys(_ORDERINGS, scalar_forms.comparison),
    **dict.fromkeys(("min", "max"), scalar_forms.extreme),
    "cast": scalar_forms.conversion,
}
_ON_VECTORS = {
    **dict.fromkeys(_ORDERINGS, vector_forms.comparison),
    **dict.fromkeys(("min", "max"), vector_forms.selection),
}
_BY_TYPE = {FLOAT32: (_ON_SCALARS, "+t"), FLOAT32.with_lanes(4): (_ON_VECTORS, "+w")}


@spelling(*_ON_SCALARS, name="helium_comparison", level=GENERIC_LEVEL + 1)
def _with_hidden_operands(call: Call, features: Features) -> Form | None:
    if not features.has_mve_float or call.args[0].dtype not in _BY_TYPE:
        return None
    generic, constraint = _BY_TYPE[call.args[0].dtype]
    # Of the casts, only one to an integer compares: it saturates.
    if call.op not in generic or (call.op == "cast" and not call.dtype.is_integer):
        return None
    form = generic[call.op](call, features)
    assert isinstance(form, Form)
    operands = ", ".join(f'"{constraint}"(${index})' for index in range(len(call.args)))
    barrier = f'#ifdef __clang__\n__asm__ volatile("" : {operands});\n#endif'
    return replace(form, statements=f"{barrier}\n{form.statements}".rstrip())
