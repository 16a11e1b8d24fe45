"""What a RISC-V instruction weighs: the registers in the largest group that it reads or writes.

One vector instruction can work on a group of up to eight registers, and then takes about that many times as
long. Any other instruction weighs one. The fields are those of the "V" extension's specification, 1.0.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

_ARITHMETIC, _LOAD, _STORE = 0x57, 0x07, 0x27
_ELEMENT_BITS = {0: 8, 5: 16, 6: 32, 7: 64}
"""By the width field of a load or store. The other widths are those of scalar floats."""
_OPIVV, _OPFVV, _OPMVV, _OPIVI, _OPIVX, _OPFVF, _OPMVX, _CONFIGURE = range(8)
_WHOLE_REGISTERS, _MASK = 0b01000, 0b01011


class VectorType(NamedTuple):
    """What the last `vsetvli` chose: SEW and LMUL."""

    element_bits: int = 8
    registers: float = 1


def weigh(encodings: Iterable[int], setting: VectorType) -> tuple[int, VectorType]:
    """The weight of some instructions in a row, and the setting that they leave."""
    total = 0
    for word in encodings:
        opcode, kind, registers = _field(word, 0, 7), _field(word, 12, 3), 1.0
        if opcode == _ARITHMETIC and kind == _CONFIGURE:
            setting = VectorType(8 << _field(word, 23, 3), 2.0 ** ((_field(word, 20, 3) ^ 4) - 4))
        elif opcode == _ARITHMETIC:
            registers = _of_arithmetic(word, kind, setting.registers)
        elif opcode in (_LOAD, _STORE) and kind in _ELEMENT_BITS:
            registers = _of_transfer(word, _ELEMENT_BITS[kind], setting)
        total += math.ceil(registers)
    return total, setting


def _field(word: int, first: int, bits: int) -> int:
    return word >> first & (1 << bits) - 1


def _of_transfer(word: int, element_bits: int, setting: VectorType) -> float:
    fields, addressing, variant = _field(word, 29, 3) + 1, _field(word, 26, 2), _field(word, 20, 5)
    if addressing == 0 and variant in (_WHOLE_REGISTERS, _MASK):
        return fields
    registers = setting.registers * element_bits / setting.element_bits
    is_indexed = addressing & 1
    return fields * (max(registers, setting.registers) if is_indexed else registers)


def _of_arithmetic(word: int, kind: int, registers: float) -> float:
    function, operand = _field(word, 26, 6), _field(word, 15, 5)
    is_plain_integer = kind in (_OPIVV, _OPIVI, _OPIVX)
    if kind == _OPIVI and function == 0b100111:
        # A copy of whole registers has their number in the instruction.
        return operand + 1
    moves_one_lane = not is_plain_integer and function == 0b010000
    combines_masks = kind == _OPMVV and function >> 3 == 0b011
    if moves_one_lane or combines_masks:
        return 1
    widens = function >> 4 == 0b11 and not is_plain_integer
    narrows = function >> 2 == 0b1011 and is_plain_integer
    converts_width = kind == _OPFVV and function == 0b010010 and operand >= 8
    return 2 * registers if widens or narrows or converts_width else registers
