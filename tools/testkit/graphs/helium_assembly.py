"""Runs the instructions of generated Helium assembly on the interpreter's checked memory.

QEMU lets a vector access be misaligned, and knows nothing of where a buffer ends. Here an address keeps its
block, and an access needs the alignment that Armv8.1-M demands: that of one element in memory for a vector,
and a word's for `ldrd` and `strd`. A register that the statement does not declare cannot be written.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_ir.interpreter import Fault, Pointer

_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4, "": 4, "d": 4}
_OPERAND = re.compile(r"%q?\[(\w+)\]")


class Instruction(NamedTuple):
    """`vldrb.u32 q0, [%[row]], #8` is the name, the suffix, an operand, the address and what is after it."""

    text: str
    name: str
    suffix: str
    operands: tuple[str, ...]
    """Those before any address."""
    address: tuple[str, ...]
    after: str
    """What follows the address: `!`, or the step by which its register then moves."""


@cache
def _parse(text: str) -> Instruction:
    mnemonic, _, rest = _OPERAND.sub(r"%\1", text).partition(" ")
    name, _, suffix = mnemonic.partition(".")
    operands, address, after = re.fullmatch(r"([^[]*)(?:\[(.*)\])?(.*)", rest).groups("")
    return Instruction(text, name, suffix, _split(operands), _split(address), after.strip(", "))


def _split(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def helium_routine(statement: ir.Assembly):
    """An `AssemblyRunner` for the interpreter."""
    program = [_parse(line) for line in statement.lines if not line.startswith(".")]
    writable = {*statement.clobbers, *(f"%{output.name}" for output in statement.outputs)}

    def routine(*values):
        registers = {
            f"%{operand.name}": value
            for operand, value in zip(statement.operands, values, strict=True)
            if not operand.constraint.startswith("=")
        }
        core = _Core(registers, writable)
        core.run(program)
        return [_as_type_of(output.value, core.read(f"%{output.name}")) for output in statement.outputs]

    return routine


def _as_type_of(variable, value):
    return value.view(variable.dtype.numpy) if isinstance(value, np.ndarray) else value


class _Core:
    """A general register holds an integer or a `Pointer`. A vector holds an array, or a list of pointers."""

    def __init__(self, registers, writable):
        self._registers, self._writable = registers, writable

    def run(self, program):
        position, loop_start = 0, None
        while position < len(program):
            instruction = program[position]
            position += 1
            try:
                if instruction.name == "1:":
                    loop_start = position
                elif instruction.name != "le":
                    self._execute(instruction)
                elif self.read("lr") > 1:
                    self._write("lr", self.read("lr") - 1)
                    position = loop_start
            except Fault as fault:
                fault.add_note(f"at {instruction.text}")
                raise

    def read(self, operand):
        if operand.startswith("#"):
            return int(operand[1:])
        if operand not in self._registers:
            raise Fault(f"{operand} is read before it is written")
        return self._registers[operand]

    def _write(self, register, value):
        if register not in self._writable:
            raise Fault(f"{register} is written, but is neither an output nor clobbered")
        self._registers[register] = value

    def _execute(self, instruction):
        if instruction.address:
            self._transfer(instruction)
        else:
            self._write(instruction.operands[0], self._compute(instruction))

    def _compute(self, instruction):
        destination, *others = instruction.operands
        sources = [self.read(each) for each in others]
        match instruction.name, instruction.suffix, *sources:
            case "movw", "", int(value):
                return value
            case "movt", "", int(value):
                return self.read(destination) & 0xFFFF | value << 16
            case "dls", "", int(count):
                if count < 1:
                    raise Fault(f"a loop that runs at least once has the count {count}")
                return count
            case "add" | "sub" as name, "", Pointer() as pointer, int(step):
                return pointer.moved(step if name == "add" else -step)
            case "vmov", "i8" | "i32" as suffix, int(value):
                return np.full(128 // int(suffix[1:]), value, f"uint{suffix[1:]}")
            case "vadd", "i32", offsets, Pointer() as pointer:
                return [pointer.moved(offset) for offset in offsets.view(np.int32).tolist()]
            case "vdup", bits, int(value):
                return np.full(128 // int(bits), value % 2 ** int(bits), f"uint{bits}")
            case "vshl" | "vshr" as name, "s8" | "s16" | "s32" as suffix, vector, int(shift):
                lanes = vector.view(f"int{suffix[1:]}")
                return lanes << shift if name == "vshl" else lanes >> shift
            case "asr", "", int(value), int(shift):
                return ((value ^ 2**31) - 2**31 >> shift) % 2**32
            case "vadd" | "vmul" as name, "i32" | "f32" as suffix, left, right:
                of = np.float32 if suffix == "f32" else np.int32
                return (np.add if name == "vadd" else np.multiply)(left.view(of), right.view(of))
            case "vsli", "32", vector, int(shift):
                kept = self.read(destination).view(np.uint32) & ((1 << shift) - 1)
                return vector.view(np.uint32) << shift | kept
            case "vmladav" | "vmladava" as name, "s8" | "s16" as suffix, left, right:
                lanes = f"int{suffix[1:]}"
                total = int(left.view(lanes).astype(np.int64) @ right.view(lanes))
                return (total + (self.read(destination) if name == "vmladava" else 0)) % 2**32
            case "vcvt", "f32.s32", vector:
                return vector.view(np.int32).astype(np.float32)
            case "vcvt", "f32.s32", vector, int(fraction_bits):
                return np.ldexp(vector.view(np.int32).astype(np.float32), -fraction_bits)
            case "vcvtb", "f32.f16", vector:
                return vector.view(np.float16)[::2].astype(np.float32)
            case "vfma", "f32", vector, factor:
                bits = np.uint32(factor) if isinstance(factor, int) else factor
                product = vector.view(np.float32).astype(np.float64) * bits.view(np.float32)
                return (self.read(destination).view(np.float32) + product).astype(np.float32)
        raise NotImplementedError(f"add {instruction.text!r} to {__file__}")

    def _transfer(self, instruction):
        vector, direction, letter = re.fullmatch(r"(v?)(ldr|str)([bhwd]?)", instruction.name).groups()
        size = _ELEMENT_BYTES[letter]
        if direction == "str" and "memory" not in self._writable:
            raise Fault("memory is written, but is not clobbered")
        address = self._address(instruction)
        if vector:
            (self._load_vector if direction == "ldr" else self._store_vector)(instruction, address, size)
            return
        alignment = 4 if letter == "d" else 1
        for position, register in enumerate(instruction.operands):
            block, offset = address.moved(position * size)
            if direction == "ldr":
                self._write(register, int.from_bytes(block.read(offset, size, alignment), "little"))
            else:
                block.write(offset, (self.read(register) % 256**size).to_bytes(size, "little"), alignment)

    def _address(self, instruction):
        """One pointer or, for a gather or a scatter, one for each lane. It also moves the base register."""
        register, *rest = instruction.address
        base, offset = self.read(register), self.read(rest[0]) if rest else 0
        if isinstance(offset, np.ndarray):
            scale = int(rest[1].removeprefix("uxtw #")) if rest[1:] else 0
            return [base.moved(each) for each in (offset.view(np.int32) << scale).tolist()]
        address = [each.moved(offset) for each in base] if isinstance(base, list) else base.moved(offset)
        if instruction.after:
            self._write(
                register, address if instruction.after == "!" else base.moved(self.read(instruction.after))
            )
        return address

    def _load_vector(self, instruction, address, size):
        bits, kind = int(instruction.suffix.lstrip("su")), "i" if instruction.suffix[0] == "s" else "u"
        if isinstance(address, list):
            data = b"".join(block.read(offset, size, size) for block, offset in address)
        else:
            data = address.block.read(address.offset, 128 // bits * size, size)
        self._write(
            instruction.operands[0], np.frombuffer(data, f"{kind}{size}").astype(f"{kind}{bits // 8}")
        )

    def _store_vector(self, instruction, address, size):
        lanes = self.read(instruction.operands[0]).view(f"uint{instruction.suffix}").astype(f"u{size}")
        if isinstance(address, list):
            for (block, offset), lane in zip(address, lanes, strict=True):
                block.write(offset, lane.tobytes(), size)
        else:
            address.block.write(address.offset, lanes.tobytes(), size)
