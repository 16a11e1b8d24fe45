"""Lanes in the GNU vector extension, whose operations the machine's spellings turn into instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import graven_ir as ir
from graven_compiler.kernels.instructions.lane_rescaling import divided_by_multiplying
from graven_compiler.kernels.instructions.real_functions import IN_ARITHMETIC
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes.base import Lanes
from graven_compiler.kernels.lanes.tables import byte_index, byte_lookup_steps, look_up, look_up_in_words
from graven_compiler.kernels.machine import VectorUnit
from graven_compiler.kernels.plan import decline_unless
from graven_graph import Gather, Map, Value
from graven_node import Node, post_order
from graven_runtime import DataType

FEWEST_LANES = 4

_TYPES = (ir.BOOL, ir.INT8, ir.UINT8, ir.INT16, ir.UINT16, ir.INT32, ir.UINT32, ir.FLOAT32)
_ON_NARROW_LANES = {"cast", "bitcast", "min", "max", "and", "or", "xor", "add", "sub"}


class VectorLanes(Lanes):
    """Each value keeps its own type, so a vector of narrow integers has more lanes than one of words."""

    def __init__(self, job: Job, width: int) -> None:
        super().__init__(job, width)
        self.position = ir.lane_variable(width)
        self.lane = self.position
        self._vectors: dict[ir.Expr, ir.Expr] = {}

    @classmethod
    def widths(cls, unit: VectorUnit, leaves: Sequence[Value], steps: Sequence[Value]) -> tuple[int, ...]:
        parts = [*leaves, *steps]
        for part in parts:
            is_narrow_constant = part.is_constant and part.dtype.bits in (8, 16) and not part.dtype.is_custom
            has_vectors = part.dtype in _TYPES and (unit.has_floats or not part.dtype.is_float)
            decline_unless(has_vectors or is_narrow_constant, f"there are no vectors of {part.dtype}")
        shuffled = {part for step in steps for part in byte_lookup_steps(step)}

        def fits(width: int) -> bool:
            others = (part for part in parts if part not in shuffled or width not in unit.table_widths)
            return (
                width * max(part.dtype.bytes if _stays_narrow(part) else 4 for part in others) <= unit.bytes
            )

        return tuple(filter(fits, (64, 32, 16, 8, FEWEST_LANES)))

    def vector(self, element: ir.Expr) -> ir.Expr:
        rescaled = self.job.goal.vectors.rescale(
            ir.rewrite(element, divided_by_multiplying), self.job.limits_of
        )
        for part in post_order([rescaled], ir.operands):
            if isinstance(part, ir.Load) and (shuffled := self._shuffled(part)) is not None:
                self._vectors[part] = shuffled
        vector = ir.rewrite(ir.vectorize(rescaled, self.position, self._vectors), _without_library_calls)
        return ir.rewrite(vector, _extended_in_place)

    def _shuffled(self, load: ir.Load) -> ir.Expr | None:
        """A look-up in a table that the unit can hold in registers."""
        unit = self.job.goal.vectors
        if self.width in unit.table_widths and (index := byte_index(load)) is not None:
            return look_up(load.buffer, ir.vectorize(index, self.position, self._vectors))
        table = self.job.constant_in(load.buffer) if unit.table_pairs and self.width == unit.words else None
        if table is None or table.dtype not in _TYPES or table.dtype.is_bool or not self._is_looked_up(load):
            return None
        pairs, rest = divmod(table.type.bytes, 2 * unit.bytes)
        if rest or pairs > unit.table_pairs:
            return None
        indices = ir.vectorize(load.index, self.position, self._vectors)
        return look_up_in_words(load.buffer, table.size, indices)

    def _is_looked_up(self, load: ir.Load) -> bool:
        """Whether data gives each lane a place of its own. One row that data picks is loaded as usual."""
        parts = list(post_order([load.index], ir.operands))
        inner_indices = [part.index for part in parts if isinstance(part, ir.Load)]
        has_lanes = any(part in self._vectors for part in parts)
        return has_lanes or self.position in post_order(inner_indices, ir.operands)

    def element_of(self, vector: ir.Expr, of: DataType) -> ir.Expr:
        return self._stand_in(vector).cast(of)

    def _stand_in(self, vector: ir.Expr, limits: ir.Limits | None = None) -> ir.Expr:
        element = ir.Var(vector.dtype.scalar, "element", limits)
        self._vectors[element] = vector
        return element


class GatheringLanes(VectorLanes):
    """For a machine that spells a `vector` of loads as one strided or indexed load."""

    has_gathers = True


def _stays_narrow(value: Value) -> bool:
    """Comparisons, tables and most arithmetic pass through lanes of 32 bits."""
    is_plain = value.op in _ON_NARROW_LANES if isinstance(value, Map) else not isinstance(value, Gather)
    return is_plain and value.dtype.is_integer


def _without_library_calls(part: Node) -> ir.Expr | None:
    """Replaces the operations on floats that C would compute lane by lane."""
    if not isinstance(part, ir.Call) or part.dtype.lanes == 1 or part.args[0].dtype.scalar != ir.FLOAT32:
        return None
    if part.op == "cast" and part.dtype.is_integer and part.dtype.bits < 32:
        return ir.clamp(part.args[0].cast(ir.INT32), *ir.type_limits(part.dtype)).cast(part.dtype)
    return IN_ARITHMETIC[part.op](*part.args) if part.op in IN_ARITHMETIC else None


def _extended_in_place(part: Node) -> ir.Expr | None:
    """Words that are narrowed and then widened again, as a table's entries are, need not change lanes."""
    match part:
        case ir.Call(op="cast", args=(ir.Call(op="cast", args=(words,)) as narrow,)):
            spare, is_signed = 32 - narrow.dtype.bits, narrow.dtype.is_int
            if part.dtype.scalar == words.dtype.scalar == ir.INT32 and narrow.dtype.is_integer and spare > 0:
                return (words << spare) >> spare if is_signed else words & ir.type_limits(narrow.dtype)[1]
    return None


def combine_lanes(combine: Callable[[ir.Expr, ir.Expr], ir.Expr], vector: ir.Expr) -> ir.Expr:
    """All the lanes of a vector as one scalar. They are combined as a tree, whose steps can overlap."""
    lanes = [ir.lane(vector, lane) for lane in range(vector.dtype.lanes)]
    if len(lanes) > FEWEST_LANES:
        # Compilers recognise the lanes of one half as a register of its own.
        half = len(lanes) // 2
        return combine_lanes(combine, combine(ir.vector(lanes[:half]), ir.vector(lanes[half:])))
    while len(lanes) > 1:
        lanes = list(map(combine, lanes[::2], lanes[1::2]))
    return lanes[0]
