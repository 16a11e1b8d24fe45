"""What a kernel works with while it writes the function of one layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import graven_ir as ir
from graven_codegen import Status
from graven_compiler.kernels.instructions.real_functions import in_scalar_arithmetic
from graven_compiler.kernels.instructions.word_rescaling import in_word_instructions
from graven_compiler.kernels.learned_numbers import LearnedNumbers
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.plan import Scratch
from graven_compiler.kernels.tasks import Tasks
from graven_compiler.memory.allocations import Allocation, Memory, Role, Tensor
from graven_compiler.options import CompileError
from graven_datatype import decode, is_emulated
from graven_graph import (
    REQUANTIZATIONS,
    Concat,
    Constant,
    Conv,
    Gather,
    Index,
    Layer,
    Learned,
    Map,
    Ramp,
    Shape,
    Splice,
    Value,
    View,
    broadcast_index,
    is_updatable,
    storage_of,
    topological_order,
    with_extent,
)
from graven_runtime import DataType, DataTypeLike, dtype

_TABLE_ROLES = {
    "bias",
    "multiplier",
    "shift",
    "left_shift",
    "table",
    "tables",
    "padding",
    "correction",
    "numbers",
    "ones",
    "records",
    "twiddles",
    "bands",
    *("roots", "columns", "thresholds", "children", "votes", "targets", "following"),
}


class Rows(NamedTuple):
    """The rows (axis 1) of the output that a call in a stream computes."""

    first: ir.Expr
    length: int


class Job:
    """A kernel writes loops into `builder`. The job supplies elements, and turns memory into parameters.

    A kernel writes each element of `output` once, after it has read that element's epilogue: the output
    may share memory with a tensor that the epilogue reads.
    """

    def __init__(
        self, layer: Layer, goal: Goal, places: Mapping[Value, Memory], builder: ir.Builder, tasks: int = 1
    ) -> None:
        self.layer, self.goal, self.features, self.builder = layer, goal, goal.features, builder
        self.tasks = Tasks(builder, tasks)
        self.rows: Rows | None = None
        """Set if the layer is part of a stream."""
        self.first_held_rows: dict[Memory, ir.Expr] = {}
        """For each sliding buffer, the row with which it begins during this call."""
        self.buffers: dict[Memory, ir.Buffer] = {}
        """The function's pointer parameters, in order."""
        self.constant_alignments: dict[Constant, int] = {}
        self.private_scratch: list[Allocation] = []
        self.scopes: list[tuple[Memory, str]] = []
        self.can_fail = False
        self.numbers = LearnedNumbers()
        self._places, self._written = places, places[layer.root]
        self._reserved: dict[Scratch, ir.Buffer] = {}
        self._nibbles: dict[Constant, Constant] = {}
        """For constants of 4-bit floats, their words as integers, which the linker stores two to a byte."""
        self._tensor(self._written, layer.root.shape, "output")

    @property
    def output(self) -> Tensor:
        return self._tensor(self._written, self.layer.root.shape, "output")

    @property
    def row(self) -> ir.Expr | None:
        """In a stream, the row of a kernel that computes one in each call."""
        return None if self.rows is None else self.rows.first

    @property
    def first_row(self) -> ir.Expr:
        return ir.as_index(0) if self.rows is None else self.rows.first

    @property
    def must_write_once(self) -> bool:
        """Whether writing an element again could do harm: to an input in that memory, or to another task."""
        return self.tasks.most > 1 or any(self._places[read] is self._written for read in self.layer.reads)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around all that a kernel writes, so that the `numbers` which it has used are loaded before that."""
        with self.builder.collect() as body:
            yield
        self.builder.emit(*self.numbers.loads(body, lambda table: self.tensor(table).buffer), *body)

    def fill(self, of: DataType, offset: int = 0) -> ir.Expr:
        """What the padding of the layer's convolution reads, plus an offset."""
        conv = self.layer.anchor_as(Conv)
        number = ir.const(conv.fill + offset, of)
        assert isinstance(number, ir.IntImm | ir.FloatImm)
        key = f"fill_plus_{offset}" if offset else "fill"
        return self.numbers.variable(key, number.value, of) if conv.has_learned_fill else number

    def tensor(self, value: Value, *, alignment: int = 1) -> Tensor:
        """A value that is in memory: a constant, or one that the layer reads, such as a window's source.

        `alignment` asks for at least that much. Check the result: a model's own input may have less.
        """
        stored = storage_of(value)
        if isinstance(stored, Constant):
            self.constant_alignments[stored] = max(alignment, self.constant_alignments.get(stored, 1))
            return self._tensor(
                stored, value.shape, "" if stored in self.buffers else _role_of(stored, self.layer)
            )
        place = self._places[stored]
        if isinstance(place, Allocation) and place.role not in (Role.INPUT, Role.OUTPUT):
            place.alignment = max(place.alignment, alignment)
        return self._tensor(place, value.shape, "input")

    def scratch(
        self, name: str, of: DataTypeLike, count: int, *, alignment: int = 1, kept: bool = False
    ) -> ir.Buffer:
        """Workspace for this call alone or, if `kept`, for all the calls of a stream."""
        return self.reserve(Scratch(name, dtype(of), count, alignment, kept))

    def reserve(self, scratch: Scratch) -> ir.Buffer:
        """The buffer of a plan's scratch."""
        if scratch not in self._reserved:
            name = f"{self.layer.name} ({scratch.name})"
            allocation = Allocation(name, scratch.dtype, scratch.count, alignment=scratch.alignment)
            if not scratch.kept:
                self.private_scratch.append(allocation)
            buffer = self.builder.buffer(scratch.name, scratch.dtype, restrict=True)
            self.buffers[allocation] = self._reserved[scratch] = buffer
        return self._reserved[scratch]

    def require_scope(self, buffer: ir.Buffer, scope: str) -> None:
        """Puts the memory behind a tensor's buffer, or a scratch buffer, in one of the user's scopes."""
        memories = [memory for memory, own in self.buffers.items() if own is buffer]
        if not memories:
            raise CompileError(f"{buffer.name!r} is no tensor or scratch of the layer {self.layer.name!r}")
        self.scopes.append((memories[0], scope))

    def element(
        self, value: Value, index: Sequence[ir.Expr | int], known: Mapping[Value, ir.Expr] | None = None
    ) -> ir.Expr:
        """One element of a value of the layer, or of constants that the kernel has rearranged.

        `known` gives the elements that the kernel holds already, such as its accumulator.
        """
        found: dict[tuple[Value, tuple[ir.Expr, ...]], ir.Expr] = {}

        def visit(part: Value, at: Index) -> ir.Expr:
            key = part, tuple(at)
            if known and part in known:
                return known[part]
            if key not in found:
                found[key] = compute(part, at)
            return found[key]

        def compute(part: Value, at: Index) -> ir.Expr:
            if isinstance(part, Constant):
                return self._constant_element(part, at)
            if part in self.layer.reads:
                return self.tensor(part)[at]
            if isinstance(part, Map):
                args = [visit(arg, broadcast_index(at, arg.shape)) for arg in part.args]
                # Spelled out, a requantisation's steps simplify with its constants and its neighbours.
                definition = ir.get_operation(part.op).definition if part.op in REQUANTIZATIONS else None
                return definition(*args) if definition else ir.call(part.op, *args, result=part.dtype)
            if isinstance(part, View):
                return visit(part.source, part.source_index(at))
            if isinstance(part, Splice):
                return spliced(part, at)
            if isinstance(part, Ramp):
                return visit(part.start, []) + at[0]
            if isinstance(part, Concat):
                return _joined_element(part, at, visit)
            assert isinstance(part, Gather), f"{part} is neither stored nor computed by {self.layer.root}"
            end = part.axis + part.indices.rank
            position = visit(part.indices, at[part.axis : end]).cast(ir.INT32)
            return picked(
                lambda row: visit(part.source, [*at[: part.axis], row, *at[end:]]),
                position,
                position.limits,
                part.source.shape[part.axis],
            )

        def spliced(splice: Splice, at: Index) -> ir.Expr:
            """A selection may load both its sides, so each part is read at the nearest place inside it."""
            axis, chosen = splice.axis, None
            for start, part in zip(splice.starts, splice.parts, strict=True):
                inside = ir.clamp(at[axis] - start, 0, part.shape[axis] - 1)
                own = visit(part, [*at[:axis], inside, *at[axis + 1 :]])
                chosen = own if chosen is None else ir.select(at[axis] < start, chosen, own)
            assert chosen is not None
            return chosen

        return visit(value, [ir.as_index(coordinate) for coordinate in index])

    def result(
        self, total: ir.Expr, index: Sequence[ir.Expr | int], known: Mapping[Value, ir.Expr] | None = None
    ) -> ir.Expr:
        """The element of the output, given that of the anchor: bias, requantisation, activation and so on."""
        return self.element(self.layer.root, index, {**(known or {}), self.layer.anchor: total})

    def limits_of(self, integer: ir.Expr) -> ir.Limits:
        """Narrower than the expression's own limits if it is an element of a constant."""
        constant = self.constant_in(integer.buffer) if isinstance(integer, ir.Load) else None
        if constant is None or is_updatable():
            return _learned_limits(constant) or integer.limits
        return int(constant.data.min()), int(constant.data.max())

    def constant_in(self, buffer: ir.Buffer) -> Constant | None:
        memories = (memory for memory, own in self.buffers.items() if own is buffer)
        return next((memory for memory in memories if isinstance(memory, Constant)), None)

    def in_instructions(self, element: ir.Expr) -> ir.Expr:
        """The same scalar, in the machine's own rescaling instructions and floats, if it has any."""
        scalars = self.goal.machine.scalars
        if scalars is None:
            return element
        # Plain C may be built for a machine without an FPU, or with a better library.
        if scalars.has_floats and not scalars.is_plain_c:
            element = ir.rewrite(element, in_scalar_arithmetic)
        return in_word_instructions(scalars, element)

    def store(self, index: Sequence[ir.Expr | int], value: ir.Expr) -> None:
        self.builder.store(self.output.buffer, self.output.offset(index), value)

    def finish_element(self, index: Sequence[ir.Expr | int], total: ir.Expr) -> None:
        self.store(index, self.in_instructions(self.result(total, index)))

    def call_shape(self, shape: Shape) -> Shape:
        """The part of a shape that one call covers."""
        return shape if self.rows is None else with_extent(shape, 1, self.rows.length)

    def in_layer(self, index: Sequence[ir.Expr]) -> list[ir.Expr]:
        """An index into `call_shape` as one into the whole shape."""
        return list(index) if self.rows is None else [index[0], self.rows.first + index[1], *index[2:]]

    @contextmanager
    def loops(self, shape: Shape) -> Iterator[list[ir.Expr]]:
        """Loops over leading axes of the output. In a stream, axis 1 covers only the call's rows."""
        with self.builder.loops(self.call_shape(shape)) as index:
            yield self.in_layer(index)

    @contextmanager
    def shared_loops(self, shape: Shape) -> Iterator[list[ir.Expr]]:
        """The same loops, for a kernel that keeps the rules of `Tasks`."""
        with self.tasks.loops(self.call_shape(shape)) as index:
            yield self.in_layer(index)

    def checked_index(self, index: ir.Expr, extent: int) -> ir.Expr:
        """An index that came from data. The run fails here unless it is below `extent`."""
        wide = self.builder.let("index", index.cast(ir.UINT64 if index.dtype.bits > 32 else ir.UINT32))
        self.fail_if(wide >= extent, Status.INDEX_OUT_OF_RANGE)
        checked = ir.Var(ir.INT32, "at", (0, max(extent - 1, 0)))
        self.builder.emit(ir.Let(checked, wide.cast(ir.INT32)))
        return checked

    def fail_if(self, condition: ir.Expr, status: Status) -> None:
        self.can_fail = True
        with self.builder.when(condition):
            self.builder.leave(status.expr)

    def finish(self) -> ir.Function:
        if self.can_fail:
            self.builder.leave(Status.OK.expr)
        if self.tasks.most > 1:
            self.builder.params[:0] = self.tasks.params
        return self.builder.finish()

    def _tensor(self, place: Memory, shape: Shape, name: str) -> Tensor:
        if place not in self.buffers:
            element = ir.UINT8 if place.dtype.is_integer and place.dtype.bits < 8 else place.dtype
            self.buffers[place] = self.builder.buffer(
                name, element, const=place is not self._written, restrict=True
            )
        if isinstance(place, Constant):
            return Tensor(self.buffers[place], shape, None, self.constant_alignments.get(place, 1))
        alignment = max(place.alignment, place.dtype.bytes)
        if place in self.first_held_rows:
            return Tensor(self.buffers[place], shape, None, alignment, self.first_held_rows[place])
        return Tensor(self.buffers[place], shape, place.held_rows, alignment)

    def _constant_element(self, constant: Constant, index: Index) -> ir.Expr:
        of = constant.dtype
        is_packed = of.is_integer and of.bits < 8
        if isinstance(constant, Learned) and constant.size == 1 and not (is_packed or is_emulated(of)):
            return self.numbers.variable(constant, constant.data.item(), of, _learned_limits(constant))
        if constant.uniform is not None:
            number = (decode(of, constant.uniform) if is_emulated(of) else constant.uniform).item()
            # Only stored data keeps the payload of a NaN.
            if not math.isnan(number):
                return ir.const(number, ir.INT8 if is_packed else of)
        if is_emulated(of) and of.bits == 4 and not of.is_custom:
            if constant not in self._nibbles:
                self._nibbles[constant] = Constant(constant.data, dtype("uint4"), name=constant.name)
            word = self._constant_element(self._nibbles[constant], index)
            return ir.call("bitcast", word.cast(ir.UINT8), result=of)
        stored = self.tensor(constant)
        if not is_packed:
            return stored[index]
        position = stored.offset(index)
        nibble = (stored.buffer[position // 2].cast(ir.INT32) >> (position % 2 * 4)) & 15
        return ((nibble ^ 8) - 8 if of.is_int else nibble).cast(ir.INT8)


def _learned_limits(constant: Constant | None) -> ir.Limits | None:
    return (
        (constant.limits[0], constant.limits[1])
        if isinstance(constant, Learned) and constant.limits
        else None
    )


def picked(
    element: Callable[[ir.Expr], ir.Expr], position: ir.Expr, limits: ir.Limits, extent: int
) -> ir.Expr:
    """The element at a position that came from data. Between two neighbours, it is a selection.

    If gcc 12 vectorises a load whose index is a comparison, it takes true as -1 and reads outside the array.
    """
    low, high = limits
    if 0 <= low == high - 1 and high < extent:
        return ir.select(position.eq(low), element(ir.as_index(low)), element(ir.as_index(high)))
    return element(position)


def _joined_element(join: Concat, index: Index, element: Callable[[Value, Index], ir.Expr]) -> ir.Expr:
    """Of a concatenation that is not stored: a choice among the parts that the index can lie in."""
    position, axis = index[join.axis], join.axis
    found: ir.Expr | None = None
    for part, start in zip(join.parts, join.starts, strict=True):
        last = part.shape[axis] - 1
        if position.limits[0] <= start + last and position.limits[1] >= start:
            own = element(part, [*index[:axis], ir.clamp(position - start, 0, last), *index[axis + 1 :]])
            found = own if found is None else ir.select(position < start, found, own)
    assert found is not None
    return found


def _is_reshaped(original: Constant, copy: Constant) -> bool:
    return original.name == copy.name and np.array_equal(original.data.ravel(), copy.data.ravel())


def _role_of(constant: Constant, layer: Layer) -> str:
    """A word for a constant in C. Converters' own names say little: `ReadVariableOp/resource1`."""
    for step in (*layer.inner, layer.root):
        if isinstance(step, Map) and step.op == "add" and layer.anchor in step.args:
            added = [arg for arg in step.args if isinstance(arg, Constant)]
            if any(arg is constant or _is_reshaped(arg, constant) for arg in added):
                return "bias"
    own_part = constant.name.rpartition("/")[2]
    if own_part in _TABLE_ROLES:
        return own_part
    # A kernel's own packing of the weights keeps their name, and is no value of the layer.
    if isinstance(layer.anchor, Conv):
        stored = [part for part in topological_order([layer.anchor.weights]) if isinstance(part, Constant)]
        if any(part.name == constant.name for part in stored):
            return "weights"
    return "constant"
