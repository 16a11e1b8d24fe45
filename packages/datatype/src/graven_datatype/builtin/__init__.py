"""The built-in formats. They use the same calls as a plug-in."""

from graven_datatype.builtin.minifloat import register_finite_minifloats, register_minifloats
from graven_datatype.builtin.posit import register_posits
from graven_datatype.builtin.powers_of_two import register_powers_of_two


def register_builtin_formats() -> None:
    register_minifloats(first_code=240)
    register_posits(first_code=244)
    register_finite_minifloats(first_code=247)
    register_powers_of_two(code=250)
