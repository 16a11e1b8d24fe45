"""The pieces of Helium's inner loops, and an order for them in which neighbours overlap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import graven_ir as ir
from graven_runtime import DataType, dtype

VECTOR_BYTES = 16
LANES = 4
"""The words in a vector."""
_LONGEST_STEP = 127
"""In elements of a vector in memory."""
_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4}


class Unit(Enum):
    """A vector instruction takes two cycles, and the next may start after one if it needs another unit."""

    MEMORY = auto()
    MULTIPLIER = auto()
    ADDER = auto()


_FROM_INTEGER = "vcvt.f32.s32 {0}, {0}", Unit.MULTIPLIER
_FROM_HALF = "vcvtb.f32.f16 {0}, {0}", Unit.MULTIPLIER
TO_FLOATS = {
    ir.FLOAT32: (),
    ir.INT8: (_FROM_INTEGER,),
    ir.INT16: (_FROM_INTEGER,),
    ir.FLOAT16: (_FROM_HALF,),
    dtype("bfloat16"): (("vshl.s32 {0}, {0}, #16", Unit.ADDER),),
    dtype("float8_e5m2"): (("vshl.s32 {0}, {0}, #8", Unit.ADDER), _FROM_HALF),
}
"""By the type of weights, the steps from their words in 32-bit lanes to float32."""


@dataclass(frozen=True)
class Instruction:
    text: str
    unit: Unit
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()

    def must_follow(self, earlier: Instruction) -> bool:
        overwrites = any(each in earlier.reads or each in earlier.writes for each in self.writes)
        return overwrites or any(each in earlier.writes for each in self.reads)


def advance(pointer: str, step: int) -> list[Instruction]:
    """Moves a pointer by any number of bytes, in parts that an immediate can hold."""
    parts = [abs(step) & mask for mask in (0xFFF, 0xFF << 12, 0xFF << 20, 0xF << 28)]
    mnemonic = "add" if step > 0 else "sub"
    return [
        Instruction(f"{mnemonic} {pointer}, {pointer}, #{part}", Unit.ADDER, (pointer,))
        for part in parts
        if part
    ]


def transfer(mnemonic: str, register: str, pointer: str, step: int) -> list[Instruction]:
    """A load or a store, after which the pointer moves by `step` bytes."""
    is_short = 0 < abs(step) <= _LONGEST_STEP * (_ELEMENT_BYTES[mnemonic[4]] if mnemonic[0] == "v" else 1)
    text = f"{mnemonic} {register}, [{pointer}]" + (f", #{step}" if is_short else "")
    written = (pointer, register) if "ldr" in mnemonic else (pointer,)
    access = Instruction(text, Unit.MEMORY, written, (register,))
    return [access] if is_short else [access, *advance(pointer, step)]


def word_load(of: DataType) -> str:
    """The instruction that loads four elements into 32-bit lanes."""
    return "vldrw.32" if of.bytes == 4 else f"vldr{'bh'[of.bytes - 1]}.{'s' if of.is_int else 'u'}32"


def vectors_for_floats(of: DataType) -> tuple[str, ...]:
    """Where `load_floats` may put weights. GNU as 2.40 encodes `vcvtb` wrongly with any vector but q0."""
    return ("q0",) if _FROM_HALF in TO_FLOATS[of] else ("q0", "q1")


def load_floats(of: DataType, vector: str, pointer: str) -> list[Instruction]:
    """Loads four weights as float32, and moves the pointer past them."""
    assert vector in vectors_for_floats(of)
    steps = (Instruction(text.format(vector), unit, (vector,)) for text, unit in TO_FLOATS[of])
    return [*transfer(word_load(of), vector, pointer, LANES * of.bytes), *steps]


def shift(mnemonic: str, result: str, source: str, amount: int) -> Instruction:
    return Instruction(f"{mnemonic} {result}, {source}, #{amount}", Unit.ADDER, (result,), (source,))


def dot(total: str, left: str, right: str, *, first: bool, bits: int = 8) -> Instruction:
    """Adds the products of all the lanes to an even register or, if `first`, starts it with them."""
    text = f"{'vmladav' if first else 'vmladava'}.s{bits} {total}, {left}, {right}"
    return Instruction(text, Unit.MULTIPLIER, (total,), (left, right))


def store_pair(totals: Sequence[str], pointer: str, offset: int = 0, *, step: int = 0) -> Instruction:
    """Stores two words at an offset, or else moves the pointer after them."""
    place = f"[{pointer}], #{step}" if step else f"[{pointer}, #{offset}]"
    return Instruction(f"strd {totals[0]}, {totals[1]}, {place}", Unit.MEMORY, (pointer,), tuple(totals))


def interleaved(instructions: Iterable[Instruction]) -> list[str]:
    """The same computation, with each instruction on another unit than the one before where possible."""
    waiting, order = list(instructions), list[Instruction]()
    while waiting:
        overlapping = (
            position
            for position, candidate in enumerate(waiting)
            if order
            and candidate.unit is not order[-1].unit
            and not any(map(candidate.must_follow, waiting[:position]))
        )
        order.append(waiting.pop(next(overlapping, 0)))
    return [instruction.text for instruction in order]


def repeated(count: str | int, body: Iterable[Instruction]) -> list[str]:
    """A low-overhead loop, which counts in `lr` and runs at least once. It starts on a whole word."""
    if isinstance(count, str):
        return [".p2align 2", f"dls lr, {count}", "1:", *interleaved(body), "le lr, 1b"]
    high = [f"movt lr, #{count >> 16}"] if count >> 16 else []
    return [f"movw lr, #{count & 0xFFFF}", *high, *repeated("lr", body)]


def steps_through(offsets: Sequence[int], then: int) -> list[int]:
    """How far a pointer moves after each offset, so that it visits them all and ends at `then`."""
    return [following - offset for offset, following in zip(offsets, [*offsets[1:], then], strict=True)]
