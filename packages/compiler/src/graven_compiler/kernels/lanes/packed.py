"""Lanes for a machine without vectors: four bytes side by side in a general register."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.instructions.words import greater_bytes, lesser_bytes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes.base import Lanes
from graven_compiler.kernels.machine import VectorUnit
from graven_graph import Map, Reduce, Value, Window
from graven_node import post_order
from graven_runtime import DataType

_EXTREMES = {"max": greater_bytes, "min": lesser_bytes}


class PackedLanes(Lanes):
    """Moves bytes by words, at any alignment. A little-endian machine has the first in the low bits."""

    unroll = 4
    operations: frozenset[str] = frozenset()
    """Those that the machine has for four int8 at once: `min` and `max`, or none."""

    def __init__(self, job: Job, width: int) -> None:
        super().__init__(job, width)
        self.lane = self._position = ir.lane_variable(width)
        self._words: dict[ir.Expr, ir.Expr] = {}

    @classmethod
    def widths(cls, unit: VectorUnit, leaves: Sequence[Value], steps: Sequence[Value]) -> tuple[int, ...]:
        def has_instruction(step: Value) -> bool:
            if isinstance(step, Map | Window | Reduce):
                return step.op in cls.operations and step.dtype == ir.INT8
            return step.moves_data

        are_bytes = all(part.dtype in (ir.INT8, ir.UINT8) for part in (*leaves, *steps))
        return (unit.bytes,) if are_bytes and all(map(has_instruction, steps)) else ()

    def vector(self, element: ir.Expr) -> ir.Expr:
        words = dict(self._words)
        for part in post_order([element], lambda part: part.args if isinstance(part, ir.Call) else ()):
            if isinstance(part, ir.Call):
                words[part] = _EXTREMES[part.op](*(words[arg] for arg in part.args))
            elif part not in words:
                words[part] = self._word(part)
        return words[element]

    def element_of(self, vector: ir.Expr, of: DataType) -> ir.Expr:
        element = ir.Var(of, "element")
        self._words[element] = vector
        return element

    def store(self, buffer: ir.Buffer, index: ir.Expr, vector: ir.Expr) -> None:
        self.builder.store_as(buffer, index, vector)

    def _word(self, leaf: ir.Expr) -> ir.Expr:
        lanes = ir.vectorize(leaf, self._position)
        if isinstance(lanes, ir.Load):
            return lanes.buffer.load(lanes.index, ir.INT32)
        numbers = [ir.lane(lanes, lane).cast(ir.UINT8).cast(ir.INT32) for lane in range(self.width)]
        return sum((number * (1 << 8 * lane) for lane, number in enumerate(numbers)), ir.as_index(0))
