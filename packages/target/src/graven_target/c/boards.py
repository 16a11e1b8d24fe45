"""The boards that microTVM named: the options that it gave each, and the units that the part really has."""

from collections.abc import Sequence
from typing import NamedTuple

from ..machine_names import unknown_machine
from ..target import Target
from .microcontrollers import UNITS


class Board(NamedTuple):
    options: str
    units: tuple[str, ...] | None = None
    """Those of `UNITS` that every part of this name has on its main core. None if it is not an Arm part."""
    mistakes: tuple[str, ...] = ()
    """Extensions of microTVM's `-mcpu` that are untrue of the part."""


_SINGLE_PRECISION = ("dsp", "fp")

BOARDS = {
    "host": Board(""),
    "esp32": Board(""),
    "rp2040": Board("-mcpu=cortex-m0", ()),
    "sam3x8e": Board("-mcpu=cortex-m3", ()),
    "atsamd51": Board("-mcpu=cortex-m4", _SINGLE_PRECISION),
    "cxd5602gg": Board("-mcpu=cortex-m4", _SINGLE_PRECISION),
    "stm32l4r5zi": Board("-mcpu=cortex-m4", _SINGLE_PRECISION),
    "nrf52840": Board("-mcpu=cortex-m4+nodsp", _SINGLE_PRECISION, mistakes=("nodsp",)),
    # The RT1011 lacks the double precision that the rest of its family has.
    "imxrt10xx": Board("-mcpu=cortex-m7", _SINGLE_PRECISION),
    "stm32h7xx": Board("-mcpu=cortex-m7", (*_SINGLE_PRECISION, "fp.dp")),
    "stm32f746xx": Board("-mcpu=cortex-m7 -march=armv7e-m", _SINGLE_PRECISION),
    # Only its second core has DSP and an FPU.
    "mps2_an521": Board("-mcpu=cortex-m33", ()),
    "nrf5340dk": Board("-mcpu=cortex-m33", _SINGLE_PRECISION),
    "stm32u5xx": Board("-mcpu=cortex-m33", _SINGLE_PRECISION),
    "mps3_an547": Board("-mcpu=cortex-m55", UNITS),
    "zynq_mp_r5": Board("-mcpu=cortex-r5", (*_SINGLE_PRECISION, "fp.dp")),
}


def micro(model: str, options: str = "") -> Target:
    """The target that microTVM gave this board, with any further options in target string syntax."""
    name = model.strip().lower()
    if name not in BOARDS:
        raise unknown_machine("board", model, BOARDS)
    return Target.parse(f"c -model={name} {BOARDS[name].options} {options}")


def board_modifiers(model: str, cpu_modifiers: Sequence[str]) -> list[str]:
    """The extensions of `-mcpu`, corrected for a known board. A unit that the user adds by name stays."""
    board = BOARDS.get(model.strip().lower())
    if board is None or board.units is None:
        return list(cpu_modifiers)
    absent = [f"no{unit}" for unit in UNITS if unit not in board.units]
    return [*absent, *(modifier for modifier in cpu_modifiers if modifier not in board.mistakes)]
