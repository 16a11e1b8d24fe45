"""How a kernel's constants lie in flash: a record for each block of channels, in the order of reading."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.problem import Problem
from graven_datatype import is_emulated
from graven_graph import Array, Constant, ops
from graven_runtime import DataType, dtype


class Records:
    """A run of little-endian bytes, so that a single pointer reads fields of several types.

    The first axis of every field counts the records.

    `weights` is the type of the field of that name. NumPy holds an emulated one, such as bfloat16, as words.
    """

    name, element = "records", ir.UINT8

    def __init__(self, fields: Mapping[str, Array], weights: DataType | None = None) -> None:
        self.types = {name: dtype(field.dtype) for name, field in fields.items()}
        if weights is not None and is_emulated(weights):
            self.types["weights"] = weights
        self.fields = {name: field.reshape(len(field), -1) for name, field in fields.items()}
        self.offsets: dict[str, int] = {}
        size = 0
        for name, field in self.fields.items():
            self.offsets[name] = round_up(size, field.itemsize)
            size = self.offsets[name] + field[0].nbytes
        self.alignment = max(field.itemsize for field in self.fields.values())
        self.size = round_up(size, self.alignment)
        """The elements from one record to the next."""

    @property
    def stored(self) -> Array:
        rows = np.zeros((len(next(iter(self.fields.values()))), self.size), np.uint8)
        for name, field in self.fields.items():
            stored = np.ascontiguousarray(field, field.dtype.newbyteorder("<")).view(np.uint8)
            rows[:, self.offsets[name] :][:, : stored.shape[1]] = stored
        return rows

    def offset(self, name: str, index: ir.Expr | int) -> ir.Expr | int:
        return self.offsets[name] + index * self.fields[name].itemsize

    def constant(self, stored: Array, problem: Problem) -> Constant:
        """The run that holds the weights keeps their name, as does one that is the model's bias."""
        if "weights" in self.fields:
            return ops.constant(stored, name=problem.contraction.weights.name)
        bias = problem.epilogue.bias
        if self.name == "bias" and bias.name and np.array_equal(stored.ravel(), bias.amounts):
            return ops.constant(stored, name=bias.name)
        return ops.table(self.name, stored)


class _FieldRecords(Records):
    """Records of one field, as an array of its own type, which ISO C reads in either byte order.

    `side_by_side` transposes them, so that a loop over the records reads neighbouring elements.
    """

    def __init__(self, name: str, field: Array, side_by_side: bool) -> None:
        super().__init__({name: field})
        self.name, self.element = name, dtype(field.dtype)
        rows = self.fields[name]
        self._stored = rows.T if side_by_side else rows
        self.size, self._spacing = (1, len(rows)) if side_by_side else (rows.shape[1], 1)

    @property
    def stored(self) -> Array:
        return np.ascontiguousarray(self._stored)

    def offset(self, name: str, index: ir.Expr | int) -> ir.Expr | int:
        return index * self._spacing


def by_field(fields: Mapping[str, Array], *, side_by_side: bool = False) -> list[Records]:
    return [_FieldRecords(name, field, side_by_side) for name, field in fields.items()]


class Reader:
    """Reads the current record of some runs, each through a pointer, which the kernel may move along it."""

    def __init__(self, builder: ir.Builder, *runs: Records) -> None:
        self._builder = builder
        self._pointers = {run: builder.buffer(run.name, run.element, const=True) for run in runs}
        self._runs = {name: run for run in runs for name in run.fields}
        self._moved: dict[Records, ir.Expr | int] = dict.fromkeys(runs, 0)

    @property
    def pointers(self) -> list[ir.Buffer]:
        return list(self._pointers.values())

    def type_of(self, name: str) -> DataType:
        return self._runs[name].types[name]

    def seek(self, record: ir.Expr) -> None:
        """Makes a record the current one by its number, for a kernel that never moves the pointers."""
        self._moved = {run: -record * run.size for run in self._pointers}

    def read(self, name: str, index: ir.Expr | int = 0, bounds: ir.Limits | None = None) -> ir.Var:
        run, of = self._runs[name], self.type_of(name)
        value = self._pointers[run].load(run.offset(name, index) - self._moved[run], of, aligned=True)
        if is_emulated(of):
            value = value.cast(ir.FLOAT32)
        elif of.bits < 32:
            value = value.cast(ir.INT32)
        var = ir.Var(value.dtype, name, bounds or (value.limits if value.dtype.is_integer else None))
        self._builder.emit(ir.Let(var, value))
        return var

    def start_of(self, name: str, of: DataType) -> ir.Buffer:
        """A pointer of its own to a field."""
        run = self._runs[name]
        return self._builder.pointer(name, self._pointers[run], run.offset(name, 0) - self._moved[run], of=of)

    def move_to(self, name: str, index: int) -> None:
        run = self._runs[name]
        self._move(run, run.offset(name, index))

    def assume_at(self, name: str, index: int) -> None:
        """Where a loop of moves has left the pointer."""
        run = self._runs[name]
        self._moved[run] = run.offset(name, index)

    def next_record(self) -> None:
        for run in self._pointers:
            self._move(run, run.size)
            self._moved[run] = 0

    def _move(self, run: Records, offset: ir.Expr | int) -> None:
        if offset != self._moved[run]:
            self._builder.advance(self._pointers[run], offset - self._moved[run])
        self._moved[run] = offset
