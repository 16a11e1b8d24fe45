"""What a kernel works with while it writes the function of one layer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import graven_ir as ir
from graven_codegen import Status
from graven_compiler.memory.allocations import Allocation, Memory, Role, Tensor
from graven_compiler.options import CompileError, Goal
from graven_datatype import decode, is_emulated
from graven_graph import (
    Constant,
    Gather,
    Index,
    Layer,
    Map,
    Shape,
    Value,
    View,
    broadcast_index,
    storage_of,
)
from graven_runtime import DataTypeLike, dtype


def _short_name(name: str, scopes: int) -> str:
    """The last scopes of a path. Converters join the names of the operators that they fuse with `;`."""
    path = re.split(r"[/.]", name.rpartition(";")[2])
    return "_".join([scope for scope in path if scope not in ("ReadVariableOp", "resource")][-scopes:])


class Job:
    """A kernel writes loops into `builder`. The job supplies elements, and turns memory into parameters.

    A kernel writes each element of `output` once, after it has read that element's epilogue: the output
    may share memory with a tensor that the epilogue reads. If `row` is set, the layer is part of a stream
    and each call computes only that row (axis 1) of the output.
    """

    def __init__(self, layer: Layer, goal: Goal, places: Mapping[Value, Memory], rows: int | None) -> None:
        self.layer, self.goal, self.features = layer, goal, goal.features
        shapes = " ".join(str(read.type) for read in layer.reads) or "constants"
        comment = f"{layer.name or type(layer.anchor).__name__}: {shapes} -> {layer.root.type}"
        self.builder = ir.Builder(
            _short_name(layer.name, 2) or "layer", linkage=ir.Linkage.PRIVATE, comment=comment
        )
        self.row = None if rows is None else self.builder.scalar("row", bounds=(0, rows - 1))
        self.buffers: dict[Memory, ir.Buffer] = {}
        """The function's pointer parameters, in order."""
        self.constant_alignments: dict[Constant, int] = {}
        self.private_scratch: list[Allocation] = []
        self.scopes: list[tuple[Memory, str]] = []
        self.can_fail = False
        self._places = places
        self._written = places[layer.root]
        self.output = self._tensor(self._written, layer.root.shape, "output")

    def tensor(self, value: Value, *, alignment: int = 1) -> Tensor:
        """A value that is in memory: a constant, or one that the layer reads, such as a window's source.

        `alignment` asks for at least that much. Check the result: a model's own input may have less.
        """
        stored = storage_of(value)
        if isinstance(stored, Constant):
            self.constant_alignments[stored] = max(alignment, self.constant_alignments.get(stored, 1))
            return self._tensor(stored, value.shape, _short_name(stored.name, 1) or "constant")
        place = self._places[stored]
        if isinstance(place, Allocation) and place.role not in (Role.INPUT, Role.OUTPUT):
            place.alignment = max(place.alignment, alignment)
        return self._tensor(place, value.shape, "input")

    def scratch(
        self, name: str, of: DataTypeLike, count: int, *, alignment: int = 1, kept: bool = False
    ) -> ir.Buffer:
        """Workspace for this call alone or, if `kept`, for all the calls of a stream."""
        allocation = Allocation(f"{self.layer.name} ({name})", dtype(of), count, alignment=alignment)
        if not kept:
            self.private_scratch.append(allocation)
        self.buffers[allocation] = self.builder.buffer(name, of, restrict=True)
        return self.buffers[allocation]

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
                return ir.call(part.op, *args, result=part.dtype)
            if isinstance(part, View):
                return visit(part.source, part.source_index(at))
            assert isinstance(part, Gather), f"{part} is neither stored nor computed by {self.layer.root}"
            end = part.axis + part.indices.rank
            position = visit(part.indices, at[part.axis : end]).cast(ir.INT32)
            return visit(part.source, [*at[: part.axis], position, *at[end:]])

        return visit(value, [ir.as_index(coordinate) for coordinate in index])

    def result(
        self, total: ir.Expr, index: Sequence[ir.Expr | int], known: Mapping[Value, ir.Expr] | None = None
    ) -> ir.Expr:
        """The element of the output, given that of the anchor: bias, requantisation, activation and so on."""
        return self.element(self.layer.root, index, {**(known or {}), self.layer.anchor: total})

    def store(self, index: Sequence[ir.Expr | int], value: ir.Expr) -> None:
        self.builder.store(self.output.buffer, self.output.offset(index), value)

    def finish_element(self, index: Sequence[ir.Expr | int], total: ir.Expr) -> None:
        self.store(index, self.result(total, index))

    @contextmanager
    def loops(self, shape: Shape) -> Iterator[list[ir.Expr]]:
        """Loops over leading axes of the output. In a stream, axis 1 is fixed at `row`."""
        extents = shape if self.row is None else (shape[0], 1, *shape[2:])
        with self.builder.loops(extents) as index:
            yield index if self.row is None else [index[0], self.row, *index[2:]]

    def checked_index(self, index: ir.Expr, extent: int) -> ir.Expr:
        """An index that came from data. The run fails here unless it is below `extent`."""
        self.can_fail = True
        wide = self.builder.let("index", index.cast(ir.UINT64 if index.dtype.bits > 32 else ir.UINT32))
        with self.builder.when(wide >= extent):
            self.builder.leave(Status.INDEX_OUT_OF_RANGE.expr)
        checked = ir.Var(ir.INT32, "at", (0, max(extent - 1, 0)))
        self.builder.emit(ir.Let(checked, wide.cast(ir.INT32)))
        return checked

    def finish(self) -> ir.Function:
        if self.can_fail:
            self.builder.leave(Status.OK.expr)
        return self.builder.finish()

    def _tensor(self, place: Memory, shape: Shape, name: str) -> Tensor:
        if place not in self.buffers:
            element = ir.UINT8 if place.dtype.is_integer and place.dtype.bits < 8 else place.dtype
            self.buffers[place] = self.builder.buffer(
                name, element, const=place is not self._written, restrict=True
            )
        if isinstance(place, Constant):
            return Tensor(self.buffers[place], shape, None, self.constant_alignments.get(place, 1))
        return Tensor(self.buffers[place], shape, place.ring_rows, max(place.alignment, place.dtype.bytes))

    def _constant_element(self, constant: Constant, index: Index) -> ir.Expr:
        of = constant.dtype
        is_packed = of.is_integer and of.bits < 8
        if constant.uniform is not None:
            number = (decode(of, constant.uniform) if is_emulated(of) else constant.uniform).item()
            # Only stored data keeps the payload of a NaN.
            if not math.isnan(number):
                return ir.const(number, ir.INT8 if is_packed else of)
        stored = self.tensor(constant)
        if not is_packed:
            return stored[index]
        position = stored.offset(index)
        nibble = (stored.buffer[position // 2].cast(ir.INT32) >> (position % 2 * 4)) & 15
        return ((nibble ^ 8) - 8 if of.is_int else nibble).cast(ir.INT8)
